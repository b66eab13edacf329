//! The audit log: what was asked, decided and done.

mod checkpoint;
mod jsonl;
mod postgres;
mod read;
#[cfg(test)]
mod tests;

pub use checkpoint::{CHECKPOINT_FILE, Checkpoint};
pub use jsonl::JsonlAuditSink;
pub(crate) use postgres::PostgresAuditSink;
pub use postgres::copy;
pub use read::{Entry, Verification, recent, search, verify};
use serde_json::{Map, Value, json};
use sovr_core::{Error, Result};

use crate::Sealed;

pub const AUDIT_FILE: &str = "audit.jsonl";
/// The name of the detail under which all sealed details are stored.
pub const SEALED: &str = "sealed";
const MAX_ENTRY_BYTES: u64 = 256 << 10;

/// Where events go. The gate calls it under the commit lock, and an error stops the action.
pub trait AuditSink: Send + Sync {
    /// Returns once the event is durable, unless it is unsynced. `ts` is in milliseconds since 1970.
    fn append(&self, ts: i64, event: &Event) -> Result<()>;
}

/// One thing that happened. It holds no secret, and private text only sealed or as a keyed digest.
#[derive(Debug, Clone)]
pub struct Event {
    pub action: &'static str,
    pub details: Map<String, Value>,
    routine: bool,
    synced: bool,
}

impl Event {
    /// An event that is always logged: money, keys, denials and the owner's acts.
    pub fn new(action: &'static str) -> Self {
        Self { action, details: Map::new(), routine: false, synced: true }
    }

    /// Everyday activity, which `audit.enabled: false` leaves out.
    pub fn routine(action: &'static str) -> Self {
        Self { routine: true, ..Self::new(action) }
    }

    /// Does not wait for the disk, so a power cut may lose the event. Use it only for what has
    /// already happened.
    #[must_use]
    pub fn unsynced(self) -> Self {
        Self { synced: false, ..self }
    }

    /// Adds a detail, unless it is null.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        if !value.is_null() {
            self.details.insert(key.to_owned(), value);
        }
        self
    }

    /// Adds a detail that is stored encrypted. See [`Entry::unseal`].
    #[must_use]
    pub fn with_sealed(mut self, key: &str, value: Option<&Sealed>) -> Self {
        if let Some(value) = value
            && let Value::Object(all) = self.details.entry(SEALED).or_insert_with(|| json!({}))
        {
            all.insert(key.to_owned(), json!(value));
        }
        self
    }

    /// Adds the code and message of a refusal.
    #[must_use]
    pub fn because(self, error: &Error) -> Self {
        self.with("code", json!(error.code)).with("reason", error.message.as_str())
    }

    fn to_entry(&self, ts: i64) -> Result<Value> {
        let entry = json!({"ts": ts, "action": self.action, "details": self.details});
        if entry.to_string().len() as u64 > MAX_ENTRY_BYTES / 2 {
            return Err(Error::invalid("An audit entry would pass 128 KiB.", "Give shorter text."));
        }
        Ok(entry)
    }

    pub(crate) fn is_routine(&self) -> bool {
        self.routine
    }
}
