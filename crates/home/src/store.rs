//! SQLite databases, one for each capability, whose private columns are sealed.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use rusqlite;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};
use rusqlite_migration::{M, Migrations};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sovr_core::{Error, Result, lock};
use sovr_keys::{Keys, Zeroizing};

use crate::{FileLock, files, hooks};

const BUSY_TIMEOUT: Duration = Duration::from_secs(20);

/// One connection to a database whose commits survive a power cut.
pub struct Database {
    connection: Connection,
    synced: bool,
}

/// A database that opens at its first use. Clones share the connection.
#[derive(Clone)]
pub struct LazyDatabase {
    path: PathBuf,
    migrations: &'static [&'static str],
    opened: Arc<Mutex<Option<Database>>>,
}

/// Lets `?` carry both a database's errors and ours out of a transaction.
#[derive(derive_more::From)]
pub enum StoreError {
    Sqlite(rusqlite::Error),
    /// The cause, in words that quote neither a row nor a password.
    #[from(skip)]
    Postgres(String),
    Other(Error),
}

pub type StoreResult<T> = Result<T, StoreError>;

impl Database {
    /// Opens or creates a database, and applies those of `migrations` that it lacks. A released
    /// migration never changes; their count is the format version.
    pub fn open(path: &Path, migrations: &[&'static str]) -> Result<Self> {
        if let Some(folder) = path.parent() {
            files::create_dir(folder)?;
        }
        // Switching to WAL and migrating are not safe against a second process doing the same.
        let _only_opener = FileLock::acquire(&path.with_extension("lock"))?;
        // Never for an existing file: closing any descriptor drops SQLite's locks on it.
        if !path.is_file() {
            files::open_private(path)?;
        }
        let open = || -> StoreResult<Connection> {
            let mut connection = Connection::open(path)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            connection.set_prepared_statement_cache_capacity(64);
            let version: u32 = connection.pragma_query_value(None, "user_version", |r| r.get(0))?;
            let supported = migrations.len() as u64;
            if u64::from(version) > supported {
                return Err(Error::newer_format(path.display(), version.into(), supported).into());
            }
            // Up to 32 MiB. With the default of 2, a bulk write keeps reading its own pages back.
            connection.pragma_update(None, "cache_size", -(32 << 10))?;
            connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON",
            )?;
            if u64::from(version) < supported {
                let steps = Migrations::new(migrations.iter().map(|sql| M::up(sql)).collect());
                steps.to_latest(&mut connection).map_err(|cause| {
                    let message = format!("Cannot set up {}: {cause}.", path.display());
                    Error::unavailable(message, "Check the free disk space, then try again.")
                })?;
            }
            Ok(connection)
        };
        open()
            .map(|connection| Self { connection, synced: true })
            .map_err(|e| e.in_database(&path.to_string_lossy()))
    }

    /// Reads from one consistent snapshot.
    pub fn read<T>(&mut self, work: impl FnOnce(&Transaction) -> StoreResult<T>) -> Result<T> {
        self.transact(TransactionBehavior::Deferred, work)
    }

    /// Commits all of `work` or none of it, with every other writer excluded from the start.
    pub fn write<T>(&mut self, work: impl FnOnce(&Transaction) -> StoreResult<T>) -> Result<T> {
        self.set_synced(true)?;
        self.transact(TransactionBehavior::Immediate, work)
    }

    /// Like [`Database::write`], without waiting for the disk. It survives a kill; a power cut may
    /// undo it, but never a synced write after it.
    pub fn write_unsynced<T>(
        &mut self,
        work: impl FnOnce(&Transaction) -> StoreResult<T>,
    ) -> Result<T> {
        self.set_synced(false)?;
        self.transact(TransactionBehavior::Immediate, work)
    }

    fn set_synced(&mut self, synced: bool) -> Result<()> {
        if self.synced != synced {
            let level = if synced { "FULL" } else { "NORMAL" };
            self.connection.pragma_update(None, "synchronous", level).map_err(Error::internal)?;
            self.synced = synced;
        }
        Ok(())
    }

    fn transact<T>(
        &mut self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Transaction) -> StoreResult<T>,
    ) -> Result<T> {
        let synced = self.synced;
        let run = |connection: &mut Connection| -> StoreResult<T> {
            let transaction = connection.transaction_with_behavior(behavior)?;
            let changes = hooks::unsynced::is_on().then(|| transaction.total_changes());
            let value = work(&transaction)?;
            // A commit that changes nothing syncs nothing.
            let commit = || {
                if changes.is_some_and(|before| before != transaction.total_changes()) {
                    hooks::unsynced::commit(transaction.path().unwrap_or_default(), synced);
                }
                transaction.commit()
            };
            match behavior {
                TransactionBehavior::Deferred => commit()?,
                _ => hooks::write(|| {}, commit).map_err(Error::internal)??,
            }
            Ok(value)
        };
        run(&mut self.connection)
            .map_err(|e| e.in_database(self.connection.path().unwrap_or_default()))
    }
}

