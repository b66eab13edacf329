//! Rows of `f32` or `f16`, end to end.

use std::array;

use half::f16;
use half::slice::HalfFloatSliceExt;
use pulp::Arch;

use crate::Metric;
use crate::best::Best;
use crate::simd::{self, GROUP};
use crate::sums::{Term, distance};

/// An `f32` sum of products below this may have lost terms to underflow.
const TINY: f64 = 1e-30;

#[derive(Default)]
pub(crate) struct Dense<T> {
    dimensions: usize,
    values: Vec<T>,
    squared_norms: Vec<f64>,
}

pub(crate) trait Element: Copy + Sync {
    fn widen<'a>(values: &'a [Self], scratch: &'a mut Vec<f32>) -> &'a [f32];
}

impl<T: Element> Dense<T> {
    pub fn push(&mut self, arch: Arch, values: &[T]) -> u32 {
        self.dimensions = values.len();
        self.values.extend_from_slice(values);
        self.squared_norms.push(squared_norm(arch, T::widen(values, &mut Vec::new())));
        self.squared_norms.len() as u32 - 1
    }

    pub fn scan(&self, arch: Arch, query: &[T], metric: Metric, rows: &[u32], best: &mut Best) {
        let query = T::widen(query, &mut Vec::new()).to_vec();
        let (term, query_square) = (Term::of(metric), squared_norm(arch, &query));
        let mut scratch: [Vec<f32>; GROUP] = Default::default();
        // A group takes one row from each stretch of the list: processors prefetch several
        // distant streams faster than one.
        let stretch = rows.len().div_ceil(GROUP);
        for step in 0..stretch {
            let places: [usize; GROUP] = array::from_fn(|lane| lane * stretch + step);
            let mut group = [query.as_slice(); GROUP];
            for ((values, scratch), place) in group.iter_mut().zip(&mut scratch).zip(places) {
                if let Some(row) = rows.get(place) {
                    *values = T::widen(self.row(*row), scratch);
                }
            }
            let sums = simd::sums(arch, term, &query, group);
            for ((sum, values), place) in sums.into_iter().zip(group).zip(places) {
                let Some(&row) = rows.get(place) else { break };
                let squares = match metric {
                    Metric::Cosine => query_square * self.squared_norms[row as usize],
                    _ => 0.0,
                };
                let mut sum = f64::from(sum);
                if !is_reliable(metric, sum, squares) {
                    sum = term.wide_sum(&query, values);
                }
                best.offer(row, distance(metric, sum, squares));
            }
        }
    }

    pub fn len(&self) -> u32 {
        self.squared_norms.len() as u32
    }

    pub fn dimensions(&self) -> usize {
        self.dimensions
    }

    pub fn square(&self, row: u32) -> f64 {
        self.squared_norms[row as usize]
    }

    pub fn row(&self, row: u32) -> &[T] {
        &self.values[row as usize * self.dimensions..][..self.dimensions]
    }
}

impl Element for f32 {
    fn widen<'a>(values: &'a [Self], _: &'a mut Vec<f32>) -> &'a [f32] {
        values
    }
}

impl Element for f16 {
    fn widen<'a>(values: &'a [Self], scratch: &'a mut Vec<f32>) -> &'a [f32] {
        scratch.resize(values.len(), 0.0);
        values.convert_to_f32_slice(scratch);
        scratch
    }
}

/// Rounded as a scan's dot product is, so that a vector's cosine distance to itself is 0.
pub(crate) fn squared_norm(arch: Arch, values: &[f32]) -> f64 {
    let [sum] = simd::sums(arch, Term::Product, values, [values]).map(f64::from);
    if sum.is_finite() && sum >= TINY { sum } else { Term::Product.wide_sum(values, values) }
}

/// Whether an `f32` sum neither overflowed, nor underflowed by enough to change the distance.
fn is_reliable(metric: Metric, sum: f64, squares: f64) -> bool {
    sum.is_finite()
        && match metric {
            Metric::L2 => sum >= TINY,
            Metric::Cosine => squares >= TINY * TINY || squares == 0.0,
            _ => true,
        }
}
