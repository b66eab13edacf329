//! Collections in the SQLite file of the home or of an identity. Filters and searches run on a view
//! in memory, and everything else on the store.

pub(crate) mod writes;

use std::sync::Arc;

use alloy_primitives::B256;
use async_trait::async_trait;
use sovr_core::Result;
use sovr_home::store::StoreResult;
use sovr_home::{ScopeDir, blocking};
use sovr_keys::Keys;

use crate::api::{Collection, Counted, Found, Mode, Scrolled, SearchedBatch};
use crate::backfill::Filling;
use crate::backing::{Coverage, Position, Storage};
use crate::call::Call;
use crate::embed::{Embedder, Model};
use crate::filter::FilterInput;
use crate::include::{Include, Page};
use crate::query::SearchRequest;
use crate::store::{CollectionRow, STORE_FILE, Store, StoreTx};
use crate::view::{Snapshot, Views};
use crate::{Definition, PRIVATE_COLLECTION};

#[derive(Clone)]
pub(crate) struct Sqlite {
    pub store: Arc<Store>,
    pub views: Arc<Views>,
    embedder: Arc<dyn Embedder>,
}

impl Sqlite {
    /// With keys, it is an identity's own, and sealed.
    pub fn new(dir: &ScopeDir, keys: Option<Keys>, embedder: Arc<dyn Embedder>) -> Self {
        let store = Arc::new(Store::new(dir.file(STORE_FILE), keys));
        Self { views: Arc::new(Views::of(store.clone())), store, embedder }
    }

    /// Runs `work` off the async threads.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let sqlite = self.clone();
        blocking(move || sqlite.ensure_private_collection().and_then(|()| work(&sqlite))).await
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&StoreTx) -> StoreResult<T> + Send + 'static,
    ) -> Result<T> {
        self.run(|sqlite| sqlite.store.read(work)).await
    }

    pub async fn row(&self, name: &str) -> Result<CollectionRow> {
        let name = name.to_owned();
        self.read(move |tx| tx.collection(&name)).await
    }

    pub async fn view<T: Send + 'static>(
        &self,
        name: String,
        work: impl Fn(Snapshot) -> StoreResult<T> + Send + 'static,
    ) -> Result<T> {
        self.run(move |sqlite| sqlite.views.read(&name, false, work)).await
    }

    /// The same, with the keyword index up to date.
    pub async fn view_with_words<T: Send + 'static>(
        &self,
        name: String,
        work: impl Fn(Snapshot) -> StoreResult<T> + Send + 'static,
    ) -> Result<T> {
        self.run(move |sqlite| sqlite.views.read(&name, true, work)).await
    }

    /// The model with which text may be embedded for this collection. An empty collection that
    /// names no model takes the configured one.
    pub fn model_for(&self, tx: &StoreTx, collection: &CollectionRow) -> StoreResult<Model> {
        let unlabelled = collection.definition.model.is_none() && tx.totals(collection)?.0 > 0;
        Ok(collection.definition.check_model(self.embedder.model()?, unlabelled)?)
    }

    /// Makes it if it is missing. Until its first write, it follows the owner's choice of model.
    fn ensure_private_collection(&self) -> Result<()> {
        if !self.store.is_sealed() {
            return Ok(());
        }
        let found = self.store.read(|tx| tx.find_collection(PRIVATE_COLLECTION))?;
        if found.as_ref().is_some_and(|collection| collection.changes > 0) {
            return Ok(());
        }
        let wanted = Definition::for_text(PRIVATE_COLLECTION, self.embedder.model()?).resolve(0)?;
        if found.is_some_and(|collection| collection.definition == wanted) {
            return Ok(());
        }
        self.store.write(|tx| match tx.find_collection(PRIVATE_COLLECTION)? {
            Some(collection) if collection.changes > 0 => Ok(()),
            Some(collection) => {
                tx.save_collection(&CollectionRow { definition: wanted, ..collection })
            }
            None => tx.insert_collection(&wanted).map(drop),
        })
    }
}

