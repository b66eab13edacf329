//! all-MiniLM-L6-v2 in memory. Everything here blocks the thread.

use std::path::Path;

use sovr_core::{Error, Result};
use sovr_encoder::Encoder;
use sovr_home::Cancellation;
use tokenizers::{Encoding, Tokenizer};

use super::model_files::{TOKENIZER, WEIGHTS};
use super::{MAX_QUERY_TOKENS, passages};

pub struct MiniLm {
    tokenizer: Tokenizer,
    network: Encoder,
}

impl MiniLm {
    pub fn load(folder: &Path) -> Result<Self> {
        let mut tokenizer =
            Tokenizer::from_bytes(TOKENIZER.read(folder)?).map_err(Error::internal)?;
        // As published, it pads and cuts every text to 128 tokens.
        tokenizer.with_padding(None).with_truncation(None).map_err(Error::internal)?;
        let network = Encoder::load(WEIGHTS.read(folder)?);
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
        Ok(self.network.embed(&[tokens]).concat())
    }
}
