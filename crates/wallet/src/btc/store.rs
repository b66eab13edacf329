//! What one wallet remembers. A restore fetches all of it again.

use std::collections::HashMap;

use bdk_wallet::KeychainKind;
use bitcoin::consensus::{deserialize, serialize};
use bitcoin::{Transaction, Txid};
use rusqlite::{OptionalExtension, params};
use sovr_core::{Error, MINUTE_MS, Result};
use sovr_home::IdentityDir;
use sovr_keys::Keys;
use tokio::sync::OnceCell;

use super::account::Slot;
use super::settings::BtcNetwork;
use sovr_home::store::LazyDatabase;

/// How long an address is asked about after the last reason to.
pub const AWAKE_MS: i64 = 60 * MINUTE_MS;

/// An address at rest has no `awake_until`. It is `used` once it has held a coin.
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
];

pub struct Store {
    database: LazyDatabase,
    dir: IdentityDir,
    keys: Keys,
    scanned: OnceCell<()>,
}

/// How far the search of one keychain has come.
#[derive(Debug, Clone, Copy, Default)]
pub struct Scan {
    pub next: u32,
    /// How many addresses in a row before `next` are unused.
    pub gap: u32,
}

impl Store {
    pub fn new(dir: &IdentityDir, keys: &Keys, network: BtcNetwork) -> Self {
        let path = dir.file("store").join(format!("btc-{}.db", network.name));
        let database = LazyDatabase::new(path, MIGRATIONS);
        Self { database, dir: dir.clone(), keys: keys.clone(), scanned: OnceCell::new() }
    }

    /// Runs `scan` if the identity was restored, for one caller at a time, until it succeeds.
    pub async fn scan_if_restored(&self, scan: impl Future<Output = Result<()>>) -> Result<()> {
        let once = || async { if self.dir.profile()?.restored { scan.await } else { Ok(()) } };
        self.scanned.get_or_try_init(once).await.copied()
    }

    pub fn awaits_scan(&self) -> Result<bool> {
        Ok(!self.scanned.initialized() && self.dir.profile()?.restored)
    }

    pub async fn every_slot(&self) -> Result<Vec<Slot>> {
        self.awake_and("", usize::MAX).await
    }

    /// Those that are awake, and the `turns` at rest that have waited longest.
    pub async fn due(&self, turns: usize) -> Result<Vec<Slot>> {
        self.awake_and("ORDER BY checked_at", turns).await
    }

    /// Those that are awake, and the `latest` at rest that have held coins.
    pub async fn with_history(&self, latest: usize) -> Result<Vec<Slot>> {
        self.awake_and("AND used ORDER BY position DESC", latest).await
    }

    /// The last receiving address that has held a coin.
    pub async fn last_used(&self) -> Result<u32> {
        let read = |db: &rusqlite::Transaction| {
            let select = "SELECT position FROM watched WHERE keychain = 0 AND used
                          ORDER BY position DESC";
            Ok(db.query_row(select, [], |row| row.get(0)).optional()?.unwrap_or(0))
        };
        self.database.run(move |db| db.read(read)).await
    }

    pub async fn wake(&self, slot: Slot, until: i64) -> Result<()> {
        let write = move |db: &rusqlite::Transaction| {
            db.execute(
                "INSERT INTO watched VALUES (?1, ?2, ?3, 0, 0)
                 ON CONFLICT DO UPDATE SET awake_until = max(?3, coalesce(awake_until, 0))",
                params![slot.keychain as u8, slot.index, until],
            )?;
            Ok(())
        };
        self.database.run(move |db| db.write(write)).await
    }

    /// Keeps busy addresses awake, and puts idle ones to rest once their time is up.
    pub async fn note_activity(&self, activity: Vec<(Slot, bool)>, now: i64) -> Result<()> {
        if activity.is_empty() {
            return Ok(());
        }
        let write = move |db: &rusqlite::Transaction| {
            let mut update = db.prepare_cached(
                "UPDATE watched SET checked_at = ?3, used = used OR ?4, awake_until = CASE
                     WHEN ?4 THEN max(?5, coalesce(awake_until, 0))
                     WHEN awake_until > ?3 THEN awake_until
                 END WHERE keychain = ?1 AND position = ?2",
            )?;
            for (slot, busy) in activity {
                update.execute((slot.keychain as u8, slot.index, now, busy, now + AWAKE_MS))?;
            }
            Ok(())
        };
        self.database.run(move |db| db.write_unsynced(write)).await
    }

