//! Vectors, distances and nearest-neighbour search. It stores nothing on disk.

mod approximate;
mod best;
mod bits;
#[cfg(test)]
mod churn;
mod dense;
mod kernels;
mod passages;
#[cfg(test)]
mod scalar;
mod selection;
mod simd;
mod sparse;
mod sums;
#[cfg(test)]
mod tests;
mod vector;

use half::f16;
use pulp::Arch;
use roaring::RoaringBitmap;
pub use vector::{Metric, Vector};

use crate::approximate::Approximate;
pub use crate::approximate::Layout;
use crate::best::Best;
use crate::bits::Bits;
use crate::dense::{Dense, Element, squared_norm};
pub use crate::kernels::products;
use crate::kernels::{Kernels, prefetch};
pub use crate::passages::{LEAD_WEIGHT, Similarity, cosine};
pub use crate::selection::Selection;
use crate::sparse::Sparse;

/// Vectors of one type and dimension, in rows that are numbered as they are added.
#[derive(Default)]
pub struct Index {
    arch: Arch,
    // Only one of these ever has rows.
    singles: Dense<f32>,
    halves: Dense<f16>,
    bits: Bits,
    sparse: Sparse,
    kernels: Kernels,
    live: RoaringBitmap,
    /// The metric of the approximate index. A search by any other is exact.
    approximate_by: Option<Metric>,
    approximate: Option<Approximate>,
}

/// What a search asks for.
#[derive(Clone, Copy)]
pub struct SearchOptions<'a> {
    pub metric: Metric,
    pub count: usize,
    /// `None` for every live row.
    pub among: Option<&'a Selection>,
    /// How much of the approximate index to read, like HNSW's `ef`. `None` for an exact search.
    pub effort: Option<usize>,
}

/// How the candidates were chosen. Their distances are always computed exactly.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    /// Every row was a candidate.
    Exact,
    /// By a scan of all rows at one byte a dimension.
    Bytes,
    /// By sign bits, in the inverted lists nearest to the query.
    Lists,
}

/// Whether new inverted lists came from k-means or from a saved [`Layout`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lists {
    Trained,
    Restored,
}

/// Up to this many matching rows are compared exactly, without the approximate index.
const FEW_ROWS: u64 = 128;
/// How many candidates are prefetched, since they lie far apart in memory.
const PREFETCHED_ROWS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Neighbour {
    pub row: u32,
    pub distance: f32,
}

impl Index {
    /// Only dense vectors, and cosine, inner product and L2, are ever searched approximately.
    pub fn approximate_by(metric: Metric) -> Self {
        let is_suited = matches!(metric, Metric::Cosine | Metric::InnerProduct | Metric::L2);
        Self { approximate_by: is_suited.then_some(metric), ..Self::default() }
    }

    /// For measuring a processor without AVX-512 on one that has it.
    #[cfg(target_arch = "x86_64")]
    pub fn with_only_avx2(self) -> Option<Self> {
        let kernels = Kernels::available().into_iter().find(|it| it.name() == "avx2")?;
        Some(Self { arch: Arch::V3(pulp::x86::V3::try_new()?), kernels, ..self })
    }

    /// Gives the new row's number. The caller has checked the type and the dimension.
    pub fn push(&mut self, vector: Vector) -> u32 {
        let row = match vector {
            Vector::F32(values) => self.singles.push(self.arch, &values),
            Vector::F16(values) => self.halves.push(self.arch, &values),
            Vector::Bits { bytes, .. } => self.bits.push(&bytes),
            Vector::Sparse { indices, values, .. } => self.sparse.push(&indices, &values),
        };
        self.live.insert(row);
        row
    }

    pub fn remove(&mut self, row: u32) {
        self.live.remove(row);
        self.approximate.iter_mut().for_each(|index| index.remove(row));
    }

    pub fn live(&self) -> &RoaringBitmap {
        &self.live
    }

    /// Adds new rows to the approximate index; until then, searches are exact. If it has to make
    /// new lists, it calls `saved` for a layout to start from, and says where they came from.
    pub fn update(&mut self, saved: impl FnOnce() -> Option<Layout>) -> Option<Lists> {
        let Self { arch, kernels, live, approximate, singles, halves, .. } = self;
        match self.approximate_by {
            Some(by) if singles.len() > 0 => {
                update(approximate, (*arch, *kernels, by), singles, live, saved)
            }
            Some(by) if halves.len() > 0 => {
                update(approximate, (*arch, *kernels, by), halves, live, saved)
            }
            _ => None,
        }
    }

