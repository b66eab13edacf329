//! The forms of the secrets, and one search for all of them.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use memchr::memmem;
use zeroize::Zeroizing;

use crate::anchors::Anchors;

/// Shorter encoded forms of a value would match ordinary text everywhere.
const MIN_ENCODED_BYTES: usize = 4;
/// A shorter part is looked for only as a word of its own, and in no encoding.
const MIN_EMBEDDED_BYTES: usize = 6;
/// So many of the longest get a pass each, which is quicker than building an automaton of them.
const SEARCHED_SINGLY: usize = 32;

pub(crate) const FOLDED: [u8; 256] = {
    let (mut table, mut byte) = ([0; 256], 0);
    while byte < table.len() {
        table[byte] = match byte as u8 {
            b'-' => b'+',
            b'_' => b'/',
            other => other.to_ascii_lowercase(),
        };
        byte += 1;
    }
    table
};

#[derive(Default)]
pub(crate) struct Needles {
    /// Longest first.
    all: Vec<Needle>,
    /// Of those that are not searched singly.
    automaton: Option<AhoCorasick>,
}

#[derive(PartialEq)]
pub(crate) struct Needle {
    folded: Zeroizing<Vec<u8>>,
    edges: Edges,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edges {
    Any,
    /// No letter or digit may touch it.
    Word,
    /// In base64, whether the character before, and the one after, hold some bits of the value.
    Shared(bool, bool),
}

impl Needles {
    pub fn new(mut all: Vec<Needle>) -> Self {
        all.sort_unstable_by(|one, other| one.rank().cmp(&other.rank()));
        all.dedup();
        let rest = all.get(SEARCHED_SINGLY..).and_then(|rest| {
            let forms = rest.iter().map(|needle| needle.folded.as_slice());
            let kind = Some(AhoCorasickKind::ContiguousNFA);
            AhoCorasick::builder().kind(kind).prefilter(false).build(forms).ok()
        });
        Self { all, automaton: rest }
    }

    pub fn longest(&self) -> usize {
        self.all.first().map_or(0, |needle| needle.folded.len())
    }

    pub fn anchors(&self) -> Option<Anchors> {
        Anchors::of(self.all.iter().map(|needle| needle.folded.as_slice()))
    }

    /// Where the longest end of `bytes` starts with which some needle begins. With `least`, it has that
    /// many characters, and is not all of the needle.
    pub fn begun(&self, bytes: &[u8], least: Option<usize>) -> Option<usize> {
        let places =
            (0..bytes.len()).rev().filter(|at| is_visible(bytes[*at])).take(self.longest());
        let places = Vec::from_iter(places);
        let end = fold(&bytes[*places.last()?..]);
        let longest = |needle: &Needle| {
            let most = end.len().min(needle.folded.len() - usize::from(least.is_some()));
            let mut starts = memchr::memchr_iter(needle.folded[0], &end[end.len() - most..]);
            starts.find_map(|at| {
                needle.folded.starts_with(&end[end.len() - most + at..]).then_some(most - at)
            })
        };
        let len = self.all.iter().filter_map(longest).max().filter(|len| Some(*len) >= least)?;
        Some(places[len - 1])
    }

    /// The first bytes of each that is longer.
    pub fn starts(&self, bytes: usize) -> Self {
        let longer = self.all.iter().filter(|needle| needle.folded.len() > bytes);
        let start = |needle: &Needle| Needle {
            folded: Zeroizing::new(needle.folded[..bytes].to_vec()),
            edges: Edges::Any,
        };
        Self::new(longer.map(start).collect())
    }

