//! Takes secrets out of what a site or a command says. This catches echoes and accidents: whoever
//! holds a secret and means to pass it on can always find another encoding.

mod escapes;
mod stream;
#[cfg(test)]
mod tests;

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use memchr::memmem;
use sovr_keys::Zeroizing;

use self::escapes::{READINGS, Unescaped};
pub(crate) use self::stream::Copied;
pub use self::stream::Cut;
use crate::Content;

const MARK: &[u8] = b"[REDACTED]";
/// A URL inside JSON, or JSON inside JSON, has two.
const ESCAPE_LAYERS: usize = 2;
/// The most that those layers make of a byte: six characters, and six of each.
const MAX_GROWTH: usize = 36;
/// Shorter encoded forms would match ordinary text everywhere.
const MIN_ENCODED_BYTES: usize = 4;
/// A shorter line of a value, such as a lone brace, is likely to be ordinary text.
const MIN_LINE_BYTES: usize = 16;

/// Finds values plain, in base64 or in hex, under any mix of percent, JSON and HTML escapes, in
/// either case and across line breaks. Its time is linear in the text.
#[derive(Default)]
pub struct Scrubber {
    needles: Vec<Needle>,
    /// Spellings with control characters, which folding drops. They are also looked for as they are.
    verbatim: Vec<Zeroizing<Vec<u8>>>,
}

struct Needle {
    folded: Zeroizing<Vec<u8>>,
    /// In base64, whether the character before, and the one after, hold some bits of the value.
    shared_edges: (bool, bool),
}

/// A stretch of bytes without the values that were in it.
struct Redacted {
    clean: Vec<u8>,
    marks: usize,
    /// Where the next stretch starts, which is later if a value crosses the end of this one.
    end: usize,
}

impl Scrubber {
    pub fn new(values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let (mut needles, mut verbatim) = (Vec::new(), Vec::new());
        // A blank value hides nothing, and its form spelling would match every plus sign.
        for value in values.into_iter().filter(|value| !value.as_ref().trim().is_empty()) {
            for spelling in spellings(value.as_ref()) {
                if spelling.chars().any(|char| char < ' ' && !char.is_whitespace()) {
                    verbatim.push(Zeroizing::new(spelling.trim().into()));
                }
                needles.extend(Needle::new(spelling.as_bytes(), (false, false), 1));
                needles.extend(Needle::hex(spelling.as_bytes()));
                needles.extend((0..3).filter_map(|lead| Needle::base64(spelling.as_bytes(), lead)));
            }
        }
        Self { needles, verbatim }
    }

    /// For every field of an item.
    pub fn of(content: &Content) -> Self {
        Self::new(content.payload().into_iter().flat_map(|all| all.texts()).map(|(_, text)| text))
    }

    /// For the value that was sent, and the item's longer fields. A short one, such as a region, was
    /// never sent, and would match by chance in a large file that cannot be had again.
    pub fn for_goods(content: &Content, sent: impl AsRef<str>) -> Self {
        let fields = content.payload().into_iter().flat_map(|all| all.texts());
        let sent = sent.as_ref();
        Self::new(fields.map(|(_, text)| text).filter(|text| text.len() >= 8).chain([sent]))
    }

    /// How far past a limit to read, so that a value which straddles it is seen whole.
    pub fn margin(&self) -> usize {
        self.needles.iter().map(|needle| needle.folded.len()).max().unwrap_or(0) * MAX_GROWTH
    }

    pub fn scrub(&self, text: impl AsRef<[u8]>) -> String {
        self.scrub_up_to(text.as_ref(), usize::MAX).0
    }

    /// At most `limit` bytes of text, and whether there was more. `bytes` must be all that was said,
    /// or else reach [`Self::margin`] past the limit. What is not UTF-8 becomes U+FFFD.
    pub fn scrub_up_to(&self, bytes: &[u8], limit: usize) -> (String, bool) {
        // The input is cut, not just the output: marks may be shorter than what they replace, and
        // would draw in the margin, which can end in half a value.
        let clean = self.redact(bytes, 0..bytes.len().min(limit)).clean;
        let mut text = String::from_utf8_lossy(&clean).into_owned();
        let truncated = bytes.len() > limit || text.len() > limit;
        text.truncate(text.floor_char_boundary(limit));
        (text, truncated)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.needles.is_empty() && self.verbatim.is_empty()
    }

