//! Copying a home's collections from SQLite.

use std::collections::HashMap;

use alloy_primitives::B256;
use serde::Serialize;
use sovr_core::{Error, Result};
use sovr_home::Home;
use sovr_home::postgres::{Postgres, Transaction};
use sovr_home::store::StoreResult;

use super::catalog::CollectionRow;
use super::connection::Connection;
use crate::backing::{Position, Storage};
use crate::embed;
use crate::include::Include;
use crate::sqlite::Sqlite;
use crate::store::{self, StoreTx, Stored};

const PAGE: usize = 200;

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Copied {
    pub collections: usize,
    pub entities: usize,
    /// Collections on Arkiv, which a replica cannot follow.
    pub left: Vec<String>,
}

/// Copies the collections in the home's own directory, reads each entity back and compares it,
/// and only then commits. One that is there already is only compared. `progress` is told a
/// collection's name and how many of its entities are done. `alongside` runs before the commit
/// and must succeed, so that the database never has a collection without the API keys for it.
pub async fn copy_to_postgres<T>(
    home: &Home,
    database: &Postgres,
    mut progress: impl FnMut(&str, usize),
    alongside: impl FnOnce() -> Result<T>,
) -> Result<(Copied, T)> {
    let sqlite = Sqlite::new(&home.dir(), None, embed::configured(home));
    let (mut names, mut left) = (Vec::new(), Vec::new());
    for Position { name, is_followed, .. } in sqlite.positions().await? {
        if is_followed { left.push(name) } else { names.push(name) }
    }
    let mut db = Connection::open(database).await?;
    let tx = db.begin().await?;
    tx.script("SET LOCAL idle_in_transaction_session_timeout = 0").await?;
    tx.script("LOCK TABLE memory_collections IN EXCLUSIVE MODE").await?;
    let collections = tx.collections().await?.into_iter();
    let mut present: HashMap<_, _> =
        collections.map(|collection| (collection.definition.name.clone(), collection)).collect();
    if let Some(foreign) = present.keys().find(|name| !names.contains(name)) {
        return Err(holds_other_data(database, foreign));
    }
    let mut copied = Copied { left, ..Copied::default() };
    for name in names {
        let (source, keys) = sqlite.read(move |tx| live_keys(tx, &name)).await?;
        let name = &source.definition.name;
        let existing = present.remove(name);
        let is_new = existing.is_none();
        if !copy_one(&sqlite, &tx, &source, &keys, existing, |done| progress(name, done)).await? {
            return Err(if is_new { differs(name) } else { holds_other_data(database, name) });
        }
        copied.collections += 1;
        copied.entities += keys.len();
    }
    for (key, request, at, reply) in sqlite.read(|tx| tx.replies()).await? {
        tx.keep_reply(&key, &request, at, &reply).await?;
    }
    let other = alongside()?;
    tx.commit().await.map(|()| (copied, other))
}

/// Says whether the database then holds exactly the source.
async fn copy_one(
    sqlite: &Sqlite,
    tx: &Connection<Transaction<'_>>,
    source: &store::CollectionRow,
    all_keys: &[B256],
    existing: Option<CollectionRow>,
    mut progress: impl FnMut(usize),
) -> Result<bool> {
    let is_new = existing.is_none();
    let mut collection = match existing {
        Some(collection) => collection,
        None => tx.add_collection(source.definition.clone()).await?,
    };
    collection.block = source.block;
    for (at, keys) in all_keys.chunks(PAGE).enumerate() {
        let (row, wanted) = (source.clone(), keys.to_vec());
        let load = move |tx: &StoreTx| {
            wanted.iter().filter_map(|key| tx.entity(&row, *key).transpose()).collect()
        };
        let page: Vec<Stored> = sqlite.read(load).await?;
        if is_new {
            tx.put(&mut collection, &page).await?;
        }
        let found = tx.entities(&collection, keys, Include::WHOLE).await?;
        if !page.iter().all(|stored| found.get(&stored.record.key) == Some(stored)) {
            return Ok(false);
        }
        progress(at * PAGE + keys.len());
    }
    if is_new {
        tx.finish(&mut collection, &[]).await?;
        tx.script(&format!("ANALYZE {}, {}", collection.entities(), collection.passages())).await?;
    }
    Ok(sqlite.row(&source.definition.name).await?.changes == source.changes
        && collection.definition == source.definition
        && tx.count(&collection, source.block, None).await? == all_keys.len() as u64)
}

fn live_keys(tx: &StoreTx, name: &str) -> StoreResult<(store::CollectionRow, Vec<B256>)> {
    let (source, mut keys) = (tx.collection(name)?, Vec::new());
    tx.changes(&source, 0, |_, key, live| {
        keys.extend(live.filter(|(record, _)| record.expires_at > source.block).map(|_| key));
    })?;
    Ok((source, keys))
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
