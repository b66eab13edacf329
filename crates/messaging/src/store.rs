//! `store/messages.db`. Addresses, names, keys and texts are sealed or keyed digests; what stands in
//! the clear is counts, types, states and times.

mod messages;
mod peers;
mod queues;
mod receipts;

pub(crate) use messages::NewMessage;
pub(crate) use peers::{ContactEntry, Peer};
pub(crate) use queues::Pending;
pub(crate) use receipts::Owed;
use rusqlite::{OptionalExtension, Params, Row, Transaction};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sovr_core::{Code, Result};
use sovr_home::store::{self, StoreError, StoreResult};
use sovr_keys::Keys;
use vodozemac::olm::{Account, AccountPickle};

use crate::card::Prekeys;
use crate::ratchet::new_account;

pub(crate) const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE own (name TEXT PRIMARY KEY, sealed BLOB NOT NULL) STRICT;
    CREATE TABLE peers (
        id INTEGER PRIMARY KEY AUTOINCREMENT, address TEXT NOT NULL UNIQUE, name TEXT UNIQUE,
        pinned INTEGER NOT NULL, touched INTEGER NOT NULL, retry_at INTEGER,
        sealed BLOB NOT NULL, ratchets BLOB
    ) STRICT;
    CREATE INDEX strangers ON peers (touched) WHERE NOT pinned;
    CREATE INDEX retries ON peers (retry_at) WHERE retry_at IS NOT NULL;

    CREATE TABLE messages (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        peer INTEGER NOT NULL REFERENCES peers ON DELETE CASCADE,
        outbound INTEGER NOT NULL, id BLOB NOT NULL, kind INTEGER NOT NULL, state INTEGER NOT NULL,
        ts INTEGER NOT NULL, stranger INTEGER NOT NULL, label TEXT, sealed BLOB NOT NULL,
        UNIQUE (peer, outbound, id)
    ) STRICT;
    CREATE INDEX inbox ON messages (outbound, kind);
    CREATE INDEX threads ON messages (peer, outbound, kind);
    CREATE INDEX times ON messages (ts);
    CREATE INDEX from_strangers ON messages (seq) WHERE stranger;
    CREATE INDEX labels ON messages (label) WHERE label IS NOT NULL;
    CREATE TABLE kinds (
        kind INTEGER PRIMARY KEY, received INTEGER NOT NULL, handed_out INTEGER NOT NULL
    ) STRICT;
    INSERT INTO kinds VALUES (0, 0, 0), (1, 0, 0), (2, 0, 0), (3, 0, 0);

    CREATE VIEW strangers_mail AS
        SELECT seq, peer, ts, seq > handed_out AS unread
        FROM messages INDEXED BY from_strangers CROSS JOIN kinds USING (kind) WHERE stranger;

    CREATE TABLE outbox (
        seq INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE,
        peer INTEGER NOT NULL, number INTEGER NOT NULL, expires INTEGER NOT NULL, due INTEGER,
        failures INTEGER NOT NULL, sealed BLOB NOT NULL
    ) STRICT;
    CREATE INDEX outbox_order ON outbox (peer, number);
    CREATE INDEX outbox_due ON outbox (due) WHERE due IS NOT NULL;
    CREATE INDEX outbox_expiry ON outbox (expires);

    CREATE TABLE early (
        peer INTEGER NOT NULL REFERENCES peers ON DELETE CASCADE, number INTEGER NOT NULL,
        expires INTEGER NOT NULL, stranger INTEGER NOT NULL, sealed BLOB NOT NULL,
        PRIMARY KEY (peer, number)
    ) STRICT;
    CREATE INDEX early_expiry ON early (expires);
    CREATE INDEX early_strangers ON early (peer) WHERE stranger;
",
    "
    CREATE TABLE receipts (
        peer INTEGER PRIMARY KEY REFERENCES peers ON DELETE CASCADE, due INTEGER NOT NULL,
        sealed BLOB NOT NULL
    ) STRICT;
    CREATE INDEX receipts_due ON receipts (due);
",
];

/// One transaction, with the keys and the time.
pub(crate) struct StoreTx<'a> {
    pub sql: &'a Transaction<'a>,
    pub keys: &'a Keys,
    pub now: i64,
}

/// Random, not derived: a restore from the words must not bring old ratchet keys back.
#[derive(Serialize, Deserialize)]
struct OwnAccount {
    pickle: AccountPickle,
    prekeys: Prekeys,
}

impl StoreTx<'_> {
    /// Made at its first use, and never changed.
    pub fn account(&self) -> StoreResult<(Account, Prekeys)> {
        if let Some(OwnAccount { pickle, prekeys }) = self.own("account")? {
            return Ok((Account::from_pickle(pickle), prekeys));
        }
        let (account, prekeys) = new_account()?;
        self.save_own("account", &OwnAccount { pickle: account.pickle(), prekeys })?;
        Ok((account, prekeys))
    }

    /// Undoes `work` alone if it fails for a reason that trying again cannot cure, such as one
    /// peer's bad keys.
    pub fn in_savepoint(&self, work: impl FnOnce() -> StoreResult<()>) -> StoreResult<Result<()>> {
        self.run("SAVEPOINT apart", [])?;
        let outcome = match work() {
            Err(StoreError::Other(error))
                if matches!(error.code, Code::InvalidInput | Code::Corrupt) =>
            {
                self.run("ROLLBACK TO apart", [])?;
                Err(error)
            }
            outcome => Ok(outcome?),
        };
        self.run("RELEASE apart", []).map(|()| outcome)
    }

    /// One of this identity's own records: its `account`, or its last `card`.
    pub fn own<T: DeserializeOwned>(&self, name: &str) -> StoreResult<Option<T>> {
        let sealed = self.value::<Vec<u8>>("SELECT sealed FROM own WHERE name = ?", [name])?;
        sealed.map(|sealed| self.unseal(&format!("own/{name}"), &sealed)).transpose()
    }

    pub fn save_own(&self, name: &str, value: &impl Serialize) -> StoreResult<()> {
        let sealed = self.seal(&format!("own/{name}"), value)?;
        self.run("INSERT OR REPLACE INTO own VALUES (?, ?)", (name, sealed))
    }

    fn run(&self, sql: &str, params: impl Params) -> StoreResult<()> {
        self.sql.prepare_cached(sql)?.execute(params)?;
        Ok(())
    }

    /// The first column of the first row, unless there is none or it is null.
    fn value<T: rusqlite::types::FromSql>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> StoreResult<Option<T>> {
        Ok(self.sql.prepare_cached(sql)?.query_row(params, |row| row.get(0)).optional()?.flatten())
    }

    fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> StoreResult<T>,
    ) -> StoreResult<Vec<T>> {
        self.sql.prepare_cached(sql)?.query_and_then(params, read)?.collect()
    }

    fn seal(&self, place: &str, value: &impl Serialize) -> StoreResult<Vec<u8>> {
        Ok(store::seal(self.keys, place, value)?)
    }

    fn unseal<T: DeserializeOwned>(&self, place: &str, sealed: &[u8]) -> StoreResult<T> {
        Ok(store::unseal(self.keys, place, sealed)?)
    }

    /// Lets a private value be looked up without being stored.
    fn digest(&self, purpose: &str, value: &str) -> StoreResult<String> {
        Ok(self.keys.digest(format!("messages/{purpose}/{value}").as_bytes())?)
    }
}
