//! The transfers that have been read, and the cursor. Both are sealed; in the clear is only which
//! run of 4,096 blocks a transfer is in.

use std::path::PathBuf;
use std::sync::Arc;

use alloy_primitives::Address;
use rusqlite::{OptionalExtension, Params, Transaction, params};
use sovr_core::{Amount, Network, Result};
use sovr_home::store::{Database, LazyDatabase, StoreResult, seal, unseal, unseal_rows};
use sovr_home::{FileLock, IdentityDir};
use sovr_keys::Keys;

use super::Event;
use super::cursor::Cursor;

const PERIOD_BLOCKS: u64 = 4096;
/// `kind` is a digest of the payee and the amount.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE cursors (network TEXT PRIMARY KEY, sealed BLOB NOT NULL) STRICT;
    CREATE TABLE transfers (
        name TEXT PRIMARY KEY, network TEXT NOT NULL, period INTEGER NOT NULL, kind TEXT NOT NULL,
        complete INTEGER NOT NULL, sealed BLOB NOT NULL
    ) STRICT;
    CREATE INDEX by_period ON transfers (network, period);
    CREATE INDEX by_kind ON transfers (kind);
    CREATE INDEX incomplete ON transfers (network, period) WHERE NOT complete;
"];

#[derive(Clone)]
pub struct Store {
    database: LazyDatabase,
    lock: PathBuf,
    keys: Keys,
    network: String,
}

/// Held while the cursor is read and moved, by one task of one process at a time.
#[derive(Clone)]
pub struct CursorLock {
    store: Store,
    me: Address,
    _lock: Arc<FileLock>,
}

impl Store {
    pub fn new(dir: &IdentityDir, keys: &Keys, network: &Network) -> Self {
        let database = LazyDatabase::new(dir.file("store").join("usdc.db"), MIGRATIONS);
        let lock = dir.file(&format!("usdc-logs-{}.lock", network.name.replace(':', "-")));
        Self { database, lock, keys: keys.clone(), network: network.to_string() }
    }

    pub async fn lock(&self, me: Address) -> Result<CursorLock> {
        let lock = FileLock::wait(&self.lock).await?;
        Ok(CursorLock { store: self.clone(), me, _lock: Arc::new(lock) })
    }

    /// Oldest first, as are the other lists.
    pub async fn since(&self, block: u64) -> Result<Vec<Event>> {
        self.read(move |store, db| store.rows_since(db, block)).await
    }

    pub async fn latest(&self, limit: usize) -> Result<Vec<Event>> {
        self.read(move |store, db| {
            let clause = "network = ?1 AND period >= coalesce((SELECT period FROM transfers
                          WHERE network = ?1 ORDER BY period DESC LIMIT 1 OFFSET ?2), 0)";
            let offset = u32::try_from(limit).unwrap_or(u32::MAX);
            let mut events = store.rows(db, clause, (&store.network, offset))?;
            Ok(events.split_off(events.len().saturating_sub(limit)))
        })
        .await
    }

    pub async fn paying(&self, to: Address, amount: Amount) -> Result<Vec<Event>> {
        self.read(move |store, db| store.rows(db, "kind = ?", [store.kind(to, amount)?])).await
    }

    /// Some of the latest that lack their time, or that pay us and lack their call.
    pub async fn incomplete(&self, limit: u32) -> Result<Vec<Event>> {
        let clause = "network = ? AND NOT complete ORDER BY period DESC, rowid DESC LIMIT ?";
        self.read(move |store, db| store.rows(db, clause, (&store.network, limit))).await
    }

    /// Keeps what has been learned of a transfer, unless a reorganisation has removed it.
    pub async fn update(&self, event: &Event, me: Address) -> Result<()> {
        let name = self.name(event)?;
        let row = (event.is_complete(me), seal(&self.keys, &name, event)?, name);
        let update = "UPDATE transfers SET complete = ?, sealed = ? WHERE name = ?";
        let write = move |db: &Transaction| Ok(db.execute(update, row).map(drop)?);
        self.database.run(move |db| db.write_unsynced(write)).await
    }

    fn rows_since(&self, db: &Transaction, block: u64) -> StoreResult<Vec<Event>> {
        let mut events =
            self.rows(db, "network = ? AND period >= ?", (&self.network, period(block)))?;
        events.retain(|event| event.block >= block);
        Ok(events)
    }

    fn rows(&self, db: &Transaction, clause: &str, values: impl Params) -> StoreResult<Vec<Event>> {
        let select = format!("SELECT name, sealed FROM transfers WHERE {clause}");
        let mut events: Vec<Event> = unseal_rows(db, &self.keys, &select, values)?;
        events.sort_by_key(|event| (event.block, event.index));
        Ok(events)
    }

    fn name(&self, Event { txid, block, index, .. }: &Event) -> Result<String> {
        let place = format!("{} {txid} {block} {index}", self.network);
        Ok(format!("transfers/{}", self.keys.digest(place.as_bytes())?))
    }

    fn kind(&self, to: Address, amount: Amount) -> Result<String> {
        self.keys.digest(format!("{} {to:x} {}", self.network, amount.0).as_bytes())
    }

    fn cursor_place(&self) -> String {
        format!("cursors/{}", self.network)
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Self, &Transaction) -> StoreResult<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        self.database.read(move |db| query(&store, db)).await
    }
}

