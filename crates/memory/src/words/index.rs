//! For each term, the entries that have it. It lives only in memory, so a private collection's
//! words are never on disk unsealed.

use std::hash::BuildHasher;

use foldhash::HashMap;
use roaring::RoaringBitmap;

use super::Analyzer;
use crate::ranking::{Keywords, TextQuery, Weights, saturation};
use crate::store::Record;

#[derive(Default)]
pub(crate) struct WordIndex {
    analyzer: Analyzer,
    /// Entries and counts, in the order of the entries. Those of removed entries stay.
    postings: HashMap<Box<str>, Vec<(u32, u32)>>,
    /// For each entry so far, its length in words, or `None` if it is removed or has no document.
    lengths: Vec<Option<u32>>,
    documents: u64,
    total_length: u64,
    has_removed: bool,
    by_text: HashMap<u64, Vec<u32>>,
    /// The entries with a question mark.
    pub asking: RoaringBitmap,
}

/// How well each entry's words match a query.
#[derive(Default)]
pub(crate) struct Matches {
    pub weights: Weights,
    /// Those with any of its terms, in order.
    entries: Vec<(u32, Keywords)>,
}

impl WordIndex {
    /// The number of the entry that is added next.
    pub fn len(&self) -> u32 {
        self.lengths.len() as u32
    }

    pub fn push(&mut self, entity: Option<(&Record, &str)>) {
        let at = self.len();
        let Some((record, document)) = entity else { return self.lengths.push(None) };
        let postings = &mut self.postings;
        let length = self.analyzer.entity(record, document, |term| match postings.get_mut(term) {
            Some(list) => match list.last_mut() {
                Some((last, count)) if *last == at => *count += 1,
                _ => list.push((at, 1)),
            },
            None => drop(postings.insert(term.into(), vec![(at, 1)])),
        });
        self.lengths.push(Some(length));
        if document.contains(['?', '？', '؟']) {
            self.asking.insert(at);
        }
        self.documents += 1;
        self.total_length += u64::from(length);
        let hash = self.hash(document);
        self.by_text.entry(hash).or_default().push(at);
    }

    pub fn remove(&mut self, at: u32) {
        if let Some(length) = self.lengths.get_mut(at as usize).and_then(Option::take) {
            self.documents -= 1;
            self.total_length -= u64::from(length);
            self.has_removed = true;
        }
    }

    /// The entries whose document may be this one, but for blanks around it.
    pub fn with_text(&self, text: &str) -> impl Iterator<Item = u32> {
        let entries = self.by_text.get(&self.hash(text)).into_iter().flatten().copied();
        entries.filter(|at| self.lengths[*at as usize].is_some())
    }

    pub fn matches(&self, query: &TextQuery) -> Matches {
        let list = |text: &str| self.postings.get(text).map_or(&[][..], Vec::as_slice);
        let lists = Vec::from_iter(query.terms.iter().map(|term| list(&term.text)));
        let frequency = |list: &&[(u32, u32)]| match self.has_removed {
            true => {
                list.iter().filter(|(at, _)| self.lengths[*at as usize].is_some()).count() as u64
            }
            false => list.len() as u64,
        };
        let weights = Weights::new(query, self.documents, lists.iter().map(frequency));
        let mean_length = self.total_length as f32 / self.documents.max(1) as f32;

        // Shortest first, so that the merged list stays short for as long as it can.
        let mut weighted = Vec::from_iter(lists.into_iter().zip(&weights.terms));
        weighted.sort_by_key(|(list, _)| list.len());
        let mut entries = Vec::<(u32, Keywords)>::new();
        for (list, weight) in weighted {
            let mut merged = Vec::with_capacity(entries.len() + list.len());
            let mut earlier = entries.into_iter().peekable();
            for &(at, count) in list {
                let Some(length) = self.lengths[at as usize] else { continue };
                merged.extend(std::iter::from_fn(|| earlier.next_if(|(entry, _)| *entry < at)));
                let (_, mut score) = earlier.next_if(|(entry, _)| *entry == at).unwrap_or_default();
                score.bm25 += weight.bm25 * saturation(count as f32, length as f32, mean_length);
                score.identifiers += weight.identifiers;
                score.matched += weight.matched;
                merged.push((at, score));
            }
            merged.extend(earlier);
            entries = merged;
        }
        Matches { weights, entries }
    }

    fn hash(&self, text: &str) -> u64 {
        self.by_text.hasher().hash_one(text.trim())
    }
}

impl Matches {
    /// Those of `among`, or all.
    pub fn within(&self, among: Option<&RoaringBitmap>) -> impl Iterator<Item = (u32, Keywords)> {
        self.entries.iter().copied().filter(move |(at, _)| among.is_none_or(|it| it.contains(*at)))
    }

    pub fn of(&self, at: u32) -> Keywords {
        let place = self.entries.binary_search_by_key(&at, |(entry, _)| *entry);
        place.map(|place| self.entries[place].1).unwrap_or_default()
    }
}
