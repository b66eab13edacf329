//! The record behind the rate limit for messages.

use sovr_core::{DAY_MS, Moment, Result};
use sovr_home::ScopeDir;
use sovr_home::store::rusqlite::{OptionalExtension, Row, Transaction};
use sovr_home::store::{LazyDatabase, StoreResult};

use crate::policy::RateLimit;

const MIGRATIONS: &[&str] = &["CREATE TABLE sends (
    seq INTEGER PRIMARY KEY, wall INTEGER NOT NULL, mono INTEGER NOT NULL, boot INTEGER NOT NULL
) STRICT"];

/// When the messages of the last day were sent, which is the longest window of a rate limit.
pub(crate) struct SendTimes(LazyDatabase);

impl SendTimes {
    pub(crate) fn new(dir: &ScopeDir) -> Self {
        Self(LazyDatabase::new(dir.file("store/rate-limit.db"), MIGRATIONS))
    }

    /// Looks only at the send that would have to leave the window first.
    pub fn is_full(&self, limit: RateLimit, now: Moment) -> Result<bool> {
        let select = "SELECT * FROM sends WHERE seq = (SELECT max(seq) FROM sends) + 1 - ?";
        let oldest = self.read(|tx| {
            Ok(tx.prepare_cached(select)?.query_row([limit.count], moment).optional()?)
        })?;
        Ok(limit.count == 0 || oldest.is_some_and(|at| !at.surely_passed(limit.window_ms, now)))
    }

    pub fn used(&self, limit: RateLimit, now: Moment) -> Result<u32> {
        self.read(|tx| {
            let mut select = tx.prepare_cached("SELECT * FROM sends ORDER BY seq DESC LIMIT ?")?;
            let mut used = 0;
            for at in select.query_map([limit.count], moment)? {
                if at?.surely_passed(limit.window_ms, now) {
                    break;
                }
                used += 1;
            }
            Ok(used)
        })
    }

    /// Unsynced: a kill loses nothing, and a power cut forgets only the last few sends.
    pub fn add(&self, now: Moment) -> Result<()> {
        let add = |tx: &Transaction| {
            tx.prepare_cached("INSERT INTO sends VALUES (NULL, ?, ?, ?)")?
                .execute((now.wall, now.mono, now.boot))?;
            // Two for each one added, so that the table shrinks again after a burst.
            let prune = "DELETE FROM sends WHERE seq < (SELECT min(seq) + 2 FROM sends)
                AND wall <= ?1 - ?4 AND (boot != ?3 OR mono <= ?2 - ?4)";
            tx.prepare_cached(prune)?.execute((now.wall, now.mono, now.boot, DAY_MS))?;
            Ok(())
        };
        self.0.with(|database| database.write_unsynced(add))
    }

    fn read<T>(&self, work: impl FnOnce(&Transaction) -> StoreResult<T>) -> Result<T> {
        self.0.with(|database| database.read(work))
    }
}

fn moment(row: &Row) -> sovr_home::store::rusqlite::Result<Moment> {
    Ok(Moment { wall: row.get("wall")?, mono: row.get("mono")?, boot: row.get("boot")? })
}
