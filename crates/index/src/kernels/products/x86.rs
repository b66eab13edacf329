//! From AVX-512 down to SSSE3. Loads are casts of whole values, so no pointer is ever read here.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Line, Sums, in_tiles};

#[target_feature(enable = "avx512bw,avx512vnni")]
pub fn multiply_512(rows: &[[u8; 4]], lines: &[Line], sums: &mut [Sums]) {
    in_tiles::<__m512i, 6, 4>(rows, lines, sums, |totals, four, line| {
        _mm512_dpbusd_epi32(totals, _mm512_set1_epi32(cast(four)), cast(line))
    });
}

#[target_feature(enable = "avxvnni")]
pub fn multiply_vnni_256(rows: &[[u8; 4]], lines: &[Line], sums: &mut [Sums]) {
    in_tiles::<[__m256i; 2], 6, 1>(rows, lines, sums, |[first, second], four, line| {
        let (four, [low, high]) = (_mm256_set1_epi32(cast(four)), cast(line));
        [_mm256_dpbusd_avx_epi32(first, four, low), _mm256_dpbusd_avx_epi32(second, four, high)]
    });
}

#[target_feature(enable = "avx2")]
pub fn multiply_256(rows: &[[u8; 4]], lines: &[Line], sums: &mut [Sums]) {
    in_tiles::<[__m256i; 2], 4, 1>(rows, lines, sums, |[first, second], four, line| {
        let (four, [low, high]) = (_mm256_set1_epi32(cast(four)), cast(line));
        let add = |totals, weights| {
            let pairs = _mm256_maddubs_epi16(four, weights);
            _mm256_add_epi32(totals, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
        };
        [add(first, low), add(second, high)]
    });
}

/// Virtual machines often hide anything newer.
#[target_feature(enable = "ssse3")]
pub fn multiply_128(rows: &[[u8; 4]], lines: &[Line], sums: &mut [Sums]) {
    in_tiles::<[__m128i; 4], 2, 1>(rows, lines, sums, |mut totals, four, line| {
        let four = _mm_set1_epi32(cast(four));
        for (total, weights) in totals.iter_mut().zip(cast::<_, [__m128i; 4]>(line)) {
            let pairs = _mm_maddubs_epi16(four, weights);
            *total = _mm_add_epi32(*total, _mm_madd_epi16(pairs, _mm_set1_epi16(1)));
        }
        totals
    });
}
