//! What a call with a used idempotency key gets. Each capability stores its keys beside its own
//! records, so that a key and its effect share one commit.

use sovr_core::text::within;
use sovr_core::{Code, Error, Result};

pub const MAX_KEY_BYTES: usize = 256;

pub fn check_key(key: Option<&str>) -> Result<()> {
    within("idempotencyKey", key, MAX_KEY_BYTES)
}

/// The outcome of the first call with a key, which is `None` until it is known. `did` says what
/// that call did, such as "has sent message ID to ADDRESS".
pub fn repeat<T>(has_same_arguments: bool, outcome: Option<T>, did: &str) -> Result<T> {
    if !has_same_arguments {
        return Err(Error::new(
            Code::IdempotencyConflict,
            format!("This idempotencyKey {did}, and these arguments differ."),
            "Repeat the first call exactly, or use a new key for a new one.",
        ));
    }
    outcome.ok_or_else(|| {
        Error::unavailable(
            "The first call with this idempotencyKey is still under way, or ended with its outcome \
             unknown. It was not repeated.",
            "Ask again later with the same key. Before using a new one, check whether the first \
             took effect.",
        )
        .with_unknown_outcome()
    })
}
