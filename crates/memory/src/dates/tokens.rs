//! Splits text into words, and knows the words for dates.

use std::ops::Range;

use jiff::civil::Weekday;

const MONTHS: &str =
    "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";
/// Inside a word these are part of it, so that `v1.2023`, `ABC-2023` and `host:2020` stay whole.
const JOINERS: &str = "-/.:+_'’@=";

pub(super) struct Token {
    /// In lower case, and without a final `'s`.
    pub text: String,
    pub span: Range<usize>,
    pub is_capital: bool,
    pub is_possessive: bool,
}

/// Words, and each other character that is not blank.
pub(super) fn split(text: &str) -> Vec<Token> {
    let (mut tokens, mut chars) = (Vec::new(), text.char_indices().peekable());
    while let Some((start, first)) = chars.next() {
        let mut end = start + first.len_utf8();
        while is_word(first)
            && let Some((at, next)) = chars.next_if(|&(at, next)| {
                is_word(next)
                    || JOINERS.contains(next) && text[at + next.len_utf8()..].starts_with(is_word)
            })
        {
            end = at + next.len_utf8();
        }
        if first.is_whitespace() {
            continue;
        }
        if !is_joined_date(&text[start..end].to_lowercase()) {
            tokens.push(Token::new(text, start..end));
            continue;
        }
        let mut at = start;
        for piece in text[start..end].split(['-', '/']) {
            // A dash between two of a kind makes a range.
            let is_like = |last: &Token| is_digits(&last.text) == is_digits(piece);
            if at > start && tokens.last().is_some_and(|last| is_like(last) && !is_part(&last.text))
            {
                tokens.push(Token::new(text, at - 1..at));
            }
            tokens.push(Token::new(text, at..at + piece.len()));
            at += piece.len() + 1;
        }
    }
    tokens
}

/// Whether a word is in a list with spaces between.
pub(super) fn among(list: &str, word: &str) -> bool {
    position(list, word).is_some()
}

pub(super) fn position(list: &str, word: &str) -> Option<usize> {
    list.split(' ').position(|each| each == word)
}

/// From 1, for a name or its first three letters.
pub(super) fn month(word: &str) -> Option<i8> {
    let is_it =
        |name: &str| name == word || (word.len() == 3 || word == "sept") && name.starts_with(word);
    MONTHS.split(' ').position(is_it).map(|at| at as i8 + 1)
}

/// For a name, or its first three letters or more.
pub(super) fn weekday(word: &str) -> Option<Weekday> {
    let at = WEEKDAYS.split(' ').position(|name| word.len() >= 3 && name.starts_with(word))?;
    Weekday::from_monday_zero_offset(at as i8).ok()
}

pub(super) fn is_digits(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

impl Token {
    fn new(text: &str, span: Range<usize>) -> Self {
        let written = &text[span.clone()];
        let lower = written.to_lowercase();
        let owner = lower.strip_suffix("'s").or_else(|| lower.strip_suffix("’s"));
        let (is_capital, is_possessive) =
            (written.starts_with(char::is_uppercase), owner.is_some());
        Self { text: owner.unwrap_or(&lower).to_owned(), span, is_capital, is_possessive }
    }
}

/// Latin letters only, since other scripts may put a date between letters without a space.
fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "#$%€£".contains(c) || c < '\u{250}' && c.is_alphabetic()
}

fn is_part(word: &str) -> bool {
    among("early mid late", word)
}

/// Such as `mid-june`, `8-may-2023`, `8-10` and `2020-2022`.
fn is_joined_date(word: &str) -> bool {
    let pieces = Vec::from_iter(word.splitn(4, ['-', '/']));
    let is_name = |piece: &&str| month(piece).is_some() || is_part(piece);
    match pieces[..] {
        [first, last] if is_digits(first) && is_digits(last) => {
            word.contains('-')
                && (first.len().max(last.len()) <= 2 || first.len().min(last.len()) == 4)
        }
        [_, _] | [_, _, _] => {
            pieces.iter().any(is_name) && pieces.iter().all(|it| is_name(it) || is_digits(it))
        }
        _ => false,
    }
}
