//! The approximate index. `space` and `codes` turn vectors into bytes, `clusters` and `list` group
//! them, and `search` picks the few rows that are worth an exact distance.

mod clusters;
mod codes;
mod layout;
mod list;
mod search;
mod space;

use std::collections::HashMap;

use pulp::Arch;
use rayon::prelude::*;
use roaring::RoaringBitmap;

use self::clusters::Clusters;
use self::codes::{Code, Codes};
pub use self::layout::Layout;
use self::space::Space;
use crate::dense::{Dense, Element};
use crate::kernels::Kernels;
use crate::simd::vectorised;
use crate::{Lists, Metric, Selection, Strategy};

/// Up to here, scanning bytes is about as quick as reading lists, and misses less.
const SCANNED_ROWS: usize = 8192;
/// With fewer dimensions, byte codes are too coarse to tell neighbouring lists apart.
const MIN_LISTED_DIMENSIONS: usize = 16;

pub(crate) struct Approximate {
    arch: Arch,
    kernels: Kernels,
    space: Space,
    /// By row.
    codes: Codes,
    /// The live rows that are searched by their byte codes.
    placed: RoaringBitmap,
    /// Live rows that are zero, or too long or short for a code. They are always compared exactly.
    unplaced: RoaringBitmap,
    clusters: Clusters,
}

impl Approximate {
    /// Indexes the `live` rows, on all cores. A saved layout is used if it has at least half of them.
    pub fn build<T: Element>(
        arch: Arch,
        kernels: Kernels,
        metric: Metric,
        rows: &Dense<T>,
        live: &RoaringBitmap,
        saved: Option<Layout>,
    ) -> (Self, Option<Lists>) {
        let is_listed = Self::needs_lists(rows, live);
        let origin = saved
            .as_ref()
            .map_or_else(|| origin_of(metric, rows, live), |saved| saved.origin.clone());
        let space = Space::new(metric, origin);
        let (codes, clusters) =
            (Codes::new(space.width()), Clusters::around(Codes::new(space.width())));
        let (placed, unplaced) = Default::default();
        let mut built = Self { arch, kernels, space, codes, placed, unplaced, clusters };
        let (all, mut lists) = (built.encode(rows, live), None);
        if is_listed && all.len() > SCANNED_ROWS / 2 {
            let is_known = |saved: &Layout, row: &u32| saved.lists.contains_key(&built.hash(*row));
            let fits = |saved: &Layout| {
                2 * all.iter().filter(|row| is_known(saved, row)).count() >= all.len()
            };
            let mut known = HashMap::new();
            match saved.filter(fits) {
                Some(saved) => {
                    (built.clusters, known) = (Clusters::around(saved.centres), saved.lists);
                    lists = Some(Lists::Restored);
                }
                None => {
                    built.train();
                    lists = Some(Lists::Trained);
                }
            }
            built.assign(&all, |index, row| known.get(&index.hash(row)).copied());
            built.rebalance();
        }
        (built, lists)
    }

    pub fn needs_lists<T: Element>(rows: &Dense<T>, live: &RoaringBitmap) -> bool {
        live.len() as usize > SCANNED_ROWS && rows.dimensions() >= MIN_LISTED_DIMENSIONS
    }

    pub fn has_lists(&self) -> bool {
        !self.clusters.in_use.is_empty()
    }

    /// The rows from this number on are not indexed yet.
    pub fn len(&self) -> u32 {
        self.codes.len()
    }

    pub fn catch_up<T: Element>(&mut self, rows: &Dense<T>, live: &RoaringBitmap) {
        let new = self.encode(rows, live);
        if self.has_lists() {
            self.assign(&new, |_, _| None);
            self.rebalance();
        }
    }

    pub fn remove(&mut self, row: u32) {
        self.unplaced.remove(row);
        if self.placed.remove(row) && self.has_lists() {
            self.clusters.lists[self.clusters.list_of[row as usize] as usize].remove(row);
        }
    }

    /// Live rows among which the nearest `count` very likely are. `None` if all must be compared.
    pub fn candidates(
        &self,
        query: &[f32],
        square: f64,
        count: usize,
        among: Option<&Selection>,
        effort: usize,
    ) -> Option<(Vec<u32>, Strategy)> {
        let factor = Space::factor(self.space.metric, square)?;
        let (mut rows, strategy) = vectorised(
            self.arch,
            #[inline(always)]
            || self.shortlist(&self.space.place(query, factor, true), count, among, effort),
        );
        rows.extend(
            self.unplaced.iter().filter(|row| among.is_none_or(|among| among.contains(*row))),
        );
        Some((rows, strategy))
    }

    /// Up to this many matching rows are scanned as bytes. It grows with the collection, because
    /// under a filter, more lists must be read the larger that is.
    fn scan_limit(&self) -> usize {
        SCANNED_ROWS.max(self.placed.len() as usize / 50)
    }

    /// Encodes the new rows, and returns those that got a usable code.
    fn encode<T: Element>(&mut self, rows: &Dense<T>, live: &RoaringBitmap) -> Vec<u32> {
        let (first, blank) = (self.len(), Code::of(&vec![0.0; self.space.width()]));
        self.codes.reserve((rows.len() - first) as usize);
        for some in Vec::from_iter(first..rows.len()).chunks(4096) {
            let code = |row: &u32| {
                let factor = Space::factor(self.space.metric, rows.square(*row))
                    .filter(|_| live.contains(*row))?;
                Some(vectorised(
                    self.arch,
                    #[inline(always)]
                    || {
                        Code::of(&self.space.place(
                            T::widen(rows.row(*row), &mut Vec::new()),
                            factor,
                            false,
                        ))
                    },
                ))
            };
            let codes: Vec<_> = some.par_iter().with_min_len(256).map(code).collect();
            for (row, code) in some.iter().zip(codes) {
                self.codes.push(code.as_ref().unwrap_or(&blank));
                if live.contains(*row) {
                    if code.is_some() { &mut self.placed } else { &mut self.unplaced }.insert(*row);
                }
            }
        }
        self.placed.range(first..).collect()
    }
}

/// A median in each dimension, so that one enormous row does not draw it away from all the others.
fn origin_of<T: Element>(metric: Metric, rows: &Dense<T>, live: &RoaringBitmap) -> Vec<f32> {
    let scaled = |row| {
        let factor = Space::factor(metric, rows.square(row))?;
        Some(Vec::from_iter(
            T::widen(rows.row(row), &mut Vec::new()).iter().map(|value| value * factor),
        ))
    };
    let sample =
        Vec::from_iter(live.iter().step_by(live.len() as usize / 512 + 1).filter_map(scaled));
    let median = |at: usize| {
        let mut values = Vec::from_iter(sample.iter().map(|row| row[at]));
        if values.is_empty() {
            0.0
        } else {
            *values.select_nth_unstable_by(sample.len() / 2, f32::total_cmp).1
        }
    };
    (0..rows.dimensions()).map(median).collect()
}
