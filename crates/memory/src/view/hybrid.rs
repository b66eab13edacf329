//! The entries that match a text best, by their words and their vectors together.

use roaring::RoaringBitmap;
use sovr_core::Result;
use sovr_home::Cancellation;
use sovr_home::store::StoreResult;
use sovr_index::{SearchOptions, Strategy, Vector};

use super::View;
use crate::Definition;
use crate::ranking::{Fusion, Keywords, TextQuery, Weights};
use crate::store::{CollectionRow, StoreTx};
use crate::words::Matches;

/// How far a search of the vectors goes.
#[derive(Clone, Copy)]
pub(crate) struct Reach {
    /// How many entries are wanted.
    pub wanted: usize,
    /// `None` for an exact search.
    pub effort: Option<usize>,
}

/// One search, with the candidates that it has scored so far.
pub(crate) struct Hybrid<'a> {
    view: &'a View,
    pub query: &'a TextQuery,
    /// The query's vector in the collection's type.
    vector: Option<Vector>,
    options: SearchOptions<'static>,
    wanted: usize,
    matches: Matches,
    pub fusion: Fusion,
    pub strategy: Option<Strategy>,
    pub scored: Vec<Scored>,
    places: foldhash::HashMap<u32, usize>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Scored {
    pub at: u32,
    pub relevance: f32,
    pub bonus: f32,
}

impl View {
    /// Adds the entries that the keyword index lacks. If the call is cancelled, the next resumes.
    pub fn index_words(&mut self, tx: &StoreTx, collection: &CollectionRow) -> StoreResult<()> {
        let words = self.words.get_or_insert_default();
        for record in &self.entries[words.len() as usize..] {
            Cancellation::ensure_wanted()?;
            let document = record.as_ref().map(|record| tx.document(collection, record.key));
            let document = document.transpose()?.flatten();
            words.push(record.as_ref().zip(document.as_deref()));
        }
        Ok(())
    }

    pub(super) fn has_all_words(&self) -> bool {
        self.words.as_ref().is_some_and(|words| words.len() as usize == self.entries.len())
    }

    /// The entries whose document may be this text. [`Self::index_words`] has run.
    pub fn with_text(&self, text: &str) -> impl Iterator<Item = u32> {
        self.words.iter().flat_map(|words| words.with_text(text))
    }

    /// Whether the entry's document has a question in it. [`Self::index_words`] has run.
    pub fn is_asking(&self, at: u32) -> bool {
        self.words.as_ref().is_some_and(|words| words.asking.contains(at))
    }

    /// Scores the best of `among`, or of all. [`Self::index_words`] has run.
    pub fn hybrid<'a>(
        &'a self,
        definition: &Definition,
        query: &'a TextQuery,
        among: Option<&RoaringBitmap>,
        Reach { wanted, effort }: Reach,
    ) -> Result<Hybrid<'a>> {
        let matches = self.words.as_ref().map(|words| words.matches(query)).unwrap_or_default();
        let fusion = Fusion::new(query, &matches.weights, matches.within(among).map(|it| it.1));
        let vector = query.embedding.as_ref().map(|it| definition.column.cast(it.vector.clone()));
        let (metric, count) = (definition.metric()?, crate::ranking::depth(wanted));
        let mut hybrid = Hybrid {
            view: self,
            query,
            vector: vector.transpose()?,
            options: SearchOptions { metric, count, among: None, effort },
            wanted,
            matches,
            fusion,
            strategy: None,
            scored: Vec::new(),
            places: foldhash::HashMap::default(),
        };
        hybrid.gather(among);
        Ok(hybrid)
    }

    /// The vector of a whole entry, if it has one.
    pub fn document_vector(&self, at: u32) -> Option<Vec<f32>> {
        self.index.document_vector(self.rows_of(at))
    }
}

impl Hybrid<'_> {
    pub fn weights(&self) -> &Weights {
        &self.matches.weights
    }

    /// The worth of the query's terms that the entry has.
    pub fn matched(&self, at: u32) -> f32 {
        self.matches.of(at).matched
    }

    /// Scores the best of these entries by words, and the best by vector.
    pub fn gather(&mut self, among: Option<&RoaringBitmap>) {
        for at in [self.best_by_words(among), self.best_by_vector(among)].concat() {
            self.score(at);
        }
    }

    /// Makes the entry a candidate, if it is not one yet.
    pub fn score(&mut self, at: u32) -> &mut Scored {
        let place = *self.places.entry(at).or_insert_with(|| {
            let (view, keywords) = (self.view, self.matches.of(at));
            let embedding = self.query.embedding.as_ref();
            let similarity =
                embedding.and_then(|it| view.index.similarity(&it.vector, view.rows_of(at)));
            let relevance = self.fusion.relevance(keywords, similarity);
            self.scored.push(Scored { at, relevance, bonus: keywords.identifiers });
            self.scored.len() - 1
        });
        &mut self.scored[place]
    }

    /// The candidates and the scores to show, best first, and then by key.
    pub fn ranked(&self) -> Vec<(u32, f32)> {
        let shown = |one: &Scored| (one.at, self.fusion.shown(one.relevance + one.bonus));
        let mut ranked = Vec::from_iter(self.scored.iter().map(shown));
        let key = |at: u32| self.view.record(at).map(|record| record.key);
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1).then_with(|| key(a.0).cmp(&key(b.0))));
        ranked
    }

    fn best_by_words(&self, among: Option<&RoaringBitmap>) -> Vec<u32> {
        // No rank is negative, so its bits sort as it does. Of equals, the later written is kept.
        let rank = |(at, words): (u32, Keywords)| {
            !(u64::from(words.rank().to_bits()) << 32 | u64::from(at))
        };
        let mut ranks = Vec::from_iter(self.matches.within(among).map(rank));
        if ranks.len() > self.options.count {
            ranks.select_nth_unstable(self.options.count);
            ranks.truncate(self.options.count);
        }
        ranks.into_iter().map(|rank| !rank as u32).collect()
    }

    fn best_by_vector(&mut self, among: Option<&RoaringBitmap>) -> Vec<u32> {
        let Some(vector) = &self.vector else { return Vec::new() };
        let (view, depth) = (self.view, self.options.count);
        let rows = among.filter(|it| it.len() < view.live.len()).map(|it| view.selection(it));
        let mut options = SearchOptions { among: rows.as_ref(), ..self.options };
        loop {
            let (neighbours, strategy) = view.index.search(vector, options);
            self.strategy = Some(strategy);
            let mut seen = RoaringBitmap::new();
            let entries = neighbours.iter().map(|near| view.entry_of(near.row));
            let entries = Vec::from_iter(entries.filter(|at| seen.insert(*at)).take(depth));
            // The nearest passages may all be of a few long documents.
            if entries.len() >= self.wanted.max(depth / 2) || neighbours.len() < options.count {
                return entries;
            }
            options.count *= 4;
        }
    }
}
