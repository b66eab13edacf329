//! Messages as an agent reads them.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sovr_core::text::quoted;
use sovr_core::{Address, DAY_MS, Error, Id, Result};
use sovr_gate::idempotency;

/// How far a sender may run ahead of its oldest unacknowledged message to one peer.
pub(crate) const WINDOW: i64 = 2000;
pub(crate) const MAX_TEXT_BYTES: usize = 16 << 10;
/// How long delivery is tried.
pub(crate) const LIFETIME_MS: i64 = DAY_MS;

/// Checks a text that has a form of its own, such as an invoice, given its sender. It may give a
/// label by which the message can be found later.
pub type Validator = fn(&Address, Kind, &str) -> Result<Option<String>>;

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    pub id: Id,
    pub peer: Address,
    /// Whether the peer is a contact now.
    pub contact: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_name: Option<String>,
    pub direction: Direction,
    #[serde(rename = "type")]
    pub kind: Kind,
    pub text: String,
    /// When it was stored here, by our clock.
    pub ts: i64,
    /// When it was written, by its sender's clock.
    pub sent_at: i64,
    pub state: State,
    pub untrusted: bool,
    /// Its position in the log, which cursors name.
    #[serde(skip)]
    pub seq: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    In,
    Out,
}

/// The numbers are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Text = 0,
    Invoice = 1,
    Receipt = 2,
    /// Wakes nobody. Under `allowlist_only`, whatever is not from a trusted contact.
    Request = 3,
}

/// The numbers are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Queued = 0,
    /// A relay has it.
    Sent = 1,
    /// Its recipient has stored it.
    Delivered = 2,
    Expired = 3,
}

#[derive(Debug, Clone, Default)]
pub struct Query {
    /// An address or a contact's name.
    pub peer: Option<String>,
    /// Whether our own messages belong in it.
    pub both_ways: bool,
    pub kinds: Vec<Kind>,
    /// An earlier page's cursor.
    pub after: Option<i64>,
    /// An earlier page's `older`.
    pub before: Option<i64>,
    pub since: Option<i64>,
    pub limit: usize,
}

#[derive(Debug, Clone)]
pub struct Draft {
    pub kind: Kind,
    pub text: String,
    pub idempotency_key: Option<String>,
}

/// Oldest first.
#[derive(Debug, Default)]
pub struct Page {
    pub messages: Vec<Message>,
    pub cursor: i64,
    /// How many more were found than are shown. They precede `older`, or else follow the cursor.
    pub left_out: usize,
    /// Where a page of the newest messages begins, if others may precede it.
    pub older: Option<i64>,
    pub(crate) is_backward: bool,
}

impl Draft {
    pub fn check(&self) -> Result<()> {
        if self.text.len() > MAX_TEXT_BYTES {
            let message =
                format!("The text has {} bytes; the limit is {MAX_TEXT_BYTES}.", self.text.len());
            return Err(Error::invalid(message, "Shorten it, or send it in parts."));
        }
        idempotency::check_key(self.idempotency_key.as_deref())?;
        if self.text.is_empty() {
            return Err(Error::invalid("The text is empty.", "Give something to send."));
        }
        Ok(())
    }
}

impl Page {
    /// Keeps as many as `shown` says, and at least one, from the end that was asked for.
    pub(crate) fn keep(mut self, shown: impl Fn(&[Message]) -> usize) -> Self {
        if self.is_backward {
            self.messages.reverse();
        }
        let count = shown(&self.messages).max(1);
        self.left_out = self.messages.len().saturating_sub(count);
        self.messages.truncate(count);
        if self.is_backward && self.left_out > 0 {
            self.older = self.messages.last().map(|oldest| oldest.seq);
        }
        self.messages.sort_by_key(|message| message.seq);
        self.cursor = self.messages.last().map_or(self.cursor, |last| last.seq);
        self
    }
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Text, Self::Invoice, Self::Receipt, Self::Request];
    /// What is read by default, and what wakes an agent.
    pub const WAKING: [Self; 2] = [Self::Text, Self::Invoice];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Invoice => "invoice",
            Self::Receipt => "receipt",
            Self::Request => "request",
        }
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found =
            Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| {
            Error::invalid(
                format!("{} is not a message type.", quoted(text)),
                format!("Use one of: {}.", Self::ALL.map(Self::name).join(", ")),
            )
        })
    }
}

impl State {
    /// Expiry is read off the clock, so it shows even if no server was running at the time.
    pub(crate) fn at(stored: u8, age_ms: i64) -> Self {
        match stored {
            2 => Self::Delivered,
            3 => Self::Expired,
            _ if age_ms >= LIFETIME_MS => Self::Expired,
            1 => Self::Sent,
            _ => Self::Queued,
        }
    }
}

impl Query {
    pub fn newest(kinds: &[Kind], limit: usize) -> Self {
        Self { kinds: kinds.to_vec(), limit, ..Self::default() }
    }

    /// Whether it means the newest of the messages that match, and not the oldest.
    pub(crate) fn is_backward(&self) -> bool {
        self.before.is_some() || self.after.is_none() && self.since.is_none()
    }
}
