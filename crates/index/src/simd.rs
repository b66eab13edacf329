//! The inner loop. All of it must inline into `Arch::dispatch`, which enables the instructions.

use pulp::{Arch, Simd, WithSimd};

use crate::sums::Term;

/// Rows summed at once. They share each load of the query, and wait for memory together.
pub(crate) const GROUP: usize = 4;

/// Runs an `#[inline(always)]` closure with the processor's widest instructions. The bound matters:
/// without it the closure is an `Fn`, called through a shim that is compiled without them.
#[inline(always)]
pub(crate) fn vectorised<T>(arch: Arch, work: impl FnOnce() -> T) -> T {
    arch.dispatch(work)
}

/// For each row, the sum of `term` over its pairs with the query. It does not depend on the others.
#[inline]
pub(crate) fn sums<const N: usize>(
    arch: Arch,
    term: Term,
    query: &[f32],
    rows: [&[f32]; N],
) -> [f32; N] {
    arch.dispatch(Sums { term, query, rows })
}

struct Sums<'a, const N: usize> {
    term: Term,
    query: &'a [f32],
    rows: [&'a [f32]; N],
}

impl<const N: usize> WithSimd for Sums<'_, N> {
    type Output = [f32; N];

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> [f32; N] {
        // A constant term gives each arm a loop of its own, with no branch inside.
        match self.term {
            Term::Product => self.add_up(simd, Term::Product),
            Term::SquaredGap => self.add_up(simd, Term::SquaredGap),
            Term::Gap => self.add_up(simd, Term::Gap),
        }
    }
}

impl<const N: usize> Sums<'_, N> {
    #[inline(always)]
    fn add_up<S: Simd>(self, simd: S, term: Term) -> [f32; N] {
        let (registers, _) = S::as_simd_f32s(self.query);
        let (pairs, _) = registers.as_chunks::<2>();
        let mut rows = [pairs; N];
        for (row, values) in rows.iter_mut().zip(self.rows) {
            *row = &S::as_simd_f32s(values).0.as_chunks().0[..pairs.len()];
        }

        let mut totals = [[simd.splat_f32s(0.0); 2]; N];
        for (at, query) in pairs.iter().enumerate() {
            for (total, row) in totals.iter_mut().zip(&rows) {
                total[0] = add(simd, term, total[0], query[0], row[at][0]);
                total[1] = add(simd, term, total[1], query[1], row[at][1]);
            }
        }

        let done = pairs.len() * 2 * S::F32_LANES;
        let mut sums = [0.0; N];
        for ((sum, [even, odd]), row) in sums.iter_mut().zip(totals).zip(self.rows) {
            let mut total = simd.add_f32s(even, odd);
            for at in (done..self.query.len()).step_by(S::F32_LANES) {
                let query = simd.partial_load_f32s(&self.query[at..]);
                total = add(simd, term, total, query, simd.partial_load_f32s(&row[at..]));
            }
            *sum = simd.reduce_sum_f32s(total);
        }
        sums
    }
}

#[inline(always)]
fn add<S: Simd>(simd: S, term: Term, total: S::f32s, a: S::f32s, b: S::f32s) -> S::f32s {
    match term {
        Term::Product => simd.mul_add_e_f32s(a, b, total),
        Term::SquaredGap => {
            let gap = simd.sub_f32s(a, b);
            simd.mul_add_e_f32s(gap, gap, total)
        }
        Term::Gap => simd.add_f32s(total, simd.abs_f32s(simd.sub_f32s(a, b))),
    }
}
