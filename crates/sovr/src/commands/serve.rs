//! `sovr serve`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use sovr_agent::api_key_store::ApiKeyStore;
use sovr_agent::broker::Broker;
#[cfg(not(feature = "memory"))]
use sovr_agent::memory::{ArkivSettings, resync};
use sovr_agent::{Agents, MemoryService, VaultHandle};
use sovr_core::{Error, Result, Scope};
use sovr_home::config::{Config, invalid_setting};
use sovr_keys::Phrase;
#[cfg(feature = "memory")]
use sovr_memory::{ArkivSettings, resync};
use sovr_server::api_keys::ApiKeys;
use sovr_server::{HttpConfig, HttpServer, Limits, Rate};

use super::Who;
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
    /// Ask at the start for the passphrase of this identity, or of @home; may repeat
    #[arg(long, value_name = "ID")]
    unlock: Vec<String>,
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

struct ServerSettings {
    http: HttpConfig,
    keys_file: Option<PathBuf>,
    threads: Option<usize>,
}

impl Serve {
    pub fn run(mut self, context: &Context) -> Result<()> {
        let file = self.config.take();
        let (server, arkiv) = Config::load(&context.home, file.as_deref(), |config| {
            Ok((self.settings(config)?, ArkivSettings::read(config)?))
        })?;
        let opened = self.unlock.iter().map(|name| open(context, name)).collect::<Result<_>>()?;
        crate::terminal::forget_typed();
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        if let Some(threads) = server.threads {
            runtime.worker_threads(threads);
        }
        let runtime = runtime.enable_all().build().map_err(Error::internal)?;
        let served = runtime.block_on(self.serve(context, server, arkiv, opened));
        // Dropping the runtime would wait for threads that are blocked on the keychain.
        runtime.shutdown_background();
        served
    }

    async fn serve(
        self,
        context: &Context,
        settings: ServerSettings,
        arkiv: ArkivSettings,
        opened: Vec<(Scope, Phrase)>,
    ) -> Result<()> {
        let stop = sovr_server::stop_signal()?;
        let (home, ServerSettings { http: config, keys_file, .. }) = (&context.home, settings);
        let keys = ApiKeys::new(ApiKeyStore::new(home), keys_file);
        let (agents, vault) = (Agents::new(home.clone()), VaultHandle::new(home.clone()));
        for (scope, phrase) in opened {
            match scope.address() {
                Some(address) => agents.get(address)?.unlock_with(phrase).await?,
                None => vault.unlock_with(phrase).await?,
            }
        }
        let service = MemoryService::with_arkiv(home, arkiv);
        let memory = service.home().clone();
        let server =
            HttpServer::bind(config, service, keys, agents, Broker::start(vault.clone())).await?;
        if self.resync {
            resync(&memory).await?;
        }
        memory.start_following()?;
        announce(context, &server)?;
        server.serve(sovr_owner::broker::routes(vault), stop).await;
        Ok(())
    }

    /// The section `server` of the settings. A flag overrides a setting.
    fn settings(&self, config: &mut Config) -> Result<ServerSettings> {
        let listen = config.text("server.listen").map(|text| text.parse()).transpose();
        let listen =
            listen.map_err(|_| invalid_setting("server.listen", "an IP address and a port"))?;
        let keys_file = config.text("server.api_keys_file").map(PathBuf::from);
        let rate = self.rate.or(config.number("server.ratelimit_rps", 0..=u32::MAX)?);
        let burst = self.burst.or(config.number("server.ratelimit_burst", 0..=u32::MAX)?);
        let (rate, burst) = (rate.and_then(NonZeroU32::new), burst.and_then(NonZeroU32::new));
        let threads = config.number("server.threads", 0..=1024)?.filter(|threads| *threads > 0);
        let body_bytes = config.number("server.max_body", 1024..=32 << 20)?;
        let connections = config.number("server.max_connections", 1..=1 << 20)?;
        let body_timeout = config.milliseconds("server.request_timeout_ms")?;
        let header_timeout = config.milliseconds("server.idle_timeout_ms")?;
        let usual = Limits::default();
        let http = HttpConfig {
            listen: self.listen.or(listen).unwrap_or(DEFAULT_ADDRESS),
            read_only: self.read_only,
            hosts: self.allow_host.clone(),
            origins: self.allow_origin.clone(),
            rate: rate.map(|per_second| Rate { per_second, burst: burst.unwrap_or(per_second) }),
            limits: Limits {
                body_bytes: body_bytes.unwrap_or(usual.body_bytes),
                connections: connections.unwrap_or(usual.connections),
                body_timeout: body_timeout.unwrap_or(usual.body_timeout),
                header_timeout: header_timeout.unwrap_or(usual.header_timeout),
            },
        };
        Ok(ServerSettings { http, keys_file: self.keys_file.clone().or(keys_file), threads })
    }
}

fn open(context: &Context, name: &str) -> Result<(Scope, Phrase)> {
    let dir = Who { identity: Some(name.to_owned()) }.find_or_home(context)?;
    Ok((dir.scope().clone(), sovr_holder::unlock::open(&dir, &context.terminal())?.phrase))
}

fn announce(context: &Context, server: &HttpServer) -> Result<()> {
    let url = format!("http://{}", server.address);
    let mut page = Page::of(format_args!("Listening on {url}"));
    page.row("MCP", format_args!("{url}/mcp"));
    #[cfg(feature = "memory")]
    page.row("REST", format_args!("{url}/openapi.json"));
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
