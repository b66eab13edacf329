//! Layer normalisation.

use pulp::{Arch, Simd, WithSimd};

use crate::onnx::{LoadError, Weights};

const EPSILON: f32 = 1e-12;

pub struct Norm {
    gains: Vec<f32>,
    biases: Vec<f32>,
}

impl Norm {
    pub fn load(weights: &Weights, parent: &str, width: usize) -> Result<Self, LoadError> {
        Ok(Self {
            gains: weights.floats(&format!("{parent}.LayerNorm.weight"), &[width])?,
            biases: weights.floats(&format!("{parent}.LayerNorm.bias"), &[width])?,
        })
    }

    pub fn apply(&self, arch: Arch, states: &mut [f32]) {
        arch.dispatch(Normalise(self, states));
    }
}

struct Normalise<'a>(&'a Norm, &'a mut [f32]);

impl WithSimd for Normalise<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self(Norm { gains, biases }, states) = self;
        let (width, zero) = (gains.len(), simd.splat_f32s(0.0));
        let (gains, biases) = (S::as_simd_f32s(gains).0, S::as_simd_f32s(biases).0);
        for state in states.chunks_exact_mut(width) {
            let (state, _) = S::as_mut_simd_f32s(state);
            let (mut sum, mut squares) = (zero, zero);
            for value in &*state {
                sum = simd.add_f32s(sum, *value);
                squares = simd.mul_add_e_f32s(*value, *value, squares);
            }
            // A state's mean is small beside its spread, so one pass loses no digits.
            let mean = simd.reduce_sum_f32s(sum) / width as f32;
            let variance = (simd.reduce_sum_f32s(squares) / width as f32 - mean * mean).max(0.0);
            let scale = (variance + EPSILON).sqrt().recip();
            let (scale, shift) = (simd.splat_f32s(scale), simd.splat_f32s(-mean * scale));
            for ((value, gain), bias) in state.iter_mut().zip(gains).zip(biases) {
                *value =
                    simd.mul_add_e_f32s(simd.mul_add_e_f32s(*value, scale, shift), *gain, *bias);
            }
        }
    }
}
