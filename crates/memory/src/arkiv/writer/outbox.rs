//! Every transaction that the writer has signed, kept from before it is sent until a day after it
//! is mined. Only the chain's nonce says which are mined, so a reorg opens them again by itself.

use std::path::PathBuf;

use alloy_primitives::{B256, Bytes};
use rusqlite::{OptionalExtension, Transaction};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sovr_core::{DAY_MS, Error, Result};
use sovr_gate::GasCaller;
use sovr_home::clock;
use sovr_home::store::{LazyDatabase, StoreResult};

use crate::Idempotency;
use crate::api::Written;

const MIGRATIONS: &[&str] = &["
    CREATE TABLE transactions (
        id BLOB PRIMARY KEY, account TEXT NOT NULL, nonce INTEGER NOT NULL, at INTEGER NOT NULL,
        entry TEXT NOT NULL
    ) STRICT;
    CREATE INDEX nonces ON transactions (account, nonce);
    CREATE INDEX times ON transactions (at);
    CREATE TABLE writes (
        key TEXT PRIMARY KEY, request TEXT NOT NULL, at INTEGER NOT NULL, write TEXT NOT NULL
    ) STRICT;
    CREATE INDEX write_times ON writes (at);
"];

/// Its methods block.
#[derive(Clone)]
pub(crate) struct Outbox(LazyDatabase);

/// One transaction, with its replacements at higher fees.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// Its first hash.
    pub id: B256,
    /// The chain and the sender.
    pub account: String,
    pub nonce: u64,
    pub replacements: Vec<B256>,
    /// The latest version.
    pub raw: Bytes,
    /// The head when it was last sent.
    pub block: u64,
    /// The ids and keys that it changes.
    pub subjects: Vec<String>,
    pub creates: u64,
    /// A node would not take it, so its nonce is free for another.
    pub refused: bool,
    /// Whose freeze stops its replacements.
    #[serde(default)]
    pub caller: GasCaller,
}

/// The plan of one request, which a repeat with the same idempotency key gets again.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Write {
    pub results: Vec<Written>,
    pub affected: u64,
    pub transactions: Vec<B256>,
    /// The head when it was planned.
    pub block: u64,
}

impl Entry {
    /// Of each version, the latest first.
    pub fn hashes(&self) -> Vec<B256> {
        self.replacements.iter().rev().copied().chain([self.id]).collect()
    }
}

impl Outbox {
    pub fn at(path: PathBuf) -> Self {
        Self(LazyDatabase::new(path, MIGRATIONS))
    }

    /// Those from the nonce `first` on, in order.
    pub fn entries_from(&self, account: &str, first: u64) -> Result<Vec<Entry>> {
        self.read(|tx| {
            let sql =
                "SELECT entry FROM transactions WHERE account = ? AND nonce >= ? ORDER BY nonce";
            let mut select = tx.prepare_cached(sql)?;
            let rows = select.query_map((account, column(first)), |row| row.get(0))?;
            rows.map(|row| parse(row?)).collect()
        })
    }

    pub fn is_empty(&self) -> Result<bool> {
        let sql = "SELECT NOT EXISTS (SELECT 1 FROM transactions)";
        self.read(|tx| Ok(tx.query_row(sql, (), |row| row.get(0))?))
    }

    pub fn entry(&self, id: B256) -> Result<Entry> {
        let sql = "SELECT entry FROM transactions WHERE id = ?";
        self.read(|tx| parse(tx.query_row(sql, [id.0], |row| row.get(0))?))
    }

    pub fn earlier(&self, idempotency: &Idempotency) -> Result<Option<Write>> {
        self.read(|tx| {
            let sql = "SELECT request, write FROM writes WHERE key = ? AND at > ?";
            let row: Option<(String, String)> = tx
                .query_row(sql, (&idempotency.key, day_ago()), |row| row.try_into())
                .optional()?;
            match row {
                Some((request, _)) if request != idempotency.request => {
                    Err(Idempotency::conflict().into())
                }
                row => row.map(|(_, write)| parse(write)).transpose(),
            }
        })
    }

    /// Stores a request's transactions together with its key.
    pub fn add(&self, entries: &[Entry], keyed: Option<(&Idempotency, &Write)>) -> Result<()> {
        self.write(|tx| {
            if let Some((Idempotency { key, request }, write)) = keyed {
                tx.execute("DELETE FROM writes WHERE at <= ?", [day_ago()])?;
                let row = (key, request, clock::now().wall, text(write)?);
                tx.execute("INSERT INTO writes VALUES (?, ?, ?, ?)", row)?;
            }
            entries.iter().try_for_each(|entry| put(tx, entry))
        })
    }

    pub fn save(&self, entries: &[Entry]) -> Result<()> {
        self.add(entries, None)
    }

    /// Frees the key of a write that has surely failed, so that a repeat is planned afresh.
    pub fn forget(&self, idempotency: &Idempotency) -> Result<()> {
        let sql = "DELETE FROM writes WHERE key = ?";
        self.write(|tx| Ok(tx.execute(sql, [&idempotency.key]).map(drop)?))
    }

    pub fn prune(&self, account: &str, mined: u64) -> Result<()> {
        let sql = "DELETE FROM transactions INDEXED BY times \
            WHERE at <= ? AND account = ? AND nonce < ?";
        self.write(|tx| Ok(tx.execute(sql, (day_ago(), account, column(mined))).map(drop)?))
    }

    fn read<T>(&self, work: impl FnOnce(&Transaction) -> StoreResult<T>) -> Result<T> {
        self.0.with(|database| database.read(work))
    }

    fn write(&self, work: impl FnOnce(&Transaction) -> StoreResult<()>) -> Result<()> {
        self.0.with(|database| database.write(work))
    }
}

fn put(tx: &Transaction, entry: &Entry) -> StoreResult<()> {
    let row = (entry.id.0, &entry.account, column(entry.nonce), clock::now().wall, text(entry)?);
    tx.prepare_cached("INSERT OR REPLACE INTO transactions VALUES (?, ?, ?, ?, ?)")?
        .execute(row)?;
    Ok(())
}

fn column(nonce: u64) -> i64 {
    i64::try_from(nonce).unwrap_or(i64::MAX)
}

fn day_ago() -> i64 {
    clock::now().wall - DAY_MS
}

fn text(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::internal)
}

fn parse<T: DeserializeOwned>(text: String) -> StoreResult<T> {
    Ok(serde_json::from_str(&text).map_err(Error::internal)?)
}
