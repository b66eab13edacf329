//! The one thread that writes. Events that arrive during a commit share the next one.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use nostr::event::Kind;
use sovr_core::{Error, MINUTE_MS, Result};
use sovr_home::{clock, hooks};
use tokio::sync::{mpsc, oneshot};

use super::hub::Hub;
use super::metrics::Metrics;
use super::now;
use crate::{EventStore, Refusal, Verdict, Verified};

/// The length of the queue, and so of a commit. Connections wait while it is full.
const BATCH: usize = 256;

pub struct Writer {
    queue: mpsc::Sender<Job>,
    /// On the monotonic clock, a minute after the last failed commit.
    unhealthy_until: Arc<AtomicI64>,
}

type Job = (Verified, oneshot::Sender<Verdict>);

impl Writer {
    pub fn start(mut store: EventStore, hub: Arc<Hub>, metrics: Arc<Metrics>) -> Result<Self> {
        let (queue, mut jobs) = mpsc::channel(BATCH);
        let writer = Self { queue, unhealthy_until: Arc::new(AtomicI64::new(i64::MIN)) };
        let unhealthy_until = Arc::clone(&writer.unhealthy_until);
        let run = move || {
            let mut batch = Vec::new();
            while jobs.blocking_recv_many(&mut batch, BATCH) > 0 {
                match commit(&mut store, &hub, batch.drain(..)) {
                    Ok(()) => metrics.commits.add(1),
                    Err(error) => {
                        tracing::error!("cannot store events: {error}");
                        metrics.failed_commits.add(1);
                        unhealthy_until.store(clock::now().mono + MINUTE_MS, Ordering::Relaxed);
                    }
                }
            }
        };
        std::thread::Builder::new().name("writer".into()).spawn(run).map_err(Error::internal)?;
        Ok(writer)
    }

    /// Waits for a place in the queue. The future that it gives ends after the commit.
    pub async fn submit(&self, event: Verified) -> BoxFuture<'static, Verdict> {
        let (reply, verdict) = oneshot::channel();
        // Any failure drops `reply`.
        self.queue.send((event, reply)).await.ok();
        let failed = |_| Verdict::Refused(Refusal::Error("the event could not be stored".into()));
        verdict.map(move |verdict| verdict.unwrap_or_else(failed)).boxed()
    }

    pub fn is_healthy(&self) -> bool {
        !self.queue.is_closed() && clock::now().mono >= self.unhealthy_until.load(Ordering::Relaxed)
    }
}

fn commit(store: &mut EventStore, hub: &Hub, jobs: impl Iterator<Item = Job>) -> Result<()> {
    let (events, replies): (Vec<_>, Vec<_>) = jobs.unzip();
    hooks::point("relay-commit")?;
    let verdicts = store.insert(&events, now())?;
    for ((event, reply), verdict) in events.into_iter().zip(replies).zip(verdicts) {
        // A deletion would show everyone which wraps its author had received.
        if verdict == Verdict::Accepted && event.event().kind != Kind::EventDeletion {
            hub.announce(event);
        }
        reply.send(verdict).ok();
    }
    Ok(())
}
