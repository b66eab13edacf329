//! Contacts, and end-to-end encrypted messages over Nostr relays.
//!
//! A [`Mailbox`] decides and stores, with no network. A [`Messenger`] carries its envelopes to and
//! from the relays.

mod card;
mod complaints;
mod contacts;
mod delivery;
mod envelope;
mod mailbox;
mod message;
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
pub use mailbox::{Mailbox, Vet};
pub use message::{Direction, Kind, Message, Page, Query, State};
pub use messenger::{Introduction, Messenger};
pub use relays::{Probe, RelaySettings, RelayStatus};
pub use sending::{Draft, Posted};
