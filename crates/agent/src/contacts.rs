//! Cards and contacts, as a model may handle them. Trusting one is the owner's.

use serde::Serialize;
use sovr_core::result_size::{RESULT_BYTES, fitting};
use sovr_core::{Address, Error, Result};
use sovr_gate::audit::Event;
use sovr_messaging::{Card, Contact, Introduction, NewContact};

use crate::pages::{Size, not_a_cursor};
use crate::{Session, arguments};

arguments! {
    pub struct AddContact {
        card: Option<String> = "The peer's whole card string.",
        address: Option<String> = "Its secret1 address.",
        pubkey: Option<String> = "Its messaging key.",
        name: Option<String> = "Your own unique name for it.",
        notes: Option<String> = "Private notes.",
    }
}

#[derive(Debug, Serialize)]
pub struct OwnCard {
    address: Address,
    pubkey: String,
    name: String,
    relays: Vec<String>,
    card: String,
}

#[derive(Debug, Serialize)]
pub struct Added {
    contact: Contact,
    /// The name may be the one that the peer gave itself.
    untrusted: bool,
    warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct ContactPage {
    contacts: Vec<Contact>,
    total: usize,
    /// Only if more follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
    untrusted: bool,
}

impl Session {
    pub async fn card(&self) -> Result<OwnCard> {
        let card = self.messenger.card().await?;
        Ok(OwnCard {
            address: card.address.clone(),
            pubkey: card.pubkey(),
            name: card.name(),
            relays: card.relays().to_vec(),
            card: card.signed.clone(),
        })
    }

    pub async fn add_contact(&self, request: AddContact) -> Result<Added> {
        let AddContact { card, address, pubkey, name, notes } = request;
        let introduction = match (card, address.clone()) {
            (Some(card), _) => Introduction::Card(card),
            (None, Some(selector)) => Introduction::Peer { selector, pubkey: pubkey.clone() },
            (None, None) => {
                let hint = "Give the peer's card, or its address and pubkey.";
                return Err(Error::invalid("Nothing says whom to add.", hint));
            }
        };
        let by_card = matches!(introduction, Introduction::Card(_));
        let card = self.messenger.resolve(introduction).await?;
        if by_card {
            ensure_agrees(&card, address.as_deref(), pubkey.as_deref())?;
        }
        let mut warnings = Vec::new();
        if !self.messenger.can_reach(&card) {
            warnings.push(NO_SHARED_RELAY.to_owned());
        }
        let new = NewContact { card, name, notes };
        let contact = self.messenger.with(|mailbox| mailbox.add_contact(new)).await?;
        if !contact.trusted && self.gate.policy()?.messaging.allowlist_only {
            let command = format!("sovr contact trust {}", contact.address);
            warnings.push(format!("Under allowlist_only, the owner must first run `{command}`."));
        }
        Ok(Added { contact, untrusted: true, warnings })
    }

    /// Gives up to `limit` contacts.
    pub async fn contacts(
        &self,
        cursor: Option<String>,
        limit: Option<usize>,
    ) -> Result<ContactPage> {
        let after = cursor
            .map_or(Ok(0), |text| text.trim().parse::<i64>().map_err(|_| not_a_cursor(&text)))?;
        if limit == Some(0) {
            return Err(Error::invalid("The limit is 0.", "Ask for 1 or more, or leave it out."));
        }
        self.gate.audit(Event::routine("contact.listed")).await?;
        let mut contacts = self.messenger.with(|mailbox| mailbox.contacts()).await?;
        let total = contacts.len();
        contacts.retain(|contact| contact.position > after);
        let room = match Size::of(limit) {
            Size::Default => fitting(&contacts, RESULT_BYTES - 100),
            Size::Whole => contacts.len(),
        };
        let shown = limit.map_or(room, |limit| limit.min(room));
        let goes_on = shown < contacts.len();
        contacts.truncate(shown);
        let cursor = contacts.last().filter(|_| goes_on).map(|last| last.position.to_string());
        Ok(ContactPage { contacts, total, cursor, untrusted: true })
    }

    pub async fn remove_contact(&self, selector: String) -> Result<Contact> {
        self.messenger.with(move |mailbox| mailbox.remove_contact(&selector, "agent")).await
    }
}

const NO_SHARED_RELAY: &str = "This card names no relay that this server may use, so messages \
    will probably expire. The owners can give both agents the same SOVR_RELAY_URL.";

fn ensure_agrees(card: &Card, address: Option<&str>, pubkey: Option<&str>) -> Result<()> {
    let same = |given: Option<&str>, signed: &str| {
        given.is_none_or(|text| text.trim().eq_ignore_ascii_case(signed))
    };
    if same(address, card.address.as_str()) && same(pubkey, &card.pubkey()) {
        return Ok(());
    }
    let signer = &card.address;
    let message =
        format!("The card is that of {signer}, and the address or pubkey beside it differs.");
    Err(Error::invalid(message, "Find out which is the peer's, then pass only that."))
}
