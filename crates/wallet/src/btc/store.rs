//! The local cache of one wallet. All of it can be fetched again. Transactions and amounts are
//! sealed; positions and times are in the clear.

mod watched;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bitcoin::consensus::{deserialize, serialize};
use bitcoin::{ScriptBuf, Transaction, Txid};
use rusqlite::{Connection, OptionalExtension, params};
use sovr_core::{Error, Result};
use sovr_home::IdentityDir;
use sovr_home::store::{LazyDatabase, StoreResult, seal, unseal};
use sovr_keys::Keys;

pub use self::watched::{Scan, Watch};
use super::account::Slot;
use super::activity::{Activity, Record};
use super::node::{Page, Tip};
use super::settings::BtcNetwork;

/// `activity` is a log of [`Record`]s, in which a row that is replaced moves to the end. Every
/// block that it names for an address which is not `stale` is on the chain of `tip`.
const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE transactions (name TEXT PRIMARY KEY, sealed BLOB NOT NULL) STRICT;
    CREATE TABLE watched (
        keychain INTEGER NOT NULL, position INTEGER NOT NULL, PRIMARY KEY (keychain, position)
    ) STRICT;
    CREATE TABLE scans (
        keychain INTEGER PRIMARY KEY, next INTEGER NOT NULL, gap INTEGER NOT NULL
    ) STRICT;
",
    "
    ALTER TABLE watched ADD COLUMN awake_until INTEGER DEFAULT 0;
    ALTER TABLE watched ADD COLUMN checked_at INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE watched ADD COLUMN used INTEGER NOT NULL DEFAULT 1;
    CREATE INDEX turns ON watched (awake_until, checked_at);
",
    "
    CREATE TABLE activity (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, sealed BLOB NOT NULL
    ) STRICT;
    CREATE TABLE tip (
        id INTEGER PRIMARY KEY CHECK (id = 0), height INTEGER NOT NULL, hash TEXT NOT NULL
    ) STRICT;
    ALTER TABLE watched ADD COLUMN checked_height INTEGER;
    ALTER TABLE watched ADD COLUMN stale INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE watched ADD COLUMN waiting INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE watched ADD COLUMN paid INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE watched ADD COLUMN expected BLOB;
    ALTER TABLE scans ADD COLUMN restored_at INTEGER;
    UPDATE watched SET stale = used;
    DROP INDEX turns;
",
];

#[derive(Clone)]
pub struct Store {
    database: LazyDatabase,
    keys: Keys,
    loaded: Arc<Mutex<Loaded>>,
}

/// The log as far as this process has read it.
#[derive(Default)]
struct Loaded {
    activity: Activity,
    last_id: i64,
}

/// The store's state when a page was requested, to notice a concurrent change.
#[derive(Clone, Copy)]
pub struct PageRequest {
    slot: Slot,
    after: Option<Txid>,
    tip: Option<Tip>,
    revision: u64,
}

/// The result of saving one page of an address's history.
pub struct SavedPage {
    pub has_changed: bool,
    pub unread_after: Option<Txid>,
}

impl Store {
    pub fn new(dir: &IdentityDir, keys: &Keys, network: BtcNetwork) -> Self {
        let path = dir.file("store").join(format!("btc-{}.db", network.name));
        let database = LazyDatabase::new(path, MIGRATIONS);
        Self { database, keys: keys.clone(), loaded: Arc::default() }
    }

    /// Answers from all that any process has saved.
    pub async fn activity<T>(&self, question: impl FnOnce(&Activity) -> T) -> Result<T> {
        self.read(|store, db| store.load(db).map(drop)).await?;
        Ok(question(&self.loaded().activity))
    }

    pub async fn before_page(&self, slot: Slot, after: Option<Txid>) -> Result<PageRequest> {
        self.read(move |store, db| {
            let revision = store.load(db)?.activity.revision(slot);
            Ok(PageRequest { slot, after, tip: stored_tip(db)?, revision })
        })
        .await
    }

    /// `None` if another reader has saved something else meanwhile, which may be newer.
    pub async fn save_page(
        &self,
        PageRequest { slot, after, tip, revision }: PageRequest,
        script: ScriptBuf,
        page: Page,
    ) -> Result<Option<SavedPage>> {
        let append = move |store: &Self, db: &Connection| {
            let activity = &store.load(db)?.activity;
            let records = activity.changes(slot, &script, after, page);
            if !records.is_empty() && activity.revision(slot) != revision {
                return Ok(None);
            }
            let mut insert =
                db.prepare_cached("INSERT OR REPLACE INTO activity (name, sealed) VALUES (?, ?)")?;
            for record in &records {
                let name = store.record_name(record)?;
                insert.execute(params![name, seal(&store.keys, &name, record)?])?;
            }
            if !records.is_empty() {
                watched::mark_stale(db, slot)?;
            }
            Ok(Some(!records.is_empty()))
        };
        let Some(has_changed) = self.write(append).await? else { return Ok(None) };
        // A second transaction, since only committed rows may be loaded into memory.
        let store = self.clone();
        let note = move |db: &rusqlite::Transaction| {
            let activity = &store.load(db)?.activity;
            let unread_after = activity.unread_after(slot);
            if unread_after.is_none() {
                let tip = tip.filter(|tip| stored_tip(db).is_ok_and(|now| now == Some(*tip)));
                watched::note_read(db, &store.keys, activity, slot, tip)?;
            }
            Ok(Some(SavedPage { has_changed, unread_after }))
        };
        // An idle address may not be read again for long, so a change to it must survive a power
        // cut.
        let must_last = has_changed && !Slot::FIXED.contains(&slot);
        self.database
            .run(move |it| if must_last { it.write(note) } else { it.write_unsynced(note) })
            .await
    }

