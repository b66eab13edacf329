//! A small Nostr relay, and its event store.

mod event;
#[cfg(feature = "server")]
mod server;
mod store;

pub use event::{MAX_CONTENT_BYTES, Refusal, Verdict, Verified};
#[cfg(feature = "server")]
pub use server::{Config, Relay};
pub use store::{EventStore, MAX_LIMIT, Quotas, Usage};
