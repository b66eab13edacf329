//! From the index's nearest rows to the nearest entities.

use roaring::RoaringBitmap;
use sovr_index::{SearchOptions, Selection, Strategy, Vector};

use super::View;
use crate::query::Query;
use crate::store::Record;

impl View {
    /// By distance and then key. An entity with several passages is as near as its nearest.
    pub fn nearest(
        &self,
        query: &Query,
        vector: &Vector,
        among: Option<&RoaringBitmap>,
    ) -> (Vec<(&Record, f32)>, Strategy) {
        let (count, metric, effort) = (query.offset + query.k, query.metric, query.effort);
        let among = among.filter(|it| it.len() < self.live.len()).map(|it| self.selection(it));
        let mut wanted = if self.has_passages { 2 * count + 8 } else { count + 1 };
        loop {
            let options = SearchOptions { metric, count: wanted, among: among.as_ref(), effort };
            let (neighbours, strategy) = self.index.search(vector, options);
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
                return (found, strategy);
            }
            wanted *= 8;
        }
    }

    pub(super) fn entry_of(&self, row: u32) -> u32 {
        if self.has_passages {
            self.row_ends.partition_point(|end| *end <= row) as u32
        } else {
            row
        }
    }

    pub(super) fn selection(&self, entries: &RoaringBitmap) -> Selection {
        let mut rows = Vec::with_capacity(entries.len() as usize);
        match self.has_passages {
            true => entries.iter().for_each(|at| rows.extend(self.rows_of(at))),
            false => entries.iter().for_each(|at| rows.push(at)),
        }
        Selection::new(rows)
    }
}
