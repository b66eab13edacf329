//! Connections to the relays that peers' cards name: few, and only while they are in use.

use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use nostr::event::Event;
use sovr_core::{Result, lock};
use sovr_keys::Keys;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::address::RelayUrl;
use super::client::RelayClient;
use super::dial::NamedBy;
use super::pace::Pace;
use super::queue::Turn;
use super::rate_store::RateStore;

const MAX_OPEN: usize = 16;
const MAX_PACES: usize = 256;
/// Longer than any publisher waits.
const IDLE_LIMIT: Duration = Duration::from_secs(60);
/// How long a relay that has failed counts as down.
const FAILURE_MEMORY: Duration = Duration::from_secs(5);

pub(super) struct Pool {
    keys: Keys,
    rates: RateStore,
    /// The most recently used come last.
    open: Mutex<Vec<Pooled>>,
    /// Kept past a connection, with the queue that waits at each. The newest come last.
    paces: Mutex<Vec<Arc<Pace>>>,
    opener: mpsc::UnboundedSender<ToOpen>,
    to_open: tokio::sync::Mutex<mpsc::UnboundedReceiver<ToOpen>>,
}

/// Each publisher holds a copy.
#[derive(Clone)]
struct Pooled {
    client: Arc<RelayClient>,
    /// Signals each use. Dropping the last copy ends the connection.
    used: watch::Sender<()>,
}

type ToOpen = (Weak<RelayClient>, watch::Receiver<()>);

impl Pool {
    pub fn new(keys: Keys, rates: RateStore) -> Self {
        let ((open, paces), (opener, to_open)) = (Default::default(), mpsc::unbounded_channel());
        Self { keys, rates, open, paces, opener, to_open: to_open.into() }
    }

    pub fn pace(&self, url: &RelayUrl) -> Arc<Pace> {
        let mut paces = lock(&self.paces);
        let pace = match paces.iter().position(|pace| pace.url == *url) {
            Some(known) => paces.remove(known),
            None => Arc::new(Pace::new(url.clone(), self.rates.clone())),
        };
        if paces.len() == MAX_PACES {
            paces.remove(0);
        }
        paces.push(pace.clone());
        pace
    }

    /// Those that were last used come first.
    pub fn paces(&self) -> Vec<Arc<Pace>> {
        lock(&self.paces).iter().rev().cloned().collect()
    }

    /// Never returns. The connections live in this future.
    pub async fn run(&self) {
        let mut to_open = self.to_open.lock().await;
        stream::poll_fn(|cx| to_open.poll_recv(cx)).for_each_concurrent(None, hold_open).await;
    }

    pub async fn publish(&self, url: &RelayUrl, event: &Event, turn: Turn) -> Result<()> {
        self.pace(url).check(turn)?;
        let pooled = self.get(url).ok_or_else(|| {
            url.blame(format!("must wait, as {MAX_OPEN} other peers' relays are in use"))
        })?;
        pooled.client.publish(event, turn).await
    }

    /// In a full pool, a new relay replaces the one that has been idle for longest.
    fn get(&self, url: &RelayUrl) -> Option<Pooled> {
        let mut open = lock(&self.open);
        open.retain(|pooled| !pooled.used.is_closed());
        let known = open.iter().position(|pooled| pooled.client.pace.url == *url);
        if known.is_none() && open.len() == MAX_OPEN {
            let idle = open.iter().position(|pooled| pooled.used.sender_count() == 1)?;
            open.remove(idle);
        }
        let pooled = known.map(|at| open.remove(at)).unwrap_or_else(|| {
            let client = Arc::new(RelayClient::new(self.pace(url), self.keys.clone()));
            let (used, uses) = watch::channel(());
            self.opener.send((Arc::downgrade(&client), uses)).ok();
            Pooled { client, used }
        });
        pooled.used.send_replace(());
        open.push(pooled.clone());
        Some(pooled)
    }
}

async fn hold_open((client, mut uses): ToOpen) {
    let Some(client) = client.upgrade() else { return };
    let failed = async {
        let Err(error) = client.connect(NamedBy::Card, |_| pending::<Infallible>()).await;
        tracing::debug!("{}", error.message);
        sleep(FAILURE_MEMORY).await;
    };
    tokio::select! {
        () = failed => {}
        () = async { while let Ok(Ok(())) = timeout(IDLE_LIMIT, uses.changed()).await {} } => {}
    }
}

#[cfg(test)]
mod tests {
    use sovr_keys::Phrase;

    use super::*;

    #[test]
    fn a_full_pool_shares_connections_and_gives_up_only_idle_ones() {
        let keys = Keys::derive(&Phrase::generate().unwrap()).unwrap();
        let pool = Pool::new(keys, RateStore::of("/unused".as_ref()));
        let get = |n| pool.get(&RelayUrl::parse(&format!("wss://{n}.example")).unwrap());
        let mut busy: Vec<_> = (0..MAX_OPEN).map(|n| get(n).unwrap()).collect();
        assert!(Arc::ptr_eq(&get(3).unwrap().client, &busy[3].client));
        assert!(get(MAX_OPEN).is_none());

        let idle = Arc::downgrade(&busy.remove(5).client);
        let another = get(MAX_OPEN);
        assert!(another.is_some() && idle.upgrade().is_none() && get(5).is_none());
    }
}
