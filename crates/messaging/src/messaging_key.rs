//! The Nostr keys by which identities are addressed.

use nostr::key::{PublicKey, SecretKey};
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_keys::Keys;

/// The messaging key, for one batch of work. It erases itself when dropped.
pub(crate) fn nostr_keys(keys: &Keys) -> Result<nostr::key::Keys> {
    let secret = SecretKey::from_slice(keys.messaging_key()?.expose().as_ref());
    Ok(nostr::key::Keys::new(secret.map_err(Error::internal)?))
}

pub(crate) fn parse_pubkey(text: &str) -> Result<PublicKey> {
    PublicKey::parse(text.trim()).ok().filter(|key| key.xonly().is_ok()).ok_or_else(|| {
        Error::invalid(
            format!("{} is not a messaging key.", quoted(text)),
            "Give the 64 hex digits of the peer's pubkey, or its whole card.",
        )
    })
}
