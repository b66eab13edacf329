//! From text to the terms of the keyword index.
//!
//! PostgreSQL stores these terms, so a change here needs a migration there that clears them.

mod index;
mod query;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;

use foldhash::HashMap;
use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

pub(crate) use self::index::{Matches, WordIndex};
pub(crate) use self::query::{QueryTerm, query_terms};
use crate::labels;
use crate::store::Record;

/// A longer term is cut. It is an encoded blob, whose start is as good as the whole.
const MAX_TERM_BYTES: usize = 128;
/// The letters by which a word matches its other forms, in a language that has no stemmer here.
const PREFIX_CHARS: usize = 5;
/// Git shortens a hash to this many digits.
const SHORT_HASH_BYTES: usize = 7;
const MAX_PATH_SUFFIXES: usize = 4;
const MAX_CACHED_STEMS: usize = 200_000;
/// What joins words into an identifier, loosest first.
const JOINERS: [&[char]; 5] = [&[':', '@', '=', '#'], &['/', '\\'], &['.'], &['-', '+'], &['_']];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A stem, a number, or a pair of characters. Only these count towards a text's length.
    Word,
    /// One word of a name in camel case.
    Part,
    /// An identifier as it is written, but for letter case.
    Whole,
    Prefix,
    ShortHash,
}

pub(crate) struct Term<'a> {
    pub text: &'a str,
    pub kind: Kind,
    /// The text that it came from, and where that starts.
    pub source: &'a str,
    pub offset: usize,
}

/// Keeps the stems that it has worked out.
#[derive(Default)]
pub(crate) struct Analyzer {
    stems: HashMap<Box<str>, Box<str>>,
    folded: String,
}

type Visit<'a> = dyn FnMut(Term) + 'a;

impl Analyzer {
    pub fn each(&mut self, text: &str, visit: &mut Visit) {
        let mut rest = 0;
        while let Some(run) = next_run(text, rest) {
            rest = run.end;
            let run = &text[run];
            match run.starts_with(is_unspaced) {
                true => self.pairs(text, run, visit),
                false => self.compound(text, trim_joiners(run), 0, visit),
            }
        }
    }

    /// An entity is found by its document, its tags and its name. Returns its length in words.
    pub fn entity(&mut self, record: &Record, document: &str, mut visit: impl FnMut(&str)) -> u32 {
        let mut length = 0;
        for text in [document].into_iter().chain(labels::tags(record)) {
            self.each(text, &mut |term| {
                length += u32::from(term.kind == Kind::Word);
                visit(term.text);
            });
        }
        // Not by the name's words: `note-12` says nothing about 12.
        self.each(&record.id, &mut |term| {
            if term.kind == Kind::Whole {
                visit(term.text);
            }
        });
        length
    }

    /// Gives the whole, and then its pieces between the joiners of this `level` and of later ones.
    fn compound(&mut self, text: &str, run: &str, level: usize, visit: &mut Visit) {
        let splits = |level: &usize| run.contains(JOINERS[*level]);
        let is_plain = run.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let Some(level) = (level..JOINERS.len()).filter(|_| !is_plain).find(splits) else {
            return self.word(text, run, visit);
        };
        self.emit(text, run, Kind::Whole, visit);
        let is_path = JOINERS[level].contains(&'/');
        for (at, _) in run.rmatch_indices('/').skip(1).take(MAX_PATH_SUFFIXES).filter(|_| is_path) {
            self.emit(text, &run[at + 1..], Kind::Whole, visit);
        }
        for (at, _) in run.rmatch_indices('#').take(1).filter(|(at, _)| *at > 0) {
            self.emit(text, &run[at..], Kind::Whole, visit);
        }
        for piece in run.split(JOINERS[level]) {
            self.compound(text, trim_joiners(piece), level + 1, visit);
        }
    }

