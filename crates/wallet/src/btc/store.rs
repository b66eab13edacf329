//! What one wallet remembers. All of it can be fetched again, from a node that still has it.

use std::collections::{BTreeSet, HashMap};

use bdk_wallet::KeychainKind;
use bitcoin::consensus::{deserialize, serialize};
use bitcoin::{Transaction, Txid};
use rusqlite::{OptionalExtension, params};
use sovr_core::{Error, Result};
use sovr_home::IdentityDir;
use sovr_keys::Keys;
use tokio::sync::OnceCell;

use super::account::Slot;
use super::settings::BtcNetwork;
use sovr_home::store::LazyDatabase;

const MIGRATIONS: &[&str] = &["
    CREATE TABLE transactions (name TEXT PRIMARY KEY, sealed BLOB NOT NULL) STRICT;
    CREATE TABLE watched (
        keychain INTEGER NOT NULL, position INTEGER NOT NULL, PRIMARY KEY (keychain, position)
    ) STRICT;
    CREATE TABLE scans (
        keychain INTEGER PRIMARY KEY, next INTEGER NOT NULL, gap INTEGER NOT NULL
    ) STRICT;
"];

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

    /// Every address that may hold coins.
    pub async fn watched(&self) -> Result<BTreeSet<Slot>> {
        let read = |db: &rusqlite::Transaction| {
            let mut slots = BTreeSet::from([Slot::RECEIVE, Slot::CHANGE]);
            let mut select =
                db.prepare_cached("SELECT position FROM watched WHERE keychain = ?")?;
            for keychain in [KeychainKind::External, KeychainKind::Internal] {
                for index in select.query_map([keychain as u8], |row| row.get(0))? {
                    slots.insert(Slot { keychain, index: index? });
                }
            }
            Ok(slots)
        };
        self.database.run(move |db| db.read(read)).await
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

    /// Another process may be further on, in which case its progress stands.
    pub async fn save_scan(&self, keychain: KeychainKind, to: Scan, used: Vec<u32>) -> Result<()> {
        let write = move |db: &rusqlite::Transaction| {
            for index in used {
                let insert = "INSERT OR IGNORE INTO watched VALUES (?, ?)";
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
}

/// Keyed, because a txid in the clear would lead to the whole wallet.
fn row_name(keys: &Keys, txid: Txid) -> Result<String> {
    Ok(format!("transactions/{}", keys.digest(txid.as_ref())?))
}
