//! The operations on collections, which the tools, the REST routes and the commands share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sovr_core::Result;
use sovr_gate::GasCaller;
use sovr_home::{Home, ScopeDir, hooks};
use sovr_keys::Keys;
use tokio::time::Instant;

use crate::api::{self, Collection, Consistency, Searched, SearchedBatch};
use crate::arkiv::{Arkiv, ArkivSettings, LazyChain};
use crate::attribute::as_key;
use crate::backfill::Backfills;
use crate::backing::{Backing, Storage, await_block};
use crate::call::Call;
use crate::embed::{Embedder, Patience};
use crate::error::{counted, invalid, ranged};
use crate::filter::FilterInput;
use crate::include::{Include, Page};
use crate::patch::{MAX_ENTITIES, check_waiting};
use crate::query::in_batch;
use crate::sqlite::Sqlite;
use crate::ttl::block_now;
use crate::{Definition, Fault, Idempotency};

/// Longer than the wait for the model, whose error says more, and with time left for a commit.
const TOOL_TIME_LIMIT: Duration = Duration::from_secs(44);
const MAX_SEARCHES: usize = 64;

/// The home's collections, or one identity's. Nothing is opened before its first use, and clones
/// share whatever is open.
#[derive(Clone)]
pub struct Memory {
    pub(crate) storage: Arc<dyn Storage>,
    chain: Arc<LazyChain>,
    pub(crate) call: Call,
    /// The same as `storage`, if it is an identity's.
    pub(crate) private: Option<Sqlite>,
    pub(crate) backfills: Arc<Backfills>,
}

impl Memory {
    /// Without `settings`, the home's own are read when the chain is first needed.
    pub fn of_home(
        home: &Home,
        embedder: Arc<dyn Embedder>,
        settings: Option<ArkivSettings>,
    ) -> Self {
        let sqlite = Sqlite::new(&home.dir(), None, embedder.clone());
        let chain = Arc::new(LazyChain::new(home, &sqlite, settings));
        let storage: Arc<dyn Storage> = Arc::new(sqlite);
        // Without the feature, a home cannot be opened with a database.
        #[cfg(feature = "postgres")]
        let storage = home.database().map_or(storage, |database| {
            Arc::new(crate::postgres::PgVector::new(database, embedder.clone()))
        });
        let call = Call::new(home.dir(), embedder);
        Self { storage, chain, call, private: None, backfills: Arc::default() }
    }

    /// An identity's memory, which is sealed, has only [`crate::PRIVATE_COLLECTION`], and shares
    /// this one's embedder. The caller checks the freeze and writes the audit entry.
    #[must_use]
    pub fn private(&self, dir: &ScopeDir, keys: &Keys) -> Self {
        let embedder = self.call.embedder.clone();
        let sqlite = Sqlite::new(dir, Some(keys.clone()), embedder.clone());
        Self {
            storage: Arc::new(sqlite.clone()),
            chain: Arc::default(),
            call: Call::new(dir.clone(), embedder),
            private: Some(sqlite),
            backfills: Arc::default(),
        }
    }

    /// The same collections, for a command, which waits for the model's download because none
    /// goes on after it.
    #[must_use]
    pub fn for_command(mut self) -> Self {
        self.call.patience = Patience::Whole;
        self
    }

    /// The same collections, for a caller whose freeze stops its writes.
    #[must_use]
    pub fn for_caller(mut self, caller: GasCaller) -> Self {
        self.call.caller = caller;
        self
    }

    /// The same collections, for one write that a repeat with this key will not do again.
    #[must_use]
    pub fn idempotent(mut self, idempotency: Option<Idempotency>) -> Self {
        self.call.idempotency = idempotency;
        self
    }

    /// The same collections, for one write that must be answered within 50 seconds.
    #[must_use]
    pub fn for_tool_call(mut self) -> Self {
        let shorter = hooks::setting("SOVR_TEST_PATIENCE_MS").and_then(|ms| ms.parse().ok());
        let limit = shorter.map_or(TOOL_TIME_LIMIT, Duration::from_millis);
        self.call.deadline = Some(Instant::now() + limit);
        self
    }

    pub async fn collections(&self) -> Result<Vec<Collection>> {
        self.storage.list().await
    }

    pub async fn collection(&self, name: String) -> Result<Collection> {
        self.storage.describe(name).await
    }

