//! Takes secrets out of what a site or a command says. This catches echoes and accidents: whoever
//! holds a secret and means to pass it on can always find another encoding.

mod anchors;
mod escapes;
mod needles;
mod parts;
mod stream;
#[cfg(test)]
mod tests;
mod tokens;

use std::ops::Range;
use std::sync::OnceLock;

use memchr::memmem;
use serde_json::Value;
use zeroize::Zeroizing;

use self::anchors::Anchors;
use self::escapes::{Unescaped, without_open_escape};
use self::needles::{Needle, Needles};
use self::parts::Parts;
pub use self::stream::Copied;
pub use self::stream::{Cut, ScrubStream};
pub use self::tokens::RouteKind;
use self::tokens::Withholding;

const MARK: &[u8] = b"[REDACTED]";
/// A URL inside JSON, or JSON inside JSON, has two.
const ESCAPE_LAYERS: usize = 2;
/// The most that one byte grows to: each layer can turn a character into six.
const MAX_GROWTH: usize = 36;
/// A shorter line of a value, such as a lone brace, is likely to be ordinary text.
const MIN_LINE_BYTES: usize = 16;
/// A shorter part of a secret would match by chance in a large file, and corrupt it.
const MIN_PART_IN_FILE: usize = 8;
/// A shorter text is searched sooner than anchors are chosen.
const MIN_LOOKED_AT: usize = 2 << 10;
/// This many bytes are enough to recognise the start of a secret.
const START_BYTES: usize = 8;

