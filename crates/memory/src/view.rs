//! A collection in memory, for filters and searches. It can always be rebuilt from the store.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};

use alloy_primitives::B256;
use roaring::RoaringBitmap;
use sovr_home::store::StoreResult;
use sovr_index::{Index, Metric, Vector};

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
    /// In the order of their rows. A change adds a new entry, and empties the old.
    entries: Vec<Option<Entry>>,
    by_key: BTreeMap<B256, usize>,
    expiries: BTreeSet<(u64, B256)>,
    index: Index,
    /// For each of the index's rows, its entry.
    owners: Vec<u32>,
    live_rows: RoaringBitmap,
}

struct Entry {
    record: Record,
    rows: Range<u32>,
}

impl View {
    pub fn reflects(&self, shelf: &Shelf) -> bool {
        (self.shelf, self.changes) == (shelf.id, shelf.changes)
            && self.block <= shelf.block
            && self.expiries.first().is_none_or(|(at, _)| *at > shelf.block)
    }

    pub fn catch_up(&mut self, desk: &Desk, shelf: &Shelf) -> StoreResult<()> {
        let waste = self.owners.len() as u64 - self.live_rows.len();
        let can_follow = self.shelf == shelf.id
            && (shelf.forgotten..=shelf.changes).contains(&self.changes)
            && self.block <= shelf.block;
        if !can_follow || waste > TOLERATED_WASTE.max(self.live_rows.len()) {
            *self = Self { shelf: shelf.id, ..Self::default() };
        }
        desk.changes(shelf, self.changes, |key, live| {
            self.remove(key);
            live.into_iter().for_each(|(record, vectors)| self.add(record, vectors));
        })?;
        while let Some((_, key)) = self.expiries.first().filter(|(at, _)| *at <= shelf.block) {
            self.remove(*key);
        }
        (self.changes, self.block) = (shelf.changes, shelf.block);
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn matching(&self, filter: &Filter) -> impl Iterator<Item = &Record> {
        self.entries
            .iter()
            .flatten()
            .map(|entry| &entry.record)
            .filter(|record| filter.matches(record))
    }

    pub fn in_key_order(&self, after: Option<B256>) -> impl Iterator<Item = &Record> {
        let from = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.by_key.range((from, Bound::Unbounded)).filter_map(|(_, at)| self.record(*at))
    }

    /// The `count` nearest entities, by distance and then key, and how many there were to choose
    /// from. An entity with several passages is as near as its nearest.
    pub fn nearest(
        &self,
        query: &Vector,
        metric: Metric,
        count: usize,
        filter: Option<&Filter>,
    ) -> (Vec<(&Record, f32)>, usize) {
        let filtered = filter.map(|filter| self.rows_matching(filter));
        let (rows, candidates) =
            filtered.as_ref().map_or((&self.live_rows, self.len()), |(rows, count)| (rows, *count));
        let mut wanted = 2 * count + 8;
        loop {
            let neighbours = self.index.nearest(query, metric, wanted, rows);
            let mut seen = RoaringBitmap::new();
            let owned =
                neighbours.iter().map(|near| (self.owners[near.row as usize], near.distance));
            let distinct = owned.filter(|(owner, _)| seen.insert(*owner));
            let mut found: Vec<_> = distinct
                .filter_map(|(owner, distance)| Some((self.record(owner as usize)?, distance)))
                .collect();
            found.sort_by(|a, b| a.1.total_cmp(&b.1).then(a.0.key.cmp(&b.0.key)));
            found.truncate(count);
            // A row that was not fetched may tie with the last one that was.
            let horizon = neighbours.last().map(|near| near.distance);
            let settled =
                found.len() == count && found.last().map(|(_, distance)| *distance) < horizon;
            if settled || neighbours.len() < wanted {
                return (found, candidates);
            }
            wanted *= 16;
        }
    }

    fn rows_matching(&self, filter: &Filter) -> (RoaringBitmap, usize) {
        let mut count = 0;
        let matching = self.entries.iter().flatten().filter(|entry| filter.matches(&entry.record));
        (matching.inspect(|_| count += 1).flat_map(|entry| entry.rows.clone()).collect(), count)
    }

    fn record(&self, at: usize) -> Option<&Record> {
        Some(&self.entries.get(at)?.as_ref()?.record)
    }

    fn add(&mut self, record: Record, vectors: Vec<Vector>) {
        let (at, first_row) = (self.entries.len(), self.owners.len() as u32);
        for vector in vectors {
            self.live_rows.insert(self.index.push(vector));
            self.owners.push(at as u32);
        }
        self.by_key.insert(record.key, at);
        if record.expires_at != NEVER {
            self.expiries.insert((record.expires_at, record.key));
        }
        self.entries.push(Some(Entry { record, rows: first_row..self.owners.len() as u32 }));
    }

    fn remove(&mut self, key: B256) {
        if let Some(Entry { record, rows }) =
            self.by_key.remove(&key).and_then(|at| self.entries[at].take())
        {
            self.expiries.remove(&(record.expires_at, key));
            self.live_rows.remove_range(rows);
        }
    }
}
