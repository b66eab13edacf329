//! Sellers' answers, sealed and kept for two days, so that a repeated call needs no second payment.

use rusqlite::OptionalExtension;
use sovr_core::{DAY_MS, Result};
use sovr_home::store::{LazyDatabase, seal, unseal};
use sovr_home::{IdentityDir, clock};
use sovr_keys::Keys;
use sovr_secrets::FetchResponse;

const MIGRATIONS: &[&str] = &["
    CREATE TABLE answers (name TEXT PRIMARY KEY, at INTEGER NOT NULL, sealed BLOB NOT NULL) STRICT;
    CREATE INDEX by_age ON answers (at);
"];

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

    /// A failure here must not keep the answer from the buyer.
    pub async fn keep(&self, name: String, answer: &FetchResponse) {
        let kept = async {
            let (sealed, now) = (seal(&self.keys, &place(&name), answer)?, clock::now().wall);
            let write = move |db: &rusqlite::Transaction| {
                db.prepare_cached("DELETE FROM answers WHERE at < ?")?
                    .execute([now - 2 * DAY_MS])?;
                db.prepare_cached("REPLACE INTO answers VALUES (?, ?, ?)")?
                    .execute((name, now, sealed))?;
                Ok(())
            };
            self.database.run(move |db| db.write_unsynced(write)).await
        };
        kept.await.unwrap_or_else(|error| tracing::warn!("{error}"));
    }

    pub async fn find(&self, name: String) -> Result<Option<FetchResponse>> {
        let place = place(&name);
        let read = move |db: &rusqlite::Transaction| {
            let mut select = db.prepare_cached("SELECT sealed FROM answers WHERE name = ?")?;
            Ok(select.query_row([name], |row| row.get::<_, Vec<u8>>(0)).optional()?)
        };
        let sealed = self.database.run(move |db| db.read(read)).await?;
        let answer = sealed.map(|sealed| unseal(&self.keys, &place, &sealed)).transpose()?;
        Ok(answer.map(|first| FetchResponse { duplicate: true, ..first }))
    }
}

fn place(name: &str) -> String {
    format!("answers/{name}")
}
