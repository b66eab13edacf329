//! A query's terms, and which of them are identifiers.

use std::ops::Range;

use super::{Analyzer, Kind, Term};

/// A longer query is read by its first terms.
const MAX_TERMS: usize = 256;
/// They say how an English question is put, and not what it is about.
const STOP_WORDS: &[&str] = &[
    "a", "about", "am", "an", "and", "any", "are", "as", "at", "be", "been", "being", "but", "by",
    "can", "could", "d", "did", "do", "does", "doing", "for", "from", "had", "has", "have", "he",
    "her", "hers", "him", "his", "how", "i", "if", "in", "into", "is", "it", "its", "ll", "m",
    "me", "my", "of", "on", "or", "our", "ours", "re", "s", "shall", "she", "should", "so", "t",
    "than", "that", "the", "their", "them", "then", "there", "these", "they", "this", "those",
    "to", "us", "ve", "was", "we", "were", "what", "when", "where", "which", "who", "whom",
    "whose", "why", "will", "with", "would", "you", "your",
];

/// In a note, these mean another time than in the question.
const RELATIVE: &[&str] = &[
    "ago",
    "day",
    "days",
    "last",
    "month",
    "months",
    "past",
    "today",
    "week",
    "weeks",
    "year",
    "years",
    "yesterday",
];

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct QueryTerm {
    pub text: String,
    pub is_prefix: bool,
    /// How sure it is, from 0 to 1, that only a text with this very term will do.
    pub identifier: f32,
    /// Whether it is only a piece of a longer identifier.
    pub is_piece: bool,
}

/// Each term once. Nothing inside the spans of `dates` is taken for an identifier.
pub(crate) fn query_terms(query: &str, dates: &[Range<usize>]) -> Vec<QueryTerm> {
    let (mut whole, is_one_word) = (0..0, !query.trim().contains(char::is_whitespace));
    let (mut terms, mut stop_words) = (Vec::<QueryTerm>::new(), Vec::new());
    Analyzer::default().each(query, &mut |term| {
        // A whole comes before its pieces.
        let span = term.offset..term.offset + term.source.len();
        let is_piece = span != whole && whole.start <= span.start && span.end <= whole.end;
        if !is_piece {
            whole = span;
        }
        let is_date = dates.iter().any(|span| span.contains(&term.offset));
        if is_date && (is_piece || RELATIVE.iter().any(|it| it.eq_ignore_ascii_case(term.source))) {
            return;
        }
        let is_alone = is_one_word && !is_piece;
        let list = if is_stop_word(term.source) { &mut stop_words } else { &mut terms };
        if list.len() < MAX_TERMS && !list.iter().any(|known| known.text == term.text) {
            list.push(QueryTerm {
                text: term.text.to_owned(),
                is_prefix: term.kind == Kind::Prefix,
                identifier: if is_date { 0.0 } else { identifier(&term, is_alone) },
                is_piece: is_piece || (term.kind == Kind::ShortHash && is_long_number(term.source)),
            });
        }
    });
    if terms.is_empty() && dates.is_empty() { stop_words } else { terms }
}

/// Many of these share their first digits.
fn is_long_number(word: &str) -> bool {
    word.len() > super::SHORT_HASH_BYTES && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// `IT` and `US` are not.
fn is_stop_word(word: &str) -> bool {
    let is_acronym = word.len() > 1 && word.bytes().all(|byte| byte.is_ascii_uppercase());
    !(is_acronym && word.len() < 4) && STOP_WORDS.iter().any(|stop| stop.eq_ignore_ascii_case(word))
}

fn identifier(term: &Term, is_alone: bool) -> f32 {
    let source = term.source;
    let has_digit = source.contains(|c: char| c.is_ascii_digit());
    match term.kind {
        Kind::Part | Kind::Prefix => 0.0,
        Kind::ShortHash => f32::from(has_digit || is_alone),
        Kind::Word if has_digit && is_alone => 1.0,
        Kind::Word if has_digit => numbered_word(source),
        Kind::Word => f32::from(super::humps(source).next().is_some()),
        Kind::Whole if is_alone || source.starts_with('#') || source.contains(['_', '@', ':']) => {
            1.0
        }
        // `2.5` and `1-2` are quantities.
        Kind::Whole if has_digit => {
            if source.len() > 4 || source.contains(char::is_alphabetic) {
                1.0
            } else {
                0.25
            }
        }
        Kind::Whole => joined_words(source),
    }
}

fn numbered_word(word: &str) -> f32 {
    let suffix = word.trim_start_matches(|c: char| c.is_ascii_digit());
    let digits = word.len() - suffix.len();
    match (digits, suffix.len()) {
        (4, 0) if ("1000".."2100").contains(&word) => 0.25,
        (3..=4, 0) => 0.5,
        // A small number, or one such as `20th`, `1990s` or `5kg`.
        (1..=4, 0..=2) => 0.0,
        _ => f32::from(word.len() > 2),
    }
}

/// `config.toml`, `src/bin/main` and `parseConfig`, but not `e.g`, `and/or` or `well-known`.
fn joined_words(whole: &str) -> f32 {
    let is_dotted = whole.contains('.') && whole.split('.').all(|part| part.len() > 1);
    if is_dotted || whole.matches('/').count() > 1 || super::humps(whole).next().is_some() {
        return 1.0;
    }
    if whole.matches('-').count() > 1 { 0.5 } else { 0.0 }
}
