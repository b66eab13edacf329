//! An index of payments that no longer count, and the checkpoint that spares reading their lines.
//! It is derived from the ledger: deleting it only makes the next payment rebuild it.

use std::path::PathBuf;

use sovr_core::{Error, Network, Result};
use sovr_home::journal::Position;
use sovr_home::store::Database;
use sovr_home::store::rusqlite::{OptionalExtension, params};
use sovr_home::{IdentityDir, files};

use super::Payment;

const MIGRATIONS: [&str; 1] = ["
    CREATE TABLE checkpoint (id INTEGER PRIMARY KEY CHECK (id = 1), position TEXT NOT NULL);
    CREATE TABLE payments (
        id TEXT PRIMARY KEY, network TEXT NOT NULL, recipient TEXT NOT NULL, reference TEXT,
        stands INTEGER NOT NULL, payment TEXT NOT NULL);
    CREATE INDEX payments_by_recipient ON payments (network, recipient) WHERE stands;
    CREATE INDEX payments_by_reference ON payments (reference) WHERE reference IS NOT NULL;
"];

pub(super) struct Archive {
    path: PathBuf,
}

impl Archive {
    pub fn new(dir: &IdentityDir) -> Self {
        Self { path: dir.file("store/ledger-index.db") }
    }

    pub fn checkpoint(&self) -> Result<Option<Position>> {
        self.json_from("SELECT position FROM checkpoint", &[])
    }

    pub fn has_paid(&self, network: &Network, recipient: &str) -> Result<bool> {
        let sql = "SELECT payment FROM payments WHERE network = ? AND recipient = ? AND stands";
        Ok(self.json_from::<Payment>(sql, &[&network.to_string(), recipient])?.is_some())
    }

    pub fn payment_for(&self, reference: &str) -> Result<Option<Payment>> {
        self.json_from("SELECT payment FROM payments WHERE reference = ? AND stands", &[reference])
    }

    /// Stores `payments` and moves the checkpoint past them, together.
    pub fn add(&self, payments: &[Payment], checkpoint: &Position) -> Result<()> {
        Database::open(&self.path, &MIGRATIONS)?.write(|tx| {
            let mut insert =
                tx.prepare("INSERT OR REPLACE INTO payments VALUES (?, ?, ?, ?, ?, ?)")?;
            for payment in payments.iter().filter(|payment| payment.txid.is_some()) {
                insert.execute(params![
                    payment.id.to_string(),
                    payment.transfer.network.to_string(),
                    payment.transfer.to,
                    payment.transfer.reference,
                    payment.stands(),
                    serde_json::to_string(payment).map_err(Error::internal)?,
                ])?;
            }
            let position = serde_json::to_string(checkpoint).map_err(Error::internal)?;
            tx.execute("INSERT OR REPLACE INTO checkpoint VALUES (1, ?)", [position])?;
            Ok(())
        })
    }

    pub fn discard(&self) -> Result<()> {
        ["db-wal", "db-shm", "db"]
            .into_iter()
            .try_for_each(|ending| files::remove(&self.path.with_extension(ending)).map(drop))
    }

    /// No connection is kept, so that any process may discard the file under the commit lock.
    fn json_from<T: serde::de::DeserializeOwned>(
        &self,
        sql: &str,
        args: &[&str],
    ) -> Result<Option<T>> {
        if !self.path.is_file() {
            return Ok(None);
        }
        let args = sovr_home::store::rusqlite::params_from_iter(args);
        let json: Option<String> = Database::open(&self.path, &MIGRATIONS)?
            .read(|tx| Ok(tx.query_row(sql, args, |row| row.get(0)).optional()?))?;
        json.map(|json| serde_json::from_str(&json)).transpose().map_err(|_| {
            Error::corrupt(format!("{} is damaged.", self.path.display()), "Delete it.")
        })
    }
}
