//! Upserting, deleting and extending. A request is one transaction: all of it holds, or none.

use alloy_primitives::B256;
use async_trait::async_trait;
use sovr_core::Result;
use sovr_home::postgres::Transaction;
use sovr_home::{blocking, hooks};

use super::PgVector;
use super::catalog::CollectionRow;
use super::connection::Connection;
use crate::api::{Affected, Selection, Upsert, Upserted, Written};
use crate::backing::Backing;
use crate::call::Call;
use crate::error::{inside, no_entity, replaced};
use crate::include::Include;
use crate::patch::{Patch, read_patches};
use crate::selection::{MAX_MATCHES, Selected, check_matches};
use crate::store::Stored;

#[async_trait]
impl Backing for PgVector {
    async fn upsert(&self, call: &Call, name: String, request: Upsert) -> Result<Upserted> {
        let db = self.connect().await?;
        if let Some(reply) = db.earlier_reply(call).await? {
            return Ok(reply);
        }
        let before = db.collection(&name).await?;
        let (definition, block) = (before.definition.clone(), before.block);
        let mut patches =
            blocking(move || read_patches(request.entities, &definition, block)).await?;
        let embeds = patches.iter().any(|patch| patch.embedded);
        if embeds {
            db.model_for(&before, &*self.embedder).await?;
            let keys: Vec<_> = patches.iter().map(|patch| before.key_of(&patch.id)).collect();
            let old =
                db.entities(&before, &keys, Include { vector: false, ..Include::WHOLE }).await?;
            for (patch, key) in patches.iter_mut().zip(keys) {
                patch.needs_embedding &= !old.get(&key).is_some_and(|old| patch.repeats(old));
            }
        }
        // Embedding is slow, so no connection is held meanwhile.
        drop(db);
        let notice = call.embed_or_defer(before.definition.column, &mut patches).await?;

        let mut db = self.connect().await?;
        let tx = db.begin().await?;
        if let Some(reply) = tx.claim(call).await? {
            return Ok(reply);
        }
        let mut collection = tx.lock_collection(&name).await?;
        if collection.id != before.id {
            return Err(replaced(&name));
        }
        if embeds {
            collection.definition.model =
                Some(tx.model_for(&collection, &*self.embedder).await?.name);
        }
        let results = tx.apply(&mut collection, patches).await?;
        tx.finish(&mut collection, &[]).await?;
        // On another thread, so that a paused call still hears its client hang up.
        blocking(|| hooks::point("memory.written")).await?;
        let reply =
            Upserted { results, block_number: collection.block, notice, ..Upserted::default() };
        tx.commit_for(call, reply).await.inspect(|_| drop(self.cache_row(collection)))
    }

    async fn change(&self, call: &Call, name: String, selection: Selection) -> Result<Affected> {
        let mut db = self.connect().await?;
        let tx = db.begin().await?;
        if let Some(reply) = tx.claim(call).await? {
            return Ok(reply);
        }
        let mut collection = tx.lock_collection(&name).await?;
        let keys = tx.selected(&collection, &selection).await?;
        let (affected, deleted) = match selection.ttl {
            Some(ttl) => {
                (tx.extend(&collection, &keys, ttl.expiry(collection.block)?).await?, Vec::new())
            }
            None => (keys.len() as u64, keys),
        };
        tx.finish(&mut collection, &deleted).await?;
        let reply = Affected { affected, tx_hashes: Vec::new(), block_number: collection.block };
        tx.commit_for(call, reply).await.inspect(|_| drop(self.cache_row(collection)))
    }
}

impl Connection<Transaction<'_>> {
    async fn apply(
        &self,
        collection: &mut CollectionRow,
        patches: Vec<Patch>,
    ) -> Result<Vec<Written>> {
        let keys: Vec<_> = patches.iter().map(|patch| collection.key_of(&patch.id)).collect();
        let existing = self.entities(collection, &keys, Include::WHOLE).await?;
        let (mut results, mut changed) = (Vec::new(), Vec::new());
        for (at, (patch, key)) in patches.into_iter().zip(keys).enumerate() {
            let old = existing.get(&key).cloned();
            let (written, new) = patch
                .merge(key, old, &collection.definition, collection.block)
                .map_err(inside(format!("/entities/{at}")))?;
            results.push(written);
            changed.extend(new);
        }
        self.put_rows(collection, &changed).await?;
        // Vectors that stay are not written again, which spares the index.
        let differs = |new: &&Stored| {
            existing.get(&new.record.key).is_none_or(|old| old.vectors != new.vectors)
        };
        self.put_vectors(collection, &Vec::from_iter(changed.iter().filter(differs))).await?;
        Ok(results)
    }

    async fn selected(
        &self,
        collection: &CollectionRow,
        selection: &Selection,
    ) -> Result<Vec<B256>> {
        let refs = match selection.check(&collection.definition, collection.block)? {
            Selected::Refs(refs) => refs,
            Selected::Matching(filter) => {
                let keys = self.matching(collection, &filter, MAX_MATCHES + 1).await?;
                return check_matches(keys.len()).map(|()| keys);
            }
        };
        let keys: Vec<_> = refs.iter().map(|reference| collection.key_of(reference)).collect();
        let bare = Include { document: false, vector: false, ..Include::WHOLE };
        let found = self.entities(collection, &keys, bare).await?;
        let Some(at) = keys.iter().position(|key| !found.contains_key(key)) else {
            return Ok(found.into_keys().collect());
        };
        Err(inside(format!("/refs/{at}"))(no_entity(&collection.definition.name, &refs[at])))
    }
}