    fn redact(&self, bytes: &[u8], Range { start, end }: Range<usize>) -> Redacted {
        let mut spans = if self.is_empty() { Vec::new() } else { self.find(bytes, ESCAPE_LAYERS) };
        spans.retain(|span| span.end > start && span.start < end);
        spans.sort_unstable_by_key(|span| span.start);
        let (mut clean, mut marks) = (Vec::with_capacity(end.saturating_sub(start)), 0);
        let mut done = start;
        for span in spans {
            if span.start >= done || marks == 0 {
                clean.extend_from_slice(&bytes[done..span.start.max(done)]);
                clean.extend_from_slice(MARK);
                marks += 1;
            }
            done = done.max(span.end);
        }
        clean.extend_from_slice(&bytes[done.min(end)..end]);
        Redacted { clean, marks, end: done.max(end) }
    }

    fn find(&self, bytes: &[u8], layers: usize) -> Vec<Range<usize>> {
        let mut spans = self.find_unescaped(bytes);
        for value in &self.verbatim {
            spans.extend(memmem::find_iter(bytes, value.as_slice()).map(|at| at..at + value.len()));
        }
        let mut seen = Vec::new();
        for reading in READINGS.iter().filter(|_| layers > 0) {
            let Some(inner) = Unescaped::new(bytes, reading) else { continue };
            if !seen.contains(&inner.bytes) {
                let found = self.find(&inner.bytes, layers - 1);
                spans.extend(found.into_iter().map(|span| inner.source(span)));
                seen.push(inner.bytes);
            }
        }
        spans
    }

    fn find_unescaped(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let folded = fold(bytes);
        let found: Vec<_> = self.needles.iter().flat_map(|needle| needle.find(&folded)).collect();
        if found.is_empty() {
            return found;
        }
        let places: Vec<_> = (0..bytes.len()).filter(|at| is_visible(bytes[*at])).collect();
        found.into_iter().map(|span| places[span.start]..places[span.end - 1] + 1).collect()
    }
}

impl Needle {
    fn new(form: &[u8], shared_edges: (bool, bool), least: usize) -> Option<Self> {
        let folded = fold(form);
        (folded.len() >= least).then_some(Self { folded, shared_edges })
    }

    fn hex(value: &[u8]) -> Option<Self> {
        Self::new(Zeroizing::new(hex::encode(value)).as_bytes(), (false, false), MIN_ENCODED_BYTES)
    }

    /// The characters that depend on the value alone, when `lead` other bytes come before it.
    fn base64(value: &[u8], lead: usize) -> Option<Self> {
        let shifted = Zeroizing::new([&[0; 2][..lead], value].concat());
        let encoded = Zeroizing::new(STANDARD_NO_PAD.encode(&shifted));
        let own = encoded.as_bytes().get((lead * 8).div_ceil(6)..shifted.len() * 8 / 6)?;
        Self::new(own, (lead > 0, shifted.len() % 3 > 0), MIN_ENCODED_BYTES)
    }

    fn find<'a>(&'a self, folded: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
        let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
        memmem::find_iter(folded, self.folded.as_slice()).map(move |start| {
            let end = start + self.folded.len();
            let before = self.shared_edges.0 && folded[..start].last().is_some_and(is_base64);
            let after = self.shared_edges.1 && folded.get(end).is_some_and(is_base64);
            start - usize::from(before)..end + usize::from(after)
        })
    }
}

/// The value, and what becomes of it when it is trimmed, put in a form or in JSON, or read as
/// Latin-1, as many servers read headers; and each long line, for programs that number or pick
/// lines. Any of these may then be encoded.
fn spellings(value: &str) -> Vec<Zeroizing<String>> {
    let json = Zeroizing::new(serde_json::to_string(value).unwrap_or_default());
    let json = json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(value);
    let latin1 = value.bytes().map(char::from).collect();
    let whole = [value.into(), value.trim().into(), value.replace(' ', "+"), json.into(), latin1];
    let lines = value.split(['\n', '\r']).map(str::trim);
    let lines = lines.filter(|line| line.len() >= MIN_LINE_BYTES).map(str::to_owned);
    let mut all: Vec<_> = whole.into_iter().chain(lines).map(Zeroizing::new).collect();
    all.sort_unstable_by(|one, other| one.as_str().cmp(other.as_str()));
    all.dedup();
    all
}

/// Makes one form of both cases, both base64 alphabets, and text that is wrapped or spaced.
fn fold(bytes: &[u8]) -> Zeroizing<Vec<u8>> {
    let mut folded = Zeroizing::new(Vec::with_capacity(bytes.len()));
    folded.extend(bytes.iter().filter(|byte| is_visible(**byte)).map(|byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => other.to_ascii_lowercase(),
    }));
    folded
}

fn is_visible(byte: u8) -> bool {
    byte > b' '
}
