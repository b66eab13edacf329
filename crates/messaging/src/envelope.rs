//! The wire format: an envelope, inside a NIP-59 gift wrap that hides its sender from the relay.

use nostr::prelude::{
    Event, FinalizeEvent, GiftWrapBuilder, Kind, PublicKey, Tag, Timestamp, UnsignedEvent,
    UnwrappedGift,
};
use serde::{Deserialize, Serialize};
use sovr_core::{Address, Error, Id, Result};
use vodozemac::olm::OlmMessage;

use crate::Card;
use crate::relays::Destination;

const VERSION: u32 = 1;
const RUMOR: Kind = Kind::Custom(4529);
const HOUR_SECONDS: u64 = 3600;
/// Leaves room to count on without overflow.
const MAX_NUMBER: i64 = 1 << 62;

/// Every envelope carries its sender's card, so that any of them can introduce a stranger or a
/// restored peer.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Envelope {
    v: u32,
    card: String,
    to: Address,
    expires: i64,
    body: Body,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Body {
    Letter(Letter),
    Receipt(Receipt),
}

/// One message, with its place in the order.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Letter {
    pub id: Id,
    pub number: i64,
    /// The lowest number that the sender still tries to deliver.
    pub floor: i64,
    pub ciphertext: OlmMessage,
}

/// Holds no text and uses no ratchet, so it can be lost or repeated freely.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub stored: Vec<Id>,
    /// Numbers that cannot be opened. The sender starts a new session for them.
    pub unreadable: Vec<i64>,
    /// The number that is due next.
    pub expected: i64,
}

/// An envelope to be wrapped.
#[derive(Debug, Clone)]
pub(crate) struct Outgoing {
    pub to: Card,
    /// Whether relays that only its card names may be dialled.
    pub may_dial: bool,
    pub expires: i64,
    pub body: Body,
}

/// An envelope for us, whose card is that of the key which sealed it.
#[derive(Debug, Clone)]
pub(crate) struct Incoming {
    pub from: Card,
    pub expires: i64,
    pub body: Body,
}

impl Outgoing {
    pub fn destination(&self) -> Destination<'_> {
        Destination { relays: self.to.relays(), may_dial: self.may_dial }
    }

    pub fn wrap(self, signer: &nostr::key::Keys, from: &Card) -> Result<Event> {
        let Self { to, expires, body, .. } = self;
        let envelope =
            Envelope { v: VERSION, card: from.signed.clone(), to: to.address, expires, body };
        let content = serde_json::to_string(&envelope).map_err(Error::internal)?;
        let rumor = UnsignedEvent::new(signer.public_key(), Timestamp::now(), RUMOR, [], content);
        // To the hour, or it would give away the time that the wrap's own date hides.
        let lapses = (expires.unsigned_abs() / 1000).next_multiple_of(HOUR_SECONDS);
        GiftWrapBuilder::new(to.claims.pubkey, rumor)
            .extra_tags([Tag::expiration(Timestamp::from_secs(lapses))])
            .finalize(signer)
            .map_err(Error::internal)
    }
}

impl Incoming {
    /// The error is the reason for the log, and repeats nothing that the sender wrote.
    pub fn unwrap(
        wrap: &Event,
        signer: &nostr::key::Keys,
        own: &Address,
    ) -> Result<Self, &'static str> {
        let UnwrappedGift { sender, rumor } = UnwrappedGift::from_gift_wrap(signer, wrap)
            .map_err(|_| "it is not a gift wrap for this identity")?;
        if rumor.kind != RUMOR {
            return Err("it is not a sovr message");
        }
        Self::read(&rumor.content, sender, own)
    }

    pub fn read(content: &str, sender: PublicKey, own: &Address) -> Result<Self, &'static str> {
        let Envelope { v, card, to, expires, body } =
            serde_json::from_str(content).map_err(|_| "its envelope is malformed")?;
        if v != VERSION {
            return Err("its envelope has a format that this sovr does not know");
        }
        let from = Card::parse(&card).map_err(|_| "its card is forged or damaged")?;
        if from.claims.pubkey != sender || to != *own {
            return Err("its card is not its sender's, or it is for another address");
        }
        let in_range = match &body {
            Body::Letter(Letter { number, floor, .. }) => {
                (1..=*number).contains(floor) && *number < MAX_NUMBER
            }
            Body::Receipt(receipt) => receipt.expected < MAX_NUMBER,
        };
        in_range.then_some(Self { from, expires, body }).ok_or("its numbers are out of range")
    }
}

/// For `fuzz/`: an envelope from and to the holder of `card`, with these other fields.
#[cfg(fuzzing)]
pub fn fuzz_envelope(card: &Card, fields: &str) {
    let content = format!(r#"{{"card":"{}","to":"{}",{fields}"#, card.signed, card.address);
    let read = Incoming::read(&content, card.claims.pubkey, &card.address);
    if let Ok(Incoming { body: Body::Letter(letter), .. }) = read {
        assert!(1 <= letter.floor && letter.floor <= letter.number);
    }
}
