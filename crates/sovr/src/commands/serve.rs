//! `sovr serve`.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use sovr_agent::Library;
use sovr_agent::access::{Agents, ApiKeys};
use sovr_core::{Error, Result};
use sovr_server::{HttpConfig, HttpServer, Rate};
use tokio::signal::unix::{SignalKind, signal};

use crate::Context;
use crate::output::Page;

#[derive(Args)]
pub struct Serve {
    /// The address and port; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    #[arg(env = "ARKIVECTOR_SERVER_LISTEN")]
    listen: SocketAddr,
    /// Turn memory writes off
    #[arg(long)]
    read_only: bool,
    /// A TOML file of API keys, used beside those of `sovr key`
    #[arg(long, value_name = "FILE", env = "ARKIVECTOR_SERVER_API_KEYS_FILE")]
    keys_file: Option<PathBuf>,
    /// A name that clients dial, such as a proxy's; may repeat
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// Refuse web pages from other origins, even with a key; may repeat
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// Requests a second for each key, or each address without one; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 0, env = "ARKIVECTOR_SERVER_RATELIMIT_RPS")]
    rate: u32,
    /// Requests that may come at once; 0 for the same as --rate
    #[arg(long, value_name = "N", default_value_t = 0, env = "ARKIVECTOR_SERVER_RATELIMIT_BURST")]
    burst: u32,
}

impl Serve {
    pub fn run(self, context: &Context) -> Result<()> {
        let runtime = tokio::runtime::Runtime::new().map_err(Error::internal)?;
        let served = runtime.block_on(self.serve(context));
        // Dropping the runtime would wait for threads that are blocked on the keychain.
        runtime.shutdown_background();
        served
    }

    async fn serve(self, context: &Context) -> Result<()> {
        let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::internal)?;
        let mut terminate = signal(SignalKind::terminate()).map_err(Error::internal)?;
        let burst = NonZeroU32::new(self.burst);
        let config = HttpConfig {
            listen: self.listen,
            read_only: self.read_only,
            hosts: self.allow_host,
            origins: self.allow_origin,
            rate: NonZeroU32::new(self.rate)
                .map(|per_second| Rate { per_second, burst: burst.unwrap_or(per_second) }),
        };
        let home = &context.home;
        let (keys, agents) =
            (ApiKeys::new(home.clone(), self.keys_file), Agents::new(home.clone()));
        let server = HttpServer::bind(config, Library::open(home), keys, agents).await?;
        announce(context, &server)?;
        let stop = async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        };
        let operator_routes = sovr_owner::broker::routes(server.keeper());
        server.serve(operator_routes, stop).await;
        Ok(())
    }
}

fn announce(context: &Context, server: &HttpServer) -> Result<()> {
    let url = format!("http://{}", server.address);
    let mut page = Page::of(format_args!("Listening on {url}"));
    page.row("MCP", format_args!("{url}/mcp")).row("REST", format_args!("{url}/openapi.json"));
    match server.live_keys {
        None => page.row("Keys", "none: any program on this machine can use the home's memory"),
        Some(0) => page.row("Keys", "required, and none is good: add one with `sovr key add`"),
        Some(count) => page.row("Keys", format_args!("required ({count})")),
    };
    if !server.address.ip().is_loopback() {
        page.warnings(&["This is plain HTTP. Put a proxy with TLS in front of it.".to_owned()]);
    }
    context.out.show(&json!({ "url": url, "keys": server.live_keys }), &page)
}
