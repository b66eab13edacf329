//! all-MiniLM-L6-v2 in memory. Everything here blocks the thread.

use std::path::Path;

use rten::{ModelOptions, Value};
use sovr_core::{Error, Result};
use sovr_home::Cancellation;
use tokenizers::{Encoding, Tokenizer};

use super::model_files::{TOKENIZER, WEIGHTS};
use super::{BUILT_IN_DIMENSIONS as DIMENSIONS, MAX_QUERY_TOKENS, passages};

/// `[CLS]` and `[SEP]` in the pinned vocabulary.
const OPENING: i32 = 101;
const CLOSING: i32 = 102;

pub struct MiniLm {
    tokenizer: Tokenizer,
    network: rten::Model,
}

impl MiniLm {
    pub fn load(folder: &Path) -> Result<Self> {
        let mut tokenizer =
            Tokenizer::from_bytes(TOKENIZER.read(folder)?).map_err(Error::internal)?;
        // As published, it pads and cuts every text to 128 tokens.
        tokenizer.with_padding(None).with_truncation(None).map_err(Error::internal)?;
        let network =
            ModelOptions::with_all_ops().prepack_weights(true).load(WEIGHTS.read(folder)?);
        Ok(Self { tokenizer, network: network.map_err(Error::internal)? })
    }

    pub fn embed_document(&self, text: &str) -> Result<Vec<Vec<f32>>> {
        let tokens = self.tokenize(text)?;
        let passages = passages::split(text, tokens.get_offsets());
        passages.into_iter().map(|passage| self.embed(&tokens.get_ids()[passage])).collect()
    }

    pub fn embed_query(&self, text: &str) -> Result<Vec<f32>> {
        let tokens = self.tokenize(text)?;
        self.embed(&tokens.get_ids()[..tokens.len().min(MAX_QUERY_TOKENS)])
    }

    fn tokenize(&self, text: &str) -> Result<Encoding> {
        self.tokenizer.encode(text, false).map_err(Error::internal)
    }

    /// The mean of the tokens' states, at unit length.
    fn embed(&self, tokens: &[u32]) -> Result<Vec<f32>> {
        Cancellation::ensure_wanted()?;
        let states = self.states(tokens).map_err(Error::internal)?;
        let mut sum = vec![0.0_f32; DIMENSIONS];
        for state in states.chunks_exact(DIMENSIONS) {
            sum.iter_mut().zip(state).for_each(|(total, value)| *total += value);
        }
        let length = sum.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::EPSILON);
        Ok(sum.into_iter().map(|value| value / length).collect())
    }

    fn states(&self, tokens: &[u32]) -> Result<Vec<f32>, Box<dyn std::error::Error>> {
        let mut ids = vec![OPENING];
        ids.extend(tokens.iter().map(|id| id.cast_signed()));
        ids.push(CLOSING);
        let count = ids.len();
        let mut inputs = Vec::new();
        for (name, values) in [
            ("input_ids", ids),
            ("attention_mask", vec![1; count]),
            ("token_type_ids", vec![0; count]),
        ] {
            let value = Value::from_shape([1, count], values)?;
            inputs.push((self.network.node_id(name)?, value.into()));
        }
        let output = self.network.node_id("last_hidden_state")?;
        let [states] = self.network.run_n(inputs, [output], None)?;
        Ok(states.into_shape_vec::<f32, 3>()?.1)
    }
}
