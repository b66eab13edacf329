//! Whether a collection mirrors the Arkiv chain. Every build reads this, since any may open a store
//! that has mirrors.

use alloy_primitives::B256;
use serde::{Deserialize, Serialize};
use sovr_home::clock;
use sovr_home::store::StoreResult;

use super::{CollectionRow, StoreTx};
use crate::Fault;
use crate::api::{Collection, LIVE, Stats, SyncStatus};
use crate::error::arkiv_not_built;

/// `members` includes quarantined entities, with a null `id`. `tips` are the heads that were reached,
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

const QUARANTINED: &str =
    "SELECT count(*) FROM members WHERE collection = ? AND id IS NULL AND expires_at > ?";

/// The sync state of a mirror.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Following {
    pub chain_id: u64,
    pub manifest_key: Option<B256>,
    pub state: SyncState,
    pub head: u64,
    pub last_error: Option<String>,
    /// A follower keeps moving this time forward. Once it has passed, no follower is running.
    pub good_until: i64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SyncState {
    #[default]
    Init,
    Bootstrap,
    CatchUp,
    Live,
    ReorgRecovery,
    Degraded,
}

impl SyncState {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Init => "init",
            Self::Bootstrap => "bootstrap",
            Self::CatchUp => "catch_up",
            Self::Live => LIVE,
            Self::ReorgRecovery => "reorg_recovery",
            Self::Degraded => "degraded",
        }
    }

    pub fn serves_reads(self) -> bool {
        !matches!(self, Self::Init | Self::Bootstrap)
    }
}

impl CollectionRow {
    pub fn state(&self) -> SyncState {
        match &self.following {
            None => SyncState::Live,
            Some(Following { state, good_until, .. }) => {
                let abandoned = state.serves_reads() && *good_until < clock::now().wall;
                if abandoned { SyncState::Degraded } else { *state }
            }
        }
    }
}

impl StoreTx<'_> {
    /// A collection that can be read.
    pub fn readable(&self, name: &str) -> StoreResult<CollectionRow> {
        let collection = self.collection(name)?;
        if collection.following.is_some() && cfg!(not(feature = "arkiv")) {
            return Err(arkiv_not_built().into());
        }
        if collection.state().serves_reads() {
            return Ok(collection);
        }
        let cause =
            collection.following.and_then(|following| following.last_error).unwrap_or_default();
        let detail = format!("{name} has not been read from the chain yet. {cause}");
        Err(Fault::NotReady.error(detail.trim_end(), "Try again soon.").into())
    }

    pub fn describe(&self, collection: CollectionRow) -> StoreResult<Collection> {
        let (live_entities, tombstones) = self.totals(&collection)?;
        let (quarantined, state) = (self.count(QUARANTINED, &collection)?, collection.state());
        let stats = Stats { live_entities, segments: 1, quarantined, tombstones };
        let live = Collection::live(collection.definition, collection.block, stats);
        let Some(following) = collection.following else {
            return Ok(Collection { private: self.keys.is_some(), ..live });
        };
        let abandoned = (state != following.state).then(|| "No server is following it.".to_owned());
        let sync = SyncStatus {
            state: state.name().to_owned(),
            head_block: following.head,
            lag_blocks: following.head.saturating_sub(collection.block),
            last_error: following.last_error.or(abandoned),
            ..live.sync
        };
        let manifest_key = following.manifest_key.map(|key| key.to_string());
        Ok(Collection { manifest_key, public: true, sync, ..live })
    }

    /// The chain does not enforce unique ids. The later write wins, and then the smaller key.
    pub fn key_by_id(&self, collection: &CollectionRow, id: &str) -> StoreResult<Option<B256>> {
        let select = "SELECT key FROM members INDEXED BY member_ids
            WHERE collection = ? AND id = ? AND expires_at > ? ORDER BY updated_at DESC, key LIMIT 1";
        let params = (collection.id, id, collection.block.cast_signed());
        let key: Option<([u8; 32],)> = self.rows(select, params)?.pop();
        Ok(key.map(|(key,)| key.into()).filter(|_| !id.is_empty()))
    }

    pub(super) fn count(&self, sql: &str, collection: &CollectionRow) -> StoreResult<u64> {
        let params = [collection.id, collection.block.cast_signed()];
        let count: i64 = self.sql.prepare_cached(sql)?.query_row(params, |row| row.get(0))?;
        Ok(count.unsigned_abs())
    }
}
