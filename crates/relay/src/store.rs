//! Events in SQLite. Several processes may share one file.

mod read;
#[cfg(test)]
mod tests;
mod write;

use std::path::Path;

use nostr::event::Event;
use nostr::filter::Filter;
use nostr::key::PublicKey;
use nostr::types::Timestamp;
use sovr_core::Result;
use sovr_home::store::Database;

use crate::{Verdict, Verified};

/// The most events that one read gives.
pub const MAX_LIMIT: usize = 500;

/// `owner` is a wrap's recipient or another event's author. `slot` is the `d` tag of a replaceable
/// event, and NULL for a wrap. AUTOINCREMENT keeps a polling cursor valid after deletions.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE events (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        id BLOB NOT NULL UNIQUE,
        author BLOB NOT NULL,
        owner BLOB NOT NULL,
        wrap INTEGER NOT NULL,
        kind INTEGER NOT NULL,
        slot TEXT,
        created_at INTEGER NOT NULL,
        expires_at INTEGER,
        size INTEGER NOT NULL,
        json TEXT NOT NULL
    ) STRICT;
    CREATE INDEX by_owner ON events (owner, wrap, created_at DESC, id);
    CREATE INDEX by_arrival ON events (owner, seq) WHERE wrap = 1;
    CREATE INDEX by_time ON events (created_at DESC, id) WHERE wrap = 0;
    CREATE UNIQUE INDEX by_slot ON events (owner, kind, slot) WHERE slot IS NOT NULL;
    CREATE INDEX by_expiry ON events (expires_at) WHERE expires_at IS NOT NULL;

    CREATE TABLE shares (
        owner BLOB NOT NULL,
        wrap INTEGER NOT NULL,
        bytes INTEGER NOT NULL,
        PRIMARY KEY (owner, wrap)
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE totals (
        wrap INTEGER PRIMARY KEY,
        events INTEGER NOT NULL,
        bytes INTEGER NOT NULL
    ) STRICT;
    INSERT INTO totals VALUES (0, 0, 0), (1, 0, 0);

    CREATE TRIGGER count_in AFTER INSERT ON events BEGIN
        INSERT INTO shares VALUES (new.owner, new.wrap, new.size)
            ON CONFLICT DO UPDATE SET bytes = bytes + new.size;
        UPDATE totals SET events = events + 1, bytes = bytes + new.size WHERE wrap = new.wrap;
    END;
    CREATE TRIGGER count_out AFTER DELETE ON events BEGIN
        UPDATE shares SET bytes = bytes - old.size WHERE owner = old.owner AND wrap = old.wrap;
        DELETE FROM shares WHERE owner = old.owner AND wrap = old.wrap AND bytes = 0;
        UPDATE totals SET events = events - 1, bytes = bytes - old.size WHERE wrap = old.wrap;
    END;
"];

/// Every method blocks the thread.
pub struct EventStore {
    database: Database,
    quotas: Quotas,
}

/// In bytes of JSON.
#[derive(Debug, Clone, Copy)]
pub struct Quotas {
    /// For the wraps addressed to one key. What that key publishes is counted apart, so that a
    /// flood of mail cannot stop it from replacing its card.
    pub mailbox_bytes: u64,
    /// For everything. Events other than wraps need not expire, so they get a quarter at most.
    pub total_bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Usage {
    pub events: u64,
    pub bytes: u64,
}

impl Default for Quotas {
    fn default() -> Self {
        Self { mailbox_bytes: 64 << 20, total_bytes: 4 << 30 }
    }
}

impl EventStore {
    pub fn open(path: &Path, quotas: Quotas) -> Result<Self> {
        Ok(Self { database: Database::open(path, MIGRATIONS)?, quotas })
    }

    /// Applies the events in order, in one synced commit, and gives a verdict for each.
    pub fn insert(&mut self, events: &[Verified], now: Timestamp) -> Result<Vec<Verdict>> {
        let quotas = self.quotas;
        self.database.write(|tx| {
            write::expire(tx, now)?;
            events.iter().map(|event| write::apply(tx, event, quotas, now)).collect()
        })
    }

    /// Matching events, newest first, with no wraps but those addressed to `reader`. A page ends
    /// at the filter's limit, at [`MAX_LIMIT`] or after a few MiB.
    pub fn query(
        &mut self,
        filter: &Filter,
        reader: Option<&PublicKey>,
        now: Timestamp,
    ) -> Result<Vec<Event>> {
        self.database.read(|tx| read::query(tx, filter, reader, now))
    }

    /// A page of the wraps for `recipient` that arrived after row `after`, each with its row,
    /// oldest first. Rows start at 1, and are never used twice.
    pub fn wraps_after(
        &mut self,
        recipient: &PublicKey,
        after: i64,
        now: Timestamp,
    ) -> Result<Vec<(i64, Event)>> {
        self.database.read(|tx| read::wraps_after(tx, recipient, after, now))
    }

    /// Deletes a batch of expired events, and says how many. Reads never show such events, and
    /// each insert does this too.
    pub fn expire(&mut self, now: Timestamp) -> Result<usize> {
        self.database.write_unsynced(|tx| write::expire(tx, now))
    }

    pub fn usage(&mut self) -> Result<Usage> {
        self.database.read(|tx| {
            let sums = "SELECT sum(events), sum(bytes) FROM totals";
            let (events, bytes): (i64, i64) = tx.query_row(sums, [], |row| row.try_into())?;
            Ok(Usage { events: events.unsigned_abs(), bytes: bytes.unsigned_abs() })
        })
    }
}

/// SQLite's integers are signed.
fn seconds(time: Timestamp) -> i64 {
    i64::try_from(time.as_secs()).unwrap_or(i64::MAX)
}
