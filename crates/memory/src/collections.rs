//! Making, listing and dropping collections.

use sovr_core::Result;
use sovr_home::store::StoreResult;

use crate::api::{Collection, Stats, SyncStatus};
use crate::memory::Shared;
use crate::store::{Desk, Shelf};
use crate::{Definition, Fault, Idempotency, Memory, PRIVATE_COLLECTION};

/// A local collection has nothing to lag behind.
pub(crate) const LIVE: &str = "live";

impl Memory {
    pub async fn collections(&self) -> Result<Vec<Collection>> {
        self.run(|shared| {
            shared.store.read(|desk| {
                desk.names()?.iter().map(|name| shared.describe(desk, desk.shelf(name)?)).collect()
            })
        })
        .await
    }

    pub async fn collection(&self, name: String) -> Result<Collection> {
        self.run(move |shared| shared.store.read(|desk| shared.describe(desk, desk.shelf(&name)?)))
            .await
    }

    pub async fn create_collection(
        &self,
        definition: Definition,
        idempotency: Option<Idempotency>,
    ) -> Result<Collection> {
        self.run(move |shared| {
            shared.store.write(|desk| {
                let create = || {
                    let definition = definition.resolve(desk.block())?;
                    let name = &definition.name;
                    if name == PRIVATE_COLLECTION || desk.find_shelf(name)?.is_some() {
                        let whose = if name == PRIVATE_COLLECTION {
                            "each identity's own"
                        } else {
                            "taken"
                        };
                        let detail = format!("The name {name} is {whose}.");
                        return Err(Fault::CollectionExists
                            .at("/name", detail, "Choose another.")
                            .into());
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
        let Shelf { definition, block, .. } = shelf;
        Ok(Collection {
            manifest_key: None,
            open: definition.is_open(),
            private: self.store.is_sealed(),
            stats: Stats { live_entities, segments: 1, quarantined: 0, tombstones },
            sync: SyncStatus {
                name: definition.name.clone(),
                state: LIVE.to_owned(),
                as_of_block: block,
                head_block: block,
                lag_blocks: 0,
                last_error: None,
            },
            definition,
        })
    }
}
