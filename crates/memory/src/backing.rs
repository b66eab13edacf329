//! Where collections are kept. [`crate::Memory`] checks what it can of a request without knowing the
//! collection, and hands the rest to one of these.

use std::time::Duration;

use alloy_primitives::B256;
use async_trait::async_trait;
use sovr_core::Result;
use tokio::time::{Instant, sleep};

use crate::Definition;
use crate::api::{self, Collection, Counted, Found, Scrolled, SearchedBatch};
use crate::backfill::Filling;
use crate::call::Call;
use crate::error::block_late;
use crate::filter::FilterInput;
use crate::include::{Include, Page};
use crate::query::SearchRequest;
use crate::store::SyncState;

/// How often a waiting caller has the follower ask the node.
const WAKE_INTERVAL: Duration = Duration::from_millis(250);
const MIRROR_POLL: Duration = Duration::from_millis(20);
const CLOCK_POLL: Duration = Duration::from_millis(100);

/// What holds a collection's entities, and so takes its writes: SQLite, PostgreSQL or Arkiv.
#[async_trait]
pub(crate) trait Backing: Send + Sync {
    async fn upsert(
        &self,
        call: &Call,
        name: String,
        request: api::Upsert,
    ) -> Result<api::Upserted>;

    /// Extends the selected entities to the selection's `ttl`, or without one deletes them.
    async fn change(
        &self,
        call: &Call,
        name: String,
        selection: api::Selection,
    ) -> Result<api::Affected>;
}

/// A backing that also lists collections and answers reads: SQLite or PostgreSQL. A collection on
/// Arkiv is read from its mirror in SQLite.
#[async_trait]
pub(crate) trait Storage: Backing {
    async fn list(&self) -> Result<Vec<Collection>>;

    async fn describe(&self, name: String) -> Result<Collection>;

    async fn create(&self, call: &Call, definition: Definition) -> Result<Collection>;

    async fn remove(&self, call: &Call, name: String) -> Result<()>;

    /// Of every collection. It counts no entities, so it is cheap.
    async fn positions(&self) -> Result<Vec<Position>>;

    async fn position(&self, name: &str) -> Result<Position>;

    /// Whether the collection is a mirror of one on Arkiv.
    async fn is_followed(&self, name: &str) -> Result<bool>;

    /// Fails unless the configured model may embed text for this collection.
    async fn check_model(&self, name: &str) -> Result<Coverage>;

    /// Up to `most` of the live entities that wait for their vectors, with their documents.
    async fn unembedded(&self, name: &str, most: usize) -> Result<Vec<(B256, String)>>;

    async fn fill(&self, call: &Call, name: String, fillings: Vec<Filling>) -> Result<()>;

    async fn get(&self, name: String, reference: String, include: Include) -> Result<Found>;

    async fn scroll(&self, name: String, page: Page) -> Result<Scrolled>;

    async fn count(&self, name: String, filter: FilterInput) -> Result<Counted>;

    /// Answers all from one snapshot, or none.
    async fn search(&self, name: String, searches: Vec<SearchRequest>) -> Result<SearchedBatch>;
}

/// Whether all of a collection's documents have their vectors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Coverage {
    Whole,
    Partial,
}

/// How far a collection has come. A local one is always live, and its blocks pass with the clock.
pub(crate) struct Position {
    pub name: String,
    pub block: u64,
    pub state: SyncState,
    pub is_followed: bool,
}

/// Waits until reads of a collection reflect the block `wanted`. `wake_follower` is called now and
/// then if the collection is a mirror.
pub(crate) async fn await_block(
    storage: &dyn Storage,
    name: &str,
    wanted: u64,
    deadline: Instant,
    wake_follower: impl Fn() -> Result<()>,
) -> Result<()> {
    let mut wake_at = Instant::now();
    loop {
        let Position { block, state, is_followed, .. } = storage.position(name).await?;
        if block >= wanted && state.serves_reads() {
            return Ok(());
        }
        if Instant::now() >= deadline {
            return Err(block_late(wanted, block));
        }
        if is_followed && Instant::now() >= wake_at {
            wake_follower()?;
            wake_at = Instant::now() + WAKE_INTERVAL;
        }
        sleep(if is_followed { MIRROR_POLL } else { CLOCK_POLL }).await;
    }
}
