//! Scrubs a body of any length and kind, a window at a time.

use std::io::{Read, Write};

use serde::{Deserialize, Serialize};
use sovr_keys::Zeroizing;

use super::Scrubber;
use super::tokens::Withholding;

pub(super) const WINDOW_BYTES: usize = 256 << 10;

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
pub(crate) struct Copied {
    pub redacted: usize,
    pub tokens: usize,
    pub cut: Option<Cut>,
}

impl Scrubber {
    /// Writes at most `limit` bytes. What is no value passes unchanged.
    pub(crate) fn copy(&self, from: impl Read, mut to: impl Write, limit: usize) -> Copied {
        let mut from = Withholding::new(from, self.route);
        let (margin, mut window) = (self.margin(), Zeroizing::new(Vec::new()));
        // `done` is a place in the window, before which `passed` bytes have left it.
        let (mut done, mut passed, mut written, mut redacted) = (0, 0, 0, 0);
        loop {
            let wanted = WINDOW_BYTES + margin;
            let read = from.by_ref().take(wanted as u64).read_to_end(&mut window);
            let has_ended = matches!(read, Ok(count) if count < wanted);
            // The margin may end in half a value, and so waits for what follows.
            let sure = if has_ended { window.len() } else { window.len().saturating_sub(margin) };
            let room = limit - passed;
            let part = self.redact(&window, done..sure.min(room));
            let fitting = &part.clean[..part.clean.len().min(limit - written)];
            (written, redacted) = (written + fitting.len(), redacted + part.marks);
            let cut = if to.write_all(fitting).is_err() {
                Some(Cut::NotStored)
            } else if sure > room || fitting.len() < part.clean.len() {
                Some(Cut::TooLong)
            } else {
                read.is_err().then_some(Cut::BrokeOff)
            };
            if has_ended || cut.is_some() {
                return Copied { redacted, tokens: from.tokens(), cut };
            }
            // Some of what is done stays, since an escape is read from its start.
            let spent = sure.saturating_sub(margin);
            window.drain(..spent);
            (done, passed) = (part.end - spent, passed + spent);
        }
    }
}
