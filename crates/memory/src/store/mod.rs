//! SQLite, which is the truth. Every change to an entity takes its collection's next number, so that
//! another process can catch up from the last that it saw.

mod entities;
mod idempotency;
mod layouts;
mod mirror;

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

pub(crate) use entities::{Parties, Record, Stored};
pub use idempotency::Idempotency;
pub(crate) use mirror::{Following, Member, Sighting, SyncState};
use rusqlite::{OptionalExtension, Transaction};
use sovr_core::{Error, Result};
use sovr_home::clock;
use sovr_home::store::{Database, StoreResult};
use sovr_keys::Keys;

use crate::Definition;
use crate::collection::BLOCK_MS;
use crate::problem::no_collection;

const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE collections (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, definition TEXT NOT NULL,
        changes INTEGER NOT NULL, forgotten INTEGER NOT NULL, block INTEGER NOT NULL
    ) STRICT;
    CREATE TABLE entities (
        collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE, key BLOB NOT NULL,
        change INTEGER NOT NULL, expires_at INTEGER, record BLOB, vectors BLOB, document BLOB,
        UNIQUE (collection, key)
    ) STRICT;
    CREATE INDEX changes ON entities (collection, change);
    CREATE INDEX expiries ON entities (collection, expires_at, change);
    CREATE TABLE replies (
        key BLOB PRIMARY KEY, request BLOB NOT NULL, at INTEGER NOT NULL, reply BLOB NOT NULL
    ) STRICT;
    CREATE INDEX reply_times ON replies (at);
",
    mirror::TABLES,
];
const MAX_IDLE_CONNECTIONS: usize = 8;

/// A pool, so that reads go on beside each other and beside a write.
pub(crate) struct Store {
    path: PathBuf,
    /// With keys, everything about an entity but its times is sealed.
    keys: Option<Keys>,
    idle: Mutex<Vec<Database>>,
}

/// One transaction.
pub(crate) struct Desk<'a> {
    tx: &'a Transaction<'a>,
    keys: Option<&'a Keys>,
    pub now: i64,
    /// Roughly how much of a reply has been gathered in it.
    pub reply_bytes: Cell<usize>,
}

/// A collection as one transaction sees it.
#[derive(Clone)]
pub(crate) struct Shelf {
    pub id: i64,
    pub definition: Definition,
    /// The number of its latest change.
    pub changes: i64,
    /// Deletions up to this change have left no trace.
    pub forgotten: i64,
    /// The present block, which never goes back behind a write. On Arkiv, the one that it mirrors.
    pub block: u64,
    /// Only if it is on Arkiv.
    pub following: Option<Following>,
}

impl Store {
    pub fn new(path: PathBuf, keys: Option<Keys>) -> Self {
        Self { path, keys, idle: Mutex::default() }
    }

    pub fn is_sealed(&self) -> bool {
        self.keys.is_some()
    }

    pub fn read<T>(&self, work: impl FnOnce(&Desk) -> StoreResult<T>) -> Result<T> {
        self.with(|database| database.read(|tx| work(&self.desk(tx))))
    }

    pub fn write<T>(&self, work: impl FnOnce(&Desk) -> StoreResult<T>) -> Result<T> {
        self.with(|database| database.write(|tx| work(&self.desk(tx))))
    }

    fn with<T>(&self, work: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let taken = idle().pop();
        let mut database = taken.map_or_else(|| Database::open(&self.path, MIGRATIONS), Ok)?;
        let outcome = work(&mut database);
        let mut idle = idle();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(database);
        }
        outcome
    }

    fn desk<'a>(&'a self, tx: &'a Transaction<'a>) -> Desk<'a> {
        Desk { tx, keys: self.keys.as_ref(), now: clock::now().wall, reply_bytes: Cell::new(0) }
    }
}

