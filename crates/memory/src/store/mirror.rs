//! What the mirror of a collection on Arkiv keeps beside its entities.

use std::collections::BTreeSet;

use alloy_primitives::B256;
use rusqlite::{OptionalExtension, Params};
use serde::{Deserialize, Serialize};
use sovr_home::clock;
use sovr_home::store::StoreResult;

use super::{Desk, Shelf, Stored};
use crate::Fault;

/// `members` has the quarantined too, whose `id` is null. `tips` are the heads that were reached,
/// and `sightings` say at which block a key was last fetched.
pub(super) const TABLES: &str = "
    ALTER TABLE collections ADD COLUMN following TEXT;
    CREATE TABLE members (
        collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE, key BLOB NOT NULL,
        id TEXT, updated_at INTEGER NOT NULL, expires_at INTEGER NOT NULL,
        PRIMARY KEY (collection, key)
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX member_ids ON members (collection, id, expires_at);
    CREATE INDEX member_expiries ON members (collection, expires_at);
    CREATE TABLE tips (
        collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE,
        block INTEGER NOT NULL, hash BLOB NOT NULL, PRIMARY KEY (collection, block)
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE sightings (
        collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE, key BLOB NOT NULL,
        block INTEGER NOT NULL, PRIMARY KEY (collection, key)
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX sighting_blocks ON sightings (collection, block);
";

/// How a mirror stands to its chain.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Following {
    pub chain_id: u64,
    pub manifest_key: Option<B256>,
    pub state: SyncState,
    pub head: u64,
    pub last_error: Option<String>,
    /// Past this time, nobody is following it any more.
    pub good_until: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SyncState {
    Init,
    Bootstrap,
    CatchUp,
    Live,
    ReorgRecovery,
    Degraded,
}

/// What the node said of a key.
pub(crate) struct Sighting {
    pub key: B256,
    /// It holds for as long as this block stays on the chain.
    pub block: u64,
    pub member: Option<Member>,
}

pub(crate) struct Member {
    pub updated_at: u64,
    pub expires_at: u64,
    /// `None` if it is quarantined.
    pub stored: Option<Stored>,
}

impl Following {
    pub fn new(chain_id: u64, manifest_key: Option<B256>) -> Self {
        let state = SyncState::Init;
        Self { chain_id, manifest_key, state, head: 0, last_error: None, good_until: 0 }
    }
}

impl SyncState {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Init => "init",
            Self::Bootstrap => "bootstrap",
            Self::CatchUp => "catch_up",
            Self::Live => "live",
            Self::ReorgRecovery => "reorg_recovery",
            Self::Degraded => "degraded",
        }
    }

    pub fn serves_reads(self) -> bool {
        !matches!(self, Self::Init | Self::Bootstrap)
    }
}

impl Shelf {
    pub fn state(&self) -> SyncState {
        match &self.following {
            None => SyncState::Live,
            Some(Following { state, good_until, .. }) => {
                let abandoned = state.serves_reads() && *good_until < clock::now().wall;
                if abandoned { SyncState::Degraded } else { *state }
            }
        }
    }

    pub fn set_state(&mut self, state: SyncState) {
        self.following.iter_mut().for_each(|following| following.state = state);
    }
}

impl Desk<'_> {
    /// A collection that can be read.
    pub fn served(&self, name: &str) -> StoreResult<Shelf> {
        let shelf = self.shelf(name)?;
        if shelf.state().serves_reads() {
            return Ok(shelf);
        }
        let cause = shelf.following.and_then(|following| following.last_error).unwrap_or_default();
        let detail = format!("{name} has not been read from the chain yet. {cause}");
        Err(Fault::NotReady.error(detail.trim_end(), "Try again soon.").into())
    }

    pub fn followed(&self) -> StoreResult<Vec<Shelf>> {
        let mut select =
            self.tx.prepare_cached("SELECT name FROM collections WHERE following IS NOT NULL")?;
        let names: Vec<String> =
            select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
        names.iter().map(|name| self.shelf(name)).collect()
    }

    /// The chain does not keep ids apart. The later write wins, and then the smaller key.
    pub fn key_by_id(&self, shelf: &Shelf, id: &str) -> StoreResult<Option<B256>> {
        let select = "SELECT key FROM members INDEXED BY member_ids
            WHERE collection = ? AND id = ? AND expires_at > ? ORDER BY updated_at DESC, key LIMIT 1";
        let params = (shelf.id, id, shelf.block.cast_signed());
        let key: Option<[u8; 32]> =
            self.tx.prepare_cached(select)?.query_row(params, |row| row.get(0)).optional()?;
        Ok(key.map(B256::from).filter(|_| !id.is_empty()))
    }

    pub fn count_members(&self, shelf: &Shelf) -> StoreResult<u64> {
        self.count("SELECT count(*) FROM members WHERE collection = ? AND expires_at > ?", shelf)
    }

    pub fn count_quarantined(&self, shelf: &Shelf) -> StoreResult<u64> {
        let select =
            "SELECT count(*) FROM members WHERE collection = ? AND id IS NULL AND expires_at > ?";
        self.count(select, shelf)
    }

    pub fn member_keys(&self, shelf: &Shelf) -> StoreResult<BTreeSet<B256>> {
        self.keys("SELECT key FROM members WHERE collection = ?", [shelf.id])
    }

    pub fn seen_after(&self, shelf: &Shelf, block: u64) -> StoreResult<BTreeSet<B256>> {
        let select = "SELECT key FROM sightings INDEXED BY sighting_blocks WHERE collection = ? AND block > ?";
        self.keys(select, [shelf.id, block.cast_signed()])
    }

    /// Those of [`Self::seen_after`] that were there when they were seen.
    pub fn members_seen_after(&self, shelf: &Shelf, block: u64) -> StoreResult<BTreeSet<B256>> {
        let select = "SELECT key FROM sightings INDEXED BY sighting_blocks
            CROSS JOIN members USING (collection, key) WHERE collection = ? AND block > ?";
        self.keys(select, [shelf.id, block.cast_signed()])
    }

    /// Numbers and hashes, newest first.
    pub fn tips(&self, shelf: &Shelf) -> StoreResult<Vec<(u64, B256)>> {
        let select = "SELECT block, hash FROM tips WHERE collection = ? ORDER BY block DESC";
        let mut select = self.tx.prepare_cached(select)?;
        let tips = select.query_map([shelf.id], |row| {
            let (block, hash): (i64, [u8; 32]) = row.try_into()?;
            Ok((block.unsigned_abs(), hash.into()))
        })?;
        Ok(tips.collect::<Result<_, _>>()?)
    }

    pub fn absorb(
        &self,
        shelf: &mut Shelf,
        Sighting { key, block, member }: Sighting,
    ) -> StoreResult<()> {
        let block = block.min(i64::MAX.unsigned_abs()).cast_signed();
        self.run("INSERT OR REPLACE INTO sightings VALUES (?, ?, ?)", (shelf.id, key.0, block))?;
        match &member {
            Some(Member { updated_at, expires_at, stored }) => {
                let id = stored.as_ref().map(|stored| &stored.record.id);
                let row = (shelf.id, key.0, id, updated_at.cast_signed(), expires_at.cast_signed());
                self.run("INSERT OR REPLACE INTO members VALUES (?, ?, ?, ?, ?)", row)?;
            }
            None => {
                self.run("DELETE FROM members WHERE collection = ? AND key = ?", (shelf.id, key.0))?
            }
        }
        match member.and_then(|member| member.stored) {
            Some(stored) if self.entity(shelf, key)?.as_ref() == Some(&stored) => Ok(()),
            Some(stored) => self.put(shelf, stored),
            None if self.holds(shelf, key)? => self.remove(shelf, key),
            None => Ok(()),
        }
    }

    /// Keeps the last `ring_size`, and forgets what only a reorg beyond them would need.
    pub fn add_tip(
        &self,
        shelf: &Shelf,
        block: u64,
        hash: B256,
        ring_size: usize,
    ) -> StoreResult<()> {
        self.run(
            "INSERT OR REPLACE INTO tips VALUES (?, ?, ?)",
            (shelf.id, block.cast_signed(), hash.0),
        )?;
        let oldest =
            self.tips(shelf)?.iter().take(ring_size).map(|tip| tip.0).min().unwrap_or(block);
        let params = [shelf.id, oldest.min(shelf.block).cast_signed()];
        self.run("DELETE FROM tips WHERE collection = ? AND block < ?", params)?;
        self.run(
            "DELETE FROM sightings INDEXED BY sighting_blocks WHERE collection = ? AND block <= ?",
            params,
        )?;
        self.run("DELETE FROM members INDEXED BY member_expiries WHERE collection = ? AND expires_at <= ?", params)
    }

    /// Goes back to a block. What has expired since is to be fetched again, as it may be alive.
    pub fn rewind(&self, shelf: &mut Shelf, block: u64) -> StoreResult<()> {
        let revive = "INSERT OR REPLACE INTO sightings SELECT collection, key, expires_at
            FROM members WHERE collection = ? AND expires_at > ? AND expires_at <= ?";
        self.run(revive, [shelf.id, block.cast_signed(), shelf.block.cast_signed()])?;
        shelf.block = shelf.block.min(block);
        self.run(
            "DELETE FROM tips WHERE collection = ? AND block > ?",
            [shelf.id, block.cast_signed()],
        )
    }

    /// Without it, the next round is a bootstrap.
    pub fn forget_history(&self, shelf: &Shelf) -> StoreResult<()> {
        self.run("DELETE FROM tips WHERE collection = ?", [shelf.id])?;
        self.run("DELETE FROM sightings WHERE collection = ?", [shelf.id])
    }

    /// Even if it has expired, since a reorg would bring it back.
    fn holds(&self, shelf: &Shelf, key: B256) -> StoreResult<bool> {
        let select =
            "SELECT 1 FROM entities WHERE collection = ? AND key = ? AND expires_at IS NOT NULL";
        Ok(self.tx.prepare_cached(select)?.exists((shelf.id, key.0))?)
    }

    fn run(&self, sql: &str, params: impl Params) -> StoreResult<()> {
        Ok(self.tx.prepare_cached(sql)?.execute(params).map(drop)?)
    }

    fn count(&self, sql: &str, shelf: &Shelf) -> StoreResult<u64> {
        let params = [shelf.id, shelf.block.cast_signed()];
        let count: i64 = self.tx.prepare_cached(sql)?.query_row(params, |row| row.get(0))?;
        Ok(count.unsigned_abs())
    }

    fn keys(&self, sql: &str, params: impl Params) -> StoreResult<BTreeSet<B256>> {
        let mut select = self.tx.prepare_cached(sql)?;
        let keys = select.query_map(params, |row| row.get::<_, [u8; 32]>(0).map(B256::from))?;
        Ok(keys.collect::<Result<_, _>>()?)
    }
}
