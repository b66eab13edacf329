//! all-MiniLM-L6-v2's network, a small BERT, with int8 matrix products.
//!
//! Weights are rounded to bytes for each output, and states for each token. So a text's vector is
//! the same, bit for bit, whatever else is in its batch.

mod attention;
mod embeddings;
mod floats;
mod layer;
mod linear;
mod norm;
mod onnx;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;

use std::sync::Mutex;

use pulp::Arch;
use sovr_index::products::{Multiplier, PANEL_COLUMNS};

use crate::embeddings::Embeddings;
use crate::floats::Aligned;
use crate::layer::{Layer, Scratch};
pub use crate::onnx::LoadError;
use crate::onnx::Weights;

/// The most tokens of a text that are read.
pub const MAX_TOKENS: usize = 254;

/// Texts are stacked up to this many tokens: enough to share the reading of the weights, and few
/// enough to stay in the cache.
const STACKED_TOKENS: usize = 128;

pub struct Encoder {
    processor: Processor,
    embeddings: Embeddings,
    layers: Vec<Layer>,
    shape: Shape,
    /// States and working memory of calls that have ended. Fresh pages would slow each call.
    spare: Mutex<Vec<(Aligned, Scratch)>>,
}

#[derive(Clone, Copy, Default)]
struct Processor {
    arch: Arch,
    multiplier: Multiplier,
}

/// The length of a token's state, and of the feed-forward block's inner state.
#[derive(Clone, Copy)]
struct Shape {
    width: usize,
    inner: usize,
}

impl Encoder {
    /// Takes the float32 weights from an ONNX export of the model. Its graph is not run.
    pub fn load(onnx: Vec<u8>) -> Result<Self, LoadError> {
        let (weights, processor) = (Weights::parse(onnx)?, Processor::default());
        let shape = Shape {
            width: weights.length("embeddings.LayerNorm.bias", PANEL_COLUMNS)?,
            inner: weights.length("encoder.layer.0.intermediate.dense.bias", PANEL_COLUMNS)?,
        };
        let layers = (0..)
            .map(|number| format!("encoder.layer.{number}"))
            .take_while(|name| weights.has_any_under(name))
            .map(|name| Layer::load(processor.arch, &weights, &name, shape));
        let layers = layers.collect::<Result<_, _>>()?;
        let embeddings = Embeddings::load(processor.arch, &weights, shape.width)?;
        Ok(Self { processor, embeddings, layers, shape, spare: Mutex::default() })
    }

    /// For each text, the mean of its tokens' states, at unit length. A text is token ids without
    /// `[CLS]` and `[SEP]`. It all runs on the calling thread.
    pub fn embed(&self, texts: &[&[u32]]) -> Vec<Vec<f32>> {
        let width = self.shape.width;
        let lengths = Vec::from_iter(texts.iter().map(|text| text.len().min(MAX_TOKENS) + 2));
        let spare = self.spare.lock().ok().and_then(|mut spare| spare.pop());
        let (mut states, mut scratch) = spare
            .unwrap_or_else(|| (Aligned::new((MAX_TOKENS + 2) * width), Scratch::new(self.shape)));

        let mut vectors = Vec::with_capacity(texts.len());
        while vectors.len() < texts.len() {
            let (texts, lengths) = (&texts[vectors.len()..], &lengths[vectors.len()..]);
            let room = lengths[0].max(STACKED_TOKENS);
            let (mut count, mut tokens) = (0, 0);
            while let Some(length) = lengths.get(count).filter(|length| tokens + *length <= room) {
                let states = &mut states[tokens * width..][..length * width];
                self.embeddings.look_up(self.processor.arch, &texts[count][..length - 2], states);
                (count, tokens) = (count + 1, tokens + length);
            }
            let (mut states, lengths) = (&mut states[..tokens * width], &lengths[..count]);
            for layer in &self.layers {
                layer.apply(self.processor, lengths, states, &mut scratch);
            }
            for length in lengths {
                vectors.push(unit_mean(&states[..length * width], width));
                states = &mut states[length * width..];
            }
        }
        if let Ok(mut spare) = self.spare.lock() {
            spare.push((states, scratch));
        }
        vectors
    }
}

fn unit_mean(states: &[f32], width: usize) -> Vec<f32> {
    let mut sum = vec![0.0_f32; width];
    for state in states.chunks_exact(width) {
        sum.iter_mut().zip(state).for_each(|(total, value)| *total += value);
    }
    let length = sum.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::EPSILON);
    sum.into_iter().map(|value| value / length).collect()
}
