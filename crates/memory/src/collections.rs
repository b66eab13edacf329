//! Making, listing and dropping collections.

use sovr_core::Result;
use sovr_home::store::StoreResult;

use crate::api::{Collection, Stats, SyncStatus};
use crate::memory::Shared;
use crate::problem::name_taken;
use crate::store::{Desk, Shelf, SyncState};
use crate::{Definition, Idempotency, Memory, PRIVATE_COLLECTION};

/// A local collection has nothing to lag behind.
pub(crate) const LIVE: &str = SyncState::Live.name();

impl Memory {
    pub async fn collections(&self) -> Result<Vec<Collection>> {
        if let Some(postgres) = &self.0.postgres {
            return postgres.list().await;
        }
        self.run(|shared| {
            shared.store.read(|desk| {
                desk.names()?.iter().map(|name| shared.describe(desk, desk.shelf(name)?)).collect()
            })
        })
        .await
    }

    /// Whether all are live, and each one's state by name. It counts nothing, so a probe is cheap.
    pub async fn readiness(&self) -> Result<(bool, Vec<(String, String)>)> {
        let states: Vec<_> = match &self.0.postgres {
            Some(postgres) => {
                postgres.names().await?.into_iter().map(|name| (name, LIVE.to_owned())).collect()
            }
            None => {
                let look = |desk: &Desk| {
                    let state = |name: String| {
                        let state = desk.shelf(&name)?.state().name().to_owned();
                        Ok((name, state))
                    };
                    desk.names()?.into_iter().map(state).collect()
                };
                self.run(move |shared| shared.store.read(look)).await?
            }
        };
        Ok((states.iter().all(|(_, state)| state == LIVE), states))
    }

    pub async fn collection(&self, name: String) -> Result<Collection> {
        if let Some(postgres) = &self.0.postgres {
            return postgres.describe(&name).await;
        }
        self.run(move |shared| shared.store.read(|desk| shared.describe(desk, desk.shelf(&name)?)))
            .await
    }

    pub async fn create_collection(
        &self,
        definition: Definition,
        idempotency: Option<Idempotency>,
    ) -> Result<Collection> {
        let guard = self.guard();
        if let Some(postgres) = &self.0.postgres {
            return postgres.create(&guard, definition, idempotency).await;
        }
        self.run(move |shared| {
            guard.write(&shared.store, |desk| {
                let create = || {
                    let definition = definition.resolve(desk.block())?;
                    let name = &definition.name;
                    if name == PRIVATE_COLLECTION || desk.find_shelf(name)?.is_some() {
                        return Err(name_taken(name).into());
                    }
                    desk.add_shelf(&definition).map(|shelf| shelf.definition)
                };
                let created: Definition = desk.once(idempotency.as_ref(), create)?;
                shared.describe(desk, desk.shelf(&created.name)?)
            })
        })
        .await
    }

    pub async fn delete_collection(
        &self,
        name: String,
        idempotency: Option<Idempotency>,
    ) -> Result<()> {
        let guard = self.guard();
        if let Some(postgres) = &self.0.postgres {
            return postgres.remove(&guard, &name, idempotency).await;
        }
        self.run(move |shared| {
            let mut removed = None;
            guard.write(&shared.store, |desk| {
                desk.once(idempotency.as_ref(), || {
                    desk.remove_shelf(removed.insert(desk.shelf(&name)?))
                })
            })?;
            removed.iter().for_each(|shelf| shared.store.remove_layout(shelf.id));
            shared.forget_view(&name);
            Ok(())
        })
        .await
    }
}

impl Shared {
    pub fn describe(&self, desk: &Desk, shelf: Shelf) -> StoreResult<Collection> {
        let (live_entities, tombstones) = desk.totals(&shelf)?;
        let (quarantined, state) = (desk.count_quarantined(&shelf)?, shelf.state());
        let stats = Stats { live_entities, segments: 1, quarantined, tombstones };
        let live = Collection::live(shelf.definition, shelf.block, stats);
        let Some(following) = shelf.following else {
            return Ok(Collection { private: self.store.is_sealed(), ..live });
        };
        let abandoned = (state != following.state).then(|| "No server is following it.".to_owned());
        let sync = SyncStatus {
            state: state.name().to_owned(),
            head_block: following.head,
            lag_blocks: following.head.saturating_sub(shelf.block),
            last_error: following.last_error.or(abandoned),
            ..live.sync
        };
        let manifest_key = following.manifest_key.map(|key| key.to_string());
        Ok(Collection { manifest_key, public: true, sync, ..live })
    }
}

impl Collection {
    /// One that follows no chain.
    pub(crate) fn live(definition: Definition, block: u64, stats: Stats) -> Self {
        Self {
            manifest_key: None,
            open: definition.is_open(),
            private: false,
            public: false,
            stats,
            sync: SyncStatus {
                name: definition.name.clone(),
                state: LIVE.to_owned(),
                as_of_block: block,
                head_block: block,
                lag_blocks: 0,
                last_error: None,
            },
            definition,
        }
    }
}
