//! The SQLite tables. Every change to an entity gets its collection's next change number, so that a
//! view in another process can catch up from the last number that it saw.

pub(crate) mod entities;
mod idempotency;
mod layouts;
#[cfg(feature = "arkiv")]
pub(crate) mod mirror;
mod sync_state;

use std::path::PathBuf;
use std::sync::Mutex;

use alloy_primitives::B256;
pub(crate) use entities::{Record, Stored};
pub use idempotency::Idempotency;
use rusqlite::{Params, Row, Transaction};
use sha2::{Digest, Sha256};
use sovr_core::{Error, Result, lock};
use sovr_home::clock;
use sovr_home::store::{Database, StoreResult};
use sovr_keys::Keys;
pub(crate) use sync_state::{Following, SyncState};

use crate::error::{name_taken, no_collection};
use crate::ttl::block_at;
use crate::{Definition, PRIVATE_COLLECTION};

/// In the home, and in each identity's folder.
pub const STORE_FILE: &str = "store/memory.db";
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
    sync_state::TABLES,
    "
    ALTER TABLE entities ADD COLUMN unembedded INTEGER;
    CREATE INDEX unembedded ON entities (collection, change) WHERE unembedded;
",
];
const MAX_IDLE_CONNECTIONS: usize = 8;

/// A pool of connections, so that reads can run during other reads and during a write.
pub(crate) struct Store {
    path: PathBuf,
    /// With keys, everything about an entity but its times is sealed.
    keys: Option<Keys>,
    idle: Mutex<Vec<Database>>,
}

/// One transaction.
pub(crate) struct StoreTx<'a> {
    sql: &'a Transaction<'a>,
    keys: Option<&'a Keys>,
    pub now: i64,
}

/// A collection as one transaction sees it.
#[derive(Clone)]
pub(crate) struct CollectionRow {
    pub id: i64,
    pub definition: Definition,
    /// The number of its latest change.
    pub changes: i64,
    /// Tombstones up to this change have been removed.
    pub forgotten: i64,
    /// The clock's block, or that of the latest write if it is later. For a collection on Arkiv,
    /// the block that its mirror has reached.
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

    pub fn read<T>(&self, work: impl FnOnce(&StoreTx) -> StoreResult<T>) -> Result<T> {
        self.with(|database| database.read(|tx| work(&self.begin(tx))))
    }

    pub fn write<T>(&self, work: impl FnOnce(&StoreTx) -> StoreResult<T>) -> Result<T> {
        self.with(|database| database.write(|tx| work(&self.begin(tx))))
    }

    fn with<T>(&self, work: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        let idle = || lock(&self.idle);
        let taken = idle().pop();
        let mut database = taken.map_or_else(|| Database::open(&self.path, MIGRATIONS), Ok)?;
        let outcome = work(&mut database);
        let mut idle = idle();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(database);
        }
        outcome
    }

    fn begin<'a>(&'a self, tx: &'a Transaction<'a>) -> StoreTx<'a> {
        StoreTx { sql: tx, keys: self.keys.as_ref(), now: clock::now().wall }
    }
}

impl StoreTx<'_> {
    pub fn block(&self) -> u64 {
        block_at(self.now)
    }

    pub fn collections(&self) -> StoreResult<Vec<CollectionRow>> {
        let names: Vec<(String,)> = self.rows("SELECT name FROM collections ORDER BY name", [])?;
        names.iter().map(|(name,)| self.collection(name)).collect()
    }

    pub fn find_collection(&self, name: &str) -> StoreResult<Option<CollectionRow>> {
        let select = "SELECT id, definition, changes, forgotten, block, following FROM collections WHERE name = ?";
        let row: Option<(i64, String, i64, i64, i64, Option<String>)> =
            self.rows(select, [name])?.pop();
        let Some((id, definition, changes, forgotten, block, following)) = row else {
            return Ok(None);
        };
        let definition = serde_json::from_str(&definition).map_err(|_| damaged(name))?;
        let following = following.as_deref().map(serde_json::from_str::<Following>);
        let following = following.transpose().map_err(|_| damaged(name))?;
        let block = block.unsigned_abs().max(if following.is_some() { 0 } else { self.block() });
        Ok(Some(CollectionRow { id, definition, changes, forgotten, block, following }))
    }

    pub fn collection(&self, name: &str) -> StoreResult<CollectionRow> {
        Ok(self.find_collection(name)?.ok_or_else(|| no_collection(name))?)
    }

    /// One of the home's, under a name that must be free.
    pub fn add_collection(&self, definition: &Definition) -> StoreResult<CollectionRow> {
        let name = &definition.name;
        if name == PRIVATE_COLLECTION || self.find_collection(name)?.is_some() {
            return Err(name_taken(name).into());
        }
        self.insert_collection(definition)
    }

    pub fn insert_collection(&self, definition: &Definition) -> StoreResult<CollectionRow> {
        let json = serde_json::to_string(definition).map_err(Error::internal)?;
        let insert = "INSERT INTO collections VALUES (NULL, ?, ?, 0, 0, 0, NULL)";
        self.run(insert, (&definition.name, json))?;
        self.collection(&definition.name)
    }

    pub fn save_collection(&self, collection: &CollectionRow) -> StoreResult<()> {
        let CollectionRow { id, definition, changes, forgotten, block, following } = collection;
        let definition = serde_json::to_string(definition).map_err(Error::internal)?;
        let following = following.as_ref().map(serde_json::to_string).transpose();
        let following = following.map_err(Error::internal)?;
        let update = "UPDATE collections
            SET definition = ?, changes = ?, forgotten = ?, block = ?, following = ? WHERE id = ?";
        self.run(update, (definition, changes, forgotten, block.cast_signed(), following, id))
    }

    pub fn remove_collection(&self, collection: &CollectionRow) -> StoreResult<()> {
        self.run("DELETE FROM collections WHERE id = ?", [collection.id])
    }

    fn run(&self, sql: &str, params: impl Params) -> StoreResult<()> {
        Ok(self.sql.prepare_cached(sql)?.execute(params).map(drop)?)
    }

    /// Each row as a tuple.
    fn rows<T>(&self, sql: &str, params: impl Params) -> StoreResult<Vec<T>>
    where
        T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>,
    {
        let mut select = self.sql.prepare_cached(sql)?;
        Ok(select.query_map(params, |row| T::try_from(row))?.collect::<Result<_, _>>()?)
    }

    /// In a private store it is an HMAC, since a plain hash would let anyone confirm a guess.
    fn digest(&self, text: &str) -> Result<B256> {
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

fn damaged(collection: &str) -> Error {
    Error::corrupt(
        format!("The collection {collection} holds a damaged record."),
        "Restore memory.db from a copy.",
    )
}
