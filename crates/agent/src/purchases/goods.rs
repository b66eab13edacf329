//! What came of each paid request: a sealed record, and a private file unless it is short text.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rusqlite::{OptionalExtension, Params, Transaction};
use serde::{Deserialize, Serialize};
use sovr_core::{DAY_MS, Error, Id, MINUTE_MS, Result};
use sovr_home::store::LazyDatabase;
use sovr_home::{FileLock, ScopeDir, blocking, clock, files};
use sovr_keys::{Keys, Sealer};
use sovr_secrets::FetchResponse;
use tokio::time::timeout;

use super::write_or_warn;

const FOLDER: &str = "purchases";
pub(crate) const KEPT_DAYS: i64 = 7;
const KEPT_MS: i64 = KEPT_DAYS * DAY_MS;
/// When to remove a file that a crash left without a record.
const STRAY_AGE: Duration = Duration::from_millis((KEPT_MS + DAY_MS) as u64);
/// Within this time, the same call without an idempotency key is a repeat.
const REPEAT_MS: i64 = 10 * MINUTE_MS;

const MIGRATIONS: &[&str] = &["
    CREATE TABLE purchases (
        id TEXT PRIMARY KEY, request TEXT NOT NULL, at INTEGER NOT NULL,
        delivered INTEGER NOT NULL DEFAULT 0, shown INTEGER, sealed BLOB
    ) STRICT;
    CREATE INDEX by_request ON purchases (request);
    CREATE INDEX by_age ON purchases (at);
    CREATE TABLE keys (
        key TEXT PRIMARY KEY, purchase TEXT NOT NULL REFERENCES purchases ON DELETE CASCADE
    ) STRICT;
    CREATE INDEX by_purchase ON keys (purchase);
"];

pub(crate) struct Goods {
    database: LazyDatabase,
    folder: PathBuf,
}

/// The outcome of one paid request.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Arrival {
    /// The response is without its body. `None` if the seller never answered.
    pub answer: Option<(FetchResponse, Body)>,
    /// Why the seller did not deliver.
    pub failure: Option<String>,
    pub at: i64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Body {
    pub size: usize,
    pub sha256: String,
    pub content_type: String,
    /// Whether it is UTF-8 throughout.
    pub is_text: bool,
    pub place: Place,
    /// Not stored, since a home can be moved.
    #[serde(skip)]
    pub folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Place {
    Base64(String),
    /// A name in the folder.
    File(String),
    /// Only for an answer that was not paid for.
    #[serde(skip)]
    Memory(Vec<u8>),
}

/// The files are not encrypted, so wiping the keys is not enough. The folder goes too, so that a
/// delivery which is under way leaves nothing in it.
pub fn remove_bought_files(dir: &ScopeDir) -> Result<()> {
    let folder = dir.file(FOLDER);
    match std::fs::remove_dir_all(&folder) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(files::failed("remove", &folder)),
    }
}

pub fn bought_files_folder(dir: &ScopeDir) -> PathBuf {
    dir.file(FOLDER)
}

pub fn has_bought_files(dir: &ScopeDir) -> bool {
    files::list(&dir.file(FOLDER)).is_ok_and(|all| !all.is_empty())
}

impl Goods {
    pub fn new(dir: &ScopeDir) -> Self {
        let database = LazyDatabase::new(dir.file("store/purchases.db"), MIGRATIONS);
        Self { database, folder: dir.file(FOLDER) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn sealer(keys: &Keys, id: Id) -> Result<Sealer> {
        keys.sealer(&format!("purchases/{id}"))
    }

    /// Notes which purchase a request, and its key's digest, now stand for.
    pub async fn expect(&self, id: Id, request: &str, key: Option<String>) {
        let (id, request) = (id.to_string(), request.to_owned());
        write_or_warn(&self.database, move |db| {
            let insert = "INSERT OR IGNORE INTO purchases (id, request, at) VALUES (?, ?, ?)";
            db.prepare_cached(insert)?.execute((&id, request, clock::now().wall))?;
            if let Some(key) = key {
                db.prepare_cached("REPLACE INTO keys VALUES (?, ?)")?.execute([key, id])?;
            }
            Ok(())
        })
        .await;
    }

    /// Returns once it would survive a power cut.
    pub async fn keep(&self, id: Id, request: &str, arrival: &Arrival, by: &Sealer) -> Result<()> {
        let sealed = by.seal(&serde_json::to_vec(arrival).map_err(Error::internal)?)?;
        let row =
            (id.to_string(), request.to_owned(), arrival.at, arrival.failure.is_none(), sealed);
        let put =
            "INSERT INTO purchases (id, request, at, delivered, sealed) VALUES (?1, ?2, ?3, ?4, ?5)
            ON CONFLICT (id) DO UPDATE SET at = ?3, delivered = ?4, sealed = ?5, shown = NULL";
        let put = move |db: &Transaction| Ok(db.prepare_cached(put)?.execute(row).map(drop)?);
        self.database.run(move |db| db.write(put)).await
    }

    /// It also says whether a call has been answered with it.
    pub async fn get(&self, id: Id, sealer: &Sealer) -> Result<Option<(Arrival, bool)>> {
        let select = move |db: &Transaction| {
            let mut select = db.prepare_cached(
                "SELECT sealed, shown NOT NULL FROM purchases WHERE id = ? AND sealed NOT NULL",
            )?;
            Ok(select.query_row([id.to_string()], |row| row.try_into()).optional()?)
        };
        let row: Option<(Vec<u8>, bool)> = self.database.run(move |db| db.read(select)).await?;
        let Some((sealed, is_shown)) = row else { return Ok(None) };
        let mut arrival: Arrival =
            serde_json::from_slice(&sealer.open(&sealed)?).map_err(Error::internal)?;
        if let Some((_, body)) = &mut arrival.answer {
            body.folder.clone_from(&self.folder);
        }
        Ok(Some((arrival, is_shown)))
    }

    pub async fn note_shown(&self, id: Id) {
        let update = "UPDATE purchases SET shown = ? WHERE id = ? AND shown IS NULL";
        write_or_warn(&self.database, move |db| {
            Ok(db.prepare_cached(update)?.execute((clock::now().wall, id.to_string())).map(drop)?)
        })
        .await;
    }

    /// The purchase that this key was answered with or, without one, the request's latest.
    pub async fn find(&self, request: &str, key: Option<String>) -> Result<Option<Id>> {
        let condition = "?2 IS NULL OR id = (SELECT purchase FROM keys WHERE key = ?2)";
        self.latest(condition, (request.to_owned(), key)).await
    }

    /// A purchase of the last day whose answer the buyer has not seen. For a call without a key,
    /// also one that it saw in the last ten minutes.
    pub async fn uncollected(&self, request: &str, is_keyless: bool) -> Result<Option<Id>> {
        let now = clock::now().wall;
        let condition = "delivered AND at > ?2 AND (shown IS NULL OR shown > ?3)";
        let just_now = is_keyless.then_some(now - REPEAT_MS);
        self.latest(condition, (request.to_owned(), now - DAY_MS, just_now)).await
    }

    /// Held by whoever waits for this purchase's answer.
    pub fn lock_of(&self, id: Id) -> PathBuf {
        self.folder.join(format!("{id}.lock"))
    }

    /// The purchase of this request whose answer some process is still waiting for.
    pub async fn under_way(&self, request: &str) -> Result<Option<Id>> {
        let Some(id) = self.latest("NOT delivered", (request.to_owned(),)).await? else {
            return Ok(None);
        };
        let lock = self.lock_of(id);
        let is_held =
            lock.exists() && timeout(Duration::ZERO, FileLock::wait(&lock)).await.is_err();
        Ok(is_held.then_some(id))
    }

    pub async fn remove_old(&self) -> Result<()> {
        if !self.folder.is_dir() {
            return Ok(());
        }
        let (database, folder) = (self.database.clone(), self.folder.clone());
        blocking(move || {
            let limit = clock::now().wall - KEPT_MS;
            let old: Vec<String> = database.with(|db| {
                db.read(|db| {
                    let mut select =
                        db.prepare("SELECT id FROM purchases WHERE at < ? ORDER BY id")?;
                    Ok(select.query_map([limit], |row| row.get(0))?.collect::<Result<_, _>>()?)
                })
            })?;
            for path in files::list(&folder)? {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                let id = name.split(['-', '.']).next().unwrap_or_default().to_owned();
                let age = path.metadata().and_then(|it| it.modified()).map(|at| at.elapsed());
                let is_stray =
                    id.parse::<Id>().is_ok() && matches!(age, Ok(Ok(age)) if age > STRAY_AGE);
                if is_stray || old.binary_search(&id).is_ok() {
                    files::remove(&path)?;
                }
            }
            if old.is_empty() {
                return Ok(());
            }
            let delete = "DELETE FROM purchases WHERE at < ?";
            database.with(|db| db.write(|db| Ok(db.execute(delete, [limit]).map(drop)?)))
        })
        .await
    }

    /// The first parameter is the request.
    async fn latest(
        &self,
        condition: &str,
        parameters: impl Params + Send + 'static,
    ) -> Result<Option<Id>> {
        let select = format!(
            "SELECT id FROM purchases WHERE request = ?1 AND ({condition}) ORDER BY rowid DESC LIMIT 1"
        );
        let select = move |db: &Transaction| {
            Ok(db.prepare_cached(&select)?.query_row(parameters, |row| row.get(0)).optional()?)
        };
        let id: Option<String> = self.database.run(move |db| db.read(select)).await?;
        id.map(|id| id.parse()).transpose()
    }
}

impl Arrival {
    pub fn kept_until(&self) -> i64 {
        self.at + KEPT_MS
    }
}

impl Body {
    pub fn file(&self) -> Option<PathBuf> {
        match &self.place {
            Place::File(name) => Some(self.folder.join(name)),
            Place::Base64(_) | Place::Memory(_) => None,
        }
    }

    /// Up to `count` bytes. It blocks.
    pub fn read(&self, offset: usize, count: usize) -> Result<Vec<u8>> {
        let count = count.min(self.size.saturating_sub(offset));
        let part = |all: &[u8]| all.get(offset..offset + count).unwrap_or_default().to_vec();
        let path = match &self.place {
            Place::File(name) => self.folder.join(name),
            Place::Base64(text) => {
                return Ok(part(&BASE64_STANDARD.decode(text).map_err(Error::internal)?));
            }
            Place::Memory(all) => return Ok(part(all)),
        };
        if !path.metadata().is_ok_and(|it| it.len() == self.size as u64) {
            return Err(Error::not_found(
                format!("This purchase's file, {}, has been moved or changed.", path.display()),
                "Use it where it now is. To buy it afresh, use a new idempotencyKey and no offset.",
            ));
        }
        let mut bytes = vec![0; count];
        let read = File::open(&path).and_then(|file| file.read_exact_at(&mut bytes, offset as u64));
        read.map(|()| bytes).map_err(files::failed("read", &path))
    }
}
