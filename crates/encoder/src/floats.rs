//! Arithmetic on whole registers. All of it must inline into `Arch::dispatch`, which enables the
//! instructions. Every row is a whole number of registers.

use std::ops::{Deref, DerefMut};

use pulp::{Arch, Simd};

/// Adding it rounds a small number to a whole one, which is then in the sum's lowest bits.
pub const ROUNDER: f32 = 12_582_912.0;

/// Zeros that start on a cache line, so that no register's load spans two.
pub struct Aligned {
    values: Vec<f32>,
    start: usize,
}

/// Runs an `#[inline(always)]` closure with the processor's widest instructions. The bound matters:
/// without it the closure is an `Fn`, called through a shim that is compiled without them.
#[inline(always)]
pub fn vectorised<T>(arch: Arch, work: impl FnOnce() -> T) -> T {
    arch.dispatch(work)
}

/// The least and the greatest of the values and zero.
#[inline(always)]
pub fn range<S: Simd>(simd: S, values: &[f32]) -> (f32, f32) {
    let [mut least, mut most] = [[simd.splat_f32s(0.0); 2]; 2];
    for pair in S::as_simd_f32s(values).0.as_chunks::<2>().0 {
        for at in 0..2 {
            least[at] = simd.min_f32s(least[at], pair[at]);
            most[at] = simd.max_f32s(most[at], pair[at]);
        }
    }
    (
        simd.reduce_min_f32s(simd.min_f32s(least[0], least[1])),
        simd.reduce_max_f32s(simd.max_f32s(most[0], most[1])),
    )
}

/// Within 0.0002 of `x` times the normal distribution's share below `x`.
#[inline(always)]
pub fn gelu<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    // A minimax fit, up to 4, of how far GELU is from max(x, 0), which depends on |x| alone.
    const GAP: [f32; 9] = [
        -5.726_205e-5,
        0.001_583_120_4,
        -0.016_228_259,
        0.079_753_585,
        -0.183_637_07,
        0.090_091_27,
        0.365_274_07,
        -0.495_221_32,
        -0.000_111_055_69,
    ];
    let size = simd.min_f32s(simd.abs_f32s(x), simd.splat_f32s(4.0));
    simd.add_f32s(simd.max_f32s(x, simd.splat_f32s(0.0)), polynomial(simd, GAP, size))
}

/// Two to the power of `x`, which is at most zero, to five digits.
#[inline(always)]
pub fn exp2<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    // A minimax fit from -0.5 to 0.5.
    const POWER: [f32; 5] = [0.009_685_719, 0.055_922_07, 0.240_218_65, 0.693_121, 1.000_000_1];
    // Smaller results would lead to subnormal numbers, which are slow.
    let x = simd.max_f32s(x, simd.splat_f32s(-60.0));
    let rounder = simd.splat_f32s(ROUNDER + 127.0);
    let biased = simd.add_f32s(x, rounder);
    let fraction = simd.sub_f32s(x, simd.sub_f32s(biased, rounder));
    let whole = simd.wrapping_dyn_shl_u32s(simd.transmute_u32s_f32s(biased), simd.splat_u32s(23));
    simd.mul_f32s(simd.transmute_f32s_u32s(whole), polynomial(simd, POWER, fraction))
}

/// The highest power's coefficient comes first.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, coefficients: [f32; N], x: S::f32s) -> S::f32s {
    let mut sum = simd.splat_f32s(coefficients[0]);
    for coefficient in &coefficients[1..] {
        sum = simd.mul_add_e_f32s(sum, x, simd.splat_f32s(*coefficient));
    }
    sum
}

impl Aligned {
    /// At least `length` of them.
    pub fn new(length: usize) -> Self {
        let values = vec![0.0_f32; length + 15];
        Self { start: values.as_ptr().addr().wrapping_neg() % 64 / 4, values }
    }
}

impl Deref for Aligned {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.values[self.start..]
    }
}

impl DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.values[self.start..]
    }
}
