//! Upserting, deleting and extending. A request is one transaction: all of it holds, or none.

use alloy_primitives::B256;
use sovr_core::Result;
use sovr_home::postgres::Transaction;
use sovr_home::{blocking, hooks};

use super::Collections;
use super::catalogue::Shelf;
use super::entities::WHOLE;
use super::link::Link;
use crate::api::{Affected, EntityInput, Selection, Upserted, Written};
use crate::include::Include;
use crate::patch::{Patch, check_waiting, embed_patches, read_patches};
use crate::problem::{inside, no_entity, replaced};
use crate::selection::{MAX_MATCHES, Selected, check_matches};
use crate::write_guard::WriteGuard;
use crate::{Idempotency, Memory, Ttl};

impl Collections {
    pub async fn upsert(
        &self,
        memory: &Memory,
        name: &str,
        entities: Vec<EntityInput>,
        idempotency: Option<Idempotency>,
    ) -> Result<Upserted> {
        let link = self.connect().await?;
        if let Some(reply) = link.earlier_reply(idempotency.as_ref()).await? {
            return Ok(reply);
        }
        let before = link.shelf(name).await?;
        let (definition, block) = (before.definition.clone(), before.block());
        let mut patches = blocking(move || read_patches(entities, &definition, block)).await?;
        if patches.iter().any(|patch| patch.embedded) {
            link.admit(&before, &*self.embedder).await?;
        }
        // No connection is held while a model thinks.
        drop(link);
        let embeds = embed_patches(memory, before.definition.column, &mut patches).await?;

        let mut link = self.connect().await?;
        let tx = link.begin().await?;
        if let Some(reply) = tx.claim(idempotency.as_ref()).await? {
            return Ok(reply);
        }
        let mut shelf = tx.locked_shelf(name).await?;
        if shelf.id != before.id {
            return Err(replaced(name));
        }
        if embeds {
            shelf.definition.model = Some(tx.admit(&shelf, &*self.embedder).await?.name);
        }
        let block = shelf.block();
        let results = tx.apply(&mut shelf, block, patches).await?;
        tx.finish(&mut shelf, block, &[]).await?;
        // On another thread, so that a paused call still hears its client hang up.
        blocking(|| hooks::point("memory.written")).await?;
        let reply = Upserted { results, tx_hashes: Vec::new(), block_number: block };
        let committed = tx.commit_with(&memory.guard(), idempotency.as_ref(), reply).await;
        committed.inspect(|_| drop(self.remember(shelf)))
    }

    /// Extends what is selected to `ttl`, or without one deletes it.
    pub async fn change(
        &self,
        guard: &WriteGuard,
        name: &str,
        selection: &Selection,
        ttl: Option<Ttl>,
        idempotency: Option<Idempotency>,
    ) -> Result<Affected> {
        check_waiting(selection.wait.as_deref(), selection.timeout_ms)?;
        let mut link = self.connect().await?;
        let tx = link.begin().await?;
        if let Some(reply) = tx.claim(idempotency.as_ref()).await? {
            return Ok(reply);
        }
        let mut shelf = tx.locked_shelf(name).await?;
        let block = shelf.block();
        let keys = tx.selected(&shelf, block, selection).await?;
        let (affected, deleted) = match ttl {
            Some(ttl) => (tx.prolong(&shelf, &keys, ttl.expiry(block)?).await?, Vec::new()),
            None => (keys.len() as u64, keys),
        };
        tx.finish(&mut shelf, block, &deleted).await?;
        let reply = Affected { affected, tx_hashes: Vec::new(), block_number: block };
        let committed = tx.commit_with(guard, idempotency.as_ref(), reply).await;
        committed.inspect(|_| drop(self.remember(shelf)))
    }
}

impl Link<Transaction<'_>> {
    async fn apply(
        &self,
        shelf: &mut Shelf,
        block: u64,
        patches: Vec<Patch>,
    ) -> Result<Vec<Written>> {
        let keys: Vec<_> = patches.iter().map(|patch| shelf.key_of(&patch.id)).collect();
        let mut existing = self.entities(shelf, block, &keys, WHOLE).await?;
        let (mut results, mut changed) = (Vec::new(), Vec::new());
        for (at, (patch, key)) in patches.into_iter().zip(keys).enumerate() {
            let old = existing.remove(&key);
            let old_vectors = old.as_ref().map(|old| old.vectors.clone());
            let (written, new) = patch
                .merge(key, old, &shelf.definition, block)
                .map_err(inside(format!("/entities/{at}")))?;
            results.push(written);
            if let Some(mut new) = new {
                // Vectors that stay are not written again, which spares the index.
                if old_vectors.as_ref() == Some(&new.vectors) {
                    new.vectors.clear();
                }
                changed.push(new);
            }
        }
        self.put(shelf, &changed).await.map(|()| results)
    }

    async fn selected(
        &self,
        shelf: &Shelf,
        block: u64,
        selection: &Selection,
    ) -> Result<Vec<B256>> {
        let refs = match selection.check(&shelf.definition, block)? {
            Selected::Refs(refs) => refs,
            Selected::Matching(filter) => {
                let keys = self.matching(shelf, block, &filter, MAX_MATCHES + 1).await?;
                return check_matches(keys.len()).map(|()| keys);
            }
        };
        let keys: Vec<_> = refs.iter().map(|reference| shelf.key_of(reference)).collect();
        let found = self
            .entities(shelf, block, &keys, Include { document: false, vector: false, ..WHOLE })
            .await?;
        match keys.iter().position(|key| !found.contains_key(key)) {
            Some(at) => {
                Err(inside(format!("/refs/{at}"))(no_entity(&shelf.definition.name, &refs[at])))
            }
            None => Ok(found.into_keys().collect()),
        }
    }
}