    fn word(&mut self, text: &str, word: &str, visit: &mut Visit) {
        if word.is_empty() {
            return;
        }
        self.emit(text, word, Kind::Word, visit);
        if word.len() >= SHORT_HASH_BYTES && word.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return self.emit(text, word, Kind::ShortHash, visit);
        }
        if word.chars().nth(PREFIX_CHARS - 1).is_some() && !word.contains(char::is_numeric) {
            self.emit(text, word, Kind::Prefix, visit);
        }
        let mut start = 0;
        for end in humps(word) {
            self.emit(text, &word[start..end], Kind::Part, visit);
            start = end;
        }
        if start > 0 {
            self.emit(text, &word[start..], Kind::Part, visit);
            self.emit(text, word, Kind::Whole, visit);
        }
    }

    /// Without spaces, words are unknown, so every two characters are one. So is an ideograph.
    fn pairs(&mut self, text: &str, run: &str, visit: &mut Visit) {
        let mut starts = Vec::from_iter(
            run.char_indices().filter(|(_, c)| !is_combining_mark(*c)).map(|(at, _)| at),
        );
        starts.push(run.len());
        for (place, ends) in starts.windows(2).enumerate() {
            let single = &run[ends[0]..ends[1]];
            if starts.len() == 2 || single.starts_with(is_word_alone) {
                self.emit(text, single, Kind::Word, visit);
            }
            if let Some(end) = starts.get(place + 2) {
                self.emit(text, &run[ends[0]..*end], Kind::Word, visit);
            }
        }
    }

    /// `source` is a part of `text`.
    fn emit(&mut self, text: &str, source: &str, kind: Kind, visit: &mut Visit) {
        let Self { stems, folded } = self;
        let (mark, part) = match kind {
            Kind::Word | Kind::Part => ("", source),
            Kind::Whole => ("=", without_version_mark(source)),
            Kind::Prefix => ("~", source),
            Kind::ShortHash => ("^", &source[..SHORT_HASH_BYTES]),
        };
        folded.clear();
        folded.push_str(mark);
        fold(&part[..part.floor_char_boundary(MAX_TERM_BYTES)], folded);
        if kind == Kind::Prefix
            && let Some((end, _)) = folded.char_indices().nth(1 + PREFIX_CHARS)
        {
            folded.truncate(end);
        }
        let offset = source.as_ptr().addr() - text.as_ptr().addr();
        let mut give = |text: &str| visit(Term { text, kind, source, offset });
        let Some(language) = language(folded).filter(|_| mark.is_empty()) else {
            return give(folded);
        };
        if let Some(stem) = stems.get(folded.as_str()) {
            return give(stem);
        }
        let stem: Cow<str> = Stemmer::create(language).stem(folded);
        give(&stem);
        if stems.len() < MAX_CACHED_STEMS {
            stems.insert(folded.as_str().into(), stem.into());
        }
    }
}

/// The next stretch of one script without spaces, or else of words and their joiners.
fn next_run(text: &str, from: usize) -> Option<Range<usize>> {
    let is_spaced = |c: char| (is_letter(c) && !is_unspaced(c)) || is_joiner(c);
    let start = from + text[from..].find(|c| is_letter(c) || is_joiner(c))?;
    let rest = &text[start..];
    let length = match rest.starts_with(is_unspaced) {
        true => rest.find(|c| !(is_letter(c) && (is_unspaced(c) || is_combining_mark(c)))),
        false => rest.find(|c| !is_spaced(c)),
    };
    Some(start..start + length.unwrap_or(rest.len()))
}

/// A `#` stays before a number.
fn trim_joiners(run: &str) -> &str {
    let run = run.trim_end_matches(is_joiner);
    let word = run.trim_start_matches(is_joiner);
    let start = run.len() - word.len();
    let is_numbered = run[..start].ends_with('#') && word.starts_with(|c: char| c.is_ascii_digit());
    &run[start - usize::from(is_numbered)..]
}

/// Where a new word begins in `parseHTTPHeader`.
fn humps(word: &str) -> impl Iterator<Item = usize> {
    let bytes = word.as_bytes();
    let is_lower = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_lowercase);
    (1..bytes.len().min(MAX_TERM_BYTES)).filter(move |&at| {
        let ends_acronym =
            bytes[at - 1].is_ascii_alphanumeric() && is_lower(at + 1) && is_lower(at + 2);
        bytes[at].is_ascii_uppercase() && (is_lower(at - 1) || ends_acronym)
    })
}

/// `v1.2` and `1.2` are one version.
fn without_version_mark(whole: &str) -> &str {
    let rest = whole.strip_prefix(['v', 'V']);
    rest.filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit())).unwrap_or(whole)
}

/// Appends the word in small letters of their usual width, without accents on Latin and Greek.
fn fold(word: &str, folded: &mut String) {
    if word.is_ascii() {
        return folded.extend(word.chars().map(|c| c.to_ascii_lowercase()));
    }
    for c in word.nfkc().flat_map(char::to_lowercase) {
        match c {
            'ß' => folded.push_str("ss"),
            'ё' => folded.push('е'),
            'ς' => folded.push('σ'),
            ..='\u{3ff}' | '\u{1e00}'..='\u{1fff}' => {
                folded.extend(c.nfd().filter(|c| !is_combining_mark(*c)))
            }
            _ => folded.push(c),
        }
    }
}

fn language(word: &str) -> Option<Algorithm> {
    if word.bytes().all(|byte| byte.is_ascii_lowercase()) {
        return Some(Algorithm::English);
    }
    word.chars().all(|c| ('а'..='я').contains(&c)).then_some(Algorithm::Russian)
}

fn is_letter(c: char) -> bool {
    c.is_alphanumeric() || (!c.is_ascii() && is_combining_mark(c) && !is_variation_selector(c))
}

fn is_variation_selector(c: char) -> bool {
    ('\u{fe00}'..='\u{fe0f}').contains(&c)
}

fn is_joiner(c: char) -> bool {
    c.is_ascii_punctuation() && JOINERS.iter().any(|joiners| joiners.contains(&c))
}

/// Thai, Lao, Tibetan, Burmese, Khmer and kana, and the scripts of [`is_word_alone`].
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{e00}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{3005}'..='\u{30ff}' | '\u{ff66}'..='\u{ff9f}')
        || is_word_alone(c)
}

/// Ideographs, and Korean syllables, whose endings join their word.
fn is_word_alone(c: char) -> bool {
    matches!(c, '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7a3}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{323af}')
}
