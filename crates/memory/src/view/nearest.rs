//! From the index's nearest rows to the nearest entities.

use roaring::RoaringBitmap;
use sovr_index::{SearchOptions, Selection, Strategy};

use super::View;
use crate::query::Query;
use crate::store::Record;

pub(crate) struct Nearest<'a> {
    /// By distance and then key. An entity with several passages is as near as its nearest.
    pub found: Vec<(&'a Record, f32)>,
    /// How many entities there were to choose from.
    pub candidates: usize,
    pub strategy: Strategy,
}

impl View {
    pub fn nearest(&self, query: &Query) -> Nearest<'_> {
        let (count, metric, effort) = (query.offset + query.k, query.metric, query.effort);
        let matching = query.filter.as_ref().map(|filter| self.entries_matching(filter));
        let candidates = matching.as_ref().map_or(self.len(), |entries| entries.len() as usize);
        let among =
            matching.filter(|_| candidates < self.len()).map(|entries| self.selection(&entries));
        let mut wanted = if self.has_passages() { 2 * count + 8 } else { count + 1 };
        loop {
            let options = SearchOptions { metric, count: wanted, among: among.as_ref(), effort };
            let (neighbours, strategy) = self.index.search(&query.vector, options);
            let mut seen = RoaringBitmap::new();
            let owned = neighbours.iter().map(|near| (self.entry_of(near.row), near.distance));
            let distinct = owned.filter(|(at, _)| seen.insert(*at));
            let mut found = Vec::from_iter(
                distinct.filter_map(|(at, distance)| Some((self.record(at)?, distance))),
            );
            found.sort_by(|a, b| a.1.total_cmp(&b.1).then_with(|| a.0.key.cmp(&b.0.key)));
            found.truncate(count);
            // A row that was not fetched may tie with the last one that was.
            let horizon = neighbours.last().map(|near| near.distance);
            let is_complete =
                found.len() == count && found.last().map(|(_, distance)| *distance) < horizon;
            if is_complete || neighbours.len() < wanted {
                return Nearest { found, candidates, strategy };
            }
            wanted *= 8;
        }
    }

    /// Without passages, an entry and its row have the same number.
    fn has_passages(&self) -> bool {
        self.row_ends.last().is_some_and(|end| *end as usize > self.entries.len())
    }

    fn entry_of(&self, row: u32) -> u32 {
        if self.has_passages() {
            self.row_ends.partition_point(|end| *end <= row) as u32
        } else {
            row
        }
    }

    fn selection(&self, entries: &RoaringBitmap) -> Selection {
        let mut rows = Vec::with_capacity(entries.len() as usize);
        match self.has_passages() {
            true => entries.iter().for_each(|at| rows.extend(self.rows_of(at))),
            false => entries.iter().for_each(|at| rows.push(at)),
        }
        Selection::new(rows)
    }
}
