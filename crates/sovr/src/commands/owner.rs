//! `sovr owner` and `sovr policy sign`.

use clap::Subcommand;
use serde_json::json;
use sovr_agent::Protection;
use sovr_core::Result;
use sovr_owner::owner_key::{self, Proposal};

use super::Who;
use crate::Context;
use crate::output::Page;
use crate::terminal::{NEW_PASSPHRASE_VAR, Terminal};

#[derive(Subcommand)]
pub enum OwnerCommand {
    /// Make the owner key; from then on, every loosening needs its passphrase
    Init,
    /// Change the owner's passphrase; the new one is typed, or taken from SOVR_NEW_PASSPHRASE
    Passwd,
}

impl OwnerCommand {
    pub fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Init => init(context),
            Self::Passwd => {
                let prompt =
                    Terminal { new_passphrase_var: NEW_PASSPHRASE_VAR, ..context.terminal() };
                let shared = owner_key::change_passphrase(&context.home, &prompt)?;
                let mut page = Page::of(
                    "The owner key has a new passphrase. Every login to the console has ended.",
                );
                for dir in &shared {
                    page.line(format_args!("{} has the new one too.", dir.label()));
                }
                let keystores = Vec::from_iter(shared.iter().map(|dir| dir.selector()));
                context
                    .out
                    .show(&json!({ "passphraseChanged": true, "keystores": keystores }), &page)
            }
        }
    }
}

pub fn init(context: &Context) -> Result<()> {
    let made = owner_key::init(&context.home, &context.terminal(), |all| show(context, all))?;
    let mut page = Page::of("Made the owner key, and signed these settings.");
    page.row("Key", made.owner_key);
    if !made.api_keys.is_empty() {
        page.row("API keys that stay good", made.api_keys.join(", "));
    }
    page.gap().line(Protection::OwnerKey.note());
    page.line("A client's form approves only if the signed policy says `approval.prompt: true`.");
    page.line("Keep the passphrase and a copy of owner-key.json, and restart running servers.");
    context.out.show(&made, &page)
}

pub fn sign(context: &Context, who: &Who) -> Result<()> {
    let home = &context.home;
    owner_key::ensure_owner(home)?;
    let dirs = if who.identity.is_some() {
        vec![who.find_or_home(context)?]
    } else {
        owner_key::folders(home)?
    };
    let mut proposals = dirs.iter().map(Proposal::of).collect::<Result<Vec<_>>>()?;
    proposals.retain(|proposal| !proposal.difference.is_empty());
    if proposals.is_empty() {
        let page = Page::of("Nothing differs from what is signed.");
        return context.out.show(&json!({ "signed": [] }), &page);
    }
    show(context, &proposals)?;
    let authority = context.authority()?;
    proposals.iter().try_for_each(|proposal| proposal.sign(&authority))?;
    let page = Page::of(
        "Signed. A policy holds from the next action, and the rest from a server's start.",
    );
    context.out.show(&json!({ "signed": proposals }), &page)
}

pub fn show(context: &Context, proposals: &[Proposal]) -> Result<()> {
    let mut page = Page::default();
    for proposal in proposals {
        page.line(proposal.dir.label()).indented(&proposal.difference).line("");
    }
    context.out.say(&page)
}
