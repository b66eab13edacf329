//! Listing, making, dropping and reading collections.

use alloy_primitives::B256;
use async_trait::async_trait;
use sovr_core::Result;

use super::PgVector;
use super::catalog::CollectionRow;
use super::condition::Bindings;
use super::wire::Wire;
use crate::Definition;
use crate::api::{Collection, Counted, Found, Mode, Scrolled, SearchedBatch};
use crate::backfill::Filling;
use crate::backing::{Coverage, Position, Storage};
use crate::call::Call;
use crate::error::no_entity;
use crate::filter::FilterInput;
use crate::include::{Include, Page};
use crate::query::SearchRequest;
use crate::store::SyncState;
use crate::ttl::block_now;

#[async_trait]
impl Storage for PgVector {
    async fn list(&self) -> Result<Vec<Collection>> {
        let (db, mut all) = (self.connect().await?, Vec::new());
        for collection in db.collections().await? {
            match db.describe(&collection).await {
                Ok(described) => all.push(described),
                // It is an error unless another replica has just dropped the collection.
                Err(error) if db.collections().await?.iter().any(|it| it.id == collection.id) => {
                    return Err(error);
                }
                Err(_) => {}
            }
        }
        Ok(all)
    }

    async fn describe(&self, name: String) -> Result<Collection> {
        let db = self.connect().await?;
        db.describe(&db.collection(&name).await?).await
    }

    async fn create(&self, call: &Call, definition: Definition) -> Result<Collection> {
        let mut db = self.connect().await?;
        let tx = db.begin().await?;
        if let Some(Definition { name, .. }) = tx.claim(call).await? {
            return tx.describe(&tx.collection(&name).await?).await;
        }
        let collection = tx.add_collection(definition.resolve(block_now())?).await?;
        let created = tx.describe(&collection).await?;
        tx.commit_for(call, &collection.definition).await.map(|_| created)
    }

    async fn remove(&self, call: &Call, name: String) -> Result<()> {
        let mut db = self.connect().await?;
        let tx = db.begin().await?;
        if let Some(()) = tx.claim(call).await? {
            return Ok(());
        }
        let collection = tx.lock_collection(&name).await?;
        tx.execute("DELETE FROM memory_collections WHERE id = $1", &[&collection.id]).await?;
        // In the order in which statements lock them.
        tx.script(&format!("DROP TABLE {}, {}", collection.entities(), collection.passages()))
            .await?;
        self.cache().remove(&name);
        tx.commit_for(call, ()).await
    }

    async fn positions(&self) -> Result<Vec<Position>> {
        Ok(self.connect().await?.collections().await?.iter().map(position).collect())
    }

    async fn position(&self, name: &str) -> Result<Position> {
        Ok(position(&*self.fresh_row(&self.connect().await?, name).await?))
    }

    async fn is_followed(&self, _: &str) -> Result<bool> {
        Ok(false)
    }

    async fn check_model(&self, name: &str) -> Result<Coverage> {
        let db = self.connect().await?;
        let collection = self.fresh_row(&db, name).await?;
        db.model_for(&collection, &*self.embedder).await?;
        let is_whole = db.unembedded(&collection, 1).await?.is_empty();
        Ok(if is_whole { Coverage::Whole } else { Coverage::Partial })
    }

    async fn unembedded(&self, name: &str, most: usize) -> Result<Vec<(B256, String)>> {
        let db = self.connect().await?;
        db.unembedded(&db.collection(name).await?, most).await
    }

    async fn fill(&self, call: &Call, name: String, fillings: Vec<Filling>) -> Result<()> {
        let mut db = self.connect().await?;
        let tx = db.begin().await?;
        let mut collection = tx.lock_collection(&name).await?;
        tx.model_for(&collection, &*self.embedder).await?;
        let keys = Vec::from_iter(fillings.iter().map(|filling| filling.key));
        let (mut existing, mut filled) =
            (tx.entities(&collection, &keys, Include::WHOLE).await?, Vec::new());
        for filling in fillings {
            if let Some(stored) = existing.remove(&filling.key) {
                filled.extend(filling.apply(stored, collection.definition.column)?);
            }
        }
        tx.put(&mut collection, &filled).await?;
        tx.finish(&mut collection, &[]).await?;
        tx.commit_for(call, ()).await
    }

    async fn get(&self, name: String, reference: String, include: Include) -> Result<Found> {
        let db = self.connect().await?;
        let collection = db.collection(&name).await?;
        let (key, block) = (collection.key_of(&reference), collection.block);
        let stored = db.entities(&collection, &[key], include).await?.remove(&key);
        let entity = include.of(stored.ok_or_else(|| no_entity(&name, &reference))?);
        Ok(Found { as_of_block: block, entity })
    }

    async fn scroll(&self, name: String, page: Page) -> Result<Scrolled> {
        let db = self.connect().await?;
        let collection = db.collection(&name).await?;
        let (filter, block) = (page.filter.read(&collection.definition)?, collection.block);
        let mut bindings = Bindings::default();
        let select = format!(
            "SELECT {} FROM {} e WHERE key > {} AND {} ORDER BY key LIMIT {}",
            collection.columns(page.include),
            collection.entities(),
            bindings.bind(Wire(page.after.map_or_else(Vec::new, |key| key.to_vec()))),
            bindings.live(block, filter.as_ref()),
            page.limit + 1
        );
        let rows = db.query(&select, &bindings.params()).await?;
        page.fill(block, rows.iter(), |row| collection.stored(row))
    }

    async fn count(&self, name: String, filter: FilterInput) -> Result<Counted> {
        let db = self.connect().await?;
        let collection = db.collection(&name).await?;
        let (filter, block) = (filter.read(&collection.definition)?, collection.block);
        let count = db.count(&collection, block, filter.as_ref()).await?;
        Ok(Counted { as_of_block: block, count })
    }

    async fn search(&self, name: String, searches: Vec<SearchRequest>) -> Result<SearchedBatch> {
        let mut db = self.connect().await?;
        let needs_words = searches.iter().any(|SearchRequest { mode, request, .. }| {
            *mode != Mode::Vector || request.since.is_some() || request.until.is_some()
        });
        if needs_words {
            let collection = db.collection(&name).await?;
            db.index_words(&collection).await?;
        }
        if needs_words || searches.iter().any(|search| search.batch_index.is_some()) {
            let tx = db.snapshot().await?;
            let found = tx.search(&tx.collection(&name).await?, &searches).await?;
            return tx.commit().await.map(|()| found);
        }
        let collection = match self.cached_row(&name) {
            Some(cached) => cached,
            None => self.fresh_row(&db, &name).await?,
        };
        let error = match db.search(&collection, &searches).await {
            Ok(found) => return Ok(found),
            Err(error) => error,
        };
        // Another replica may have dropped or replaced the cached collection.
        let present = self.fresh_row(&db, &name).await?;
        if present.id == collection.id { Err(error) } else { db.search(&present, &searches).await }
    }
}

fn position(collection: &CollectionRow) -> Position {
    let name = collection.definition.name.clone();
    Position { name, block: collection.block, state: SyncState::Live, is_followed: false }
}
