//! Upserting, deleting and extending. A request is one commit: all of it holds, or none.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use alloy_primitives::B256;
use async_trait::async_trait;
use sovr_core::Result;
use sovr_home::hooks;
use sovr_home::store::{StoreError, StoreResult};

use super::Sqlite;
use crate::api::{Affected, Selection, Upsert, Upserted, Written};
use crate::backing::Backing;
use crate::call::Call;
use crate::error::{inside, replaced};
use crate::patch::{Patch, read_patches};
use crate::selection::{MAX_MATCHES, Selected, check_matches};
use crate::store::{CollectionRow, StoreTx};
use crate::view::{View, exclusive};

#[async_trait]
impl Backing for Sqlite {
    async fn upsert(&self, call: &Call, name: String, request: Upsert) -> Result<Upserted> {
        let (sqlite, wanted, key) = (self.clone(), name.clone(), call.idempotency.clone());
        let prepare = move |tx: &StoreTx| {
            if let Some(reply) = tx.earlier_reply(key.as_ref())? {
                return Ok(Break(reply));
            }
            let collection = tx.collection(&wanted)?;
            let mut patches =
                read_patches(request.entities, &collection.definition, collection.block)?;
            if patches.iter().any(|patch| patch.embedded) {
                sqlite.model_for(tx, &collection)?;
            }
            for patch in patches.iter_mut().filter(|patch| patch.embedded) {
                let old = tx.entity(&collection, tx.key_of(&collection, &patch.id)?)?;
                patch.needs_embedding = !old.is_some_and(|old| patch.repeats(&old));
            }
            Ok(Continue((collection.definition.column, patches)))
        };
        let (column, mut patches) = match self.read(prepare).await? {
            Continue(prepared) => prepared,
            Break(earlier) => return Ok(earlier),
        };

        // Embedding is slow, so no lock is held meanwhile.
        let notice = call.embed_or_defer(column, &mut patches).await?;
        let (embeds, call) = (patches.iter().any(|patch| patch.embedded), call.clone());

        self.run(move |sqlite| {
            let write = |tx: &StoreTx| {
                let mut collection = tx.collection(&name)?;
                if collection.definition.column != column || collection.following.is_some() {
                    return Err(replaced(&name).into());
                }
                if embeds {
                    collection.definition.model = Some(sqlite.model_for(tx, &collection)?.name);
                }
                let mut results = Vec::new();
                for (at, patch) in patches.into_iter().enumerate() {
                    results
                        .push(apply(tx, &mut collection, patch).map_err(within("entities", at))?);
                }
                tx.finish(&mut collection)?;
                hooks::point("memory.written")?;
                Ok(Upserted {
                    results,
                    block_number: collection.block,
                    notice,
                    ..Upserted::default()
                })
            };
            call.write_once(&sqlite.store, write)
        })
        .await
    }

    async fn change(&self, call: &Call, name: String, selection: Selection) -> Result<Affected> {
        let call = call.clone();
        self.run(move |sqlite| {
            // The view is locked before the store, as readers do it.
            let lock = selection.refs.is_none().then(|| sqlite.views.get(&name)).transpose()?;
            let mut view = lock.as_deref().map(exclusive);
            let write = |tx: &StoreTx| change(tx, &name, &selection, view.as_deref_mut());
            call.write_once(&sqlite.store, write)
        })
        .await
    }
}

pub(crate) fn apply(
    tx: &StoreTx,
    collection: &mut CollectionRow,
    patch: Patch,
) -> StoreResult<Written> {
    let key = tx.key_of(collection, &patch.id)?;
    let old = tx.entity(collection, key)?;
    let (written, new) = patch.merge(key, old, &collection.definition, collection.block)?;
    new.map_or(Ok(()), |new| tx.put(collection, new)).map(|()| written)
}

/// A selection by filter needs the collection's `view`.
fn change(
    tx: &StoreTx,
    name: &str,
    selection: &Selection,
    view: Option<&mut View>,
) -> StoreResult<Affected> {
    let mut collection = tx.collection(name)?;
    if collection.following.is_some() {
        return Err(replaced(name).into());
    }
    let mut keys = BTreeSet::<B256>::new();
    match (selection.check(&collection.definition, collection.block)?, view) {
        (Selected::Refs(refs), _) => {
            for (at, text) in refs.iter().enumerate() {
                let stored = tx.referenced(&collection, text).map_err(within("refs", at))?;
                keys.insert(stored.record.key);
            }
        }
        (Selected::Matching(filter), Some(view)) => {
            view.catch_up(tx, &collection)?;
            keys.extend(view.matching(&filter).map(|record| record.key).take(MAX_MATCHES + 1));
        }
        (Selected::Matching(_), None) => {}
    }
    check_matches(keys.len())?;
    let expiry = selection.ttl.map(|ttl| ttl.expiry(collection.block)).transpose()?;
    let before = collection.changes;
    for key in keys {
        let Some(expires_at) = expiry else {
            tx.remove(&mut collection, key)?;
            continue;
        };
        if let Some(mut stored) =
            tx.entity(&collection, key)?.filter(|it| it.record.expires_at < expires_at)
        {
            stored.record.expires_at = expires_at;
            tx.put(&mut collection, stored)?;
        }
    }
    let affected = collection.changes.abs_diff(before);
    tx.finish(&mut collection)?;
    Ok(Affected { affected, tx_hashes: Vec::new(), block_number: collection.block })
}

/// Places an error at an item of one of the request's lists.
fn within(list: &str, at: usize) -> impl FnOnce(StoreError) -> StoreError {
    move |error| match error {
        StoreError::Other(error) => inside(format!("/{list}/{at}"))(error).into(),
        sqlite => sqlite,
    }
}