/// Finds values and their secret parts plain, in base64 or in hex, under any mix of percent, JSON
/// and HTML escapes, in either case and across line breaks. Its time is linear in values and text.
#[derive(Default)]
pub struct Scrubber {
    needles: Needles,
    anchors: OnceLock<Option<Anchors>>,
    /// Spellings with control characters, which folding drops. They are also looked for as they are.
    verbatim: Vec<Zeroizing<Vec<u8>>>,
    /// Set for the reply to a request that carried a secret.
    route: Option<RouteKind>,
    keeps_length: bool,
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
        Self::of(values, [], false)
    }

    /// For the values that were handed out, and the other fields of their items. `is_file` is for a
    /// body that may be large and binary.
    pub fn of<'a>(
        values: impl IntoIterator<Item = impl AsRef<str>>,
        fields: impl IntoIterator<Item = (&'a String, &'a Value)>,
        is_file: bool,
    ) -> Self {
        let least_part = if is_file { MIN_PART_IN_FILE } else { 1 };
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
            needles.extend(in_latin1(value.as_ref()).iter().flat_map(|it| Needle::of_value(it)));
        }
        for (name, value) in fields {
            parts.add_field(name, value);
        }
        for part in parts.iter().filter(|part| part.trim().len() >= least_part) {
            for spelling in spellings(part) {
                needles.extend(Needle::of_part(spelling.as_bytes()));
            }
        }
        Self { needles: Needles::new(needles), verbatim, ..Self::default() }
    }

    /// How far past a limit to read, so that a value which straddles it is seen whole.
    pub fn margin(&self) -> usize {
        self.needles.longest() * MAX_GROWTH
    }

    /// How much can be shown of output that was cut off, perhaps halfway through a secret: whole
    /// lines, up to the first on which one may have begun.
    pub fn safe_length(&self, bytes: &[u8]) -> usize {
        let from = bytes.len().saturating_sub(self.margin());
        let starts = Self { needles: self.needles.starts(START_BYTES), ..Self::default() };
        let begun = starts.find(&bytes[from..], ESCAPE_LAYERS).iter().map(|span| span.start).min();
        let unsure = begun.map_or(bytes.len(), |start| from + start);
        memchr::memrchr(b'\n', &bytes[from..unsure]).map_or(from, |end| from + end + 1)
    }

    /// A header's value, and how many tokens were withheld from it.
    pub fn header(&self, name: &str, value: &[u8]) -> (Vec<u8>, usize) {
        let (value, tokens) = match self.route {
            Some(route) => route.header(name, value),
            None => (value.to_vec(), 0),
        };
        (self.redact(&value, 0..value.len()).clean, tokens)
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

    pub fn is_empty(&self) -> bool {
        self.needles.longest() == 0 && self.verbatim.is_empty() && self.route.is_none()
    }

    /// It then also withholds new tokens.
    pub fn for_route(self, route: Option<RouteKind>) -> Self {
        Self { route, ..self }
    }

    /// Each byte of a secret then becomes `*`, for a body whose length has been promised.
    pub fn keeping_length(self) -> Self {
        Self { keeps_length: true, ..self }
    }

    /// A whole body or message.
    pub fn whole(&self, bytes: &[u8]) -> std::io::Result<Vec<u8>> {
        let mut shown = Vec::with_capacity(bytes.len());
        Withholding::new(self.route).feed(bytes, &mut shown)?;
        Ok(self.redact(&shown, 0..shown.len()).clean)
    }

    fn redact(&self, bytes: &[u8], Range { start, end }: Range<usize>) -> Redacted {
        let mut spans = Vec::new();
        for part in self.worth_searching(bytes) {
            let found = self.find(&bytes[part.clone()], ESCAPE_LAYERS);
            spans.extend(found.into_iter().map(|it| part.start + it.start..part.start + it.end));
        }
        spans.retain(|span| span.end > start && span.start < end && start < end);
        spans.sort_unstable_by_key(|span| span.start);
        let (mut clean, mut marks) = (Vec::with_capacity(end.saturating_sub(start)), 0);
        let mut done = start;
        for span in spans {
            if span.start >= done || marks == 0 {
                clean.extend_from_slice(&bytes[done..span.start.max(done)]);
                clean.extend_from_slice(if self.keeps_length { b"" } else { MARK });
                marks += 1;
            }
            done = done.max(span.end);
            if self.keeps_length {
                clean.resize(done - start, b'*');
            }
        }
        clean.extend_from_slice(&bytes[done.min(end)..end]);
        Redacted { clean, marks, end: done.max(end) }
    }

    fn worth_searching(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let anchors = || self.anchors.get_or_init(|| self.needles.anchors()).as_ref();
        match (self.verbatim.is_empty() && bytes.len() >= MIN_LOOKED_AT).then(anchors).flatten() {
            _ if self.needles.longest() == 0 && self.verbatim.is_empty() => Vec::new(),
            Some(anchors) => anchors.stretches(bytes, self.margin()),
            None => std::iter::once(0..bytes.len()).collect(),
        }
    }

    fn find(&self, bytes: &[u8], layers: usize) -> Vec<Range<usize>> {
        let mut spans = self.needles.find(bytes);
        for value in &self.verbatim {
            spans.extend(memmem::find_iter(bytes, value.as_slice()).map(|at| at..at + value.len()));
        }
        for inner in (layers > 0).then(|| Unescaped::all(bytes)).into_iter().flatten() {
            let found = self.find(&inner.bytes, layers - 1);
            spans.extend(found.iter().map(|span| inner.source(span.start)..inner.source(span.end)));
            if !found.is_empty() {
                drop(Zeroizing::new(inner.bytes));
            }
        }
        spans
    }

    /// Where a secret may have begun that has not ended with `bytes`. With `least`, only one of which
    /// that many characters are there, and more must follow.
    fn begun(&self, bytes: &[u8], least: Option<usize>) -> Option<usize> {
        let from = bytes.len().saturating_sub(self.margin());
        self.begun_under(&bytes[from..], least, ESCAPE_LAYERS).map(|at| from + at)
    }

    fn begun_under(&self, bytes: &[u8], least: Option<usize>, layers: usize) -> Option<usize> {
        let whole = (0..layers).fold(bytes, |bytes, _| without_open_escape(bytes));
        let open_escape = Some(whole.len()).filter(|at| *at < bytes.len() && least.is_none());
        // The inner layer's open escape is left for that layer, since it may end in a whole outer one.
        let escaped = (layers > 0).then(|| Unescaped::all(without_open_escape(bytes)));
        let escaped = escaped.into_iter().flatten();
        let escaped = escaped
            .filter_map(|it| Some(it.source(self.begun_under(&it.bytes, least, layers - 1)?)));
        escaped.chain(open_escape).chain(self.needles.begun(whole, least)).min()
    }
}

/// As a page in that character set has it, where that differs.
fn in_latin1(value: &str) -> Option<Zeroizing<Vec<u8>>> {
    let bytes = value.chars().map(|c| u8::try_from(c).ok()).collect::<Option<_>>();
    bytes.map(Zeroizing::new).filter(|_| !value.is_ascii())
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
