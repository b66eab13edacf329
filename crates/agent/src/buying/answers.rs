//! Sellers' unpaid answers to calls with a key, sealed and kept for two days, so that a repeated call
//! is not sent twice.

use rusqlite::{OptionalExtension, Transaction};
use sovr_core::{Code, DAY_MS, Error, Result};
use sovr_home::store::{LazyDatabase, StoreResult, seal, unseal};
use sovr_home::{IdentityDir, clock};
use sovr_keys::Keys;
use sovr_secrets::FetchResponse;

const MIGRATIONS: &[&str] = &["
    CREATE TABLE answers (name TEXT PRIMARY KEY, at INTEGER NOT NULL, sealed BLOB NOT NULL) STRICT;
    CREATE INDEX by_age ON answers (at);
"];

/// A request's digest, and its answer once there is one.
type Kept = (String, Option<FetchResponse>);

pub(super) struct Answers {
    database: LazyDatabase,
    keys: Keys,
}

impl Answers {
    pub fn new(dir: &IdentityDir, keys: &Keys) -> Self {
        Self {
            database: LazyDatabase::new(dir.file("store/answers.db"), MIGRATIONS),
            keys: keys.clone(),
        }
    }

    /// The answer that is kept under this name. Without one, `hold` marks the request as under way.
    pub async fn claim(
        &self,
        name: &str,
        request: &str,
        hold: bool,
    ) -> Result<Option<FetchResponse>> {
        let (mark, name, place) = (self.sealed(name, request, None)?, name.to_owned(), place(name));
        let claim = move |db: &Transaction| {
            let mut select = db.prepare_cached("SELECT sealed FROM answers WHERE name = ?")?;
            let earlier = select.query_row([&name], |row| row.get::<_, Vec<u8>>(0)).optional()?;
            if hold && earlier.is_none() {
                put(db, &name, &mark)?;
            }
            Ok(earlier)
        };
        let earlier =
            self.database.run(move |db| if hold { db.write(claim) } else { db.read(claim) });
        let Some(sealed) = earlier.await? else { return Ok(None) };
        match unseal::<Kept>(&self.keys, &place, &sealed)? {
            (other, _) if other != request => Err(Error::new(
                Code::IdempotencyConflict,
                "This idempotencyKey was used for another request.",
                "Repeat the first call exactly, or use a new key.",
            )),
            (_, Some(first)) => Ok(Some(FetchResponse { duplicate: true, ..first })),
            (_, None) => Err(Error::unavailable(
                "The first request with this idempotencyKey has had no answer, and was not repeated.",
                "Before using a new key, check whether it took effect.",
            )
            .with("outcome", "unknown")),
        }
    }

    /// A failure here must not keep the answer from the buyer.
    pub async fn keep(&self, name: &str, request: &str, answer: &FetchResponse) {
        let (sealed, name) = (self.sealed(name, request, Some(answer)), name.to_owned());
        self.jot(move |db| put(db, &name, &sealed?)).await;
    }

    pub async fn release(&self, name: &str) {
        let name = name.to_owned();
        self.jot(move |db| {
            Ok(db.execute("DELETE FROM answers WHERE name = ?", [name]).map(drop)?)
        })
        .await;
    }

    fn sealed(&self, name: &str, request: &str, answer: Option<&FetchResponse>) -> Result<Vec<u8>> {
        seal(&self.keys, &place(name), &(request, answer))
    }

    async fn jot(&self, write: impl FnOnce(&Transaction) -> StoreResult<()> + Send + 'static) {
        let written = self.database.run(move |db| db.write_unsynced(write)).await;
        written.unwrap_or_else(|error| tracing::warn!("{error}"));
    }
}

fn put(db: &Transaction, name: &str, sealed: &[u8]) -> StoreResult<()> {
    let now = clock::now().wall;
    db.prepare_cached("DELETE FROM answers WHERE at < ?")?.execute([now - 2 * DAY_MS])?;
    db.prepare_cached("REPLACE INTO answers VALUES (?, ?, ?)")?.execute((name, now, sealed))?;
    Ok(())
}

fn place(name: &str) -> String {
    format!("answers/{name}")
}
