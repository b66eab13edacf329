//! What the mirror of a collection on Arkiv keeps beside its entities.

use std::collections::BTreeSet;

use alloy_primitives::B256;
use rusqlite::Params;
use sovr_home::store::StoreResult;

use super::{CollectionRow, StoreTx, Stored};

/// The state of a key, as the node reported it.
pub(crate) struct Observation {
    pub key: B256,
    /// The report is valid for as long as this block stays on the chain.
    pub block: u64,
    pub member: Option<Member>,
}

pub(crate) struct Member {
    pub updated_at: u64,
    pub expires_at: u64,
    /// `None` if it is quarantined.
    pub stored: Option<Stored>,
}

impl StoreTx<'_> {
    pub fn followed(&self) -> StoreResult<Vec<CollectionRow>> {
        let select = "SELECT name FROM collections WHERE following IS NOT NULL";
        let names: Vec<(String,)> = self.rows(select, [])?;
        names.iter().map(|(name,)| self.collection(name)).collect()
    }

    pub fn count_members(&self, collection: &CollectionRow) -> StoreResult<u64> {
        let select = "SELECT count(*) FROM members WHERE collection = ? AND expires_at > ?";
        self.count(select, collection)
    }

    pub fn member_keys(&self, collection: &CollectionRow) -> StoreResult<BTreeSet<B256>> {
        self.keys("SELECT key FROM members WHERE collection = ?", [collection.id])
    }

    pub fn seen_after(&self, id: i64, block: u64) -> StoreResult<BTreeSet<B256>> {
        let select = "SELECT key FROM sightings INDEXED BY sighting_blocks WHERE collection = ? AND block > ?";
        self.keys(select, [id, block.cast_signed()])
    }

    /// Those of [`Self::seen_after`] that were there when they were seen.
    pub fn members_seen_after(&self, id: i64, block: u64) -> StoreResult<BTreeSet<B256>> {
        let select = "SELECT key FROM sightings INDEXED BY sighting_blocks
            CROSS JOIN members USING (collection, key) WHERE collection = ? AND block > ?";
        self.keys(select, [id, block.cast_signed()])
    }

    /// Numbers and hashes, newest first.
    pub fn tips(&self, collection: &CollectionRow) -> StoreResult<Vec<(u64, B256)>> {
        let select = "SELECT block, hash FROM tips WHERE collection = ? ORDER BY block DESC";
        let tips: Vec<(i64, [u8; 32])> = self.rows(select, [collection.id])?;
        Ok(tips.into_iter().map(|(block, hash)| (block.unsigned_abs(), hash.into())).collect())
    }

    pub fn apply(&self, collection: &mut CollectionRow, seen: Observation) -> StoreResult<()> {
        let (id, Observation { key, block, member }) = (collection.id, seen);
        let block = block.min(i64::MAX.unsigned_abs()).cast_signed();
        self.run("INSERT OR REPLACE INTO sightings VALUES (?, ?, ?)", (id, key.0, block))?;
        match &member {
            Some(Member { updated_at, expires_at, stored }) => {
                let entity_id = stored.as_ref().map(|stored| &stored.record.id);
                let row =
                    (id, key.0, entity_id, updated_at.cast_signed(), expires_at.cast_signed());
                self.run("INSERT OR REPLACE INTO members VALUES (?, ?, ?, ?, ?)", row)?;
            }
            None => {
                self.run("DELETE FROM members WHERE collection = ? AND key = ?", (id, key.0))?
            }
        }
        match member.and_then(|member| member.stored) {
            Some(stored) if self.entity(collection, key)?.as_ref() == Some(&stored) => Ok(()),
            Some(stored) => self.put(collection, stored),
            None if self.holds(collection, key)? => self.remove(collection, key),
            None => Ok(()),
        }
    }

    /// Keeps the last `ring_size` heads, and drops the rows that only a deeper reorg would need.
    pub fn add_tip(
        &self,
        collection: &CollectionRow,
        block: u64,
        hash: B256,
        ring_size: usize,
    ) -> StoreResult<()> {
        let insert = "INSERT OR REPLACE INTO tips VALUES (?, ?, ?)";
        self.run(insert, (collection.id, block.cast_signed(), hash.0))?;
        let oldest =
            self.tips(collection)?.iter().take(ring_size).map(|tip| tip.0).min().unwrap_or(block);
        let params = [collection.id, oldest.min(collection.block).cast_signed()];
        self.run("DELETE FROM tips WHERE collection = ? AND block < ?", params)?;
        self.run(
            "DELETE FROM sightings INDEXED BY sighting_blocks WHERE collection = ? AND block <= ?",
            params,
        )?;
        self.run("DELETE FROM members INDEXED BY member_expiries WHERE collection = ? AND expires_at <= ?", params)
    }

    /// Goes back to a block. What has expired since is to be fetched again, as it may be alive.
    pub fn rewind(&self, collection: &mut CollectionRow, block: u64) -> StoreResult<()> {
        let revive = "INSERT OR REPLACE INTO sightings SELECT collection, key, expires_at
            FROM members WHERE collection = ? AND expires_at > ? AND expires_at <= ?";
        self.run(revive, [collection.id, block.cast_signed(), collection.block.cast_signed()])?;
        collection.block = collection.block.min(block);
        let forget = "DELETE FROM tips WHERE collection = ? AND block > ?";
        self.run(forget, [collection.id, block.cast_signed()])
    }

    /// Makes the next round a bootstrap.
    pub fn forget_history(&self, collection: &CollectionRow) -> StoreResult<()> {
        self.run("DELETE FROM tips WHERE collection = ?", [collection.id])?;
        self.run("DELETE FROM sightings WHERE collection = ?", [collection.id])
    }

    /// Whether it has this entity, even an expired one, since a reorg would bring it back.
    fn holds(&self, collection: &CollectionRow, key: B256) -> StoreResult<bool> {
        let select =
            "SELECT 1 FROM entities WHERE collection = ? AND key = ? AND expires_at IS NOT NULL";
        Ok(self.sql.prepare_cached(select)?.exists((collection.id, key.0))?)
    }

    fn keys(&self, sql: &str, params: impl Params) -> StoreResult<BTreeSet<B256>> {
        Ok(self.rows::<([u8; 32],)>(sql, params)?.into_iter().map(|(key,)| key.into()).collect())
    }
}
