//! The port and its connections, from binding to the last answer.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::Extensions;
use sovr_agent::broker::Broker;
use sovr_agent::{Agents, MemoryService};
use sovr_core::{Error, Result};
use sovr_net::RateLimiter;
use sovr_net::listener::{Connections, Listener};
use tokio::net::TcpStream;

use super::peer::PeerUser;
use super::{Ends, HttpConfig, Limits, Shared};
use crate::api_keys::ApiKeys;
use crate::connection::Services;

const MAX_HEADER_BYTES: usize = 64 << 10;
const KEYS_POLL: Duration = Duration::from_secs(1);

/// A server that has its port.
pub struct HttpServer {
    listener: Listener,
    shared: Arc<Shared>,
    pub address: SocketAddr,
    /// How many keys are good, or `None` if none is asked for.
    pub live_keys: Option<usize>,
}

impl HttpServer {
    pub async fn bind(
        config: HttpConfig,
        memory: MemoryService,
        keys: ApiKeys,
        agents: Agents,
        broker: Broker,
    ) -> Result<Self> {
        let live_keys = keys.current().await?.map(|set| set.live().count());
        if live_keys.is_none() {
            ensure_private(&config)?;
        }
        let listener = Listener::bind(config.listen)?;
        let (address, Limits { connections, header_timeout, .. }) =
            (listener.address, config.limits);
        let shared = Arc::new(Shared {
            calls: Default::default(),
            services: Arc::new(Services { memory, read_only: config.read_only, broker, agents }),
            keys,
            limiter: config.rate.map(RateLimiter::new),
            metrics: Default::default(),
            connections: Connections::new(connections, MAX_HEADER_BYTES, header_timeout),
            config,
        });
        start_agents(&shared).await;
        Ok(Self { listener, shared, address, live_keys })
    }

    /// Serves until `stop`, then lets requests and sends finish.
    ///
    /// `extra` routes are behind the same guard, and must check the scopes of the `Caller` among
    /// the request's extensions.
    pub async fn serve(self, extra: Router, stop: impl Future<Output = ()>) {
        let Self { listener, shared, live_keys, .. } = self;
        let routes = super::routes(Arc::clone(&shared), extra);
        let follow_keys = async {
            loop {
                tokio::time::sleep(KEYS_POLL).await;
                start_agents(&shared).await;
            }
        };
        let inspect = |stream, remote| inspect(stream, remote, live_keys.is_none());
        tokio::select! {
            () = stop => {}
            () = listener.serve(routes, &shared.connections, inspect) => {}
            () = follow_keys => {}
        }
        shared.connections.stop().await;
        shared.services.broker.shutdown().await;
        shared.services.agents.shutdown().await;
    }
}

/// Another name for this server means a proxy, which leads in from elsewhere.
fn ensure_private(config: &HttpConfig) -> Result<()> {
    let message = if !config.listen.ip().is_loopback() {
        format!("{} is not a loopback address, and there is no API key.", config.listen.ip())
    } else if !config.hosts.is_empty() {
        "--allow-host opens the server to other machines, and there is no API key.".to_owned()
    } else {
        return Ok(());
    };
    let hint = "Run `sovr key add NAME --scopes read` first.";
    Err(Error::not_configured(message, hint))
}

/// Ahead of a key's first call, so that `sovr unlock` finds its identity and payments are followed.
async fn start_agents(shared: &Shared) {
    let Ok(Some(set)) = shared.keys.current().await else { return };
    for address in set.live().filter_map(|key| key.rights.identity.as_ref()) {
        if let Err(error) = shared.services.agents.get(address) {
            tracing::debug!("a key's identity cannot start: {error}");
        }
    }
}

/// Notes a connection's ends, and on a server without keys, which user opened it.
async fn inspect(
    stream: TcpStream,
    remote: SocketAddr,
    is_keyless: bool,
) -> Option<(TcpStream, Extensions)> {
    let ends = Ends { local: stream.local_addr().ok()?, remote };
    let user = if is_keyless { PeerUser::of(&stream, ends).await } else { PeerUser(None) };
    let mut extensions = Extensions::new();
    extensions.insert(ends);
    extensions.insert(user);
    Some((stream, extensions))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_may_go_without_keys() {
        let is_private = |listen: &str, hosts: Vec<String>| {
            let (listen, origins) = (listen.parse().unwrap(), Vec::new());
            ensure_private(&HttpConfig {
                listen,
                read_only: false,
                hosts,
                origins,
                rate: None,
                limits: Default::default(),
            })
            .is_ok()
        };
        assert!(is_private("127.0.0.1:1", vec![]) && is_private("[::1]:1", vec![]));
        for listen in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            assert!(!is_private(listen, vec![]), "{listen}");
        }
        assert!(!is_private("127.0.0.1:1", vec!["a.example".into()]));
    }
}
