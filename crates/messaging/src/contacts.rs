//! The contact list, and the rule that pins each address to one messaging key.

use serde::Serialize;
use sovr_core::text::{printable, quoted};
use sovr_core::{Address, Code, Error, Result};
use sovr_gate::audit::Event;
use sovr_home::store::StoreResult;

use crate::card::MAX_NAME_CHARS;
use crate::store::{ContactEntry, Peer, StoreTx};
use crate::{Card, Mailbox};

const MAX_NOTES_BYTES: usize = 1024;

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Contact {
    pub address: Address,
    pub pubkey: String,
    pub name: Option<String>,
    pub notes: Option<String>,
    /// Whether the owner has run `sovr contact trust`.
    pub trusted: bool,
    /// A new messaging key that waits for the owner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offered_pubkey: Option<String>,
    pub added_at: i64,
    /// Rises through the list, and stays when others are removed.
    #[serde(skip)]
    pub position: i64,
}

pub struct NewContact {
    pub card: Card,
    /// The card's own name, if left out.
    pub name: Option<String>,
    pub notes: Option<String>,
}

/// What a card changed.
#[derive(PartialEq)]
pub(crate) enum Update {
    Current,
    Outdated,
    KeyChanged,
}

impl Mailbox {
    pub fn contacts(&self) -> Result<Vec<Contact>> {
        self.read(|tx| Ok(tx.pinned_peers()?.iter().filter_map(Peer::contact).collect()))
    }

    /// The pinned card of an address or a contact's name.
    pub fn card_of(&self, selector: &str) -> Result<Option<Card>> {
        self.read(|tx| Ok(tx.find_peer(selector)?.map(|peer| peer.card)))
    }

    /// Adds or updates a contact. This never makes it trusted, and never changes a pinned key.
    pub fn add_contact(&self, new: NewContact) -> Result<Contact> {
        let NewContact { card, name, notes } = new;
        if let Some(len) = notes.as_ref().map(String::len).filter(|len| *len > MAX_NOTES_BYTES) {
            let message = format!("The notes have {len} bytes; the limit is {MAX_NOTES_BYTES}.");
            return Err(Error::invalid(message, "Shorten them."));
        }
        // The outer result commits, so that a refused card is still there for the owner to see.
        self.commit(|commit, tx| {
            commit.ensure_not_frozen()?;
            let mut peer = tx.peer_for(&card)?;
            let event = |action| Event::new(action).with("peer", card.address.as_str());
            match peer.take_card(&card) {
                Update::Current => {}
                Update::Outdated => return Err(outdated(&card).into()),
                Update::KeyChanged => {
                    commit.audit(event("contact.key_refused"))?;
                    return tx.save_peer(&peer).map(|()| Err(key_changed(&card.address)));
                }
            }
            let name =
                name.or_else(|| peer.name().map(str::to_owned)).unwrap_or_else(|| card.name());
            if peer.entry.is_none() {
                tx.catch_up(&peer)?;
            }
            tx.save_contact(&mut peer, Some(name), notes)?;
            commit.audit(Event::routine("contact.added").with("peer", card.address.as_str()))?;
            Ok(peer.contact().ok_or_else(|| not_found(card.address.as_str())))
        })?
    }

    /// The key stays pinned and the messages stay. `by` says who asked.
    pub fn remove_contact(&self, selector: &str, by: &str) -> Result<Contact> {
        self.commit(|commit, tx| {
            let mut peer = tx.find_peer(selector)?.ok_or_else(|| not_found(selector))?;
            let removed = peer.contact().ok_or_else(|| not_found(selector))?;
            commit.audit(
                Event::new("contact.removed").with("peer", removed.address.as_str()).with("by", by),
            )?;
            peer.entry = None;
            tx.save_peer(&peer).map(|()| removed)
        })
    }