impl LazyDatabase {
    pub fn new(path: PathBuf, migrations: &'static [&'static str]) -> Self {
        Self { path, migrations, opened: Arc::default() }
    }

    /// Blocks the thread.
    pub fn with<T>(&self, work: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        match &mut *lock(&self.opened) {
            Some(database) => work(database),
            unopened => work(unopened.insert(Database::open(&self.path, self.migrations)?)),
        }
    }

    /// [`LazyDatabase::with`] from async code.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let database = self.clone();
        crate::blocking(move || database.with(work)).await
    }

    /// [`Database::read`] from async code.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction) -> StoreResult<T> + Send + 'static,
    ) -> Result<T> {
        self.run(|database| database.read(work)).await
    }
}

/// Copies one consistent state of a database that may be in use.
pub fn snapshot(from: &Path, to: &Path) -> Result<()> {
    let copy = |locking: &str| -> StoreResult<()> {
        let connection = Connection::open(from)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.pragma_update(None, "locking_mode", locking)?;
        Ok(connection.execute("VACUUM INTO ?", [to.to_string_lossy()]).map(drop)?)
    };
    // In normal mode SQLite writes a `-shm` file beside the database, which fails on a full disk.
    // Exclusive mode needs no such file.
    let alone = |_| files::remove(to).map_err(StoreError::from).and_then(|_| copy("EXCLUSIVE"));
    copy("NORMAL").or_else(alone).map_err(|error| error.in_database(&from.to_string_lossy()))
}

/// A value as JSON, sealed for the column of one row. `place` is `table/row`.
pub fn seal<T: Serialize>(keys: &Keys, place: &str, value: &T) -> Result<Vec<u8>> {
    keys.seal(place, &Zeroizing::new(serde_json::to_vec(value).map_err(Error::internal)?))
}

pub fn unseal<T: DeserializeOwned>(keys: &Keys, place: &str, sealed: &[u8]) -> Result<T> {
    serde_json::from_slice(&keys.open(place, sealed)?).map_err(|_| {
        Error::corrupt(format!("The sealed record {place} has an unknown shape."), "Upgrade sovr.")
    })
}

/// The values that a query selects as pairs of a place and what is sealed for it.
pub fn unseal_rows<T: DeserializeOwned>(
    db: &Connection,
    keys: &Keys,
    select: &str,
    values: impl rusqlite::Params,
) -> StoreResult<Vec<T>> {
    let mut select = db.prepare_cached(select)?;
    let rows = select.query_map(values, |row| <(String, Vec<u8>)>::try_from(row))?;
    rows.map(|row| Ok(row.map(|(place, sealed)| unseal(keys, &place, &sealed))??)).collect()
}

impl StoreError {
    pub(crate) fn in_database(self, path: &str) -> Error {
        let cause = match self {
            Self::Other(error) => return error,
            Self::Postgres(cause) => {
                let hint = "Try again shortly. If it lasts, check that PostgreSQL is up, and the URL \
                            and password.";
                let message = format!("Cannot use the database {path}: {cause}.");
                return Error::unavailable(message, hint);
            }
            Self::Sqlite(cause) => cause,
        };
        match cause.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Error::corrupt(format!("{path} is damaged: {cause}."), "Restore it from a copy.")
            }
            _ => Error::unavailable(
                format!("Cannot use {path}: {cause}."),
                "Check the free disk space and the file's permissions, then try again.",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_nothing_and_a_newer_schema_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("store/a.db");
        let schema = ["CREATE TABLE t (x)", "CREATE TABLE u (x)"];
        let mut database = Database::open(&path, &schema).unwrap();
        let failed = database.write(|tx| {
            tx.execute("INSERT INTO t VALUES (1)", [])?;
            Err::<(), _>(Error::internal("stop").into())
        });
        assert!(failed.is_err());
        let count =
            |tx: &Transaction| Ok(tx.query_row("SELECT count(*) FROM t", [], |r| r.get(0))?);
        assert_eq!(database.read(count), Ok(0));

        let error = Database::open(&path, &schema[..1]).err().unwrap();
        assert!(error.message.contains("a.db has format version 2"), "{error}");
    }
}
