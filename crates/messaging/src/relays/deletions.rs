//! The wraps that one relay is yet to be asked to delete.

use std::time::Duration;

use nostr::prelude::{Event, EventBuilder, EventId, FinalizeEvent, Kind, Tag, Timestamp};
use sovr_core::{Error, Result};
use sovr_keys::Keys;
use tokio::sync::watch;

use crate::envelope::nostr_keys;

/// Gathers a conversation's wraps into one request, and lets other servers of this identity see
/// them first.
const LINGER: Duration = Duration::from_secs(1);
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

    pub async fn next_batch(&self) -> Vec<EventId> {
        let mut queue = self.0.subscribe();
        let queued = queue.wait_for(|queue| !queue.is_empty()).await.map_or(0, |queue| queue.len());
        if queued < BATCH {
            tokio::time::sleep(LINGER).await;
        }
        let mut batch = Vec::new();
        self.0.send_modify(|queue| batch.extend(queue.drain(..queue.len().min(BATCH))));
        batch
    }
}

/// A NIP-09 request, signed by the wraps' recipient.
pub(super) fn request(wraps: &[EventId], keys: &Keys) -> Result<Event> {
    EventBuilder::new(Kind::EventDeletion, "")
        .tags(wraps.iter().map(|id| Tag::custom("e", [id.to_hex()])))
        .tag(Tag::custom("k", [Kind::GiftWrap.as_u16().to_string()]))
        .tag(Tag::expiration(Timestamp::now() + LIFETIME))
        .finalize(&nostr_keys(keys)?)
        .map_err(Error::internal)
}