impl Desk<'_> {
    pub fn block(&self) -> u64 {
        block_at(self.now)
    }

    pub fn names(&self) -> StoreResult<Vec<String>> {
        let mut select = self.tx.prepare_cached("SELECT name FROM collections ORDER BY name")?;
        Ok(select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    pub fn find_shelf(&self, name: &str) -> StoreResult<Option<Shelf>> {
        let select = "SELECT id, definition, changes, forgotten, block, following FROM collections WHERE name = ?";
        let row: Option<(i64, String, i64, i64, i64, Option<String>)> =
            self.tx.prepare_cached(select)?.query_row([name], |row| row.try_into()).optional()?;
        let Some((id, definition, changes, forgotten, block, following)) = row else {
            return Ok(None);
        };
        let definition = serde_json::from_str(&definition).map_err(|_| damaged(name))?;
        let following = following.as_deref().map(serde_json::from_str::<Following>);
        let following = following.transpose().map_err(|_| damaged(name))?;
        let block = block.unsigned_abs().max(if following.is_some() { 0 } else { self.block() });
        Ok(Some(Shelf { id, definition, changes, forgotten, block, following }))
    }

    pub fn shelf(&self, name: &str) -> StoreResult<Shelf> {
        Ok(self.find_shelf(name)?.ok_or_else(|| no_collection(name))?)
    }

    pub fn add_shelf(&self, definition: &Definition) -> StoreResult<Shelf> {
        let json = serde_json::to_string(definition).map_err(Error::internal)?;
        self.tx.execute(
            "INSERT INTO collections VALUES (NULL, ?, ?, 0, 0, 0, NULL)",
            (&definition.name, json),
        )?;
        self.shelf(&definition.name)
    }

    pub fn save_shelf(&self, shelf: &Shelf) -> StoreResult<()> {
        let json = serde_json::to_string(&shelf.definition).map_err(Error::internal)?;
        let following = shelf.following.as_ref().map(serde_json::to_string).transpose();
        let update = "UPDATE collections
            SET definition = ?, changes = ?, forgotten = ?, block = ?, following = ? WHERE id = ?";
        self.tx.prepare_cached(update)?.execute((
            json,
            shelf.changes,
            shelf.forgotten,
            shelf.block.cast_signed(),
            following.map_err(Error::internal)?,
            shelf.id,
        ))?;
        Ok(())
    }

    pub fn remove_shelf(&self, shelf: &Shelf) -> StoreResult<()> {
        self.tx.execute("DELETE FROM collections WHERE id = ?", [shelf.id])?;
        Ok(())
    }

    /// Keyed in a private store, where a plain hash would confirm a guess.
    fn digest(&self, text: &str) -> Result<alloy_primitives::B256> {
        use sha2::{Digest, Sha256};
        match self.keys {
            Some(keys) => {
                keys.digest(format!("memory/{text}").as_bytes())?.parse().map_err(Error::internal)
            }
            None => Ok(<[u8; 32]>::from(Sha256::digest(text)).into()),
        }
    }
}

fn seal(keys: Option<&Keys>, place: impl FnOnce() -> String, bytes: Vec<u8>) -> Result<Vec<u8>> {
    match keys {
        Some(keys) => keys.seal(&place(), &sovr_keys::Zeroizing::new(bytes)),
        None => Ok(bytes),
    }
}

fn unseal(keys: Option<&Keys>, place: impl FnOnce() -> String, bytes: Vec<u8>) -> Result<Vec<u8>> {
    match keys {
        Some(keys) => keys.open(&place(), &bytes).map(|opened| opened.to_vec()),
        None => Ok(bytes),
    }
}

pub(crate) fn block_at(wall_ms: i64) -> u64 {
    (wall_ms.max(0) / BLOCK_MS).unsigned_abs()
}

fn damaged(collection: &str) -> Error {
    Error::corrupt(
        format!("The collection {collection} holds a damaged record."),
        "Restore memory.db from a copy.",
    )
}
