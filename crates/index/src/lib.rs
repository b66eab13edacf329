//! Vectors, distances and nearest-neighbour search. It stores nothing on disk.

mod best;
mod bits;
mod dense;
#[cfg(test)]
mod scalar;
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

use crate::best::Best;
use crate::bits::Bits;
use crate::dense::Dense;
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
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Neighbour {
    pub row: u32,
    pub distance: f32,
}

impl Index {
    /// Gives the new row's number. The caller has checked the type and the dimension.
    pub fn push(&mut self, vector: Vector) -> u32 {
        match vector {
            Vector::F32(values) => self.singles.push(self.arch, &values),
            Vector::F16(values) => self.halves.push(self.arch, &values),
            Vector::Bits { bytes, .. } => self.bits.push(&bytes),
            Vector::Sparse { indices, values, .. } => self.sparse.push(&indices, &values),
        }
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
        match query {
            Vector::F32(values) => self.singles.scan(self.arch, values, metric, rows, &mut best),
            Vector::F16(values) => self.halves.scan(self.arch, values, metric, rows, &mut best),
            Vector::Bits { bytes, .. } => self.bits.scan(self.arch, bytes, metric, rows, &mut best),
            Vector::Sparse { indices, values, .. } => {
                self.sparse.scan((indices, values), metric, rows, &mut best);
            }
        }
        best.into_sorted()
    }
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