impl CursorLock {
    pub async fn cursor(&self) -> Result<Option<Cursor>> {
        let query = |store: &Store, db: &Transaction| {
            let select = "SELECT sealed FROM cursors WHERE network = ?";
            let sealed: Option<Vec<u8>> =
                db.query_row(select, [&store.network], |row| row.get(0)).optional()?;
            Ok(sealed.map(|it| unseal(&store.keys, &store.cursor_place(), &it)).transpose()?)
        };
        self.store.read(query).await
    }

    /// Stores the cursor together with what it says has been read.
    pub async fn save(&self, cursor: &mut Cursor, found: Vec<Event>) -> Result<()> {
        self.write(cursor, move |Self { store, me, .. }, db, cursor| {
            let insert = "INSERT OR IGNORE INTO transfers VALUES (?, ?, ?, ?, ?, ?)";
            for event in found {
                let (name, kind) = (store.name(&event)?, store.kind(event.to, event.amount)?);
                let (period, sealed) = (period(event.block), seal(&store.keys, &name, &event)?);
                let row =
                    params![name, store.network, period, kind, event.is_complete(*me), sealed];
                if db.prepare_cached(insert)?.execute(row)? > 0 {
                    cursor.net = cursor.net.wrapping_add(event.gain(*me));
                }
            }
            Ok(())
        })
        .await
    }

    /// Stores the cursor, and forgets the transfers from this block on.
    pub async fn rewind(&self, cursor: &mut Cursor, block: u64) -> Result<()> {
        self.write(cursor, move |Self { store, me, .. }, db, cursor| {
            for event in store.rows_since(db, block)? {
                db.execute("DELETE FROM transfers WHERE name = ?", [store.name(&event)?])?;
                cursor.net = cursor.net.wrapping_sub(event.gain(*me));
            }
            Ok(())
        })
        .await
    }

    /// Stores a new cursor, and forgets every transfer.
    pub async fn start(&self, cursor: &mut Cursor) -> Result<()> {
        self.write(cursor, |Self { store, .. }, db, _| {
            Ok(db.execute("DELETE FROM transfers WHERE network = ?", [&store.network]).map(drop)?)
        })
        .await
    }

    /// The write holds the lock itself, since its caller may stop waiting. It need not be synced:
    /// a power cut takes the cursor back together with the transfers.
    async fn write(
        &self,
        cursor: &mut Cursor,
        work: impl FnOnce(&Self, &Transaction, &mut Cursor) -> StoreResult<()> + Send + 'static,
    ) -> Result<()> {
        let (lock, mut next) = (self.clone(), cursor.clone());
        let write = move |db: &mut Database| {
            let store = &lock.store;
            db.write_unsynced(|db| {
                work(&lock, db, &mut next)?;
                let row = (&store.network, seal(&store.keys, &store.cursor_place(), &next)?);
                Ok(db.execute("INSERT OR REPLACE INTO cursors VALUES (?, ?)", row)?)
            })?;
            Ok(next)
        };
        *cursor = self.store.database.run(write).await?;
        Ok(())
    }
}

fn period(block: u64) -> i64 {
    (block / PERIOD_BLOCKS).cast_signed()
}
