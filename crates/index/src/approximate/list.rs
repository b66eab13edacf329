//! The rows around one centre. Each keeps only the signs of its offset from that centre.

use super::codes::rounded;
use super::space::dot;
use crate::kernels::{LANES, Signs, Tables};

/// The spacing of sixteen levels that suits normally distributed values, in standard deviations.
const LEVEL_STEP: f32 = 0.335;

#[derive(Default)]
pub(super) struct List {
    pub rows: Vec<u32>,
    /// For each block of [`LANES`] rows, all its words.
    pub signs: Vec<Signs>,
    pub terms: Vec<Terms>,
    /// A running mean of the rows' squared lengths.
    pub square: f32,
}

/// What turns a block's level sums into scores.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    scale: [f32; LANES],
    bias: [f32; LANES],
    ones: [f32; LANES],
}

/// A query at four bits a dimension.
pub(super) struct Levels {
    pub tables: Vec<Tables>,
    step: f32,
    /// The sum of the levels, each counted from the middle level.
    sum: f32,
}

impl List {
    /// With offset r from the centre c, the score of q is about q·c + s (q - c)·sign(r) + r·c - `penalty`.
    /// The scale s = |r|² / Σ|rᵢ| makes that exact when q is the point itself.
    #[inline(always)]
    pub fn push(&mut self, row: u32, point: &[f32], centre: &[f32], penalty: f32) {
        let (words, block, lane) =
            (point.len() / 32, self.rows.len() / LANES, self.rows.len() % LANES);
        if lane == 0 {
            self.signs.resize(self.signs.len() + words, Signs::default());
            self.terms.push(Terms {
                scale: [0.0; LANES],
                bias: [f32::NEG_INFINITY; LANES],
                ones: [0.0; LANES],
            });
        }
        let offset = Vec::from_iter(point.iter().zip(centre).map(|(a, b)| a - b));
        let signs = Vec::from_iter(offset.iter().map(|value| 1f32.copysign(*value)));
        let scale = dot(&offset, &offset) / dot(&offset, &signs).max(f32::MIN_POSITIVE);
        let mut ones = 0;
        for (word, values) in self.signs[block * words..].iter_mut().zip(signs.as_chunks::<32>().0)
        {
            let bits = (0..32).fold(0, |bits, at| bits | u32::from(values[at] > 0.0) << at);
            word.0.iter_mut().zip(bits.to_le_bytes()).for_each(|(bytes, byte)| bytes[lane] = byte);
            ones += bits.count_ones();
        }
        let terms = &mut self.terms[block];
        terms.bias[lane] = dot(centre, &offset) - scale * dot(centre, &signs) - penalty;
        (terms.scale[lane], terms.ones[lane]) = (scale, ones as f32);
        self.rows.push(row);
        self.square += (dot(point, point) - self.square) / self.rows.len() as f32;
    }

    /// The last row takes its place, so that a list never has gaps.
    pub fn remove(&mut self, row: u32) {
        let Some(at) = self.rows.iter().position(|held| *held == row) else { return };
        self.rows.swap_remove(at);
        let words = self.signs.len() / self.terms.len();
        let [(block, lane), (last_block, last_lane)] =
            [at, self.rows.len()].map(|at| (at / LANES, at % LANES));
        for word in 0..words {
            let last = self.signs[last_block * words + word].0;
            for (bytes, last) in self.signs[block * words + word].0.iter_mut().zip(last) {
                bytes[lane] = last[last_lane];
            }
        }
        let (last, terms) = (self.terms[last_block], &mut self.terms[block]);
        (terms.scale[lane], terms.bias[lane], terms.ones[lane]) =
            (last.scale[last_lane], last.bias[last_lane], last.ones[last_lane]);
        self.terms[last_block].bias[last_lane] = f32::NEG_INFINITY;
        if last_lane == 0 {
            self.terms.pop();
            self.signs.truncate(last_block * words);
        }
    }
}

impl Levels {
    #[inline(always)]
    pub fn of(point: &[f32]) -> Self {
        let step =
            (LEVEL_STEP * (dot(point, point) / point.len() as f32).sqrt()).max(f32::MIN_POSITIVE);
        let level = |value: &f32| rounded(value * step.recip() + 7.5).clamp(0, 15) as u8;
        let levels = Vec::from_iter(point.iter().map(level));
        let mut tables = vec![Tables::default(); point.len() / 32];
        for (tables, levels) in tables.iter_mut().zip(levels.as_chunks::<32>().0) {
            for (at, [low, high]) in levels.as_chunks().0.as_chunks().0.iter().enumerate() {
                (tables.low[at], tables.high[at]) = (subset_sums(*low), subset_sums(*high));
            }
        }
        let total: u32 = levels.iter().copied().map(u32::from).sum();
        Self { tables, step, sum: total as f32 - 7.5 * point.len() as f32 }
    }

    /// A lane without a row gets minus infinity.
    #[inline(always)]
    pub fn estimates(&self, terms: &Terms, sums: &[u32; LANES], on_centre: f32) -> [f32; LANES] {
        let mut scores = [0.0; LANES];
        for lane in 0..LANES {
            let on_signs =
                2.0 * sums[lane].cast_signed() as f32 - 15.0 * terms.ones[lane] - self.sum;
            scores[lane] =
                on_centre + terms.bias[lane] + terms.scale[lane] * (self.step * on_signs);
        }
        scores
    }
}

/// Entry n sums the levels whose bits are set in n. Multiplying makes eight entries at a time.
#[inline(always)]
fn subset_sums(levels: [u8; 4]) -> [u8; 16] {
    let [a, b, c, d] = levels.map(u64::from);
    let first = a * 0x0100_0100_0100_0100 + b * 0x0101_0000_0101_0000 + c * 0x0101_0101_0000_0000;
    (u128::from(first + d * 0x0101_0101_0101_0101) << 64 | u128::from(first)).to_le_bytes()
}
