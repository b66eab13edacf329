//! Takes secrets out of what a site or a command says. This catches echoes and accidents: whoever
//! holds a secret and means to pass it on can always find another encoding.

mod escapes;
mod needles;
mod parts;
mod stream;
#[cfg(test)]
mod tests;
mod tokens;

use std::ops::Range;

use memchr::memmem;
use sovr_keys::Zeroizing;
use url::Url;

use self::escapes::{ESCAPE_SETS, Unescaped};
use self::needles::{Needle, Needles};
use self::parts::Parts;
pub(crate) use self::stream::Copied;
pub use self::stream::Cut;
use self::tokens::RouteKind;
use crate::{Access, Payload};

const MARK: &[u8] = b"[REDACTED]";
/// A URL inside JSON, or JSON inside JSON, has two.
const ESCAPE_LAYERS: usize = 2;
/// The most that one byte grows to: each layer can turn a character into six.
const MAX_GROWTH: usize = 36;
/// A shorter line of a value, such as a lone brace, is likely to be ordinary text.
const MIN_LINE_BYTES: usize = 16;
/// A shorter part of a secret would match by chance in a large purchase, and corrupt it.
const MIN_PART_IN_PURCHASE: usize = 8;
/// This many bytes are enough to recognise the start of a secret.
const START_BYTES: usize = 8;

/// Finds values and their secret parts plain, in base64 or in hex, under any mix of percent, JSON
/// and HTML escapes, in either case and across line breaks. Its time is linear in values and text.
#[derive(Default)]
pub struct Scrubber {
    needles: Needles,
    /// Spellings with control characters, which folding drops. They are also looked for as they are.
    verbatim: Vec<Zeroizing<Vec<u8>>>,
    /// Set for the reply to a request that carried a secret.
    route: Option<RouteKind>,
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
        Self::build(values, [], 1)
    }

    /// For the values that were handed out, and the other fields of their items.
    pub(crate) fn of<'a>(
        values: impl IntoIterator<Item = &'a str>,
        items: impl IntoIterator<Item = &'a Payload>,
    ) -> Self {
        Self::build(values, items, 1)
    }

    /// For a site's reply to a request with this method, URL and body. It also withholds new tokens.
    pub(crate) fn for_reply(
        access: &Access,
        (method, url, body): (&str, &Url, Option<&str>),
        is_purchase: bool,
    ) -> Self {
        let secret = Some(access).filter(|access| !access.is_plain());
        let scrubber = Self::build(
            secret.and_then(|access| access.value().ok()),
            secret.and_then(|access| access.content().payload().ok()),
            if is_purchase { MIN_PART_IN_PURCHASE } else { 1 },
        );
        Self { route: RouteKind::of(method, url, body, is_purchase), ..scrubber }
    }

    fn build<'a>(
        values: impl IntoIterator<Item = impl AsRef<str>>,
        items: impl IntoIterator<Item = &'a Payload>,
        least_part: usize,
    ) -> Self {
        let (mut needles, mut verbatim, mut parts) = (Vec::new(), Vec::new(), Parts::default());
        // A blank value hides nothing, and its form spelling would match every plus sign.
        for value in values.into_iter().filter(|value| !value.as_ref().trim().is_empty()) {
            parts.search(value.as_ref());
            for spelling in spellings(value.as_ref()) {
                if spelling.chars().any(|char| char < ' ' && !char.is_whitespace()) {
                    verbatim.push(Zeroizing::new(spelling.trim().into()));
                }
                needles.extend(Needle::of_value(spelling.as_bytes()));
            }
        }
        for (name, value) in items.into_iter().flat_map(|item| &item.fields) {
            parts.add_field(name, value);
        }
        for part in parts.iter().filter(|part| part.trim().len() >= least_part) {
            for spelling in spellings(part) {
                needles.extend(Needle::of_part(spelling.as_bytes()));
            }
        }
        Self { needles: Needles::new(needles), verbatim, route: None }
    }

    /// How far past a limit to read, so that a value which straddles it is seen whole.
    pub fn margin(&self) -> usize {
        self.needles.longest() * MAX_GROWTH
    }

    /// How much can be shown of output that was cut off, perhaps halfway through a secret: whole
    /// lines, up to the first on which one may have begun.
    pub(crate) fn safe_length(&self, bytes: &[u8]) -> usize {
        let from = bytes.len().saturating_sub(self.margin());
        let starts = Self { needles: self.needles.starts(START_BYTES), ..Self::default() };
        let begun = starts.find(&bytes[from..], ESCAPE_LAYERS).iter().map(|span| span.start).min();
        let unsure = begun.map_or(bytes.len(), |start| from + start);
        memchr::memrchr(b'\n', &bytes[from..unsure]).map_or(from, |end| from + end + 1)
    }

    /// A header's value, and how many tokens were withheld from it.
    pub(crate) fn header(&self, name: &str, value: Vec<u8>) -> (String, usize) {
        let (value, tokens) = match self.route {
            Some(route) => route.header(name, &value),
            None => (value, 0),
        };
        (self.scrub(value), tokens)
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
        self.needles.longest() == 0 && self.verbatim.is_empty() && self.route.is_none()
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
        let mut spans = self.needles.find(bytes);
        for value in &self.verbatim {
            spans.extend(memmem::find_iter(bytes, value.as_slice()).map(|at| at..at + value.len()));
        }
        let mut seen = Vec::new();
        for openers in ESCAPE_SETS.iter().filter(|_| layers > 0) {
            let Some(inner) = Unescaped::new(bytes, openers) else { continue };
            if !seen.contains(&inner.bytes) {
                let found = self.find(&inner.bytes, layers - 1);
                spans.extend(found.into_iter().map(|span| inner.source(span)));
                seen.push(inner.bytes);
            }
        }
        spans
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
