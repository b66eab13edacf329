//! Products of byte matrices, for `sovr-encoder`. Every instruction set gives the same, exact sums.

#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::array::from_fn;

use bytemuck::{Pod, cast, cast_slice_mut};

use super::{LANES, LINE, Line};

/// The columns of a [`Panel`].
pub const PANEL_COLUMNS: usize = 64;

/// Some columns of a matrix, in strips of 16. A line has four weights from each column of its strip.
pub struct Panel {
    lines: Vec<Line>,
    column_sums: [i32; PANEL_COLUMNS],
}

/// One row's dot products with the columns of a [`Panel`].
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Sums(pub [i32; PANEL_COLUMNS]);

/// An instruction set. A value exists only if this processor has that set.
#[derive(Debug, Clone, Copy)]
pub struct Multiplier(Set);

#[derive(Debug, Clone, Copy)]
enum Set {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    AvxVnni,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Ssse3,
    #[cfg(target_arch = "aarch64")]
    NeonDot,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Portable,
}

impl Panel {
    /// The rows come in fours. No weight may be -128, and in each column the sum of an even row
    /// and the next must be within ±128: AVX2 and SSSE3 add their products in 16 bits.
    pub fn new(rows: &[[i8; PANEL_COLUMNS]]) -> Self {
        let mut lines = Vec::with_capacity(rows.len());
        for first in (0..PANEL_COLUMNS).step_by(LANES) {
            let line = |four: &[[i8; PANEL_COLUMNS]; 4]| {
                Line(cast(from_fn::<_, LANES, _>(|lane| four.map(|row| row[first + lane]))))
            };
            lines.extend(rows.as_chunks().0.iter().map(line));
        }
        let mut column_sums = [0; PANEL_COLUMNS];
        for row in rows {
            column_sums.iter_mut().zip(row).for_each(|(sum, weight)| *sum += i32::from(*weight));
        }
        Self { lines, column_sums }
    }

    pub fn column_sums(&self) -> &[i32; PANEL_COLUMNS] {
        &self.column_sums
    }
}

impl Multiplier {
    /// Fastest first.
    pub fn available() -> Vec<Self> {
        let sets = [
            #[cfg(target_arch = "x86_64")]
            super::x86::has_avx512().then_some(Set::Avx512),
            #[cfg(target_arch = "x86_64")]
            is_x86_feature_detected!("avxvnni").then_some(Set::AvxVnni),
            #[cfg(target_arch = "x86_64")]
            is_x86_feature_detected!("avx2").then_some(Set::Avx2),
            #[cfg(target_arch = "x86_64")]
            is_x86_feature_detected!("ssse3").then_some(Set::Ssse3),
            #[cfg(target_arch = "aarch64")]
            std::arch::is_aarch64_feature_detected!("dotprod").then_some(Set::NeonDot),
            #[cfg(target_arch = "aarch64")]
            std::arch::is_aarch64_feature_detected!("neon").then_some(Set::Neon),
            Some(Set::Portable),
        ];
        sets.into_iter().flatten().map(Self).collect()
    }

