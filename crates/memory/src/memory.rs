use std::sync::Arc;
use std::time::Duration;

use sovr_core::Result;
use sovr_gate::GasCaller;
use sovr_home::store::StoreResult;
use sovr_home::{Home, IdentityDir, blocking, clock, hooks};
use sovr_keys::Keys;
use tokio::time::{Instant, sleep};

use crate::api::Consistency;
use crate::arkiv::Link;
use crate::embed::{Embedder, Model};
use crate::embedding_jobs::KeptJobs;
use crate::problem::{block_late, ranged};
use crate::store::{Desk, Shelf, Store, block_at};
use crate::view::Views;
use crate::{Definition, postgres};

/// The name of every identity's own collection, which the home therefore cannot use.
pub const PRIVATE_COLLECTION: &str = "memory";
/// In the home, and in each identity's folder.
pub const STORE_FILE: &str = "store/memory.db";
/// Longer than the wait for the model, whose refusal says more, and with time left for a commit.
const TOOL_PATIENCE: Duration = Duration::from_secs(44);
const BLOCK_POLL: Duration = Duration::from_millis(100);

/// The home's collections, or one identity's. Nothing is opened before its first use, and clones
/// share what is.
#[derive(Clone)]
pub struct Memory(
    pub(crate) Arc<Shared>,
    pub(crate) GasCaller,
    /// When the caller stops waiting for an embedder or a chain.
    pub(crate) Option<Instant>,
);

pub(crate) struct Shared {
    /// Whose collections these are: the home's, or an identity's.
    pub dir: IdentityDir,
    pub store: Arc<Store>,
    /// Stands in for the store, where the home has a database.
    pub postgres: Option<postgres::Collections>,
    pub arkiv: Link,
    pub embedder: Arc<dyn Embedder>,
    pub views: Views,
    pub jobs: Arc<KeptJobs>,
}

impl Memory {
    pub fn of_home(home: &Home, embedder: Arc<dyn Embedder>) -> Self {
        let postgres = postgres::Collections::of(home, &embedder);
        Self::new(
            home.commons(),
            Store::new(home.root().join(STORE_FILE), None),
            postgres,
            Link::of(home),
            embedder,
        )
    }

    /// Sealed, with the one collection [`PRIVATE_COLLECTION`]. The caller minds the gate.
    pub fn of_identity(dir: &IdentityDir, keys: &Keys, embedder: Arc<dyn Embedder>) -> Self {
        Self::new(
            dir.clone(),
            Store::new(dir.file(STORE_FILE), Some(keys.clone())),
            None,
            Link::default(),
            embedder,
        )
    }

    fn new(
        dir: IdentityDir,
        store: Store,
        postgres: Option<postgres::Collections>,
        arkiv: Link,
        embedder: Arc<dyn Embedder>,
    ) -> Self {
        let (store, views, jobs) = (Arc::new(store), Views::default(), Arc::default());
        let shared = Shared { dir, store, postgres, arkiv, embedder, views, jobs };
        Self(Arc::new(shared), GasCaller::default(), None)
    }

    /// The same collections, for a caller whose freeze stops its writes.
    #[must_use]
    pub fn for_caller(&self, caller: GasCaller) -> Self {
        Self(self.0.clone(), caller, self.2)
    }

    /// The same collections, for one write that must be answered within 50 seconds.
    #[must_use]
    pub fn for_tool_call(&self) -> Self {
        let shorter = hooks::setting("SOVR_TEST_PATIENCE_MS").and_then(|ms| ms.parse().ok());
        let patience = shorter.map_or(TOOL_PATIENCE, Duration::from_millis);
        Self(self.0.clone(), self.1.clone(), Some(Instant::now() + patience))
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.0.clone();
        blocking(move || shared.ensure_private_collection().and_then(|()| work(&shared))).await
    }

    /// Holds a read until its collection has come to the block that it asks for.
    pub(crate) async fn reach(&self, name: &str, consistency: Option<Consistency>) -> Result<()> {
        let Consistency { min_block, timeout_ms } = consistency.unwrap_or_default();
        let patience = ranged("/consistency/timeout_ms", timeout_ms, 0..=60_000, 5000)?;
        let Some(wanted) = min_block else { return Ok(()) };
        let deadline = Instant::now() + Duration::from_millis(patience as u64);
        if self.is_followed(name).await? {
            return self.await_block(name, wanted, deadline).await;
        }
        // Local blocks pass with the clock.
        if wanted <= block_at(clock::now().wall) {
            return Ok(());
        }
        loop {
            let name = name.to_owned();
            let block = match &self.0.postgres {
                Some(postgres) => postgres.block(&name).await?,
                None => {
                    self.run(move |shared| shared.store.read(|desk| Ok(desk.shelf(&name)?.block)))
                        .await?
                }
            };
            if block >= wanted {
                return Ok(());
            }
            if Instant::now() >= deadline {
                return Err(block_late(wanted, block));
            }
            sleep(BLOCK_POLL).await;
        }
    }
}

impl Shared {
    /// The model with which text may be embedded for this collection. An empty one without a model
    /// takes ours.
    pub fn model_for(&self, desk: &Desk, shelf: &Shelf) -> StoreResult<Model> {
        let unlabelled = shelf.definition.model.is_none() && desk.totals(shelf)?.0 > 0;
        Ok(shelf.definition.admit(self.embedder.model()?, unlabelled)?)
    }

    /// While it has never been written to, it follows the owner's choice of model.
    fn ensure_private_collection(&self) -> Result<()> {
        let unused = |desk: &Desk| {
            Ok(desk
                .find_shelf(PRIVATE_COLLECTION)?
                .map_or(Some(None), |shelf| (shelf.changes == 0).then_some(Some(shelf))))
        };
        if !self.store.is_sealed() {
            return Ok(());
        }
        let Some(empty) = self.store.read(unused)? else { return Ok(()) };
        let wanted = Definition::for_text(PRIVATE_COLLECTION, self.embedder.model()?).resolve(0)?;
        if empty.is_some_and(|shelf| shelf.definition == wanted) {
            return Ok(());
        }
        self.store.write(|desk| match unused(desk)? {
            Some(Some(shelf)) => desk.save_shelf(&Shelf { definition: wanted, ..shelf }),
            Some(None) => desk.add_shelf(&wanted).map(drop),
            None => Ok(()),
        })
    }
}