    pub async fn scan(&self, keychain: KeychainKind) -> Result<Scan> {
        let read = move |db: &rusqlite::Transaction| {
            let select = "SELECT next, gap FROM scans WHERE keychain = ?";
            let scan = db.query_row(select, [keychain as u8], |row| {
                Ok(Scan { next: row.get(0)?, gap: row.get(1)? })
            });
            Ok(scan.optional()?.unwrap_or_default())
        };
        self.database.run(move |db| db.read(read)).await
    }

    /// Another process may be further on, in which case its progress stands. Unused receiving
    /// addresses are kept at rest, since a forgotten invoice may yet be paid.
    pub async fn save_scan(
        &self,
        keychain: KeychainKind,
        from: u32,
        to: Scan,
        used: Vec<u32>,
    ) -> Result<()> {
        let write = move |db: &rusqlite::Transaction| {
            for index in (from..to.next).filter(|_| keychain == KeychainKind::External) {
                db.execute("INSERT OR IGNORE INTO watched VALUES (0, ?, NULL, 0, 0)", [index])?;
            }
            for index in used {
                let insert = "INSERT INTO watched (keychain, position) VALUES (?, ?)
                    ON CONFLICT DO UPDATE SET used = 1, awake_until = coalesce(awake_until, 0)";
                db.execute(insert, params![keychain as u8, index])?;
            }
            db.execute(
                "INSERT INTO scans VALUES (?1, ?2, ?3)
                 ON CONFLICT DO UPDATE SET next = ?2, gap = ?3 WHERE next < ?2",
                params![keychain as u8, to.next, to.gap],
            )?;
            Ok(())
        };
        self.database.run(move |db| db.write(write)).await
    }

    /// Those of `txids` that were saved.
    pub async fn transactions(&self, txids: &[Txid]) -> Result<HashMap<Txid, Transaction>> {
        let (keys, txids) = (self.keys.clone(), txids.to_vec());
        let read = move |db: &rusqlite::Transaction| {
            let mut select = db.prepare_cached("SELECT sealed FROM transactions WHERE name = ?")?;
            let mut found = HashMap::new();
            for txid in txids {
                let name = row_name(&keys, txid)?;
                let sealed = select.query_row([&name], |row| row.get::<_, Vec<u8>>(0));
                if let Some(sealed) = sealed.optional()? {
                    let bytes = keys.open(&name, &sealed)?;
                    found.insert(txid, deserialize(&bytes).map_err(Error::internal)?);
                }
            }
            Ok(found)
        };
        self.database.run(move |db| db.read(read)).await
    }

    pub async fn save_transactions(&self, transactions: &[Transaction]) -> Result<()> {
        let seal = |tx: &Transaction| {
            let name = row_name(&self.keys, tx.compute_txid())?;
            self.keys.seal(&name, &serialize(tx)).map(|sealed| (name, sealed))
        };
        let rows = transactions.iter().map(seal).collect::<Result<Vec<_>>>()?;
        let write = move |db: &rusqlite::Transaction| {
            for row in rows {
                db.execute("INSERT OR IGNORE INTO transactions VALUES (?, ?)", row)?;
            }
            Ok(())
        };
        self.database.run(move |db| db.write(write)).await
    }

    /// The fixed addresses, those that are awake, and `limit` of those at rest, chosen by `clause`.
    async fn awake_and(&self, clause: &'static str, limit: usize) -> Result<Vec<Slot>> {
        let read = move |db: &rusqlite::Transaction| {
            let mut select = db.prepare_cached(&format!(
                "SELECT keychain, position FROM watched WHERE awake_until >= 0 UNION ALL
                 SELECT * FROM (
                     SELECT keychain, position FROM watched
                     WHERE awake_until IS NULL AND position > 0 {clause} LIMIT ?
                 )"
            ))?;
            let slots = select.query_map([i64::try_from(limit).unwrap_or(i64::MAX)], |row| {
                let is_change: bool = row.get(0)?;
                let keychain =
                    if is_change { KeychainKind::Internal } else { KeychainKind::External };
                Ok(Slot { keychain, index: row.get(1)? })
            })?;
            Ok(slots.chain(Slot::FIXED.map(Ok)).collect::<Result<_, _>>()?)
        };
        self.database.run(move |db| db.read(read)).await
    }
}

/// Keyed, because a txid in the clear would lead to the whole wallet.
fn row_name(keys: &Keys, txid: Txid) -> Result<String> {
    Ok(format!("transactions/{}", keys.digest(txid.as_ref())?))
}
