//! A collection in memory, for filters and searches. It can always be rebuilt from the store.

mod cache;
mod hybrid;
mod nearest;
mod postings;
mod snapshot;
mod timeline;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};
use std::sync::OnceLock;

use alloy_primitives::B256;
use roaring::RoaringBitmap;
use sovr_home::store::StoreResult;
use sovr_index::{Index, Vector};

pub(crate) use self::cache::{Views, exclusive};
pub(crate) use self::hybrid::{Hybrid, Reach};
use self::postings::Postings;
pub(crate) use self::snapshot::Snapshot;
pub(crate) use self::timeline::Moment;
use self::timeline::Timeline;
use crate::collection::NEVER;
use crate::filter::Filter;
use crate::store::{CollectionRow, Record, StoreTx};
use crate::ttl::BLOCK_MS;
use crate::words::WordIndex;

/// Dead rows below this number are not worth a rebuild.
const MAX_DEAD_ROWS: u64 = 10_000;

#[derive(Default)]
pub(crate) struct View {
    /// The collection, change and block that it reflects.
    collection_id: i64,
    changes: i64,
    block: u64,
    /// The latest change when loading began. Deletions before that need not be replayed.
    begun_at: i64,
    /// In the order of their rows. A change adds a new entry, and empties the old.
    entries: Vec<Option<Record>>,
    /// For each entry, where its rows of the index end.
    row_ends: Vec<u32>,
    live: RoaringBitmap,
    by_key: BTreeMap<B256, u32>,
    expiries: BTreeSet<(u64, B256)>,
    postings: Postings,
    timeline: OnceLock<Timeline>,
    /// The time of block 0. A chain's blocks do not start in 1970.
    block_zero: i64,
    /// Made at the first search by words.
    words: Option<WordIndex>,
    index: Index,
    /// Whether some entry has had no row, or several. If not, an entry and its row have one number.
    has_passages: bool,
    /// Whether the approximate index has every row.
    is_indexed: bool,
    /// The number of live rows when the index's lists were made, if it has lists.
    listed_rows: Option<u64>,
}

impl View {
    fn reflects(&self, collection: &CollectionRow) -> bool {
        (self.collection_id, self.changes) == (collection.id, collection.changes)
            && self.is_indexed
            && self.block <= collection.block
            && self.expiries.first().is_none_or(|(at, _)| *at > collection.block)
    }

    /// Applies the store's changes. If the call is cancelled, the next one resumes where it stopped.
    pub fn catch_up(&mut self, tx: &StoreTx, collection: &CollectionRow) -> StoreResult<()> {
        let can_follow = self.collection_id == collection.id
            && (collection.forgotten..=collection.changes)
                .contains(&self.changes.max(self.begun_at))
            && self.block <= collection.block;
        // A background rebuild drops dead rows long before this, unless nothing is reading.
        if !can_follow || self.has_dead_rows(4) {
            let index = match collection.definition.index.method.as_str() {
                "hnsw" => Index::approximate_by(collection.definition.metric()?),
                _ => Index::default(),
            };
            *self = Self {
                collection_id: collection.id,
                begun_at: collection.changes,
                block_zero: collection.following.as_ref().map_or(0, |following| {
                    tx.now.saturating_sub(following.head.cast_signed().saturating_mul(BLOCK_MS))
                }),
                index,
                ..Self::default()
            };
        }
        (self.is_indexed, self.block) = (false, collection.block);
        tx.changes(collection, self.changes, |change, key, live| {
            self.changes = change;
            self.remove(key);
            let live = live.filter(|(record, _)| record.expires_at > collection.block);
            live.into_iter().for_each(|(record, vectors)| self.add(record, vectors));
        })?;
        while let Some((_, key)) = self.expiries.first().filter(|(at, _)| *at <= collection.block) {
            self.remove(*key);
        }
        self.changes = collection.changes;
        Ok(())
    }

    /// Whether a view that was built afresh would be much smaller, or have better lists.
    fn needs_rebuild(&self) -> bool {
        self.has_dead_rows(1)
            || self.listed_rows.is_some_and(|then| self.index.live().len() > 2 * then)
    }

    fn has_dead_rows(&self, times: u64) -> bool {
        let (all, live) = (self.row_ends.last().copied().unwrap_or(0), self.index.live().len());
        let is_mostly_dead = |all: u64, live: u64| all - live > times * MAX_DEAD_ROWS.max(live);
        is_mostly_dead(all.into(), live)
            || is_mostly_dead(self.entries.len() as u64, self.live.len())
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn count(&self, filter: &Filter) -> usize {
        self.entries_matching(filter).len() as usize
    }

    pub fn matching(&self, filter: &Filter) -> impl Iterator<Item = &Record> {
        self.entries_matching(filter).into_iter().filter_map(|at| self.record(at))
    }

    pub fn in_key_order(&self, after: Option<B256>) -> impl Iterator<Item = &Record> {
        let from = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.by_key.range((from, Bound::Unbounded)).filter_map(|(_, at)| self.record(*at))
    }

    pub fn record(&self, at: u32) -> Option<&Record> {
        self.entries.get(at as usize)?.as_ref()
    }

    pub fn has_several_rows(&self, record: &Record) -> bool {
        self.has_passages
            && self.by_key.get(&record.key).is_some_and(|at| self.rows_of(*at).len() > 1)
    }

    fn rows_of(&self, at: u32) -> Range<u32> {
        at.checked_sub(1).map_or(0, |before| self.row_ends[before as usize])
            ..self.row_ends[at as usize]
    }

    fn add(&mut self, record: Record, vectors: Vec<Vector>) {
        self.has_passages |= vectors.len() != 1;
        let row_end = vectors.into_iter().map(|vector| self.index.push(vector) + 1).max();
        let at = self.entries.len() as u32;
        self.row_ends.push(row_end.or(self.row_ends.last().copied()).unwrap_or(0));
        self.live.insert(at);
        self.by_key.insert(record.key, at);
        if record.expires_at != NEVER {
            self.expiries.insert((record.expires_at, record.key));
        }
        self.postings.add(at, &record);
        self.timeline.get_mut().into_iter().for_each(|timeline| timeline.add(at, &record));
        self.entries.push(Some(record));
    }

    fn remove(&mut self, key: B256) {
        let Some(at) = self.by_key.remove(&key) else { return };
        let Some(record) = self.entries[at as usize].take() else { return };
        self.live.remove(at);
        self.expiries.remove(&(record.expires_at, key));
        self.postings.remove(at, &record);
        self.timeline.get_mut().into_iter().for_each(|timeline| timeline.remove(at, &record));
        self.words.iter_mut().for_each(|words| words.remove(at));
        self.rows_of(at).for_each(|row| self.index.remove(row));
    }
}
