//! The owner's side of contacts. They are sealed, so this needs the identity's passphrase.

use sovr_core::Result;
use sovr_gate::Gate;
use sovr_home::IdentityDir;
use sovr_keys::Keys;
pub use sovr_messaging::Contact;
use sovr_messaging::{Card, Mailbox};

use crate::custody::{self, Prompt};

pub fn list(dir: &IdentityDir, prompt: &dyn Prompt) -> Result<Vec<Contact>> {
    mailbox(dir, prompt)?.contacts()
}

/// `who` is a contact's name, a known address, or a whole card.
pub fn trust(dir: &IdentityDir, who: &str, prompt: &dyn Prompt) -> Result<Contact> {
    let card = who.contains("sovr-card.").then(|| Card::parse(who)).transpose()?;
    let mailbox = mailbox(dir, prompt)?;
    prompt.authority(dir.home())?;
    mailbox.trust(who, card.as_ref())
}

pub fn remove(dir: &IdentityDir, who: &str, prompt: &dyn Prompt) -> Result<Contact> {
    mailbox(dir, prompt)?.remove_contact(who, "owner")
}

fn mailbox(dir: &IdentityDir, prompt: &dyn Prompt) -> Result<Mailbox> {
    let keys = Keys::derive(&custody::open(dir, prompt)?.phrase)?;
    Ok(Mailbox::new(Gate::new(dir.clone()), keys, sovr_agent::check_message))
}
