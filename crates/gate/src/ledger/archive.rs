//! An index of payments that no longer count, and the checkpoint that spares reading their lines.
//! It is derived from the ledger: deleting it only makes the next payment rebuild it.

use std::ops::Range;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use sovr_core::{Amount, Error, Id, Network, Result};
use sovr_home::journal::Position;
use sovr_home::store::rusqlite::{OptionalExtension, Transaction, params, params_from_iter};
use sovr_home::store::{Database, StoreResult};
use sovr_home::{ScopeDir, files};

use super::Payment;
use crate::Transfer;

pub(super) const MIGRATIONS: [&str; 2] = ["
    CREATE TABLE checkpoint (id INTEGER PRIMARY KEY CHECK (id = 1), position TEXT NOT NULL);
    CREATE TABLE payments (
        id TEXT PRIMARY KEY, network TEXT NOT NULL, recipient TEXT NOT NULL, reference TEXT,
        stands INTEGER NOT NULL, payment TEXT NOT NULL);
    CREATE INDEX payments_by_recipient ON payments (network, recipient) WHERE stands;
    CREATE INDEX payments_by_reference ON payments (reference) WHERE reference IS NOT NULL;
    CREATE TABLE days (
        network TEXT NOT NULL, day INTEGER NOT NULL, spent TEXT NOT NULL, PRIMARY KEY (network, day));
", "
    DELETE FROM checkpoint;
    DELETE FROM payments;
    DELETE FROM days;
    ALTER TABLE checkpoint ADD COLUMN carried TEXT NOT NULL DEFAULT '[]';
    ALTER TABLE payments ADD COLUMN invoice TEXT;
    CREATE INDEX payments_by_invoice ON payments (invoice) WHERE invoice IS NOT NULL;
    CREATE INDEX payments_by_amount
        ON payments (network, recipient, payment ->> '$.transfer.amount') WHERE stands;
"];
/// How many payments to one recipient are compared with an invoice.
const MAX_ALIKE: usize = 100;

/// Where reading the ledger starts.
#[derive(Deserialize)]
pub(super) struct Checkpoint {
    pub position: Position,
    /// The byte ranges of earlier lines whose payments were still open.
    pub carried: Vec<Range<u64>>,
}

pub(super) struct Archive {
    path: PathBuf,
}

impl Archive {
    pub fn new(dir: &ScopeDir) -> Self {
        Self { path: dir.file("store/ledger-index.db") }
    }

    pub fn checkpoint(&self) -> Result<Option<Checkpoint>> {
        let sql = "SELECT json_object('position', json(position), 'carried', json(carried))
                   FROM checkpoint";
        self.json_from(sql, &[])
    }

    pub fn has_paid(&self, network: &Network, recipient: &str) -> Result<bool> {
        let sql = "SELECT payment FROM payments WHERE network = ? AND recipient = ? AND stands";
        Ok(self.json_from::<Payment>(sql, &[&network.to_string(), recipient])?.is_some())
    }

    pub fn payment_for(&self, reference: &str) -> Result<Option<Payment>> {
        self.json_from("SELECT payment FROM payments WHERE reference = ? AND stands", &[reference])
    }

    /// Payments that were or may still be paid, with this transfer's invoice, or its recipient and
    /// amount.
    pub fn resembling(&self, transfer: &Transfer, amount: Option<Amount>) -> Result<Vec<Payment>> {
        let by_amount =
            amount.map(|it| format!("AND payment ->> '$.transfer.amount' = '{}'", it.0));
        let sql = format!(
            "SELECT payment FROM payments WHERE invoice = ?3 AND stands UNION ALL
             SELECT * FROM (
                SELECT payment FROM payments WHERE stands AND network = ?1 AND recipient = ?2
                {} ORDER BY rowid DESC LIMIT {MAX_ALIKE})",
            by_amount.unwrap_or_default()
        );
        let invoice = transfer.invoice_id().map_or("none".to_owned(), hex::encode);
        self.rows(&sql, &[&transfer.network.to_string(), &transfer.to, &invoice])
    }

    pub fn attribute(&self, id: Id, reference: &str) -> Result<()> {
        let sql =
            "UPDATE payments SET reference = ?2, payment = json_set(payment, '$.attributed', ?2)
                   WHERE id = ?1";
        Database::open(&self.path, &MIGRATIONS)?
            .write(|tx| Ok(tx.execute(sql, (id.to_string(), reference)).map(drop)?))
    }

    /// Newest first.
    pub fn latest(&self, limit: usize) -> Result<Vec<Payment>> {
        let sql = format!(
            "SELECT payment FROM payments ORDER BY rowid DESC LIMIT {}",
            limit.min(1 << 40)
        );
        self.rows(&sql, &[])
    }

    /// By the day's number since 1970.
    pub fn spent_by_day(&self, network: &Network, first: i64) -> Result<Vec<(i64, Amount)>> {
        let sql =
            format!("SELECT json_array(day, spent) FROM days WHERE network = ? AND day >= {first}");
        self.rows(&sql, &[&network.to_string()])
    }

    /// Stores `payments` and moves the checkpoint past them, together.
    pub fn add(&self, payments: &[&Payment], checkpoint: &Checkpoint) -> Result<()> {
        Database::open(&self.path, &MIGRATIONS)?.write(|tx| {
            let mut insert = tx.prepare(
                "INSERT OR IGNORE INTO payments (rowid, id, network, recipient, reference, stands, payment, invoice)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            )?;
            for payment in payments.iter().filter(|payment| payment.txid.is_some()) {
                // Another process may have archived it already.
                let added = insert.execute(params![
                    payment.seq.cast_signed(),
                    payment.id.to_string(),
                    payment.transfer.network.to_string(),
                    payment.transfer.to,
                    payment.reference(),
                    payment.may_have_paid(),
                    serde_json::to_string(payment).map_err(Error::internal)?,
                    payment.transfer.invoice_id().map(hex::encode),
                ])?;
                if added > 0 && payment.may_have_paid() && payment.by.is_agent() {
                    add_to_day(tx, payment)?;
                }
            }
            let row = [json!(checkpoint.position), json!(checkpoint.carried)];
            tx.execute("REPLACE INTO checkpoint VALUES (1, ?, ?)", row.map(|it| it.to_string()))?;
            Ok(())
        })
    }

    pub fn discard(&self) -> Result<()> {
        ["db-wal", "db-shm", "db"]
            .into_iter()
            .try_for_each(|ending| files::remove(&self.path.with_extension(ending)).map(drop))
    }

    fn json_from<T: DeserializeOwned>(&self, sql: &str, args: &[&str]) -> Result<Option<T>> {
        Ok(self.rows(&format!("{sql} LIMIT 1"), args)?.pop())
    }

    /// No connection is kept, so that any process may discard the file under the commit lock.
    fn rows<T: DeserializeOwned>(&self, sql: &str, args: &[&str]) -> Result<Vec<T>> {
        if !self.path.is_file() {
            return Ok(Vec::new());
        }
        let damaged =
            |_| Error::corrupt(format!("{} is damaged.", self.path.display()), "Delete it.");
        Database::open(&self.path, &MIGRATIONS)?.read(|tx| {
            let mut select = tx.prepare(sql)?;
            let rows = select.query_map(params_from_iter(args), |row| row.get::<_, String>(0))?;
            rows.map(|json| Ok(serde_json::from_str(&json?).map_err(damaged)?)).collect()
        })
    }
}

/// Totals are stored as text, since an amount may not fit SQLite's integers.
fn add_to_day(tx: &Transaction, payment: &Payment) -> StoreResult<()> {
    let (network, day) = (payment.transfer.network.to_string(), payment.day());
    let mut select = tx.prepare_cached("SELECT spent FROM days WHERE network = ? AND day = ?")?;
    let before: Option<String> = select.query_row((&network, day), |row| row.get(0)).optional()?;
    let before = Amount(before.and_then(|text| text.parse().ok()).unwrap_or(0));
    let spent = String::from(before.plus(payment.transfer.amount));
    tx.prepare_cached("INSERT OR REPLACE INTO days VALUES (?, ?, ?)")?
        .execute((network, day, spent))?;
    Ok(())
}
