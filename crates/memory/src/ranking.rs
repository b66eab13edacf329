//! How words and vectors make one score. Every backing uses these rules.

use std::ops::Range;
use std::sync::Arc;

use sovr_index::Similarity;

use crate::embed::Embedder;
use crate::words::{QueryTerm, query_terms};

/// BM25's parameters.
pub(crate) const K1: f32 = 1.2;
pub(crate) const B: f32 = 0.6;
/// The vector's part of the score, for a query that the model reads well. The rest is for words.
const VECTOR_SHARE: f32 = 0.7;
/// A query of which the model knows this share of the words counts as read well.
const WELL_READ: f32 = 0.9;
/// The whole document's part of the vector's score. The rest is for its best passage.
const WHOLE_SHARE: f32 = 0.6;
/// What a rare identifier adds. It outweighs any difference in meaning.
const IDENTIFIER_BONUS: f32 = 1.25;
/// What a piece of an identifier counts for, beside the whole.
const PIECE_SHARE: f32 = 0.2;
/// How many of the best by words, and as many by vector, are scored by both. There are only two
/// depths, so that the pages of one search agree.
const DEPTHS: [usize; 2] = [100, 1100];

/// A text to look for.
#[derive(Clone)]
pub(crate) struct TextQuery {
    pub terms: Vec<QueryTerm>,
    /// `None` if words alone decide.
    pub embedding: Option<QueryEmbedding>,
}

#[derive(Clone)]
pub(crate) struct QueryEmbedding {
    pub vector: Vec<f32>,
    /// From 0 to 1: how far the vector can be trusted.
    pub trust: f32,
    pub embedder: Arc<dyn Embedder>,
}

/// What a text earns by its words, or what one term is worth.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Keywords {
    pub bm25: f32,
    /// Its part of the bonus for identifiers.
    pub identifiers: f32,
    /// The worth of the terms that it has, however often and however long it is.
    pub matched: f32,
}

/// A query's terms as one collection values them.
#[derive(Clone, Default)]
pub(crate) struct Weights {
    pub terms: Vec<Keywords>,
}

/// Scores the candidates of one search.
pub(crate) struct Fusion {
    vector_share: f32,
    best_bm25: f32,
    scale: f32,
}

impl TextQuery {
    /// `dates` are the spans of the text that name a time.
    pub fn new(text: &str, dates: &[Range<usize>], embedding: Option<QueryEmbedding>) -> Self {
        let embedding = embedding.filter(|embedding| embedding.trust > 0.0);
        let mut terms = query_terms(text, dates);
        // In English, stems do better.
        if embedding.as_ref().is_some_and(|embedding| embedding.trust == 1.0) {
            terms.retain(|term| !term.is_prefix);
        }
        Self { terms, embedding }
    }

    pub fn trust(&self) -> f32 {
        self.embedding.as_ref().map_or(0.0, |embedding| embedding.trust)
    }
}

impl QueryEmbedding {
    pub fn new(text: &str, vector: Vec<f32>, embedder: &Arc<dyn Embedder>) -> Self {
        let trust = (embedder.known_share(text) / WELL_READ).min(1.0);
        Self { vector, trust, embedder: embedder.clone() }
    }
}

impl Keywords {
    /// Orders candidates before their vectors are compared.
    pub fn rank(self) -> f32 {
        self.bm25 + 1000.0 * self.identifiers
    }
}

impl Weights {
    /// `frequencies` say, for each term, how many of the `documents` have it.
    pub fn new(query: &TextQuery, documents: u64, frequencies: impl Iterator<Item = u64>) -> Self {
        let rarity = |frequency: u64| {
            let (all, having) =
                (documents.max(1) as f32, frequency.clamp(1, documents.max(1)) as f32);
            ((all - having + 0.5) / (having + 0.5)).ln_1p()
        };
        let (mut terms, mut strongest) = (Vec::new(), 0.0_f32);
        for (term, frequency) in query.terms.iter().zip(frequencies) {
            let share = if term.is_prefix { 1.0 - query.trust() } else { 1.0 };
            let strength =
                f32::from(frequency > 0) * term.identifier * rarity(frequency) / rarity(1);
            strongest = strongest.max(strength);
            let identifiers = if term.is_piece { PIECE_SHARE * strength } else { strength };
            let bm25 = share * rarity(frequency);
            terms.push(Keywords { bm25, identifiers, matched: bm25 });
        }
        let total: f32 = terms.iter().map(|term| term.identifiers).sum();
        for term in &mut terms {
            term.identifiers *= IDENTIFIER_BONUS * strongest / total.max(f32::EPSILON);
        }
        Self { terms }
    }
}

impl Fusion {
    pub fn new(query: &TextQuery, weights: &Weights, all: impl Iterator<Item = Keywords>) -> Self {
        let best = all.fold(Keywords::default(), |best, one| Keywords {
            bm25: best.bm25.max(one.bm25),
            identifiers: best.identifiers.max(one.identifiers),
            matched: best.matched.max(one.matched),
        });
        let vector_share = VECTOR_SHARE * query.trust();
        // The best match of words may still be a poor one, and then no score should be high.
        let possible: f32 = weights.terms.iter().map(|term| term.bm25).sum();
        let coverage = 1.0 - (-2.0 * best.matched / possible.max(f32::EPSILON)).exp();
        let scale = match best.bm25 > 0.0 {
            true => (vector_share + (1.0 - vector_share) * coverage) / (1.0 + best.identifiers),
            false => 1.0,
        };
        Self { vector_share, best_bm25: best.bm25.max(f32::EPSILON), scale }
    }

    /// From 0 to 1, and without identifiers. An entity that has no vector yet is given the benefit
    /// of the doubt, as far as its words match.
    pub fn relevance(&self, keywords: Keywords, similarity: Option<Similarity>) -> f32 {
        let words = keywords.bm25 / self.best_bm25;
        let meaning = similarity.map_or(words / 2.0, |Similarity { best_passage, whole }| {
            WHOLE_SHARE * whole + (1.0 - WHOLE_SHARE) * best_passage
        });
        (self.vector_share * meaning + (1.0 - self.vector_share) * words).max(0.0)
    }

    /// The score to show for a relevance with its bonuses. It keeps their order, and is below 1.
    pub fn shown(&self, total: f32) -> f32 {
        const KNEE: f32 = 0.8;
        match total * self.scale - KNEE {
            over if over > 0.0 => KNEE + (1.0 - KNEE) * over / (over + 1.0 - KNEE),
            _ => total * self.scale,
        }
    }
}

/// What `count` uses of a term are worth in a text of this length. One use at the mean length is 1.
pub(crate) fn saturation(count: f32, length: f32, mean_length: f32) -> f32 {
    count * (K1 + 1.0) / (count + K1 * (1.0 - B + B * length / mean_length.max(1.0)))
}

pub(crate) fn depth(wanted: usize) -> usize {
    DEPTHS[usize::from(wanted > DEPTHS[0])]
}
