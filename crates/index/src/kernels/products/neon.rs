//! NEON, with and without its dot product. Both sides must be signed, so rows are lowered by 128.

use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::cast;

use super::{Panel, Sums, in_tiles};

#[target_feature(enable = "neon,dotprod")]
pub fn multiply_by_dots(rows: &[[u8; 4]], panel: &Panel, sums: &mut [Sums]) {
    in_tiles::<[int32x4_t; 4], 5, 1>(rows, &panel.lines, sums, |mut totals, four, line| {
        let four = lowered(four);
        for (total, weights) in totals.iter_mut().zip(cast::<_, [int8x16_t; 4]>(line)) {
            // SAFETY: it touches only these registers. Its intrinsic is not yet stable.
            unsafe {
                asm!(
                    "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                    inout(vreg) *total, in(vreg) four, in(vreg) weights,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
        }
        totals
    });
    raise(panel, sums);
}

#[target_feature(enable = "neon")]
pub fn multiply(rows: &[[u8; 4]], panel: &Panel, sums: &mut [Sums]) {
    in_tiles::<[int32x4_t; 4], 4, 1>(rows, &panel.lines, sums, |mut totals, four, line| {
        let four = lowered(four);
        for (total, weights) in totals.iter_mut().zip(cast::<_, [int8x16_t; 4]>(line)) {
            let low = vmull_s8(vget_low_s8(four), vget_low_s8(weights));
            *total = vpadalq_s16(*total, vpaddq_s16(low, vmull_high_s8(four, weights)));
        }
        totals
    });
    raise(panel, sums);
}

#[inline]
#[target_feature(enable = "neon")]
fn lowered(four: [u8; 4]) -> int8x16_t {
    veorq_s8(cast(vdupq_n_u32(cast(four))), vdupq_n_s8(i8::MIN))
}

/// Adds what lowering the rows took off.
fn raise(panel: &Panel, sums: &mut [Sums]) {
    for row in sums {
        row.0.iter_mut().zip(&panel.column_sums).for_each(|(sum, weights)| *sum += 128 * weights);
    }
}
