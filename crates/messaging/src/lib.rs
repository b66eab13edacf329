//! Contacts, and end-to-end encrypted messages over Nostr relays.
//!
//! A [`Mailbox`] decides and stores, with no network. A [`Messenger`] carries its envelopes to and
//! from the relays.

mod card;
mod contacts;
mod delivery;
mod envelope;
mod log;
mod mailbox;
mod message;
mod messaging_key;
mod messenger;
mod ratchet;
mod receipts;
mod receiving;
mod relays;
mod sending;
mod store;
#[cfg(test)]
mod tests;
mod unread;

pub use card::Card;
pub use contacts::{Contact, NewContact};
#[cfg(fuzzing)]
pub use envelope::fuzz_envelope;
pub use mailbox::Mailbox;
pub use message::{Direction, Draft, Kind, Message, Page, Query, State, Validator};
pub use messenger::{Introduction, Messenger};
pub use relays::{Probe, RelaySettings, RelayStatus};
pub use sending::Posted;
