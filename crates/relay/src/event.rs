//! What a relay takes, and how it answers.

use derive_more::Display;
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

/// Displays as the fourth field of NIP-01's `OK`.
#[must_use]
#[derive(Debug, Display, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// Stored, or for a deletion, applied.
    #[display("")]
    Accepted,
    /// The store has this event, or one that replaces it.
    #[display("duplicate: this event or a newer one is stored")]
    Duplicate,
    Refused(Refusal),
}

/// Displays as NIP-01 and NIP-42 want it: a prefix for programs, then the reason.
#[derive(Debug, Display, Clone, PartialEq, Eq)]
pub enum Refusal {
    #[display("auth-required: {_0}")]
    AuthRequired(String),
    #[display("blocked: {_0}")]
    Blocked(String),
    #[display("error: {_0}")]
    Error(String),
    #[display("invalid: {_0}")]
    Invalid(String),
    /// Also for a full mailbox or store, since trying again later can succeed.
    #[display("rate-limited: {_0}")]
    RateLimited(String),
    #[display("restricted: {_0}")]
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