    /// Multiplies `rows`, which lie end to end, by the panel. There is one row for each of `sums`.
    pub fn multiply(self, rows: &[u8], panel: &Panel, sums: &mut [Sums]) {
        let (rows, lines) = (rows.as_chunks().0, &panel.lines[..]);
        match self.0 {
            // SAFETY: `available` found these instructions.
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => unsafe { x86::multiply_512(rows, lines, sums) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Set::AvxVnni => unsafe { x86::multiply_vnni_256(rows, lines, sums) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => unsafe { x86::multiply_256(rows, lines, sums) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Set::Ssse3 => unsafe { x86::multiply_128(rows, lines, sums) },
            // SAFETY: `available` found these instructions.
            #[cfg(target_arch = "aarch64")]
            Set::NeonDot => unsafe { neon::multiply_by_dots(rows, panel, sums) },
            // SAFETY: as above.
            #[cfg(target_arch = "aarch64")]
            Set::Neon => unsafe { neon::multiply(rows, panel, sums) },
            Set::Portable => {
                in_tiles::<[i32; LANES], 2, 1>(rows, lines, sums, |totals, four, line| {
                    let columns: [[i8; 4]; LANES] = cast(line);
                    let product = |(a, b): (u8, i8)| i32::from(i16::from(a) * i16::from(b));
                    from_fn(|at| {
                        totals[at] + four.into_iter().zip(columns[at]).map(product).sum::<i32>()
                    })
                })
            }
        }
    }
}

impl Default for Multiplier {
    fn default() -> Self {
        Self::available()[0]
    }
}

/// `V` holds a strip's 16 totals, and `add` adds to them the products of four bytes with a line.
/// The totals of `ROWS` rows and `STRIPS` strips should fit in the registers.
#[inline(always)]
fn in_tiles<V: Pod, const ROWS: usize, const STRIPS: usize>(
    rows: &[[u8; 4]],
    lines: &[Line],
    sums: &mut [Sums],
    add: impl Fn(V, [u8; 4], [i8; LINE]) -> V + Copy,
) {
    let steps = lines.len() / (PANEL_COLUMNS / LANES);
    for (first, lines) in (0..).step_by(STRIPS).zip(lines.chunks_exact(STRIPS * steps)) {
        let (mut rows, mut sums) = (rows, &mut *sums);
        while !sums.is_empty() {
            let done = match sums.len() {
                count if count >= ROWS => tile::<V, ROWS, STRIPS>(rows, lines, first, sums, add),
                4.. => tile::<V, 4, STRIPS>(rows, lines, first, sums, add),
                2.. => tile::<V, 2, STRIPS>(rows, lines, first, sums, add),
                _ => tile::<V, 1, STRIPS>(rows, lines, first, sums, add),
            };
            (rows, sums) = (&rows[done * steps..], &mut sums[done..]);
        }
    }
}

/// Fills in the strips from `first` on for the first `ROWS` rows, and gives that number.
#[inline(always)]
fn tile<V: Pod, const ROWS: usize, const STRIPS: usize>(
    rows: &[[u8; 4]],
    lines: &[Line],
    first: usize,
    sums: &mut [Sums],
    add: impl Fn(V, [u8; 4], [i8; LINE]) -> V,
) -> usize {
    let steps = lines.len() / STRIPS;
    let (rows, strips) = (parts::<_, ROWS>(rows, steps), parts::<_, STRIPS>(lines, steps));
    let mut totals = [[V::zeroed(); STRIPS]; ROWS];
    for step in 0..steps {
        for row in 0..ROWS {
            for strip in 0..STRIPS {
                totals[row][strip] =
                    add(totals[row][strip], rows[row][step], strips[strip][step].0);
            }
        }
    }
    for row in 0..ROWS {
        cast_slice_mut(&mut sums[row].0)[first..][..STRIPS].copy_from_slice(&totals[row]);
    }
    ROWS
}

#[inline(always)]
fn parts<T, const N: usize>(values: &[T], length: usize) -> [&[T]; N] {
    let mut parts = [&values[..length]; N];
    for (at, part) in parts.iter_mut().enumerate() {
        *part = &values[at * length..][..length];
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_set_agrees_with_scalar_arithmetic_even_at_the_extremes() {
        let mut random = fastrand::Rng::with_seed(1);
        let pairs = [[127, 1], [-1, -127], [64, 64], [-64, -64], [127, -127], [0, 0], [-3, 90]];
        for (count, depth) in (0..14).map(|count| (count, 4 + 28 * count)).chain([(7, 1536)]) {
            let mut weights = Vec::new();
            for _ in 0..depth / 2 {
                let chosen = [(); PANEL_COLUMNS].map(|()| pairs[random.usize(..pairs.len())]);
                weights.extend([0, 1].map(|at| chosen.map(|pair| pair[at])));
            }
            let byte = |_| [0, 255, random.u8(..)][random.usize(..3)];
            let rows = Vec::from_iter((0..count * depth).map(byte));
            let dot = |row: &[u8], column: usize| -> i32 {
                row.iter().zip(&weights).map(|(a, b)| i32::from(*a) * i32::from(b[column])).sum()
            };
            let expected = Vec::from_iter(rows.chunks(depth).map(|row| from_fn(|at| dot(row, at))));
            for multiplier in Multiplier::available() {
                let mut sums = vec![Sums([1; PANEL_COLUMNS]); count];
                multiplier.multiply(&rows, &Panel::new(&weights), &mut sums);
                let sums = Vec::from_iter(sums.iter().map(|sums| sums.0));
                assert_eq!(sums, expected, "{multiplier:?}");
            }
        }
    }
}
