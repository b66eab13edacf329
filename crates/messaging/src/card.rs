//! A card says, under the signature of an address's own key, how to write to that address.

use nostr::prelude::{Event, EventBuilder, Filter, FinalizeEvent, Kind, PublicKey, Tag};
use serde::{Deserialize, Serialize};
use sovr_core::text::printable;
use sovr_core::{Address, Error, Result};
use sovr_keys::{Keys, statement};
use vodozemac::Curve25519PublicKey;

use crate::messaging_key::nostr_keys;

const FORM: &str = "card";
/// The `d` tag under which relays keep the newest card.
const PUBLISHED_AS: &str = "sovr/card";
const INBOX_RELAYS: Kind = Kind::Custom(10050);
pub(crate) const MAX_NAME_CHARS: usize = 64;
const MAX_RELAYS: usize = 8;

/// A card whose signature has been checked.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Card {
    pub address: Address,
    /// What people and agents pass around.
    pub signed: String,
    pub(crate) claims: Claims,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Claims {
    pub pubkey: PublicKey,
    pub name: String,
    pub prekeys: Prekeys,
    pub relays: Vec<String>,
    /// The time of signing, and always above the last card's, so that a restored identity outranks
    /// cards that it has forgotten.
    pub serial: i64,
}

/// What starts a ratchet while its owner is offline. A restore makes new ones.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Prekeys {
    #[serde(with = "base64_key")]
    pub identity: Curve25519PublicKey,
    #[serde(with = "base64_key")]
    pub fallback: Curve25519PublicKey,
}

impl Card {
    pub fn parse(text: &str) -> Result<Self> {
        let statement::Checked { signer, signed, claims } = statement::check::<Claims>(FORM, text)?;
        if claims.pubkey.xonly().is_err() || claims.relays.len() > MAX_RELAYS {
            return Err(Error::invalid(
                format!("The card of {signer} has no valid key, or more than {MAX_RELAYS} relays."),
                "Ask its owner for a new one.",
            ));
        }
        Ok(Self { address: signer, signed, claims })
    }

    pub fn pubkey(&self) -> String {
        self.claims.pubkey.to_hex()
    }

    /// What its owner calls itself, which proves nothing.
    pub fn name(&self) -> String {
        printable(self.claims.name.trim(), MAX_NAME_CHARS)
    }

    pub fn relays(&self) -> &[String] {
        &self.claims.relays
    }

    pub(crate) fn sign(keys: &Keys, mut claims: Claims) -> Result<Self> {
        claims.relays.truncate(MAX_RELAYS);
        Self::parse(&statement::sign(keys, FORM, &claims)?)
    }

    /// The events that let `{address, pubkey}` stand for this card.
    pub(crate) fn announcements(&self, keys: &Keys) -> Result<Vec<Event>> {
        let card = EventBuilder::new(Kind::ApplicationSpecificData, &self.signed);
        let mut events = vec![card.tag(Tag::identifier(PUBLISHED_AS))];
        if !self.relays().is_empty() {
            let tags = self.relays().iter().map(|url| Tag::custom("relay", [url]));
            events.push(EventBuilder::new(INBOX_RELAYS, "").tags(tags));
        }
        let signer = nostr_keys(keys)?;
        events.into_iter().map(|event| event.finalize(&signer).map_err(Error::internal)).collect()
    }

    pub(crate) fn published_by(pubkey: PublicKey) -> Filter {
        Filter::new().author(pubkey).kind(Kind::ApplicationSpecificData).identifier(PUBLISHED_AS)
    }
}

mod base64_key {
    use serde::{Deserialize, Deserializer, Serializer, de};
    use vodozemac::Curve25519PublicKey as Key;

    pub fn serialize<S: Serializer>(key: &Key, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&key.to_base64())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Key, D::Error> {
        Key::from_base64(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
