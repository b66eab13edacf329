//! A linear layer whose weights and inputs are rounded to bytes.

use pulp::{Arch, Simd, WithSimd};
use sovr_index::products::{Multiplier, PANEL_COLUMNS, Panel, Sums};

use crate::Processor;
use crate::floats::{ROUNDER, gelu, range, vectorised};
use crate::onnx::{LoadError, Raw, Weights};

pub struct Linear {
    inputs: usize,
    parts: Vec<Columns>,
}

/// What becomes of each result.
#[derive(Clone, Copy)]
pub enum Output {
    Store,
    StoreGelu,
    Add,
}

/// Room for the rows that are multiplied at once.
pub struct Rounded {
    bytes: Vec<u8>,
    scales: Vec<Scale>,
    sums: Vec<Sums>,
}

/// A byte stands for `(byte - zero) * step`.
#[derive(Clone, Copy, Default)]
struct Scale {
    zero: i32,
    step: f32,
}

struct Columns {
    panel: Panel,
    steps: [f32; PANEL_COLUMNS],
    biases: [f32; PANEL_COLUMNS],
}

impl Linear {
    /// Several layers with the same inputs become one, with their outputs side by side.
    pub fn load(
        arch: Arch,
        weights: &Weights,
        names: &[String],
        [inputs, outputs]: [usize; 2],
    ) -> Result<Self, LoadError> {
        let mut parts = Vec::new();
        for name in names {
            let matrix = weights.matrix(name, [inputs, outputs])?;
            let biases = weights.floats(&format!("{name}.bias"), &[outputs])?;
            for (at, biases) in biases.as_chunks().0.iter().enumerate() {
                parts.push(vectorised(
                    arch,
                    #[inline(always)]
                    || Columns::new(matrix, outputs, at, *biases),
                ));
            }
        }
        Ok(Self { inputs, parts })
    }

    pub fn apply(
        &self,
        Processor { arch, multiplier }: Processor,
        rows: &[f32],
        (output, results): (Output, &mut [f32]),
        rounded: &mut Rounded,
    ) {
        arch.dispatch(Product { linear: self, multiplier, rows, output, results, rounded });
    }
}

impl Rounded {
    pub fn new(rows: usize, inputs: usize) -> Self {
        Self {
            bytes: vec![0; rows * inputs],
            scales: vec![Scale::default(); rows],
            sums: vec![Sums([0; PANEL_COLUMNS]); rows],
        }
    }
}

impl Columns {
    #[inline(always)]
    fn new(matrix: &Raw, outputs: usize, part: usize, biases: [f32; PANEL_COLUMNS]) -> Self {
        let mut rows = vec![[0.0; PANEL_COLUMNS]; matrix.len() / outputs];
        for (row, raw) in rows.iter_mut().zip(matrix.chunks_exact(outputs)) {
            for (value, raw) in row.iter_mut().zip(&raw[part * PANEL_COLUMNS..]) {
                *value = f32::from_le_bytes(*raw);
            }
        }
        // A panel limits the sum of each pair of weights, as well as each weight.
        let mut steps = [f32::EPSILON; PANEL_COLUMNS];
        for [even, odd] in rows.as_chunks().0 {
            for ((step, a), b) in steps.iter_mut().zip(even).zip(odd) {
                *step = step.max(a.abs().max(b.abs()).max((a + b).abs()) / 127.0);
            }
        }
        let mut bytes = vec![[0; PANEL_COLUMNS]; rows.len()];
        for (bytes, row) in bytes.iter_mut().zip(&rows) {
            for ((byte, value), step) in bytes.iter_mut().zip(row).zip(&steps) {
                *byte = (value / step + ROUNDER).to_bits() as i8;
            }
        }
        Self { panel: Panel::new(&bytes), steps, biases }
    }

    #[inline(always)]
    fn results(&self, sums: &Sums, scale: Scale) -> [f32; PANEL_COLUMNS] {
        let mut results = self.biases;
        for (at, result) in results.iter_mut().enumerate() {
            let sum =
                sums.0[at].wrapping_sub(scale.zero.wrapping_mul(self.panel.column_sums()[at]));
            *result += sum as f32 * scale.step * self.steps[at];
        }
        results
    }
}

struct Product<'a> {
    linear: &'a Linear,
    multiplier: Multiplier,
    rows: &'a [f32],
    output: Output,
    results: &'a mut [f32],
    rounded: &'a mut Rounded,
}

impl WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (Linear { inputs, parts }, Rounded { bytes, scales, sums }) =
            (self.linear, self.rounded);
        let rows = self.rows.chunks_exact(*inputs);
        let sums = &mut sums[..rows.len()];
        for ((row, bytes), scale) in rows.zip(bytes.chunks_exact_mut(*inputs)).zip(&mut *scales) {
            *scale = round(simd, row, bytes);
        }
        let (results, _) = self.results.as_chunks_mut::<PANEL_COLUMNS>();
        for (at, part) in parts.iter().enumerate() {
            self.multiplier.multiply(bytes, &part.panel, sums);
            for (row, (sums, scale)) in sums.iter().zip(&*scales).enumerate() {
                let values = part.results(sums, *scale);
                let (places, _) = S::as_mut_simd_f32s(&mut results[row * parts.len() + at]);
                for (place, value) in places.iter_mut().zip(S::as_simd_f32s(&values).0) {
                    *place = match self.output {
                        Output::Store => *value,
                        Output::StoreGelu => gelu(simd, *value),
                        Output::Add => simd.add_f32s(*place, *value),
                    };
                }
            }
        }
    }
}

#[inline(always)]
fn round<S: Simd>(simd: S, row: &[f32], bytes: &mut [u8]) -> Scale {
    let (least, most) = range(simd, row);
    // One step is left over, since both ends may be rounded outwards.
    let step = (most - least).max(f32::EPSILON) / 254.0;
    let per_step = step.recip();
    let zero = (-least * per_step + ROUNDER).to_bits() as u8;
    for (byte, value) in bytes.iter_mut().zip(row) {
        *byte = ((value * per_step + ROUNDER).to_bits() as u8).wrapping_add(zero);
    }
    Scale { zero: zero.into(), step }
}
