//! Making, listing and dropping collections.

use sovr_core::Result;
use sovr_home::store::StoreResult;

use crate::api::{Collection, Stats, SyncStatus};
use crate::memory::Shared;
use crate::problem::name_taken;
use crate::store::{Desk, Shelf};
use crate::{Definition, Idempotency, Memory, PRIVATE_COLLECTION};

/// A local collection has nothing to lag behind.
pub(crate) const LIVE: &str = "live";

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
        if let Some(postgres) = &self.0.postgres {
            return postgres.create(definition, idempotency).await;
        }
        self.run(move |shared| {
            shared.store.write(|desk| {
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
        if let Some(postgres) = &self.0.postgres {
            return postgres.remove(&name, idempotency).await;
        }
        self.run(move |shared| {
            shared.store.write(|desk| {
                desk.once(idempotency.as_ref(), || desk.remove_shelf(&desk.shelf(&name)?))
            })?;
            shared.forget_view(&name);
            Ok(())
        })
        .await
    }
}

impl Shared {
    fn describe(&self, desk: &Desk, shelf: Shelf) -> StoreResult<Collection> {
        let (live_entities, tombstones) = desk.totals(&shelf)?;
        let stats = Stats { live_entities, segments: 1, quarantined: 0, tombstones };
        let private = self.store.is_sealed();
        Ok(Collection { private, ..Collection::live(shelf.definition, shelf.block, stats) })
    }
}

impl Collection {
    /// One that follows no chain.
    pub(crate) fn live(definition: Definition, block: u64, stats: Stats) -> Self {
        Self {
            manifest_key: None,
            open: definition.is_open(),
            private: false,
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
