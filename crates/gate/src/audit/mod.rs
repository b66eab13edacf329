//! The audit log: what was asked, decided and done.

mod jsonl;
mod read;
#[cfg(test)]
mod tests;

pub use jsonl::JsonlAuditSink;
pub use read::{Entry, Verification, recent, search, verify};
use serde_json::{Map, Value};
use sovr_core::Result;

pub const AUDIT_FILE: &str = "audit.jsonl";

/// Where events go. The gate calls it under the commit lock, and an error stops the action.
pub trait AuditSink: Send + Sync {
    /// Returns once the event is durable, unless it is unsynced. `ts` is in milliseconds since 1970.
    fn append(&self, ts: i64, event: &Event) -> Result<()>;
}

/// One thing that happened. It holds no secret, and private text only as a keyed digest.
#[derive(Debug, Clone)]
pub struct Event {
    pub action: &'static str,
    pub details: Map<String, Value>,
    routine: bool,
    synced: bool,
}

impl Event {
    /// Money, keys, denials and the owner's acts, which are always logged.
    pub fn new(action: &'static str) -> Self {
        Self { action, details: Map::new(), routine: false, synced: true }
    }

    /// Everyday activity, which `audit.enabled: false` leaves out.
    pub fn routine(action: &'static str) -> Self {
        Self { routine: true, ..Self::new(action) }
    }

    /// For what has happened already, so that nothing waits for the disk. A power cut may lose it.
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

    /// Adds the code and message of a refusal.
    #[must_use]
    pub fn because(self, error: &sovr_core::Error) -> Self {
        self.with("code", serde_json::json!(error.code)).with("reason", error.message.as_str())
    }

    pub(crate) fn is_routine(&self) -> bool {
        self.routine
    }
}
