//! `relay/rates.db`. Relays count by IP address, so all the servers and identities of a home share
//! what they have learnt.

use std::path::{Path, PathBuf};

use rusqlite::{OptionalExtension, Transaction};
use sha2::{Digest, Sha256};
use sovr_core::{Error, Result};
use sovr_home::clock;
use sovr_home::store::{LazyDatabase, StoreResult};

use super::address::RelayUrl;
use super::rate::Rate;

const MIGRATIONS: &[&str] =
    &["CREATE TABLE rates (relay BLOB PRIMARY KEY, rate TEXT NOT NULL) STRICT"];

/// Its calls block, but never wait for the disk once it is open. It is made only when a relay
/// first shows a limit.
#[derive(Clone)]
pub(super) struct RateStore {
    home: PathBuf,
    file: PathBuf,
    database: LazyDatabase,
}

impl RateStore {
    pub fn of(home: &Path) -> Self {
        let file = home.join("relay/rates.db");
        Self { home: home.to_owned(), database: LazyDatabase::new(file.clone(), MIGRATIONS), file }
    }

    /// Applies `step` to a relay's rate and the time, with no other process's step in between.
    pub fn update<T>(&self, url: &RelayUrl, step: impl Fn(&mut Rate, i64) -> T) -> Result<T> {
        let (host, port) = url.host_and_port();
        let relay = Sha256::digest(format!("{host}:{port}")).to_vec();
        let apply = |stored: Rate| {
            let now = clock::now().wall;
            let mut rate = stored.at(now);
            (step(&mut rate, now), rate)
        };
        let stored = match self.file.exists() {
            true => self.database.with(|database| database.read(|tx| load(tx, &relay)))?,
            false => Rate::default(),
        };
        let (outcome, rate) = apply(stored);
        if rate == stored {
            return Ok(outcome);
        }
        if !self.home.exists() {
            return Err(Error::unavailable("There is no home.", "Run `sovr init`."));
        }
        self.database.with(|database| {
            database.write_unsynced(|tx| {
                let (outcome, rate) = apply(load(tx, &relay)?);
                let text = serde_json::to_string(&rate).map_err(Error::internal)?;
                tx.execute("INSERT OR REPLACE INTO rates VALUES (?, ?)", (&relay, text))?;
                Ok(outcome)
            })
        })
    }
}

/// One that cannot be read is learnt again.
fn load(tx: &Transaction, relay: &[u8]) -> StoreResult<Rate> {
    let mut select = tx.prepare_cached("SELECT rate FROM rates WHERE relay = ?")?;
    let text: Option<String> = select.query_row([relay], |row| row.get(0)).optional()?;
    Ok(text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default())
}