    /// Puts a peer on the allowlist, and adopts a new key that it has offered.
    /// Only the owner's commands call this.
    pub fn trust(&self, selector: &str, card: Option<&Card>) -> Result<Contact> {
        self.commit(|commit, tx| {
            let mut peer = match card {
                Some(card) => tx.peer_for(card)?,
                None => tx.find_peer(selector)?.ok_or_else(|| not_found(selector))?,
            };
            if let Some(card) = card {
                // The owner chose this card, not another that was offered meanwhile.
                peer.offered = None;
                if peer.take_card(card) == Update::Outdated {
                    return Err(outdated(card).into());
                }
            }
            if let Some(offered) = peer.offered.take() {
                (peer.card, peer.needs_session) = (offered, true);
            }
            let own_name = Some(peer.card.name()).filter(|name| tx.check_name(&peer, name).is_ok());
            let name = peer.name().map(str::to_owned).or(own_name);
            if !peer.may_dial(true) {
                tx.catch_up(&peer)?;
            }
            tx.save_contact(&mut peer, name, None)?;
            peer.entry.iter_mut().for_each(|entry| entry.trusted = true);
            let event =
                Event::new("owner.contact_trusted").with("peer", peer.card.address.as_str());
            commit.audit(event.with("pubkey", peer.card.pubkey()))?;
            tx.save_peer(&peer)?;
            tx.release_messages_of(&peer, self.validate)?;
            Ok(peer.contact().ok_or_else(|| not_found(selector))?)
        })
    }
}

impl Peer {
    /// New prekeys and relays are taken on the address's signature. A new messaging key is not.
    pub(crate) fn take_card(&mut self, card: &Card) -> Update {
        let (held, given) = (&self.card.claims, &card.claims);
        if given.pubkey != held.pubkey {
            if self.offered.as_ref().is_none_or(|last| last.claims.serial <= given.serial) {
                self.offered = Some(card.clone());
            }
            return Update::KeyChanged;
        }
        if given.serial < held.serial {
            return Update::Outdated;
        }
        self.needs_session |= given.prekeys != held.prekeys;
        self.card = card.clone();
        Update::Current
    }

    fn contact(&self) -> Option<Contact> {
        let ContactEntry { name, notes, trusted, added_at } = self.entry.clone()?;
        let (address, pubkey) = (self.card.address.clone(), self.card.pubkey());
        let (offered_pubkey, position) = (self.offered.as_ref().map(Card::pubkey), self.row);
        Some(Contact { address, pubkey, name, notes, trusted, offered_pubkey, added_at, position })
    }
}

impl StoreTx<'_> {
    /// `None` for an address that is unknown. An unknown name is an error.
    pub(crate) fn find_peer(&self, selector: &str) -> StoreResult<Option<Peer>> {
        if looks_like_address(selector) {
            return self.peer_at(&selector.parse()?);
        }
        Ok(Some(self.peer_named(selector)?.ok_or_else(|| not_found(selector))?))
    }

    fn save_contact(
        &self,
        peer: &mut Peer,
        name: Option<String>,
        notes: Option<String>,
    ) -> StoreResult<()> {
        let name = name.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
        name.iter().try_for_each(|name| self.check_name(peer, name))?;
        let new = ContactEntry { name: None, notes: None, trusted: false, added_at: self.now };
        let entry = peer.entry.take().unwrap_or(new);
        peer.entry = Some(ContactEntry { name, notes: notes.or(entry.notes), ..entry });
        peer.pinned = true;
        self.keep_messages_of(peer)?;
        self.save_peer(peer)
    }

    fn check_name(&self, peer: &Peer, name: &str) -> StoreResult<()> {
        let why = match self.peer_named(name)? {
            Some(other) if other.row != peer.row => format!("belongs to {}", other.card.address),
            _ if looks_like_address(name) => "looks like an address".to_owned(),
            _ if printable(name, MAX_NAME_CHARS) != name => {
                format!("has more than {MAX_NAME_CHARS} characters, or invisible ones")
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("The name {} {why}.", quoted(name)), "Pass another name.")
            .into())
    }
}

pub(crate) fn key_changed(address: &Address) -> Error {
    Error::new(
        Code::PolicyDenied,
        format!("That is not the messaging key that is pinned for {address}."),
        format!(
            "If the peer really has a new key, add its card; the owner then runs `sovr contact trust {address}`."
        ),
    )
}

pub(crate) fn not_found(selector: &str) -> Error {
    Error::not_found(
        format!("There is no contact {}.", quoted(selector)),
        "Look it up in the contact list, or add its card first.",
    )
}

fn outdated(card: &Card) -> Error {
    Error::invalid(
        format!("This card of {} is older than the one that is stored.", card.address),
        "Nothing was changed. Use the address and pubkey, or ask the peer for its current card.",
    )
}

fn looks_like_address(text: &str) -> bool {
    text.trim().to_lowercase().starts_with("secret1")
}