#[async_trait]
impl Storage for Sqlite {
    async fn list(&self) -> Result<Vec<Collection>> {
        self.read(|tx| tx.collections()?.into_iter().map(|it| tx.describe(it)).collect()).await
    }

    async fn describe(&self, name: String) -> Result<Collection> {
        self.read(move |tx| tx.describe(tx.collection(&name)?)).await
    }

    async fn create(&self, call: &Call, definition: Definition) -> Result<Collection> {
        let call = call.clone();
        let add =
            move |tx: &StoreTx| Ok(tx.add_collection(&definition.resolve(tx.block())?)?.definition);
        let created = self.run(move |sqlite| call.write_once(&sqlite.store, add)).await?;
        self.describe(created.name).await
    }

    async fn remove(&self, call: &Call, name: String) -> Result<()> {
        let call = call.clone();
        self.run(move |sqlite| {
            let mut removed = None;
            call.write_once(&sqlite.store, |tx| {
                tx.remove_collection(removed.insert(tx.collection(&name)?))
            })?;
            removed.iter().for_each(|collection| sqlite.store.remove_layout(collection.id));
            sqlite.views.forget(&name);
            Ok(())
        })
        .await
    }

    async fn positions(&self) -> Result<Vec<Position>> {
        Ok(self.read(|tx| tx.collections()).await?.into_iter().map(position).collect())
    }

    async fn position(&self, name: &str) -> Result<Position> {
        self.row(name).await.map(position)
    }

    async fn is_followed(&self, name: &str) -> Result<bool> {
        Ok(!self.store.is_sealed() && self.row(name).await?.following.is_some())
    }

    async fn check_model(&self, name: &str) -> Result<Coverage> {
        let (sqlite, name) = (self.clone(), name.to_owned());
        let check = move |tx: &StoreTx| {
            let collection = tx.collection(&name)?;
            sqlite.model_for(tx, &collection)?;
            let is_whole = tx.unembedded(&collection, 1)?.is_empty();
            Ok(if is_whole { Coverage::Whole } else { Coverage::Partial })
        };
        self.read(check).await
    }

    async fn unembedded(&self, name: &str, most: usize) -> Result<Vec<(B256, String)>> {
        let name = name.to_owned();
        self.read(move |tx| tx.unembedded(&tx.collection(&name)?, most)).await
    }

    async fn fill(&self, call: &Call, name: String, fillings: Vec<Filling>) -> Result<()> {
        let (guard, sqlite) = (call.guard(), self.clone());
        let fill = move |tx: &StoreTx| {
            let mut collection = tx.collection(&name)?;
            sqlite.model_for(tx, &collection)?;
            for filling in fillings {
                if let Some(stored) = tx.entity(&collection, filling.key)?
                    && let Some(filled) = filling.apply(stored, collection.definition.column)?
                {
                    tx.put(&mut collection, filled)?;
                }
            }
            tx.finish(&mut collection)
        };
        self.run(move |sqlite| guard.write(&sqlite.store, fill)).await
    }

    async fn get(&self, name: String, reference: String, include: Include) -> Result<Found> {
        let get = move |tx: &StoreTx| {
            let collection = tx.readable(&name)?;
            let entity = include.of(tx.referenced(&collection, &reference)?);
            Ok(Found { as_of_block: collection.block, entity })
        };
        self.read(get).await
    }

    async fn scroll(&self, name: String, page: Page) -> Result<Scrolled> {
        self.view(name, move |snapshot| snapshot.scroll(&page)).await
    }

    async fn count(&self, name: String, filter: FilterInput) -> Result<Counted> {
        self.view(name, move |snapshot| snapshot.count(&filter)).await
    }

    async fn search(&self, name: String, searches: Vec<SearchRequest>) -> Result<SearchedBatch> {
        let needs_words = searches.iter().any(|search| search.mode != Mode::Vector);
        self.run(move |sqlite| sqlite.views.read(&name, needs_words, |it| it.search(&searches)))
            .await
    }
}

fn position(collection: CollectionRow) -> Position {
    let (block, state, is_followed) =
        (collection.block, collection.state(), collection.following.is_some());
    Position { name: collection.definition.name, block, state, is_followed }
}
