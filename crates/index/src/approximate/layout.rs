//! The result of training, as bytes, so that a restart need not train again.
//!
//! Little-endian `u32`s: the version, the dimensions and the number of centres. Then the origin and the
//! centres as `f32`, and for each row a hash of its code and its list. Rows are numbered afresh at a
//! restart, and a stale or wrong entry can only put a row in a less fitting list.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};

use super::Approximate;
use super::codes::{Code, Codes};
use crate::kernels::LINE;

const VERSION: u32 = 1;

/// A saved arrangement of rows in lists.
pub struct Layout {
    pub(super) origin: Vec<f32>,
    pub(super) centres: Codes,
    pub(super) lists: HashMap<u64, u32>,
    /// The number of rows, which exceeds that of hashes if some rows were equal.
    rows: u64,
}

impl Layout {
    pub(crate) fn suits(&self, dimensions: usize, rows: u64) -> bool {
        self.origin.len() == dimensions && self.rows >= rows / 2
    }

    pub fn read(bytes: &[u8]) -> Option<Self> {
        let words = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes));
        let [VERSION, dimensions @ 1..=u32::MAX, count @ 1..=u32::MAX, ref rest @ ..] = words[..]
        else {
            return None;
        };
        let width = (dimensions as usize).next_multiple_of(LINE);
        let (origin, rest) = rest.split_at_checked(dimensions as usize)?;
        let (points, rows) = rest.split_at_checked(width.checked_mul(count as usize)?)?;
        let floats = |words: &[u32]| -> Option<Vec<f32>> {
            words
                .iter()
                .map(|word| Some(f32::from_bits(*word)).filter(|it| it.abs() < 1e13))
                .collect()
        };
        let mut centres = Codes::new(width);
        floats(points)?.chunks(width).for_each(|point| centres.push(&Code::of(point)));
        let entry = |&[low, high, list]: &[u32; 3]| {
            (list < count).then_some((u64::from(high) << 32 | u64::from(low), list))
        };
        Some(Self {
            origin: floats(origin)?,
            rows: rows.len() as u64 / 3,
            centres,
            lists: rows.as_chunks().0.iter().map(entry).collect::<Option<_>>()?,
        })
    }
}

impl Approximate {
    pub fn layout(&self) -> Vec<u8> {
        let clusters = &self.clusters;
        let mut words = vec![VERSION, self.space.origin.len() as u32, clusters.in_use.len() as u32];
        let centres = clusters.in_use.iter().flat_map(|at| clusters.centres.point(*at));
        words.extend(self.space.origin.iter().copied().chain(centres).map(f32::to_bits));
        for (list, at) in (0..).zip(&clusters.in_use) {
            let hashes = clusters.lists[*at as usize].rows.iter().map(|row| self.hash(*row));
            words.extend(hashes.flat_map(|hash| [hash as u32, (hash >> 32) as u32, list]));
        }
        words.into_iter().flat_map(u32::to_le_bytes).collect()
    }

    pub(super) fn hash(&self, row: u32) -> u64 {
        let mut hasher = DefaultHasher::new();
        hasher.write(bytemuck::cast_slice(&self.codes.lines(row)[0].0));
        hasher.write_u32(self.codes.sizes[row as usize].square.to_bits());
        hasher.finish()
    }
}
