//! A collection in memory, for filters and searches. It can always be rebuilt from the store.

mod cache;
mod nearest;
mod postings;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};

use alloy_primitives::B256;
use roaring::RoaringBitmap;
use sovr_home::store::StoreResult;
use sovr_index::{Index, Vector};

pub(crate) use self::cache::{Views, exclusive};
pub(crate) use self::nearest::Nearest;
use self::postings::Postings;
use crate::collection::NEVER;
use crate::filter::Filter;
use crate::store::{Desk, Record, Shelf};

/// Dead rows below this number are not worth a rebuild.
const TOLERATED_WASTE: u64 = 10_000;

#[derive(Default)]
pub(crate) struct View {
    /// The collection, change and block that it reflects.
    shelf: i64,
    changes: i64,
    block: u64,
    /// The latest change when it began to load. It holds nothing that was deleted before.
    begun_at: i64,
    /// In the order of their rows. A change adds a new entry, and empties the old.
    entries: Vec<Option<Record>>,
    /// For each entry, where its rows of the index end.
    row_ends: Vec<u32>,
    live: RoaringBitmap,
    by_key: BTreeMap<B256, u32>,
    expiries: BTreeSet<(u64, B256)>,
    postings: Postings,
    index: Index,
    /// Whether the approximate index has every row.
    is_settled: bool,
    /// The live rows when its lists were made, if they were.
    listed_rows: Option<u64>,
}

impl View {
    fn reflects(&self, shelf: &Shelf) -> bool {
        (self.shelf, self.changes) == (shelf.id, shelf.changes)
            && self.is_settled
            && self.block <= shelf.block
            && self.expiries.first().is_none_or(|(at, _)| *at > shelf.block)
    }

    /// If its call is cancelled, the next one goes on from there.
    pub fn catch_up(&mut self, desk: &Desk, shelf: &Shelf) -> StoreResult<()> {
        let can_follow = self.shelf == shelf.id
            && (shelf.forgotten..=shelf.changes).contains(&self.changes.max(self.begun_at))
            && self.block <= shelf.block;
        // A renewal sheds dead rows long before this, unless nothing is reading.
        if !can_follow || self.is_wasteful(4) {
            let index = match shelf.definition.index.method.as_str() {
                "hnsw" => Index::approximate_by(shelf.definition.metric()?),
                _ => Index::default(),
            };
            *self = Self { shelf: shelf.id, begun_at: shelf.changes, index, ..Self::default() };
        }
        (self.is_settled, self.block) = (false, shelf.block);
        desk.changes(shelf, self.changes, |change, key, live| {
            self.changes = change;
            self.remove(key);
            let live = live.filter(|(record, _)| record.expires_at > shelf.block);
            live.into_iter().for_each(|(record, vectors)| self.add(record, vectors));
        })?;
        while let Some((_, key)) = self.expiries.first().filter(|(at, _)| *at <= shelf.block) {
            self.remove(*key);
        }
        self.changes = shelf.changes;
        Ok(())
    }

    /// Whether a view that was built afresh would be much smaller, or have better lists.
    fn is_worn(&self) -> bool {
        self.is_wasteful(1)
            || self.listed_rows.is_some_and(|then| self.index.live().len() > 2 * then)
    }

    fn is_wasteful(&self, times: u64) -> bool {
        let (all, live) = (self.row_ends.last().copied().unwrap_or(0), self.index.live().len());
        u64::from(all) - live > times * TOLERATED_WASTE.max(live)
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

    fn record(&self, at: u32) -> Option<&Record> {
        self.entries.get(at as usize)?.as_ref()
    }

    fn rows_of(&self, at: u32) -> Range<u32> {
        at.checked_sub(1).map_or(0, |before| self.row_ends[before as usize])
            ..self.row_ends[at as usize]
    }

    fn add(&mut self, record: Record, vectors: Vec<Vector>) {
        let Some(last_row) = vectors.into_iter().map(|vector| self.index.push(vector)).max() else {
            return;
        };
        let at = self.entries.len() as u32;
        self.row_ends.push(last_row + 1);
        self.live.insert(at);
        self.by_key.insert(record.key, at);
        if record.expires_at != NEVER {
            self.expiries.insert((record.expires_at, record.key));
        }
        self.postings.add(at, &record);
        self.entries.push(Some(record));
    }

    fn remove(&mut self, key: B256) {
        let Some(at) = self.by_key.remove(&key) else { return };
        let Some(record) = self.entries[at as usize].take() else { return };
        self.live.remove(at);
        self.expiries.remove(&(record.expires_at, key));
        self.postings.remove(at, &record);
        self.rows_of(at).for_each(|row| self.index.remove(row));
    }
}
