//! Self-attention within one text. Each lane of a register is one query, so nothing is summed
//! across lanes.

use std::f32::consts::LOG2_E;

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::{Arch, Simd, WithSimd};

use crate::MAX_TOKENS;
use crate::floats::exp2;

/// The dimensions of a head.
pub const HEAD: usize = 32;
/// Sums that are kept in registers at once.
const GROUP: usize = 8;

/// A row of `projected` is a token's query, key and value, each of `width`.
pub fn attend(arch: Arch, width: usize, projected: &[f32], mixed: &mut [f32]) {
    let (projected, mixed) = (projected.as_chunks().0, mixed.as_chunks_mut().0);
    arch.dispatch(Attention { heads: width / HEAD, projected, mixed });
}

struct Attention<'a> {
    heads: usize,
    projected: &'a [[f32; HEAD]],
    mixed: &'a mut [[f32; HEAD]],
}

impl WithSimd for Attention<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { heads, projected, mixed } = self;
        let (count, zero) = (mixed.len() / heads, simd.splat_f32s(0.0));
        let mut scores = [zero; (MAX_TOKENS + 2).next_multiple_of(GROUP)];
        let scores = &mut scores[..count.next_multiple_of(GROUP)];
        // Zeros fill the last group of keys.
        let (mut keys, mut values) = (vec![[0.0; HEAD]; scores.len()], vec![[0.0; HEAD]; count]);
        for head in 0..heads {
            for (token, row) in projected.chunks_exact(3 * heads).enumerate() {
                (keys[token], values[token]) = (row[heads + head], row[2 * heads + head]);
            }
            for first in (0..count).step_by(S::F32_LANES) {
                let tokens = first..count.min(first + S::F32_LANES);
                let mut queries = [zero; HEAD];
                let lanes: &mut [f32] = cast_slice_mut(&mut queries);
                for (lane, token) in tokens.clone().enumerate() {
                    for (at, value) in projected[token * 3 * heads + head].iter().enumerate() {
                        lanes[at * S::F32_LANES + lane % S::F32_LANES] = *value;
                    }
                }
                score(simd, &queries, &keys, scores);
                let means = weighted_means(simd, &mut scores[..count], &values);
                let lanes: &[f32] = cast_slice(&means);
                for (lane, token) in tokens.enumerate() {
                    for (at, value) in mixed[token * heads + head].iter_mut().enumerate() {
                        *value = lanes[at * S::F32_LANES + lane % S::F32_LANES];
                    }
                }
            }
        }
    }
}

/// The queries' dot products with each key.
#[inline(always)]
fn score<S: Simd>(
    simd: S,
    queries: &[S::f32s; HEAD],
    keys: &[[f32; HEAD]],
    scores: &mut [S::f32s],
) {
    for (keys, scores) in keys.as_chunks::<GROUP>().0.iter().zip(scores.as_chunks_mut().0) {
        let mut sums = [simd.splat_f32s(0.0); GROUP];
        for (at, query) in queries.iter().enumerate() {
            for (sum, key) in sums.iter_mut().zip(keys) {
                *sum = simd.mul_add_e_f32s(*query, simd.splat_f32s(key[at]), *sum);
            }
        }
        *scores = sums;
    }
}

/// The mean of the values, weighted by the softmax of the scores over the root of [`HEAD`].
#[inline(always)]
fn weighted_means<S: Simd>(
    simd: S,
    scores: &mut [S::f32s],
    values: &[[f32; HEAD]],
) -> [S::f32s; HEAD] {
    let (mut most, zero) = (scores[0], simd.splat_f32s(0.0));
    for score in &*scores {
        most = simd.max_f32s(most, *score);
    }
    let (mut total, scale) = (zero, simd.splat_f32s(LOG2_E / (HEAD as f32).sqrt()));
    for score in &mut *scores {
        *score = exp2(simd, simd.mul_f32s(simd.sub_f32s(*score, most), scale));
        total = simd.add_f32s(total, *score);
    }
    let (mut means, share) = ([zero; HEAD], simd.div_f32s(simd.splat_f32s(1.0), total));
    for (group, means) in means.as_chunks_mut::<GROUP>().0.iter_mut().enumerate() {
        let mut sums = [zero; GROUP];
        for (weight, values) in scores.iter().zip(values) {
            for (sum, value) in sums.iter_mut().zip(&values[group * GROUP..][..GROUP]) {
                *sum = simd.mul_add_e_f32s(*weight, simd.splat_f32s(*value), *sum);
            }
        }
        for (mean, sum) in means.iter_mut().zip(sums) {
            *mean = simd.mul_f32s(sum, share);
        }
    }
    means
}
