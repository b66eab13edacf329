//! The states that tokens start from.

use pulp::Arch;

use crate::MAX_TOKENS;
use crate::floats::{ROUNDER, vectorised};
use crate::norm::Norm;
use crate::onnx::{LoadError, Weights};

/// `[UNK]`, `[CLS]` and `[SEP]` in BERT's vocabulary.
const UNKNOWN: usize = 100;
pub const OPENING: u32 = 101;
pub const CLOSING: u32 = 102;

pub struct Embeddings {
    width: usize,
    /// A row for each token, in units of its step.
    words: Vec<i8>,
    steps: Vec<f32>,
    /// A row for each place in a text. It includes the row of the first token type.
    positions: Vec<f32>,
    norm: Norm,
}

impl Embeddings {
    pub fn load(arch: Arch, weights: &Weights, width: usize) -> Result<Self, LoadError> {
        let table = |kind: &str, least_rows: usize| {
            let name = format!("embeddings.{kind}_embeddings.weight");
            weights.raw(&name, &[weights.length(&name, 1)?.max(least_rows), width])
        };
        let types = table("token_type", 1)?[..width].iter().cycle();
        let positions = table("position", MAX_TOKENS + 2)?[..(MAX_TOKENS + 2) * width].iter();
        let positions =
            positions.zip(types).map(|(a, b)| f32::from_le_bytes(*a) + f32::from_le_bytes(*b));

        let rows = table("word", CLOSING as usize + 1)?;
        let (mut words, mut steps) = (vec![0; rows.len()], Vec::with_capacity(rows.len() / width));
        vectorised(
            arch,
            #[inline(always)]
            || {
                for (row, bytes) in rows.chunks_exact(width).zip(words.chunks_exact_mut(width)) {
                    // Positive floats are ordered as their bits are.
                    let largest =
                        row.iter().fold(0, |most, it| most.max(u32::from_le_bytes(*it) << 1));
                    let step = f32::from_bits(largest >> 1).max(f32::EPSILON) / 127.0;
                    for (byte, value) in bytes.iter_mut().zip(row) {
                        *byte = (f32::from_le_bytes(*value) / step + ROUNDER).to_bits() as i8;
                    }
                    steps.push(step);
                }
            },
        );
        let norm = Norm::load(weights, "embeddings", width)?;
        Ok(Self { width, words, steps, positions: positions.collect(), norm })
    }

    /// Fills in a state for `[CLS]`, for each token of the text and for `[SEP]`.
    pub fn look_up(&self, arch: Arch, text: &[u32], states: &mut [f32]) {
        let tokens = [OPENING].iter().chain(text).chain(&[CLOSING]).map(|id| *id as usize);
        let places = states.chunks_exact_mut(self.width).zip(self.positions.chunks(self.width));
        for (token, (state, position)) in tokens.zip(places) {
            let token = if token < self.steps.len() { token } else { UNKNOWN };
            let (word, step) = (&self.words[token * self.width..], self.steps[token]);
            for ((value, byte), position) in state.iter_mut().zip(word).zip(position) {
                *value = f32::from(*byte) * step + position;
            }
        }
        self.norm.apply(arch, states);
    }
}