    pub async fn tip(&self) -> Result<Option<Tip>> {
        self.read(|_, db| stored_tip(db)).await
    }

    /// After a reorganisation, `undone` has the addresses that it may have touched. The tip stays
    /// if another process has moved it since.
    pub async fn move_tip(
        &self,
        from: Option<Tip>,
        to: Tip,
        undone: Option<Vec<Slot>>,
    ) -> Result<()> {
        self.write(move |_, db| {
            if let Some(slots) = undone {
                db.execute("UPDATE watched SET checked_height = NULL", [])?;
                slots.into_iter().try_for_each(|slot| watched::mark_stale(db, slot))?;
            }
            if stored_tip(db)? == from {
                let row = params![to.height, to.hash.to_string()];
                db.execute("INSERT OR REPLACE INTO tip VALUES (0, ?, ?)", row)?;
            }
            Ok(())
        })
        .await
    }

    /// Keeps a transaction of ours through a power cut. Once a node has evicted it, nothing else
    /// shows which coins its children depend on.
    pub async fn keep(&self, tx: &Transaction) -> Result<()> {
        let name = self.transaction_name(tx.compute_txid())?;
        let sealed = self.keys.seal(&name, &serialize(tx))?;
        let insert = move |db: &rusqlite::Transaction| {
            let insert = "INSERT OR IGNORE INTO transactions VALUES (?, ?)";
            Ok(db.execute(insert, params![name, sealed]).map(drop)?)
        };
        self.database.run(move |database| database.write(insert)).await
    }

    /// From the history of an address, or else from those saved by [`Store::keep`].
    pub async fn transaction(&self, txid: Txid) -> Result<Option<Transaction>> {
        self.read(move |store, db| {
            if let Some(known) = store.load(db)?.activity.get(txid) {
                return Ok(Some(known.tx.clone()));
            }
            let name = store.transaction_name(txid)?;
            let select = "SELECT sealed FROM transactions WHERE name = ?";
            let sealed = db.query_row(select, [&name], |row| row.get::<_, Vec<u8>>(0));
            let Some(sealed) = sealed.optional()? else { return Ok(None) };
            Ok(Some(deserialize(&store.keys.open(&name, &sealed)?).map_err(Error::internal)?))
        })
        .await
    }

    fn load(&self, db: &Connection) -> StoreResult<MutexGuard<'_, Loaded>> {
        let mut loaded = self.loaded();
        let mut select =
            db.prepare_cached("SELECT id, name, sealed FROM activity WHERE id > ? ORDER BY id")?;
        for row in select.query_map([loaded.last_id], |row| row.try_into())? {
            let (id, name, sealed): (i64, String, Vec<u8>) = row?;
            loaded.activity.apply(unseal(&self.keys, &name, &sealed)?);
            loaded.last_id = id;
        }
        Ok(loaded)
    }

    fn loaded(&self) -> MutexGuard<'_, Loaded> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn transaction_name(&self, txid: Txid) -> Result<String> {
        Ok(format!("transactions/{}", self.keys.digest(txid.as_ref())?))
    }

    /// Keyed, because a txid in the clear would lead to the whole wallet.
    fn record_name(&self, record: &Record) -> Result<String> {
        let plain = match record {
            Record::Transaction { txid, .. } => txid.to_string(),
            Record::Listing { slot, txid, .. } => format!("{txid} {slot}"),
        };
        Ok(format!("activity/{}", self.keys.digest(plain.as_bytes())?))
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Self, &Connection) -> StoreResult<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        self.database.read(move |db| query(&store, db)).await
    }

    /// A power cut may undo it, which only costs some requests.
    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &Connection) -> StoreResult<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        self.database.run(move |database| database.write_unsynced(|db| work(&store, db))).await
    }
}

fn stored_tip(db: &Connection) -> StoreResult<Option<Tip>> {
    let mut select = db.prepare_cached("SELECT height, hash FROM tip")?;
    let row: Option<(u32, String)> = select.query_row([], |row| row.try_into()).optional()?;
    Ok(row.and_then(|(height, hash)| Some(Tip { height, hash: hash.parse().ok()? })))
}
