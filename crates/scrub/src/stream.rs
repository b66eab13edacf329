//! Scrubs a body of any length and kind, a piece at a time.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::Scrubber;
use crate::tokens::Withholding;

pub(crate) const WINDOW_BYTES: usize = 256 << 10;
/// What stays of the text that has been passed on, since an escape is read from its start.
const CONTEXT_BYTES: usize = 64;
/// Many lines end as some form of a secret begins. Fewer characters than this do not hold one back.
const MIN_HELD_PAST_LINE: usize = 4;

/// Why a body is not all there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cut {
    TooLong,
    BrokeOff,
    /// Its coding is unknown, so that it cannot be scrubbed.
    UnknownCoding,
    NotStored,
}

#[derive(Default)]
pub struct Copied {
    pub redacted: usize,
    pub tokens: usize,
    pub cut: Option<Cut>,
}

/// The state of one body. What is no secret passes unchanged.
pub struct ScrubStream {
    withholding: Withholding,
    window: Vec<u8>,
    /// The place in the window up to which it has been passed on.
    done: usize,
    redacted: usize,
}

impl Scrubber {
    pub fn stream(&self) -> ScrubStream {
        ScrubStream {
            withholding: Withholding::new(self.route),
            window: Vec::new(),
            done: 0,
            redacted: 0,
        }
    }

    /// Writes at most `limit` bytes.
    pub fn copy(&self, mut from: impl Read, mut to: impl Write, limit: usize) -> Copied {
        let (mut stream, mut piece) = (self.stream(), Zeroizing::new(Vec::new()));
        let (wanted, mut room) = (WINDOW_BYTES + self.margin(), limit);
        loop {
            piece.clear();
            let read = from.by_ref().take(wanted as u64).read_to_end(&mut piece);
            let fed = stream.feed(&piece);
            let has_ended = fed.is_ok() && matches!(read, Ok(count) if count < wanted);
            // Nobody waits for a piece here, so all that could be part of a secret waits for the next.
            let sure =
                stream.window.len().saturating_sub(if has_ended { 0 } else { self.margin() });
            let clean = stream.pass_on(self, sure, sure);
            let fitting = &clean[..clean.len().min(room)];
            room -= fitting.len();
            let cut = if to.write_all(fitting).is_err() {
                Some(Cut::NotStored)
            } else if fitting.len() < clean.len() {
                Some(Cut::TooLong)
            } else {
                (read.is_err() || fed.is_err()).then_some(Cut::BrokeOff)
            };
            if has_ended || cut.is_some() {
                return Copied {
                    redacted: stream.redacted,
                    tokens: stream.withholding.tokens(),
                    cut,
                };
            }
        }
    }
}

impl ScrubStream {
    /// Gives all that has come so far, less an end that may be the start of a secret. A blank line
    /// ends an event, and so is never held back.
    pub fn push(&mut self, scrubber: &Scrubber, piece: &[u8]) -> io::Result<Vec<u8>> {
        self.feed(piece)?;
        let (window, end) = (&self.window, self.window.len());
        let begun = scrubber.begun(window, None);
        let held = match begun {
            _ if [&b"\n\n"[..], b"\n\r\n", b"\r\r"].iter().any(|it| window.ends_with(it)) => None,
            Some(_) if window.ends_with(b"\n") => scrubber.begun(window, Some(MIN_HELD_PAST_LINE)),
            // In base64, the character before has some bits of the value.
            _ => begun
                .map(|at| at - usize::from(window[..at].last().is_some_and(u8::is_ascii_graphic))),
        };
        Ok(self.pass_on(scrubber, held.unwrap_or(end), begun.unwrap_or(end)))
    }

    /// Takes a piece, and gives nothing yet.
    pub fn feed(&mut self, piece: &[u8]) -> io::Result<()> {
        self.withholding.feed(piece, &mut self.window)
    }

    /// The rest, once the body has ended whole, or has reached a place that no secret spans.
    pub fn finish(&mut self, scrubber: &Scrubber) -> Vec<u8> {
        self.pass_on(scrubber, self.window.len(), self.window.len())
    }

    /// Passes on the window up to `sure`, and keeps it from a little before `kept`.
    fn pass_on(&mut self, scrubber: &Scrubber, sure: usize, kept: usize) -> Vec<u8> {
        let part = scrubber.redact(&self.window, self.done..sure.max(self.done));
        let spent = kept.min(sure).saturating_sub(CONTEXT_BYTES);
        self.window.drain(..spent);
        (self.done, self.redacted) = (part.end - spent, self.redacted + part.marks);
        part.clean
    }
}