    /// The bytes of a [`Layout`], if there are lists.
    pub fn layout(&self) -> Option<Vec<u8>> {
        self.approximate.as_ref().filter(|index| index.has_lists()).map(Approximate::layout)
    }

    /// As many rows as are wanted and match, with exact distances.
    pub fn search(&self, query: &Vector, options: SearchOptions) -> (Vec<Neighbour>, Strategy) {
        let found = match query {
            Vector::F32(values) => self.search_in(&self.singles, values, options),
            Vector::F16(values) => self.search_in(&self.halves, values, options),
            Vector::Bits { .. } | Vector::Sparse { .. } => None,
        };
        found.unwrap_or_else(|| {
            let among = options.among.map(Selection::bitmap);
            let rows = among.as_ref().unwrap_or(&self.live);
            (self.nearest(query, options.metric, options.count, rows), Strategy::Exact)
        })
    }

    fn search_in<T: Element>(
        &self,
        rows: &Dense<T>,
        query: &[T],
        options: SearchOptions,
    ) -> Option<(Vec<Neighbour>, Strategy)> {
        let (SearchOptions { metric, count, among, effort }, mut best) =
            (options, Best::new(options.count));
        let narrowed = || {
            let matches = among.map_or(self.live.len(), |among| among.rows.len() as u64);
            let is_worth_it = self.approximate_by == Some(metric) && matches > FEW_ROWS;
            let index = self.approximate.as_ref();
            let index = index.filter(|index| is_worth_it && index.len() == rows.len())?;
            let mut scratch = Vec::new();
            let query = T::widen(query, &mut scratch);
            index.candidates(query, squared_norm(self.arch, query), count, among, effort?)
        };
        let (chosen, strategy) =
            narrowed().or_else(|| Some((among?.rows.clone(), Strategy::Exact)))?;
        if strategy != Strategy::Exact {
            chosen.iter().take(PREFETCHED_ROWS).for_each(|row| prefetch(rows.row(*row)));
        }
        rows.scan(self.arch, query, metric, &chosen, &mut best);
        Some((best.into_sorted(), strategy))
    }

    /// The `count` nearest of `rows`, by distance and then row. No distance is NaN or infinite.
    pub fn nearest(
        &self,
        query: &Vector,
        metric: Metric,
        count: usize,
        rows: &RoaringBitmap,
    ) -> Vec<Neighbour> {
        let mut best = Best::new(count);
        let below = |end: u32| Vec::from_iter(rows.range(..end));
        match query {
            Vector::F32(values) => {
                self.singles.scan(self.arch, values, metric, &below(self.singles.len()), &mut best)
            }
            Vector::F16(values) => {
                self.halves.scan(self.arch, values, metric, &below(self.halves.len()), &mut best)
            }
            Vector::Bits { bytes, .. } => self.bits.scan(self.arch, bytes, metric, rows, &mut best),
            Vector::Sparse { indices, values, .. } => {
                self.sparse.scan((indices, values), metric, rows, &mut best);
            }
        }
        best.into_sorted()
    }
}

/// Rebuilds the index if the rows have doubled since the last update, or while they are few enough
/// for that to be cheap. Otherwise it only adds the new rows.
fn update<T: Element>(
    index: &mut Option<Approximate>,
    (arch, kernels, metric): (Arch, Kernels, Metric),
    rows: &Dense<T>,
    live: &RoaringBitmap,
    saved: impl FnOnce() -> Option<Layout>,
) -> Option<Lists> {
    let needs_lists = Approximate::needs_lists(rows, live);
    let is_outgrown = |index: &Approximate| match index.has_lists() {
        true => rows.len() / 2 > index.len(),
        false => {
            rows.len().ilog2() > index.len().ilog2()
                || (needs_lists && rows.len() / 1024 > index.len() / 1024)
        }
    };
    if let Some(index) = index.as_mut().filter(|index| !is_outgrown(index)) {
        index.catch_up(rows, live);
        return None;
    }
    *index = None;
    let saved = needs_lists.then(saved).flatten();
    let saved = saved.filter(|saved| saved.suits(rows.dimensions(), live.len()));
    let (built, lists) = Approximate::build(arch, kernels, metric, rows, live, saved);
    *index = Some(built);
    lists
}

/// The instruction set that distances use on this machine.
pub fn kernel() -> &'static str {
    match Arch::new() {
        #[cfg(target_arch = "x86_64")]
        Arch::V4(_) => "avx512",
        #[cfg(target_arch = "x86_64")]
        Arch::V3(_) => "avx2",
        #[cfg(target_arch = "aarch64")]
        Arch::Neon(_) => "neon",
        _ => "scalar",
    }
}