    pub fn find(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        if self.all.last().is_none_or(|shortest| bytes.len() < shortest.folded.len()) {
            return Vec::new();
        }
        let folded = fold(bytes);
        let places =
            LazyCell::new(|| Vec::from_iter((0..bytes.len()).filter(|at| is_visible(bytes[*at]))));
        let singly = if self.automaton.is_some() { SEARCHED_SINGLY } else { self.all.len() };
        let (first, rest) = self.all.split_at(singly);
        let first = first.iter().flat_map(|needle| {
            memmem::find_iter(&folded, needle.folded.as_slice()).map(move |start| (needle, start))
        });
        let rest = (self.automaton.iter())
            .flat_map(|automaton| automaton.find_overlapping_iter(folded.as_slice()))
            .map(|found| (&rest[found.pattern().as_usize()], found.start()));

        let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
        let mut spans: Vec<Range<usize>> = Vec::new();
        for (needle, mut start) in first.chain(rest) {
            let mut end = start + needle.folded.len();
            if let Edges::Shared(before, after) = needle.edges {
                start -= usize::from(before && folded[..start].last().is_some_and(is_base64));
                end += usize::from(after && folded.get(end).is_some_and(is_base64));
            }
            let span = places[start]..places[end - 1] + 1;
            let mut neighbours = bytes[..span.start].last().into_iter().chain(bytes.get(span.end));
            if needle.edges == Edges::Word && neighbours.any(u8::is_ascii_alphanumeric) {
                continue;
            }
            match spans.last_mut() {
                Some(last) if span.start < last.end && last.start < span.end => {
                    *last = last.start.min(span.start)..last.end.max(span.end);
                }
                _ => spans.push(span),
            }
        }
        if !spans.is_empty() {
            drop(Zeroizing::new(folded));
        }
        spans
    }
}

impl Needle {
    /// Plain, in hex, and in base64 at each alignment.
    pub fn of_value(value: &[u8]) -> Vec<Self> {
        let hex = Zeroizing::new(hex::encode(value));
        let (plain, hex) = (
            Self::new(value, Edges::Any, 1),
            Self::new(hex.as_bytes(), Edges::Any, MIN_ENCODED_BYTES),
        );
        let base64 = (0..3).filter_map(|lead| Self::base64(value, lead));
        plain.into_iter().chain(hex).chain(base64).collect()
    }

    pub fn of_part(part: &[u8]) -> Vec<Self> {
        match part.iter().filter(|byte| is_visible(**byte)).count() {
            0..MIN_EMBEDDED_BYTES => Vec::from_iter(Self::new(part, Edges::Word, 1)),
            _ => Self::of_value(part),
        }
    }

    fn new(form: &[u8], edges: Edges, least: usize) -> Option<Self> {
        let folded = Zeroizing::new(fold(form));
        (folded.len() >= least).then_some(Self { folded, edges })
    }

    /// The characters that depend on the value alone, when `lead` other bytes come before it.
    fn base64(value: &[u8], lead: usize) -> Option<Self> {
        let shifted = Zeroizing::new([&[0; 2][..lead], value].concat());
        let encoded = Zeroizing::new(STANDARD_NO_PAD.encode(&shifted));
        let own = encoded.as_bytes().get((lead * 8).div_ceil(6)..shifted.len() * 8 / 6)?;
        Self::new(own, Edges::Shared(lead > 0, shifted.len() % 3 > 0), MIN_ENCODED_BYTES)
    }

    fn rank(&self) -> (Reverse<usize>, &[u8], Edges) {
        (Reverse(self.folded.len()), &self.folded, self.edges)
    }
}

/// Makes one form of both cases, both base64 alphabets, and text that is wrapped or spaced.
fn fold(bytes: &[u8]) -> Vec<u8> {
    let (mut folded, mut len) = (vec![0; bytes.len() + 1], 0_usize);
    // Without a branch, which spaces in text would make the processor mispredict.
    for byte in bytes {
        folded[len] = FOLDED[usize::from(*byte)];
        len = len.wrapping_add(usize::from(is_visible(*byte)));
    }
    folded.truncate(len);
    folded
}

pub(crate) fn is_visible(byte: u8) -> bool {
    byte > b' '
}
