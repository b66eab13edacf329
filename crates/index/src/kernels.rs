//! The approximate search's two inner loops, and the encoder's, for each instruction set.

#![allow(unsafe_code, reason = "calling a function that needs instructions found at run time")]

#[cfg(target_arch = "aarch64")]
mod neon;
pub mod products;
#[cfg(target_arch = "x86_64")]
mod x86;

/// Dimensions are padded to whole lines.
pub(crate) const LINE: usize = 64;
/// Rows whose sign bits are scored together.
pub(crate) const LANES: usize = 16;

/// Values from -127 to 127, in one cache line.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct Line(pub [i8; LINE]);

/// The same 32 sign bits of each of [`LANES`] rows: their first bytes, then their second, and so on.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(crate) struct Signs(pub [[u8; LANES]; 4]);

/// For each byte of [`Signs`], what its `low` and its `high` half add to a sum. No entry is above 60.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(crate) struct Tables {
    pub low: [[u8; 16]; 4],
    pub high: [[u8; 16]; 4],
}

/// At most this many [`Signs`] can be summed in 16 bits.
const RUN: usize = 128;

/// An instruction set. A value exists only if this processor has that set.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Kernels(Set);

#[derive(Debug, Clone, Copy)]
enum Set {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Portable,
}

impl Kernels {
    /// Fastest first.
    pub fn available() -> Vec<Self> {
        let sets = [
            #[cfg(target_arch = "x86_64")]
            x86::has_avx512().then_some(Set::Avx512),
            #[cfg(target_arch = "x86_64")]
            is_x86_feature_detected!("avx2").then_some(Set::Avx2),
            #[cfg(target_arch = "aarch64")]
            std::arch::is_aarch64_feature_detected!("neon").then_some(Set::Neon),
            Some(Set::Portable),
        ];
        sets.into_iter().flatten().map(Self).collect()
    }

    #[cfg(target_arch = "x86_64")]
    pub fn name(self) -> &'static str {
        match self.0 {
            Set::Avx512 => "avx512",
            Set::Avx2 => "avx2",
            Set::Portable => "portable",
        }
    }

    /// The query's dot product with each of the `chosen` rows, which lie end to end.
    pub fn dots(self, query: &[Line], rows: &[Line], chosen: &[u32]) -> Vec<i32> {
        match self.0 {
            // SAFETY: `available` found these instructions.
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => unsafe { x86::dots_512(query, rows, chosen) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => unsafe { x86::dots_256(query, rows, chosen) },
            // SAFETY: `available` found these instructions.
            #[cfg(target_arch = "aarch64")]
            Set::Neon => unsafe { neon::dots(query, rows, chosen) },
            Set::Portable => {
                let line = |(a, b): (&Line, &Line)| -> i32 {
                    a.0.iter().zip(b.0).map(|(a, b)| i32::from(*a) * i32::from(b)).sum()
                };
                let dot = |at: &u32| query.iter().zip(row(rows, query.len(), *at)).map(line).sum();
                chosen.iter().map(dot).collect()
            }
        }
    }

    /// For each row of each block, the sum of the entries that its signs pick.
    pub fn level_sums(self, query: &[Tables], blocks: &[Signs], sums: &mut Vec<[u32; LANES]>) {
        sums.clear();
        match self.0 {
            // SAFETY: `available` found these instructions.
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => unsafe { x86::level_sums_512(query, blocks, sums) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => unsafe { x86::level_sums_256(query, blocks, sums) },
            // SAFETY: `available` found these instructions.
            #[cfg(target_arch = "aarch64")]
            Set::Neon => unsafe { neon::level_sums(query, blocks, sums) },
            Set::Portable => in_runs(query, blocks, sums, |tables, run| {
                let mut totals = [0; LANES];
                for (tables, signs) in tables.iter().zip(run) {
                    for ((low, high), bytes) in tables.low.iter().zip(&tables.high).zip(signs.0) {
                        for (total, byte) in totals.iter_mut().zip(bytes.map(usize::from)) {
                            *total += u16::from(low[byte & 15] + high[byte >> 4]);
                        }
                    }
                }
                totals
            }),
        }
    }
}

impl Default for Kernels {
    fn default() -> Self {
        Self::available()[0]
    }
}

/// Asks for memory that is about to be read. It goes to L2, which can have more loads pending.
#[inline(always)]
pub(crate) fn prefetch<T>(values: &[T]) {
    for offset in (0..size_of_val(values)).step_by(LINE) {
        let _line = values.as_ptr().cast::<i8>().wrapping_add(offset);
        // SAFETY: every x86-64 has this instruction, and it never faults.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_line);
        }
    }
}

#[inline(always)]
pub(crate) fn row(rows: &[Line], lines: usize, at: u32) -> &[Line] {
    &rows[at as usize * lines..][..lines]
}

#[inline(always)]
fn in_runs(
    query: &[Tables],
    blocks: &[Signs],
    sums: &mut Vec<[u32; LANES]>,
    sum: impl Fn(&[Tables], &[Signs]) -> [u16; LANES],
) {
    for block in blocks.chunks_exact(query.len()) {
        let mut totals = [0; LANES];
        for (tables, run) in query.chunks(RUN).zip(block.chunks(RUN)) {
            totals.iter_mut().zip(sum(tables, run)).for_each(|(all, some)| *all += u32::from(some));
        }
        sums.push(totals);
    }
}

#[cfg(test)]
mod tests {
    use std::array::from_fn;

    use super::*;

    #[test]
    fn each_set_agrees_with_scalar_arithmetic_even_at_the_extremes() {
        let mut random = fastrand::Rng::with_seed(1);
        for (lines, least) in [(1, -127), (6, -127), (250, -127), (250, 127)] {
            let rows =
                Vec::from_iter((0..9 * lines).map(|_| Line(from_fn(|_| random.i8(least..=127)))));
            let mut part = |most: u8| {
                from_fn(|_| from_fn(|_| random.u8(if least > 0 { most } else { 0 }..=most)))
            };
            let tables =
                Vec::from_iter((0..2 * lines).map(|_| Tables { low: part(60), high: part(60) }));
            let block = Vec::from_iter((0..2 * lines).map(|_| Signs(part(255))));
            let values = |at| row(&rows, lines, at).iter().flat_map(|line| line.0.map(i32::from));
            let dots = [8, 0, 3, 3, 5]
                .map(|at| values(0).zip(values(at)).map(|(a, b)| a * b).sum::<i32>());
            let picked = |lane: usize, at: usize| {
                let (tables, byte) = (&tables[at / 4], usize::from(block[at / 4].0[at % 4][lane]));
                u32::from(tables.low[at % 4][byte % 16] + tables.high[at % 4][byte / 16])
            };
            let levels: [u32; LANES] =
                from_fn(|lane| (0..8 * lines).map(|at| picked(lane, at)).sum());
            for kernels in Kernels::available() {
                assert_eq!(
                    kernels.dots(&rows[..lines], &rows, &[8, 0, 3, 3, 5]),
                    dots,
                    "{kernels:?}"
                );
                let mut sums = Vec::new();
                kernels.level_sums(&tables, &block, &mut sums);
                assert_eq!(sums, [levels], "{kernels:?}");
            }
        }
    }
}
