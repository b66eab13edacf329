//! `vault/vault.db`. Every record is sealed to its row, so that editing the file forges no grant.

use rusqlite::{OptionalExtension, Params, Transaction};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sovr_core::Result;
use sovr_gate::Gate;
use sovr_gate::audit::Event;
use sovr_home::store::{self, LazyDatabase, StoreResult};
use sovr_home::{Home, clock};
use sovr_keys::Keys;

use crate::fetch::Web;
use crate::sessions::Rejections;

const MIGRATIONS: &[&str] = &["
    CREATE TABLE profiles (id TEXT PRIMARY KEY, name TEXT NOT NULL UNIQUE, sealed BLOB NOT NULL) STRICT;
    CREATE TABLE items (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE,
        profile TEXT NOT NULL REFERENCES profiles, label TEXT NOT NULL,
        sealed BLOB NOT NULL, content BLOB NOT NULL, UNIQUE (label, profile)
    ) STRICT;
    CREATE INDEX items_by_profile ON items (profile);
    CREATE TABLE grants (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, who TEXT NOT NULL,
        target TEXT NOT NULL, origin TEXT, sealed BLOB NOT NULL
    ) STRICT;
    CREATE INDEX grants_by_target ON grants (target, who);
    CREATE INDEX grants_by_origin ON grants (who, origin);
    CREATE TABLE agents (seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, sealed BLOB NOT NULL) STRICT;
    CREATE TABLE tickets (
        id TEXT PRIMARY KEY, agent TEXT NOT NULL, kind TEXT NOT NULL, expires INTEGER NOT NULL,
        sealed BLOB NOT NULL
    ) STRICT;
    CREATE INDEX tickets_by_agent ON tickets (agent, kind, expires);
    CREATE INDEX tickets_by_expiry ON tickets (expires);
    CREATE TABLE once (id TEXT PRIMARY KEY, claimed INTEGER NOT NULL, sealed BLOB NOT NULL) STRICT;
    CREATE INDEX once_by_age ON once (claimed);
"];

/// The home's secrets, opened. Its methods block. Clones share one connection.
#[derive(Clone)]
pub struct Vault {
    pub(crate) keys: Keys,
    /// The home's own.
    pub(crate) gate: Gate,
    pub(crate) web: Web,
    pub(crate) rejections: Rejections,
    database: LazyDatabase,
}

/// One transaction.
pub(crate) struct Desk<'a> {
    pub tx: &'a Transaction<'a>,
    pub keys: &'a Keys,
    pub now: i64,
}

impl Vault {
    pub fn new(home: &Home, keys: Keys) -> Self {
        let database = LazyDatabase::new(home.root().join("vault/vault.db"), MIGRATIONS);
        Self {
            keys,
            gate: Gate::new(home.commons()),
            rejections: Rejections::default(),
            web: Web::default(),
            database,
        }
    }

    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    pub(crate) fn read<T>(&self, work: impl FnOnce(&Desk) -> StoreResult<T>) -> Result<T> {
        self.database.with(|database| database.read(|tx| work(&self.desk(tx))))
    }

    /// A change that holds only if the home's log has taken the events that `work` gives.
    pub(crate) fn change<T>(
        &self,
        work: impl FnOnce(&Desk, &mut Vec<Event>) -> StoreResult<T>,
    ) -> Result<T> {
        self.gate.commit(|commit| {
            self.database.with(|database| {
                database.write(|tx| {
                    let mut events = Vec::new();
                    let value = work(&self.desk(tx), &mut events)?;
                    // Syncing the last covers those before it.
                    let last = events.pop();
                    events
                        .into_iter()
                        .map(Event::unsynced)
                        .chain(last)
                        .try_for_each(|event| commit.audit(event))?;
                    Ok(value)
                })
            })
        })
    }

    fn desk<'a>(&'a self, tx: &'a Transaction<'a>) -> Desk<'a> {
        Desk { tx, keys: &self.keys, now: clock::now().wall }
    }
}

impl Desk<'_> {
    pub fn run(&self, sql: &str, params: impl Params) -> StoreResult<usize> {
        Ok(self.tx.prepare_cached(sql)?.execute(params)?)
    }

    pub fn value<T: rusqlite::types::FromSql>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> StoreResult<Option<T>> {
        Ok(self.tx.prepare_cached(sql)?.query_row(params, |row| row.get(0)).optional()?)
    }

    /// Opens what `select` finds, which must be an id and a record that was sealed under `table`.
    pub fn records<T: DeserializeOwned>(
        &self,
        table: &str,
        select: &str,
        params: impl Params,
    ) -> StoreResult<Vec<T>> {
        let open = |row: &rusqlite::Row| {
            let (id, sealed): (String, Vec<u8>) = row.try_into()?;
            Ok(store::unseal(self.keys, &format!("{table}/{id}"), &sealed)?)
        };
        self.tx.prepare_cached(select)?.query_and_then(params, open)?.collect()
    }

    pub fn seal(&self, table: &str, id: &str, record: &impl Serialize) -> Result<Vec<u8>> {
        store::seal(self.keys, &format!("{table}/{id}"), record)
    }

    /// Lets a private value be looked up without being stored.
    pub fn digest(&self, purpose: &str, value: &str) -> Result<String> {
        self.keys.digest(format!("{purpose}/{value}").as_bytes())
    }
}

pub(crate) fn new_id() -> Result<String> {
    Ok(uuid::Builder::from_random_bytes(sovr_keys::random()?).into_uuid().to_string())
}
