//! all-MiniLM-L6-v2 in memory. Everything here blocks the thread.

use std::ops::Range;
use std::path::Path;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use sovr_core::{Error, Result};
use sovr_encoder::Encoder;
use sovr_home::Cancellation;
use tokenizers::{Encoding, Tokenizer};

use super::model_files::{TOKENIZER, WEIGHTS};
use super::{Embedded, MAX_QUERY_TOKENS, passages, settings};

/// One thread takes this many passages at a time.
const BATCH: usize = 16;
/// `[UNK]` in the pinned vocabulary.
const UNKNOWN: u32 = 100;
/// The vocabulary is English, so other words break into shorter pieces than this.
const KNOWN_PIECE_BYTES: f32 = 3.5;
/// What such a word counts for, since it may as well be a name or a rare term.
const FRAGMENTED: f32 = 0.3;
/// In a script without spaces, a word has about this many characters.
const WORD_CHARS: f32 = 5.0;

pub struct MiniLm {
    tokenizer: Tokenizer,
    network: Encoder,
    threads: ThreadPool,
}

impl MiniLm {
    pub fn load(folder: &Path) -> Result<Self> {
        let mut tokenizer =
            Tokenizer::from_bytes(TOKENIZER.read(folder)?).map_err(Error::internal)?;
        // As published, it pads and cuts every text to 128 tokens.
        tokenizer.with_padding(None).with_truncation(None).map_err(Error::internal)?;
        let network = Encoder::load(WEIGHTS.read(folder)?);
        let threads = settings::variable("RTEN_NUM_THREADS").and_then(|count| count.parse().ok());
        let threads = ThreadPoolBuilder::new().num_threads(threads.unwrap_or(0)).build();
        Ok(Self {
            tokenizer,
            network: network.map_err(Error::internal)?,
            threads: threads.map_err(Error::internal)?,
        })
    }

    pub fn embed_documents(&self, documents: &[String]) -> Result<Vec<Embedded>> {
        let call = Cancellation::current();
        let (split, vectors) = self.threads.install(|| {
            let split = documents.par_iter().map(|text| self.split(text));
            let split = split.collect::<Result<Vec<_>>>()?;
            let all = Vec::from_iter(split.iter().flatten().map(|(_, tokens)| tokens.as_slice()));
            let embed =
                |batch| if call.is_cancelled() { Vec::new() } else { self.network.embed(batch) };
            let vectors: Vec<_> = all.par_chunks(BATCH).flat_map_iter(embed).collect();
            Ok::<_, Error>((split, vectors))
        })?;
        Cancellation::ensure_wanted()?;
        let mut vectors = vectors.into_iter();
        let embedded = |passages: Vec<_>| {
            Embedded(passages.into_iter().map(|(bytes, _)| bytes).zip(vectors.by_ref()).collect())
        };
        Ok(split.into_iter().map(embedded).collect())
    }

    pub fn embed_query(&self, text: &str) -> Result<Vec<f32>> {
        let tokens = self.tokenizer.encode_fast(text, false).map_err(Error::internal)?;
        Cancellation::ensure_wanted()?;
        Ok(self.network.embed(&[&tokens.get_ids()[..tokens.len().min(MAX_QUERY_TOKENS)]]).concat())
    }

    pub fn passages(&self, text: &str) -> Result<Vec<Range<usize>>> {
        Ok(self.split(text)?.into_iter().map(|(bytes, _)| bytes).collect())
    }

    /// Numbers and hashes count neither way, so a text of only those is not known at all.
    pub fn known_share(&self, text: &str) -> Result<f32> {
        let tokens = self.tokenize(text)?;
        let (mut known, mut all, mut start) = (0.0, 0.0_f32, 0);
        for pieces in tokens.get_word_ids().chunk_by(|a, b| a == b) {
            let range = start..start + pieces.len();
            start = range.end;
            let word = text.get(passages::bytes(text, &tokens.get_offsets()[range.clone()]));
            let Some(word) = word
                .filter(|it| it.contains(char::is_alphabetic) && !it.contains(char::is_numeric))
            else {
                continue;
            };
            if tokens.get_ids()[range.start] == UNKNOWN
                || !tokens.get_tokens()[range.start].is_ascii()
            {
                all += (word.chars().count() as f32 / WORD_CHARS).max(1.0);
                continue;
            }
            let is_known =
                pieces.len() == 1 || word.len() as f32 >= KNOWN_PIECE_BYTES * pieces.len() as f32;
            known += if is_known { 1.0 } else { FRAGMENTED };
            all += 1.0;
        }
        Ok(known / all.max(1.0))
    }

    /// The bytes and the tokens of each passage.
    fn split(&self, text: &str) -> Result<Vec<(Range<usize>, Vec<u32>)>> {
        let tokens = self.tokenize(text)?;
        let (offsets, ids) = (tokens.get_offsets(), tokens.get_ids());
        let passage = |range: Range<usize>| {
            (passages::bytes(text, &offsets[range.clone()]), ids[range].to_vec())
        };
        Ok(passages::split(text, offsets).into_iter().map(passage).collect())
    }

    fn tokenize(&self, text: &str) -> Result<Encoding> {
        self.tokenizer.encode(text, false).map_err(Error::internal)
    }
}
