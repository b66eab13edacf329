//! The port and its connections, from binding to the last answer.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use sovr_agent::access::{Agents, ApiKeys};
use sovr_agent::broker::Broker;
use sovr_agent::{Keeper, Library};
use sovr_core::{Code, Error, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::peer::PeerUser;
use super::rate::Limiter;
use super::site::Site;
use super::{Ends, HttpConfig, Shared};

const MAX_HEADER_BYTES: usize = 64 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const GRACE: Duration = Duration::from_secs(5);
const KEYS_POLL: Duration = Duration::from_secs(1);

/// A server that has its port.
pub struct HttpServer {
    /// Only handed on. No route can reach it.
    keeper: Keeper,
    listener: TcpListener,
    shared: Arc<Shared>,
    pub address: SocketAddr,
    /// How many keys are good, or `None` if none is asked for.
    pub live_keys: Option<usize>,
}

impl HttpServer {
    pub async fn bind(
        config: HttpConfig,
        library: Library,
        keys: ApiKeys,
        agents: Agents,
    ) -> Result<Self> {
        let live_keys = keys.current().await?.map(|set| set.live().count());
        if live_keys.is_none() {
            ensure_private(&config)?;
        }
        let failed = |cause| {
            let message = format!("Cannot listen on {}: {cause}.", config.listen);
            Error::unavailable(message, "Give --listen a free port on an address of this machine.")
        };
        let listener = TcpListener::bind(config.listen).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let keeper = Keeper::new(agents.home().clone());
        let shared = Arc::new(Shared {
            calls: Default::default(),
            library,
            read_only: config.read_only,
            keys,
            broker: Broker::start(keeper.clone()),
            agents,
            site: Site::new(&config),
            limits: config.limits,
            limiter: config.rate.map(Limiter::new),
            metrics: Default::default(),
            stopping: watch::Sender::new(false),
        });
        start_agents(&shared).await;
        Ok(Self { keeper, listener, shared, address, live_keys })
    }

    /// The server's one hold on the vault, for `extra` routes to share.
    pub fn keeper(&self) -> Keeper {
        self.keeper.clone()
    }

    /// Serves until `stop`, then lets requests and sends finish.
    ///
    /// `extra` routes are behind the same guard, and must check the scopes of the caller's
    /// `Arc<Grant>`, which is among the extensions if it has one.
    pub async fn serve(self, extra: Router, stop: impl Future<Output = ()>) {
        let Self { listener, shared, live_keys, .. } = self;
        let routes = super::routes(Arc::clone(&shared), extra);
        let follow_keys = async {
            loop {
                tokio::time::sleep(KEYS_POLL).await;
                start_agents(&shared).await;
            }
        };
        tokio::select! {
            () = stop => {}
            () = accept(listener, routes, &shared, live_keys.is_none()) => {}
            () = follow_keys => {}
        }
        shared.stopping.send_replace(true);
        tokio::time::timeout(GRACE, shared.stopping.closed()).await.ok();
        shared.broker.shutdown().await;
        shared.agents.shutdown().await;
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
    Err(Error::new(Code::NotConfigured, message, hint))
}

/// Ahead of a key's first call, so that `sovr unlock` finds its identity and payments are followed.
async fn start_agents(shared: &Shared) {
    let Ok(Some(set)) = shared.keys.current().await else { return };
    for address in set.live().filter_map(|key| key.grant.identity.as_ref()) {
        if let Err(error) = shared.agents.get(address) {
            tracing::debug!("a key's identity cannot start: {error}");
        }
    }
}

async fn accept(listener: TcpListener, routes: Router, shared: &Shared, is_keyless: bool) {
    let Shared { stopping, limits, .. } = shared;
    loop {
        match listener.accept().await {
            Ok(_) if stopping.receiver_count() >= limits.connections => {}
            Ok((stream, peer)) => {
                tokio::spawn(converse(
                    stream,
                    peer,
                    is_keyless,
                    routes.clone(),
                    limits.header_timeout,
                    stopping.subscribe(),
                ));
            }
            Err(cause) => {
                tracing::warn!("cannot accept a connection: {cause}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// Unlike `axum::serve`, this hangs up on a peer that never finishes its request.
async fn converse(
    stream: TcpStream,
    remote: SocketAddr,
    is_keyless: bool,
    routes: Router,
    header_timeout: Duration,
    mut stop: watch::Receiver<bool>,
) {
    stream.set_nodelay(true).ok();
    let Ok(local) = stream.local_addr() else { return };
    let ends = Ends { local, remote };
    let user = if is_keyless { PeerUser::of(&stream, ends).await } else { PeerUser(None) };
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(remote.ip());
        request.extensions_mut().insert(ends);
        request.extensions_mut().insert(user);
        routes.call(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(header_timeout)
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);
    let served = tokio::select! {
        served = &mut connection => served,
        _ = stop.changed() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(cause) = served {
        tracing::debug!("an HTTP connection failed: {cause}");
    }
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
