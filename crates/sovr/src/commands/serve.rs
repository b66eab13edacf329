//! `sovr serve`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use sovr_agent::Library;
use sovr_agent::access::{Agents, ApiKeys};
use sovr_agent::memory::{ServerSettings, Settings};
use sovr_core::{Error, Result};
use sovr_server::{HttpConfig, HttpServer, Limits, Rate};
use tokio::signal::unix::{SignalKind, signal};

use crate::Context;
use crate::output::Page;

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8080);

#[derive(Args)]
pub struct Serve {
    /// The address and port; port 0 takes a free one [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR", env = "ARKIVECTOR_SERVER_LISTEN")]
    listen: Option<SocketAddr>,
    /// A TOML file of server and Arkiv settings [default: sovr-arkiv.toml in the home]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Read every collection on Arkiv afresh
    #[arg(long)]
    resync: bool,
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
    #[arg(long, value_name = "N", env = "ARKIVECTOR_SERVER_RATELIMIT_RPS")]
    rate: Option<u32>,
    /// Requests that may come at once; 0 for the same as --rate
    #[arg(long, value_name = "N", env = "ARKIVECTOR_SERVER_RATELIMIT_BURST")]
    burst: Option<u32>,
}

impl Serve {
    pub fn run(self, context: &Context) -> Result<()> {
        let settings = Settings::load(&context.home, self.config.as_deref())?;
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        if let Some(threads) = settings.server.threads {
            runtime.worker_threads(threads);
        }
        let runtime = runtime.enable_all().build().map_err(Error::internal)?;
        let served = runtime.block_on(self.serve(context, settings));
        // Dropping the runtime would wait for threads that are blocked on the keychain.
        runtime.shutdown_background();
        served
    }

    async fn serve(self, context: &Context, settings: Settings) -> Result<()> {
        let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::internal)?;
        let mut terminate = signal(SignalKind::terminate()).map_err(Error::internal)?;
        let (home, config) = (&context.home, self.http(&settings.server));
        let keys_file = self.keys_file.or_else(|| settings.server.api_keys_file.clone());
        let (keys, agents) = (ApiKeys::new(home.clone(), keys_file), Agents::new(home.clone()));
        let library = Library::open(home);
        let memory = library.home().clone();
        memory.configure(settings);
        let server = HttpServer::bind(config, library, keys, agents).await?;
        if self.resync {
            memory.resync().await?;
        }
        memory.start_following()?;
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

    /// A flag beats a setting.
    fn http(&self, settings: &ServerSettings) -> HttpConfig {
        let rate = self.rate.or(settings.ratelimit_rps).and_then(NonZeroU32::new);
        let burst = self.burst.or(settings.ratelimit_burst).and_then(NonZeroU32::new);
        let usual = Limits::default();
        HttpConfig {
            listen: self.listen.or(settings.listen).unwrap_or(DEFAULT_ADDRESS),
            read_only: self.read_only,
            hosts: self.allow_host.clone(),
            origins: self.allow_origin.clone(),
            rate: rate.map(|per_second| Rate { per_second, burst: burst.unwrap_or(per_second) }),
            limits: Limits {
                body_bytes: settings.max_body.unwrap_or(usual.body_bytes),
                connections: settings.max_connections.unwrap_or(usual.connections),
                body_timeout: settings.request_timeout.unwrap_or(usual.body_timeout),
                header_timeout: settings.idle_timeout.unwrap_or(usual.header_timeout),
            },
        }
    }
}

fn announce(context: &Context, server: &HttpServer) -> Result<()> {
    let url = format!("http://{}", server.address);
    let mut page = Page::of(format_args!("Listening on {url}"));
    page.row("MCP", format_args!("{url}/mcp")).row("REST", format_args!("{url}/openapi.json"));
    match server.live_keys {
        None if cfg!(target_os = "linux") => {
            page.row("Keys", "none: only programs of this OS user can use the home's memory")
        }
        None => page.row("Keys", "none, and this system needs one: add it with `sovr key add`"),
        Some(0) => page.row("Keys", "required, and none is good: add one with `sovr key add`"),
        Some(count) => page.row("Keys", format_args!("required ({count})")),
    };
    if !server.address.ip().is_loopback() {
        page.warnings(&["This is plain HTTP. Put a proxy with TLS in front of it.".to_owned()]);
    }
    context.out.show(&json!({ "url": url, "keys": server.live_keys }), &page)
}
