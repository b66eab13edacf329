//! AVX-512 and AVX2. Loads are casts of whole values, so no pointer is ever read here.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{LANES, Line, Signs, Tables, in_runs, prefetch, row};

/// Rows that share each load of the query.
const GROUP: usize = 4;
/// How many rows ahead memory is asked for.
const AHEAD: usize = 12;

pub fn has_avx512() -> bool {
    is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vnni")
}

#[target_feature(enable = "avx512bw,avx512vnni")]
pub fn dots_512(query: &[Line], rows: &[Line], chosen: &[u32]) -> Vec<i32> {
    // The instruction takes one side unsigned, so rows are raised by 128 and that is taken off again.
    let (raise, mut excess) = (_mm512_set1_epi8(i8::MIN), _mm512_setzero_si512());
    for line in query {
        excess = _mm512_dpbusd_epi32(excess, raise, wide(line.0));
    }
    let start = _mm512_sub_epi32(_mm512_setzero_si512(), excess);
    in_groups(query.len(), rows, chosen, |group| {
        let mut totals = [start; GROUP];
        for (at, line) in query.iter().enumerate() {
            for lane in 0..GROUP {
                let raised = _mm512_xor_si512(wide(group[lane][at].0), raise);
                totals[lane] = _mm512_dpbusd_epi32(totals[lane], raised, wide(line.0));
            }
        }
        let half = |total| {
            _mm256_add_epi32(_mm512_castsi512_si256(total), _mm512_extracti64x4_epi64::<1>(total))
        };
        [half(totals[0]), half(totals[1]), half(totals[2]), half(totals[3])]
    })
}

#[target_feature(enable = "avx2")]
pub fn dots_256(query: &[Line], rows: &[Line], chosen: &[u32]) -> Vec<i32> {
    in_groups(query.len(), rows, chosen, |group| {
        let mut totals = [_mm256_setzero_si256(); GROUP];
        for (at, line) in query.iter().enumerate() {
            for (half, values) in cast::<_, [__m256i; 2]>(line.0).into_iter().enumerate() {
                for lane in 0..GROUP {
                    // With the query's signs moved to the row, no pair of products passes 16 bits.
                    let signed =
                        _mm256_sign_epi8(cast::<_, [__m256i; 2]>(group[lane][at].0)[half], values);
                    let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(values), signed);
                    totals[lane] = _mm256_add_epi32(
                        totals[lane],
                        _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)),
                    );
                }
            }
        }
        totals
    })
}

#[inline]
#[target_feature(enable = "avx2")]
fn in_groups(
    lines: usize,
    rows: &[Line],
    chosen: &[u32],
    partial_sums: impl Fn([&[Line]; GROUP]) -> [__m256i; GROUP],
) -> Vec<i32> {
    // A few rows, such as the lists' centres, are in the cache already.
    let is_far = rows.len() > 8192;
    let fetch = |from: usize, count: usize| {
        for at in chosen.iter().skip(from).take(if is_far { count } else { 0 }) {
            prefetch(row(rows, lines, *at));
        }
    };
    let mut dots = vec![[0; GROUP]; chosen.len().div_ceil(GROUP)];
    fetch(0, AHEAD);
    for ((step, some), dots) in chosen.chunks(GROUP).enumerate().zip(&mut dots) {
        fetch(step * GROUP + AHEAD, GROUP);
        let member = |lane: usize| row(rows, lines, some[lane.min(some.len() - 1)]);
        let [a, b, c, d] = partial_sums([member(0), member(1), member(2), member(3)]);
        let [low, high] = cast(_mm256_hadd_epi32(_mm256_hadd_epi32(a, b), _mm256_hadd_epi32(c, d)));
        *dots = cast(_mm_add_epi32(low, high));
    }
    let mut dots = dots.into_flattened();
    dots.truncate(chosen.len());
    dots
}

#[target_feature(enable = "avx512bw")]
pub fn level_sums_512(query: &[Tables], blocks: &[Signs], sums: &mut Vec<[u32; LANES]>) {
    let nibble = _mm512_set1_epi8(15);
    in_runs(query, blocks, sums, |tables, run| {
        let [mut pairs, mut odd] = [_mm512_setzero_si512(); 2];
        for (tables, signs) in tables.iter().zip(run) {
            let low = _mm512_and_si512(wide(signs.0), nibble);
            let high = _mm512_and_si512(_mm512_srli_epi16::<4>(wide(signs.0)), nibble);
            let bytes = _mm512_add_epi8(
                _mm512_shuffle_epi8(wide(tables.low), low),
                _mm512_shuffle_epi8(wide(tables.high), high),
            );
            pairs = _mm512_add_epi16(pairs, bytes);
            odd = _mm512_add_epi16(odd, _mm512_srli_epi16::<8>(bytes));
        }
        let ([pairs, more_pairs], [odd, more_odd]) = (cast(pairs), cast(odd));
        by_lane(_mm256_add_epi16(pairs, more_pairs), _mm256_add_epi16(odd, more_odd))
    });
}

#[target_feature(enable = "avx2")]
pub fn level_sums_256(query: &[Tables], blocks: &[Signs], sums: &mut Vec<[u32; LANES]>) {
    let (nibble, halves) = (_mm256_set1_epi8(15), cast::<[[u8; 16]; 4], [__m256i; 2]>);
    in_runs(query, blocks, sums, |tables, run| {
        let [mut pairs, mut odd] = [_mm256_setzero_si256(); 2];
        for (tables, signs) in tables.iter().zip(run) {
            let mut bytes = _mm256_setzero_si256();
            for (half, bits) in halves(signs.0).into_iter().enumerate() {
                let low = _mm256_and_si256(bits, nibble);
                let high = _mm256_and_si256(_mm256_srli_epi16::<4>(bits), nibble);
                bytes = _mm256_add_epi8(bytes, _mm256_shuffle_epi8(halves(tables.low)[half], low));
                bytes =
                    _mm256_add_epi8(bytes, _mm256_shuffle_epi8(halves(tables.high)[half], high));
            }
            pairs = _mm256_add_epi16(pairs, bytes);
            odd = _mm256_add_epi16(odd, _mm256_srli_epi16::<8>(bytes));
        }
        by_lane(pairs, odd)
    });
}

/// Bytes were summed two at a time as words, and the `odd` ones alone, which spares widening them.
#[inline]
#[target_feature(enable = "avx2")]
fn by_lane(pairs: __m256i, odd: __m256i) -> [u16; LANES] {
    let ([pairs, more_pairs], [odd, more_odd]) = (cast(pairs), cast(odd));
    let odd = _mm_add_epi16(odd, more_odd);
    let even = _mm_sub_epi16(_mm_add_epi16(pairs, more_pairs), _mm_slli_epi16::<8>(odd));
    cast([_mm_unpacklo_epi16(even, odd), _mm_unpackhi_epi16(even, odd)])
}

#[inline(always)]
fn wide(value: impl bytemuck::NoUninit) -> __m512i {
    cast(value)
}
