//! Copying a home's collections from SQLite.

use std::collections::HashMap;

use alloy_primitives::B256;
use serde::Serialize;
use sovr_core::{Error, Result};
use sovr_home::postgres::{Postgres, Transaction};
use sovr_home::store::StoreResult;

use super::catalogue::Shelf;
use super::entities::WHOLE;
use super::link::Link;
use crate::store::{Desk, Stored};
use crate::{Definition, Memory};

const PAGE: usize = 200;

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Copied {
    pub collections: usize,
    pub entities: usize,
    /// Collections on Arkiv, which a replica cannot follow.
    pub left: Vec<String>,
}

/// A collection in SQLite, with the keys that are alive in `block`.
struct Source {
    definition: Definition,
    block: u64,
    changes: i64,
    keys: Vec<B256>,
}

impl Memory {
    /// Copies the collections in the home's own directory, reads each entity back and compares it,
    /// and only then commits. One that is there already is only compared. `progress` is told a
    /// collection's name and how many of its entities are done. `alongside` must succeed first, so
    /// that no collection is ever there without the keys that guard it.
    pub async fn copy_to<T>(
        &self,
        database: &Postgres,
        mut progress: impl FnMut(&str, usize),
        alongside: impl FnOnce() -> Result<T>,
    ) -> Result<(Copied, T)> {
        let (mut names, followed) =
            self.at_desk(|desk| Ok((desk.names()?, desk.followed()?))).await?;
        let left = Vec::from_iter(followed.into_iter().map(|shelf| shelf.definition.name));
        names.retain(|name| !left.contains(name));
        let mut link = Link::to(database).await?;
        let tx = link.begin().await?;
        tx.script("SET LOCAL idle_in_transaction_session_timeout = 0").await?;
        tx.script("LOCK TABLE memory_collections IN EXCLUSIVE MODE").await?;
        let shelves = tx.shelves().await?.into_iter();
        let mut present: HashMap<_, _> =
            shelves.map(|shelf| (shelf.definition.name.clone(), shelf)).collect();
        if let Some(foreign) = present.keys().find(|name| !names.contains(name)) {
            return Err(holds_other_data(database, foreign));
        }
        let mut copied = Copied { left, ..Copied::default() };
        for name in names {
            let (source, existing) = (self.source(name.clone()).await?, present.remove(&name));
            let is_new = existing.is_none();
            if !self.copy_one(&tx, &source, existing, |done| progress(&name, done)).await? {
                return Err(if is_new {
                    differs(&name)
                } else {
                    holds_other_data(database, &name)
                });
            }
            copied.collections += 1;
            copied.entities += source.keys.len();
        }
        for (key, request, at, reply) in self.at_desk(|desk| desk.replies()).await? {
            tx.keep_reply(&key, &request, at, &reply).await?;
        }
        let other = alongside()?;
        tx.commit().await.map(|()| (copied, other))
    }

    /// Says whether the database then holds exactly the source.
    async fn copy_one(
        &self,
        tx: &Link<Transaction<'_>>,
        source: &Source,
        existing: Option<Shelf>,
        mut progress: impl FnMut(usize),
    ) -> Result<bool> {
        let (is_new, block) = (existing.is_none(), source.block);
        let mut shelf = match existing {
            Some(shelf) => shelf,
            None => tx.add_shelf(source.definition.clone()).await?,
        };
        for (at, keys) in source.keys.chunks(PAGE).enumerate() {
            let page = self.page(source, keys.to_vec()).await?;
            if is_new {
                tx.put(&mut shelf, &page).await?;
            }
            let found = tx.entities(&shelf, block, keys, WHOLE).await?;
            if !page.iter().all(|stored| found.get(&stored.record.key) == Some(stored)) {
                return Ok(false);
            }
            progress(at * PAGE + keys.len());
        }
        if is_new {
            tx.finish(&mut shelf, block, &[]).await?;
            tx.script(&format!("ANALYZE {}, {}", shelf.entities(), shelf.passages())).await?;
        }
        let name = source.definition.name.clone();
        let changes = self.at_desk(move |desk| Ok(desk.shelf(&name)?.changes)).await?;
        Ok(changes == source.changes
            && shelf.definition == source.definition
            && tx.count(&shelf, block, None).await? == source.keys.len() as u64)
    }

    async fn source(&self, name: String) -> Result<Source> {
        self.at_desk(move |desk| {
            let (shelf, mut keys) = (desk.shelf(&name)?, Vec::new());
            desk.changes(&shelf, 0, |_, key, live| {
                keys.extend(
                    live.filter(|(record, _)| record.expires_at > shelf.block).map(|_| key),
                );
            })?;
            Ok(Source {
                definition: shelf.definition,
                block: shelf.block,
                changes: shelf.changes,
                keys,
            })
        })
        .await
    }

    async fn page(&self, source: &Source, keys: Vec<B256>) -> Result<Vec<Stored>> {
        let (name, block) = (source.definition.name.clone(), source.block);
        self.at_desk(move |desk| {
            let mut shelf = desk.shelf(&name)?;
            shelf.block = block;
            keys.into_iter().filter_map(|key| desk.entity(&shelf, key).transpose()).collect()
        })
        .await
    }

    async fn at_desk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Desk) -> StoreResult<T> + Send + 'static,
    ) -> Result<T> {
        self.run(move |shared| shared.store.read(work)).await
    }
}

fn holds_other_data(database: &Postgres, name: &str) -> Error {
    Error::invalid(
        format!(
            "{database} holds a collection {name} that this home does not have, or has otherwise."
        ),
        "Give an empty database. No collection was copied.",
    )
}

fn differs(name: &str) -> Error {
    Error::unavailable(
        format!("The copy of the collection {name} differs from the original, so none was kept."),
        "Stop whatever writes to this home, and try again.",
    )
}
