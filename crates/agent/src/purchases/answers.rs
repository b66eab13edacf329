//! Sellers' unpaid answers to calls with a key, sealed and kept for two days, so that a repeated call
//! is not sent twice.

use rusqlite::{OptionalExtension, Transaction};
use sovr_core::{DAY_MS, Result};
use sovr_gate::idempotency;
use sovr_home::store::{LazyDatabase, StoreResult, seal, unseal};
use sovr_home::{IdentityDir, clock};
use sovr_keys::Keys;
use sovr_secrets::FetchResponse;

use super::write_or_warn;

const MIGRATIONS: &[&str] = &["
    CREATE TABLE answers (name TEXT PRIMARY KEY, at INTEGER NOT NULL, sealed BLOB NOT NULL) STRICT;
    CREATE INDEX by_age ON answers (at);
"];

/// A request's digest, and its answer once there is one.
type Kept = (String, Option<FetchResponse>);

pub(crate) struct Answers {
    database: LazyDatabase,
    keys: Keys,
}

impl Answers {
    pub fn new(dir: &IdentityDir, keys: &Keys) -> Self {
        let database = LazyDatabase::new(dir.file("store/answers.db"), MIGRATIONS);
        Self { database, keys: keys.clone() }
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
        let (first_request, answer) = unseal::<Kept>(&self.keys, &place, &sealed)?;
        let first =
            idempotency::repeat(first_request == request, answer, "was used for a request")?;
        Ok(Some(FetchResponse { duplicate: true, ..first }))
    }

    pub async fn keep(&self, name: &str, request: &str, answer: &FetchResponse) {
        let (sealed, name) = (self.sealed(name, request, Some(answer)), name.to_owned());
        write_or_warn(&self.database, move |db| put(db, &name, &sealed?)).await;
    }

    pub async fn release(&self, name: &str) {
        let name = name.to_owned();
        write_or_warn(&self.database, move |db| {
            Ok(db.execute("DELETE FROM answers WHERE name = ?", [name]).map(drop)?)
        })
        .await;
    }

    fn sealed(&self, name: &str, request: &str, answer: Option<&FetchResponse>) -> Result<Vec<u8>> {
        seal(&self.keys, &place(name), &(request, answer))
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
