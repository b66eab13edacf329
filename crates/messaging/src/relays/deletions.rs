//! The wraps that one relay is yet to be asked to delete.

use std::time::Duration;

use nostr::prelude::{Event, EventBuilder, EventId, FinalizeEvent, Kind, Tag, Timestamp};
use sovr_core::{Error, Result};
use tokio::sync::watch;

/// Gathers a conversation's wraps into one request, and lets other servers of this identity see
/// them first.
const LINGER: Duration = Duration::from_secs(1);
/// After a batch smaller than this, the next one waits for more wraps.
pub(super) const FEW: usize = 16;
/// Relays commonly allow 100 tags.
const BATCH: usize = 96;
/// Past this, wraps are left to expire.
const MAX_QUEUED: usize = 20_000;
/// No wrap outlives this, so its deletion need not either.
const LIFETIME: Duration = Duration::from_secs(26 * 3600);

#[derive(Default)]
pub(super) struct Deletions(watch::Sender<Vec<EventId>>);

impl Deletions {
    pub fn add(&self, wraps: &[EventId]) {
        self.0.send_modify(|queue| queue.extend(wraps.iter().take(MAX_QUEUED - queue.len())));
    }

    /// Returns when there is a batch to take.
    pub async fn gathered(&self) {
        if self.at_least(1).await < BATCH {
            tokio::time::sleep(LINGER).await;
        }
    }

    /// Waits until so many are queued, and gives their number.
    pub async fn at_least(&self, count: usize) -> usize {
        let mut queue = self.0.subscribe();
        queue.wait_for(|queue| queue.len() >= count).await.map_or(0, |queue| queue.len())
    }

    pub fn take_batch(&self) -> Vec<EventId> {
        let mut batch = Vec::new();
        self.0.send_modify(|queue| batch.extend(queue.drain(..queue.len().min(BATCH))));
        batch
    }
}

/// A NIP-09 request.
pub(super) fn request(wraps: &[EventId], signer: &nostr::key::Keys) -> Result<Event> {
    EventBuilder::new(Kind::EventDeletion, "")
        .tags(wraps.iter().map(|id| Tag::custom("e", [id.to_hex()])))
        .tag(Tag::custom("k", [Kind::GiftWrap.as_u16().to_string()]))
        .tag(Tag::expiration(Timestamp::now() + LIFETIME))
        .finalize(signer)
        .map_err(Error::internal)
}
