//! Upserting, deleting and extending. A local request is one commit: all of it holds, or none.

use std::collections::BTreeSet;

use alloy_primitives::B256;
use sovr_core::Result;
use sovr_home::hooks;
use sovr_home::store::{StoreError, StoreResult};

use crate::api::{Affected, Selection, Upsert, Upserted, Written};
use crate::memory::Shared;
use crate::patch::{MAX_ENTITIES, Patch, check_waiting, embed_patches, read_patches};
use crate::problem::{counted, inside, replaced};
use crate::selection::{MAX_MATCHES, Selected, check_matches};
use crate::store::{Desk, Shelf};
use crate::view::exclusive;
use crate::write_guard::WriteGuard;
use crate::{Fault, Idempotency, Memory};

impl Memory {
    pub async fn upsert(
        &self,
        name: String,
        request: Upsert,
        idempotency: Option<Idempotency>,
    ) -> Result<Upserted> {
        check_waiting(request.wait.as_deref(), request.timeout_ms)?;
        counted("/entities", request.entities.len(), MAX_ENTITIES)?;
        if let Some(postgres) = &self.0.postgres {
            return postgres.upsert(self, &name, request.entities, idempotency).await;
        }
        if self.goes_to_chain(&name).await? {
            return self.upsert_on_chain(&name, request, idempotency).await;
        }
        let (collection, key) = (name.clone(), idempotency.clone());
        let prepared = self.run(move |shared| {
            shared.store.read(|desk| {
                if let Some(reply) = key.map(|key| desk.earlier_reply(&key)).transpose()?.flatten()
                {
                    return Ok(Err(reply));
                }
                let shelf = desk.shelf(&collection)?;
                let patches = read_patches(request.entities, &shelf.definition, shelf.block)?;
                if patches.iter().any(|patch| patch.embedded) {
                    shared.model_for(desk, &shelf)?;
                }
                Ok(Ok((shelf.definition.column, patches)))
            })
        });
        let (column, mut patches) = match prepared.await? {
            Ok(prepared) => prepared,
            Err(earlier) => return Ok(earlier),
        };

        // No lock is held while a model thinks.
        let embeds = embed_patches(self, column, &mut patches).await?;

        let guard = self.guard();
        self.run(move |shared| {
            let write = |desk: &Desk| {
                let mut shelf = desk.shelf(&name)?;
                if shelf.definition.column != column || shelf.following.is_some() {
                    return Err(replaced(&name).into());
                }
                if embeds {
                    shelf.definition.model = Some(shared.model_for(desk, &shelf)?.name);
                }
                let apply = |(at, patch): (usize, Patch)| {
                    patch.apply(desk, &mut shelf).map_err(within(format!("/entities/{at}")))
                };
                let results =
                    patches.into_iter().enumerate().map(apply).collect::<StoreResult<_>>()?;
                desk.finish(&mut shelf)?;
                hooks::point("memory.written")?;
                Ok(Upserted { results, tx_hashes: Vec::new(), block_number: shelf.block })
            };
            guard.write(&shared.store, |desk| desk.once(idempotency.as_ref(), || write(desk)))
        })
        .await
    }

    pub async fn delete(
        &self,
        name: String,
        selection: Selection,
        idempotency: Option<Idempotency>,
    ) -> Result<Affected> {
        if selection.ttl.is_some() {
            return Err(Fault::BadRequest.at("/ttl", "A deletion has no ttl.", "Leave it out."));
        }
        let guard = self.guard();
        if let Some(postgres) = &self.0.postgres {
            return postgres.change(&guard, &name, &selection, None, idempotency).await;
        }
        if self.goes_to_chain(&name).await? {
            return self.change_on_chain(&name, selection, idempotency).await;
        }
        let remove = |desk: &Desk, shelf: &mut Shelf, key| desk.remove(shelf, key).map(|()| true);
        self.run(move |shared| shared.change(&guard, &name, &selection, idempotency, remove)).await
    }

