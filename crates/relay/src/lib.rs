//! A small Nostr relay, and its event store.