    /// Each collection's state, by name. It counts no entities, so a probe is cheap.
    pub async fn states(&self) -> Result<BTreeMap<String, &'static str>> {
        let positions = self.storage.positions().await?.into_iter();
        Ok(positions.map(|position| (position.name, position.state.name())).collect())
    }

    pub async fn create_collection(&self, definition: Definition) -> Result<Collection> {
        self.storage.create(&self.call, definition).await
    }

    pub async fn delete_collection(&self, name: String) -> Result<()> {
        self.storage.remove(&self.call, name).await
    }

    /// `reference` is an id or a key.
    pub async fn get(
        &self,
        name: String,
        reference: String,
        include: Option<Vec<String>>,
        consistency: Option<Consistency>,
    ) -> Result<api::Found> {
        let include = Include::read(include)?;
        self.await_consistency(&name, consistency).await?;
        self.storage.get(name, reference, include).await
    }

    pub async fn scroll(&self, name: String, request: api::Scroll) -> Result<api::Scrolled> {
        let api::Scroll { filter, clause, limit, cursor, include, consistency } = request;
        let (limit, include) = (ranged("/limit", limit, 1..=1000, 100)?, Include::read(include)?);
        let bad_cursor =
            || invalid("/cursor", "That is not a cursor.", "Pass the last page's next_cursor.");
        let after = cursor.map(|cursor| as_key(&cursor).ok_or_else(bad_cursor)).transpose()?;
        self.await_consistency(&name, consistency).await?;
        let filter = FilterInput { filter, clause };
        self.storage.scroll(name, Page { filter, after, limit, include }).await
    }

    pub async fn count(&self, name: String, request: api::Count) -> Result<api::Counted> {
        let api::Count { filter, clause, consistency } = request;
        self.await_consistency(&name, consistency).await?;
        self.storage.count(name, FilterInput { filter, clause }).await
    }

    pub async fn search(&self, name: String, request: api::Search) -> Result<Searched> {
        self.await_consistency(&name, request.consistency).await?;
        let search = self.prepare_search(&name, request, None).await?;
        let SearchedBatch { as_of_block, sync_state, open_collection, mut responses } =
            self.storage.search(name, vec![search]).await?;
        let hits = responses.pop().unwrap_or_default();
        Ok(Searched { as_of_block, sync_state, open_collection, hits })
    }

    /// Answers all from one snapshot, or none.
    pub async fn search_batch(
        &self,
        name: String,
        batch: api::SearchBatch,
    ) -> Result<SearchedBatch> {
        counted("/searches", batch.searches.len(), MAX_SEARCHES)?;
        self.await_consistency(&name, batch.consistency).await?;
        let mut searches = Vec::new();
        for (at, search) in batch.searches.into_iter().enumerate() {
            searches.push(
                self.prepare_search(&name, search, Some(at)).await.map_err(in_batch(Some(at)))?,
            );
        }
        self.storage.search(name, searches).await
    }

    pub async fn upsert(&self, name: String, request: api::Upsert) -> Result<api::Upserted> {
        check_waiting(request.wait.as_deref(), request.timeout_ms)?;
        counted("/entities", request.entities.len(), MAX_ENTITIES)?;
        self.backing(&name).await?.upsert(&self.call, name, request).await
    }

    pub async fn delete(&self, name: String, selection: api::Selection) -> Result<api::Affected> {
        if selection.ttl.is_some() {
            return Err(Fault::BadRequest.at("/ttl", "A deletion has no ttl.", "Leave it out."));
        }
        check_waiting(selection.wait.as_deref(), selection.timeout_ms)?;
        self.backing(&name).await?.change(&self.call, name, selection).await
    }

    /// Never brings an expiry forward, and counts only the entities that it changed.
    pub async fn extend(&self, name: String, selection: api::Selection) -> Result<api::Affected> {
        if selection.ttl.is_none() {
            return Err(invalid("/ttl", "There is no ttl.", "Say how long they are to live."));
        }
        check_waiting(selection.wait.as_deref(), selection.timeout_ms)?;
        self.backing(&name).await?.change(&self.call, name, selection).await
    }

    /// The operations that only collections on the chain have. Fails if no chain is set up.
    pub fn arkiv(&self) -> Result<Arkiv> {
        self.chain.open(&self.call)
    }

    /// `None` if no collection can be on a chain here.
    pub fn chain_info(&self) -> Result<Option<api::ChainInfo>> {
        self.chain.info()
    }

    /// Keeps every mirror up to date from now on. Without a chain, it does nothing.
    pub fn start_following(&self) -> Result<()> {
        self.chain.follow_now()
    }

    /// Whether the collection is on Arkiv.
    pub async fn is_followed(&self, name: &str) -> Result<bool> {
        self.storage.is_followed(name).await
    }

    /// False where there is a chain, but neither a signer nor a local collection.
    pub async fn is_writable(&self) -> Result<bool> {
        Ok(self.chain_info()?.is_none_or(|chain| chain.signer.is_some())
            || self.storage.positions().await?.iter().any(|position| !position.is_followed))
    }

    /// Where writes to a collection go. A missing one is left to the storage, which may have kept
    /// the reply to this request from before the collection was deleted.
    async fn backing(&self, name: &str) -> Result<Arc<dyn Backing>> {
        match self.is_followed(name).await {
            Ok(true) => self.arkiv().map(Arkiv::into_backing),
            Err(error) if !error.is(Fault::CollectionNotFound) => Err(error),
            _ => Ok(self.storage.clone()),
        }
    }

    /// Holds a read until its collection has come to the block that it asks for.
    async fn await_consistency(&self, name: &str, consistency: Option<Consistency>) -> Result<()> {
        let Consistency { min_block, timeout_ms } = consistency.unwrap_or_default();
        let limit_ms = ranged("/consistency/timeout_ms", timeout_ms, 0..=60_000, 5000)?;
        let Some(wanted) = min_block else { return Ok(()) };
        let deadline = Instant::now() + Duration::from_millis(limit_ms as u64);
        if !self.is_followed(name).await? && wanted <= block_now() {
            return Ok(());
        }
        await_block(&*self.storage, name, wanted, deadline, || self.start_following()).await
    }
}

/// Has every mirror filled afresh. It is no method, so that whoever is lent a [`Memory`] lacks it.
pub async fn resync(memory: &Memory) -> Result<()> {
    memory.arkiv()?.resync().await
}
