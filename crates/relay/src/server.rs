//! The relay: a listener, a task for each connection, and one thread that writes.

mod auth;
mod connection;
mod http;
mod hub;
mod metrics;
mod protocol;
mod sources;
mod writer;

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nostr::key::PublicKey;
use nostr::types::Timestamp;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sovr_core::Result;
use sovr_home::{blocking, clock};
use sovr_net::listener::{Connections, Listener};
use tokio::sync::Mutex;
use url::Url;

use crate::{EventStore, Quotas};
use hub::Hub;
use metrics::Metrics;
use sources::Sources;
use writer::Writer;

const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 16 * 1024;
const SWEEP_EVERY: Duration = Duration::from_secs(30);
/// Descriptors kept for the database and the runtime.
const SPARE_FILES: u64 = 64;

pub struct Config {
    pub listen: SocketAddr,
    pub data: PathBuf,
    /// What AUTH must name. Empty means the address that was bound.
    pub urls: Vec<Url>,
    /// The only keys that may receive, publish and log in. `None` means any.
    pub allowed: Option<HashSet<PublicKey>>,
    /// Peers whose `X-Forwarded-For` names the source.
    pub proxies: Vec<IpAddr>,
    pub quotas: Quotas,
    /// Messages a second from one source; zero for no limit.
    pub rate: u32,
    pub connections: u32,
    pub connections_per_source: u32,
}

/// A relay that has its port and its store.
pub struct Relay {
    listener: Listener,
    shared: Arc<Shared>,
    sweeper: EventStore,
}

struct Shared {
    config: Config,
    writer: Writer,
    reader: Arc<Mutex<EventStore>>,
    hub: Arc<Hub>,
    sources: Sources,
    metrics: Arc<Metrics>,
    connections: Arc<Connections>,
}

impl Relay {
    /// Also raises this process's limit on open files, as far as the connections need.
    pub async fn bind(mut config: Config) -> Result<Self> {
        let listener = Listener::bind(config.listen)?;
        if config.urls.is_empty() {
            config.urls = auth::urls_of(listener.address);
            if listener.address.ip().is_unspecified() {
                tracing::warn!("without --url, only clients on this machine can read a mailbox");
            }
        }
        let most = make_room_for(config.connections) as usize;
        let open = || EventStore::open(&config.data, config.quotas);
        let (hub, metrics) = (Arc::default(), Arc::default());
        let sweeper = open()?;
        let shared = Shared {
            writer: Writer::start(open()?, Arc::clone(&hub), Arc::clone(&metrics))?,
            reader: Arc::new(Mutex::new(open()?)),
            sources: Sources::new(config.rate, config.connections_per_source),
            connections: Connections::new(most, MAX_HEADER_BYTES, HEADER_TIMEOUT),
            hub,
            metrics,
            config,
        };
        Ok(Self { listener, shared: Arc::new(shared), sweeper })
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// Serves until `stop`, then gives connections a few seconds to get their last answers.
    pub async fn serve(self, stop: impl Future<Output = ()>) {
        let Self { listener, shared, sweeper } = self;
        let routes = http::routes(Arc::clone(&shared));
        let inspect = |stream, _| std::future::ready(Some((stream, Default::default())));
        tokio::select! {
            () = stop => {}
            () = listener.serve(routes, &shared.connections, inspect) => {}
            () = sweep(sweeper) => {}
        }
        shared.connections.stop().await;
    }
}

impl Shared {
    fn allows(&self, key: &PublicKey) -> bool {
        self.config.allowed.as_ref().is_none_or(|keys| keys.contains(key))
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut EventStore) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut store = Arc::clone(&self.reader).lock_owned().await;
        blocking(move || work(&mut store)).await
    }
}

fn now() -> Timestamp {
    Timestamp::from_secs(u64::try_from(clock::now().wall / 1000).unwrap_or(0))
}

/// Gives the number of connections that the limit on open files allows, up to `wanted`.
fn make_room_for(wanted: u32) -> u32 {
    let needed = u64::from(wanted) + SPARE_FILES;
    let limit = getrlimit(Resource::Nofile);
    let mut files = limit.current.unwrap_or(u64::MAX);
    let raised = needed.min(limit.maximum.unwrap_or(u64::MAX));
    if files < raised
        && setrlimit(Resource::Nofile, Rlimit { current: Some(raised), ..limit }).is_ok()
    {
        files = raised;
    }
    let possible = u32::try_from(files.saturating_sub(SPARE_FILES)).unwrap_or(u32::MAX);
    if possible < wanted {
        tracing::warn!("the limit on open files allows {possible} connections, not {wanted}");
    }
    possible.min(wanted)
}

async fn sweep(store: EventStore) {
    let store = Arc::new(Mutex::new(store));
    loop {
        let mut store = Arc::clone(&store).lock_owned().await;
        match blocking(move || store.expire(now())).await {
            Ok(0) => {}
            Ok(_) => continue,
            Err(error) => tracing::error!("cannot delete expired events: {error}"),
        }
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}