    /// Never shortens a life, and counts only the entities that it changed.
    pub async fn extend(
        &self,
        name: String,
        selection: Selection,
        idempotency: Option<Idempotency>,
    ) -> Result<Affected> {
        let ttl = selection.ttl.ok_or_else(|| {
            Fault::InvalidArgument.at("/ttl", "There is no ttl.", "Say how long they are to live.")
        })?;
        let guard = self.guard();
        if let Some(postgres) = &self.0.postgres {
            return postgres.change(&guard, &name, &selection, Some(ttl), idempotency).await;
        }
        if self.goes_to_chain(&name).await? {
            return self.change_on_chain(&name, selection, idempotency).await;
        }
        let extend = move |desk: &Desk, shelf: &mut Shelf, key| {
            let expires_at = ttl.expiry(shelf.block).map_err(inside("/ttl"))?;
            let Some(mut stored) =
                desk.entity(shelf, key)?.filter(|stored| stored.record.expires_at < expires_at)
            else {
                return Ok(false);
            };
            stored.record.expires_at = expires_at;
            desk.put(shelf, stored).map(|()| true)
        };
        self.run(move |shared| shared.change(&guard, &name, &selection, idempotency, extend)).await
    }

    /// A missing collection is left to the local path, which may have kept a reply.
    async fn goes_to_chain(&self, name: &str) -> Result<bool> {
        if self.0.store.is_sealed() {
            return Ok(false);
        }
        match self.is_followed(name).await {
            Err(error) if Fault::of(&error) == Some(Fault::CollectionNotFound) => Ok(false),
            followed => followed,
        }
    }
}

impl Shared {
    fn change(
        &self,
        guard: &WriteGuard,
        name: &str,
        selection: &Selection,
        idempotency: Option<Idempotency>,
        act: impl Fn(&Desk, &mut Shelf, B256) -> StoreResult<bool>,
    ) -> Result<Affected> {
        check_waiting(selection.wait.as_deref(), selection.timeout_ms)?;
        // The view is locked before the store, as readers do it.
        let lock = selection.refs.is_none().then(|| self.view_of(name)).transpose()?;
        let mut view = lock.as_deref().map(exclusive);
        let mut write = |desk: &Desk| {
            let mut shelf = desk.shelf(name)?;
            if shelf.following.is_some() {
                return Err(replaced(name).into());
            }
            let keys: BTreeSet<B256> =
                match (selection.check(&shelf.definition, shelf.block)?, &mut view) {
                    (Selected::Refs(refs), _) => {
                        let key = |(at, text): (usize, &String)| {
                            Ok(desk
                                .referenced(&shelf, text)
                                .map_err(within(format!("/refs/{at}")))?
                                .record
                                .key)
                        };
                        refs.iter().enumerate().map(key).collect::<StoreResult<_>>()?
                    }
                    (Selected::Matching(filter), Some(view)) => {
                        view.catch_up(desk, &shelf)?;
                        view.matching(&filter)
                            .map(|record| record.key)
                            .take(MAX_MATCHES + 1)
                            .collect()
                    }
                    (Selected::Matching(_), None) => BTreeSet::new(),
                };
            check_matches(keys.len())?;
            let mut affected = 0;
            for key in keys {
                affected += u64::from(act(desk, &mut shelf, key)?);
            }
            desk.finish(&mut shelf)?;
            Ok(Affected { affected, tx_hashes: Vec::new(), block_number: shelf.block })
        };
        guard.write(&self.store, |desk| desk.once(idempotency.as_ref(), || write(desk)))
    }
}

impl Patch {
    fn apply(self, desk: &Desk, shelf: &mut Shelf) -> StoreResult<Written> {
        let key = desk.key_of(shelf, &self.id)?;
        let (written, new) =
            self.merge(key, desk.entity(shelf, key)?, &shelf.definition, shelf.block)?;
        new.map_or(Ok(()), |new| desk.put(shelf, new)).map(|()| written)
    }
}

fn within(part: String) -> impl FnOnce(StoreError) -> StoreError {
    |error| match error {
        StoreError::Other(error) => inside(part)(error).into(),
        sqlite => sqlite,
    }
}
