//! What a relay takes, and how it answers.

use std::fmt;

use nostr::event::{Event, Kind};
use nostr::key::PublicKey;

pub const MAX_CONTENT_BYTES: usize = 64 * 1024;
/// As JSON, with tags and escapes.
pub(crate) const MAX_EVENT_BYTES: usize = 2 * MAX_CONTENT_BYTES;

pub(crate) const DELETION: u16 = 5;
pub(crate) const WRAP: u16 = 1059;
pub(crate) const RELAY_LIST: u16 = 10050;
pub(crate) const APP_DATA: u16 = 30078;

/// An event of a kind that the store takes, whose size, id and signature have been checked.
#[derive(Debug, Clone)]
pub struct Verified {
    event: Event,
    json: String,
    owner: PublicKey,
}

#[must_use]
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// Stored, or for a deletion, applied.
    Accepted,
    /// The store has this event, or one that replaces it.
    Duplicate,
    Refused(Refusal),
}

/// Displays as NIP-01 and NIP-42 want it: a prefix for programs, then the reason.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    AuthRequired(String),
    Blocked(String),
    Error(String),
    Invalid(String),
    /// Also for a full mailbox or store, since trying again later can succeed.
    RateLimited(String),
    Restricted(String),
}

impl Verified {
    pub fn check(event: Event) -> Result<Self, Refusal> {
        let owner = match event.kind.as_u16() {
            WRAP => recipient(&event)?,
            DELETION | RELAY_LIST | APP_DATA => event.pubkey,
            other => {
                return Err(Refusal::Blocked(format!(
                    "kind {other} is not taken here, only {DELETION}, {WRAP}, {RELAY_LIST} and \
                     {APP_DATA}"
                )));
            }
        };
        let json = serde_json::to_string(&event).map_err(|e| Refusal::Invalid(e.to_string()))?;
        for (part, size, most) in [
            ("content", event.content.len(), MAX_CONTENT_BYTES),
            ("event", json.len(), MAX_EVENT_BYTES),
        ] {
            if size > most {
                let reason = format!("the {part} has {size} bytes, and the limit is {most}");
                return Err(Refusal::Invalid(reason));
            }
        }
        check_signature(&event)?;
        Ok(Self { event, json, owner })
    }

    pub fn event(&self) -> &Event {
        &self.event
    }

    pub fn json(&self) -> &str {
        &self.json
    }

    /// A wrap's recipient, and any other event's author.
    pub fn owner(&self) -> PublicKey {
        self.owner
    }

    pub fn is_wrap(&self) -> bool {
        self.event.kind == Kind::GiftWrap
    }
}

impl Verdict {
    /// The third field of NIP-01's `OK`.
    pub fn is_ok(&self) -> bool {
        !matches!(self, Self::Refused(_))
    }
}

/// The fourth field of NIP-01's `OK`.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Accepted => Ok(()),
            Self::Duplicate => f.write_str("duplicate: this event or a newer one is stored"),
            Self::Refused(refusal) => refusal.fmt(f),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AuthRequired(reason) => write!(f, "auth-required: {reason}"),
            Self::Blocked(reason) => write!(f, "blocked: {reason}"),
            Self::Error(reason) => write!(f, "error: {reason}"),
            Self::Invalid(reason) => write!(f, "invalid: {reason}"),
            Self::RateLimited(reason) => write!(f, "rate-limited: {reason}"),
            Self::Restricted(reason) => write!(f, "restricted: {reason}"),
        }
    }
}

pub(crate) fn check_signature(event: &Event) -> Result<(), Refusal> {
    event.verify().map_err(|_| Refusal::Invalid("the id or the signature is wrong".into()))
}

/// The first value of each tag called `name`.
pub(crate) fn tag_values<'a>(event: &'a Event, name: &'a str) -> impl Iterator<Item = &'a str> {
    event.tags.iter().filter(move |tag| tag.kind() == name).filter_map(|tag| tag.content())
}

fn recipient(wrap: &Event) -> Result<PublicKey, Refusal> {
    let mut named = tag_values(wrap, "p");
    let only = named.next().filter(|_| named.next().is_none());
    only.and_then(|hex| PublicKey::from_hex(hex).ok().filter(|key| key.to_hex() == hex))
        .ok_or_else(|| Refusal::Invalid("a wrap needs one p tag, a key in lowercase hex".into()))
}
