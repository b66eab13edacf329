//! `sovr contact`.

use clap::{Args, Subcommand};
use serde_json::json;
use sovr_core::Result;
use sovr_core::text::quoted;
use sovr_owner::contacts::{self, Contact};

use super::Who;
use crate::Context;
use crate::output::Page;

#[derive(Subcommand)]
pub enum ContactCommand {
    /// List an identity's contacts
    List(Who),
    /// Put a contact on the allowlist, and adopt a new key that it has offered
    Trust(ContactArgs),
    /// Remove a contact; its messages stay
    Remove(ContactArgs),
}

#[derive(Args)]
pub struct ContactArgs {
    /// The contact's address or name; `trust` also takes a whole card
    contact: String,
    /// Whose contact it is; may be left out when the home has only one identity
    #[arg(long, value_name = "ID")]
    identity: Option<String>,
}

impl ContactCommand {
    pub fn run(self, context: &Context) -> Result<()> {
        let (terminal, mut page) = (context.terminal(), Page::default());
        let find = |identity: Option<String>| context.home.find(identity.as_deref());
        let result = match self {
            Self::List(who) => {
                let contacts = contacts::list(&who.find(context)?, &terminal)?;
                if contacts.is_empty() {
                    page.line("There are no contacts.");
                }
                contacts.iter().for_each(|contact| describe(page.gap(), contact));
                json!({ "contacts": contacts })
            }
            Self::Trust(args) => {
                let contact = contacts::trust(&find(args.identity)?, &args.contact, &terminal)?;
                describe(&mut page, &contact);
                json!({ "contact": contact })
            }
            Self::Remove(args) => {
                let contact = contacts::remove(&find(args.identity)?, &args.contact, &terminal)?;
                page.line(format_args!("{} is no longer a contact.", contact.address));
                json!({ "removed": true, "address": contact.address })
            }
        };
        context.out.show(&result, &page)
    }
}

fn describe(page: &mut Page, contact: &Contact) {
    page.line(&contact.address);
    // The agent or the peer chose these, so they are no proof of who it is.
    page.optional_row("Called", contact.name.as_deref().map(quoted));
    page.optional_row("Agent's notes", contact.notes.as_deref().map(quoted));
    page.row("Key", &contact.pubkey).row("Trusted", if contact.trusted { "yes" } else { "no" });
    if let Some(offered) = &contact.offered_pubkey {
        page.row("New key", format_args!("{offered} (`sovr contact trust` adopts it)"));
    }
}
