//! A quick look that rules out most of a long text, so that the exact search need not read it.
//!
//! Each needle has an anchor: a few of its letters in a row. Wherever the needle is, the anchor's first
//! letter is there as itself, or else an escape stands for a letter, which no usual encoder writes.

use std::borrow::Cow;
use std::ops::Range;

use pulp::Arch;
use zeroize::Zeroizing;

use crate::escapes::{LONGEST_ESCAPE, OPENERS, decode};
use crate::needles::{FOLDED, is_visible};

/// The compiler turns a loop over this many bytes, if it has no branch, into vector instructions.
pub(crate) const BLOCK: usize = 64;
const ANCHOR_BYTES: usize = 6;
/// Each costs a pass over every block.
const MAX_ANCHORS: usize = 64;
const RARE_FIRST: &[u8] = b"qjzxvkb7689w5p43ufg2cm10hlyodrinatse";

pub(crate) struct Anchors(Zeroizing<Vec<[u8; ANCHOR_BYTES]>>);

impl Anchors {
    /// `None` if some needle has no such row.
    pub fn of<'a>(needles: impl ExactSizeIterator<Item = &'a [u8]>) -> Option<Self> {
        let rank = |byte: u8| memchr::memchr(byte, RARE_FIRST);
        let anchor = |needle: &[u8]| {
            let rows = needle.array_windows::<ANCHOR_BYTES>().take(BLOCK);
            let rows = rows.filter(|row| {
                row.iter().all(|it| it.is_ascii_alphanumeric() || b"+/".contains(it))
            });
            let ranked = rows
                .filter_map(|row| Some((2 * rank(row[0])? + rank(row[1])?, rank(row[2])?, *row)));
            ranked.min().map(|(.., row)| row)
        };
        (needles.len() <= MAX_ANCHORS)
            .then(|| needles.map(anchor).collect::<Option<_>>())?
            .map(|it| Self(Zeroizing::new(it)))
    }

    /// The stretches that may hold a needle, if none takes more than `margin` bytes.
    pub fn stretches(&self, bytes: &[u8], margin: usize) -> Vec<Range<usize>> {
        with_wide_vectors(
            #[inline(always)]
            || self.scan(bytes, margin),
        )
    }

    #[inline(always)]
    fn scan(&self, bytes: &[u8], margin: usize) -> Vec<Range<usize>> {
        let mut found = Vec::<Range<usize>>::new();
        let mut add = |at: usize| {
            let around = at.saturating_sub(margin)..bytes.len().min(at + margin + 1);
            match found.last_mut() {
                Some(last) if around.start <= last.end => last.end = around.end,
                _ => found.push(around),
            }
        };
        for start in (0..bytes.len()).step_by(BLOCK) {
            let suspects = self.suspects(&block_of(&bytes[start..]));
            for (word, flags) in suspects.as_chunks().0.iter().enumerate() {
                let mut flags = u64::from_le_bytes(*flags);
                while flags != 0 {
                    let at = start + 8 * word + flags.trailing_zeros() as usize / 8;
                    if bytes
                        .split_at_checked(at)
                        .is_some_and(|(before, rest)| self.may_start(before, rest))
                    {
                        add(at);
                    }
                    flags &= flags - 1;
                }
            }
        }
        found
    }

    /// 1 where an anchor or an escape of a letter may start, judged by three bytes.
    #[inline(always)]
    fn suspects(&self, block: &[u8; BLOCK + 3]) -> [u8; BLOCK] {
        let parts = |byte: u8| (byte <= b' ') | (byte == b'%') | (byte == b'\\') | (byte == b'&');
        let mut suspects = [0; BLOCK];
        for at in 0..BLOCK {
            let (first, next) = (block[at], block[at + 1]);
            let percent = (first == b'%') & (next.wrapping_sub(b'2') < 6);
            let json = (first == b'\\') & ((next == b'u') | (next == b'\\'));
            suspects[at] =
                u8::from(percent | json | ((first == b'&') & ((next == b'#') | (next == b'a'))));
        }
        for [one, two, three, ..] in self.0.iter().copied() {
            for at in 0..BLOCK {
                let is = |offset: usize, letter| block[at + offset] | 0x20 == letter;
                let goes_on =
                    parts(block[at + 1]) | (is(1, two) & (parts(block[at + 2]) | is(2, three)));
                suspects[at] |= u8::from(is(0, one) & goes_on);
            }
        }
        suspects
    }

    fn may_start(&self, before: &[u8], text: &[u8]) -> bool {
        let starts_anchor = |first: u8, rest: &[u8]| {
            let first = FOLDED[usize::from(first)];
            self.0.iter().any(|anchor| anchor[0] == first && may_follow(&anchor[1..], rest))
        };
        let Some((meant, used)) = decode(text).map(|it| (it.bytes[0], it.used)) else {
            return text.split_first().is_some_and(|(first, rest)| starts_anchor(*first, rest));
        };
        let follows_opener =
            || before.iter().rev().take(2 * LONGEST_ESCAPE).any(|it| OPENERS.contains(it));
        // It may also be a part of another escape, which stands for the letter.
        match (meant, text.get(used)) {
            (b'%' | b'\\' | b'&', Some(next)) if OPENERS.contains(next) => true,
            (b'%', Some(b'2'..=b'7'))
            | (b'\\', Some(b'u'))
            | (b'&', Some(b'#'))
            | (b'#' | b';', _) => true,
            _ => {
                meant.is_ascii_alphanumeric()
                    && (follows_opener() || starts_anchor(meant, &text[used..]))
            }
        }
    }
}

/// `work` must be inlined always, like all that it calls for each block. Without the bound, a shim
/// that has only the baseline's instructions would call it.
#[inline(always)]
pub(crate) fn with_wide_vectors<T>(work: impl FnOnce() -> T) -> T {
    Arch::new().dispatch(work)
}

/// The next block and three bytes more. Past the end of `bytes` are bytes of no meaning.
#[inline(always)]
pub(crate) fn block_of(bytes: &[u8]) -> Cow<'_, [u8; BLOCK + 3]> {
    match bytes.first_chunk() {
        Some(block) => Cow::Borrowed(block),
        None => Cow::Owned(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0xff))),
    }
}

/// Whether `text` could begin with these folded letters. It errs towards yes.
fn may_follow(mut letters: &[u8], mut text: &[u8]) -> bool {
    while let (Some(letter), Some(first)) = (letters.first(), text.first()) {
        let (byte, used) = decode(text).map_or((*first, 1), |it| (it.bytes[0], it.used));
        // An opener that opens nothing yet may do so once an escape in it is undone.
        let has_escape = || (0..LONGEST_ESCAPE).any(|at| text.get(at..).and_then(decode).is_some());
        if OPENERS.contains(&byte) && has_escape() {
            return true;
        }
        if is_visible(byte) && FOLDED[usize::from(byte)] != *letter {
            return false;
        }
        (letters, text) = (&letters[usize::from(is_visible(byte))..], &text[used..]);
    }
    letters.is_empty()
}
