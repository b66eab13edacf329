//! NEON. Loads are casts of whole values, so no pointer is ever read here.

use std::arch::aarch64::*;

use bytemuck::cast;

use super::{LANES, Line, Signs, Tables, in_runs, row};

#[target_feature(enable = "neon")]
pub fn dots(query: &[Line], rows: &[Line], chosen: &[u32]) -> Vec<i32> {
    let quarters = |line: &Line| cast::<_, [int8x16_t; 4]>(line.0);
    let dot = |at: &u32| {
        let mut totals = [vdupq_n_s32(0); 4];
        for (a, b) in query.iter().zip(row(rows, query.len(), *at)) {
            for ((total, a), b) in totals.iter_mut().zip(quarters(a)).zip(quarters(b)) {
                // No value is -128, so two products fit in 16 bits.
                let pairs = vmlal_high_s8(vmull_s8(vget_low_s8(a), vget_low_s8(b)), a, b);
                *total = vpadalq_s16(*total, pairs);
            }
        }
        let [a, b, c, d] = totals;
        vaddvq_s32(vaddq_s32(vaddq_s32(a, b), vaddq_s32(c, d)))
    };
    chosen.iter().map(dot).collect()
}

#[target_feature(enable = "neon")]
pub fn level_sums(query: &[Tables], blocks: &[Signs], sums: &mut Vec<[u32; LANES]>) {
    in_runs(query, blocks, sums, |tables, run| {
        let [mut first, mut second] = [vdupq_n_u16(0); 2];
        for (tables, signs) in tables.iter().zip(run) {
            // Only four entries fit in a byte.
            for pair in [[0, 1], [2, 3]] {
                let mut bytes = vdupq_n_u8(0);
                for at in pair {
                    let bits = cast(signs.0[at]);
                    let low = vqtbl1q_u8(cast(tables.low[at]), vandq_u8(bits, vdupq_n_u8(15)));
                    let high = vqtbl1q_u8(cast(tables.high[at]), vshrq_n_u8::<4>(bits));
                    bytes = vaddq_u8(bytes, vaddq_u8(low, high));
                }
                first = vaddw_u8(first, vget_low_u8(bytes));
                second = vaddw_high_u8(second, bytes);
            }
        }
        cast([first, second])
    });
}
