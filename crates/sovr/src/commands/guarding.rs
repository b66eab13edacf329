//! Setting up one passphrase for the owner key and the keystores, where a person is there to type it.

use std::io::{self, IsTerminal};

use clap::Args;
use sovr_core::Result;
use sovr_keys::{Custody, PASSPHRASE_VAR};
use sovr_owner::custody::passphrase_is_set;
use sovr_owner::{one_passphrase, owner_key};

use super::owner::show;
use crate::Context;
use crate::output::Page;
use crate::terminal::confirm_at_terminal;

#[derive(Args, Clone, Copy)]
pub struct Guarding {
    /// Who holds the new keystore's passphrase: human, keychain or env [default: human at a terminal]
    #[arg(long)]
    pub custody: Option<Custody>,
    /// Make no owner key; an agent with a shell can then approve its own payments
    #[arg(long)]
    pub no_owner_key: bool,
}

impl Guarding {
    /// Makes the owner key if that is wanted. Says whether the new keystore shares its passphrase.
    pub fn prepare(self, context: &Context, is_attended: bool, is_wanted: bool) -> Result<bool> {
        let (home, shares) = (&context.home, self.custody.is_none_or(|it| it == Custody::Human));
        let has_owner = home.owner()?.is_some();
        if self.no_owner_key && !has_owner {
            return one_passphrase::decline(home).map(|()| false);
        }
        if !is_attended || !(has_owner || (is_wanted && !one_passphrase::is_declined(home)?)) {
            return Ok(false);
        }
        if has_owner {
            return Ok(shares);
        }
        let question = "Put these under your passphrase too, out of a shell's reach?";
        let (exposed, is_any) = list_exposed(context)?;
        if shares && (!is_any || confirm_at_terminal(&exposed, question, true)?) {
            adopt(context)?;
        } else {
            context.out.say(&Page::of("Choose a passphrase for approving. No agent gets it."))?;
            owner_key::init(home, &context.terminal(), |all| show_if_any(context, all))?;
        }
        Ok(shares)
    }
}

/// Whether a person runs this. A script names its passphrase in a variable, and replicas of a database
/// need it there. With `reads_value`, standard input may be a pipe.
pub fn is_attended(context: &Context, reads_value: bool) -> bool {
    let has_keyboard = io::stdin().is_terminal() || (reads_value && io::stderr().is_terminal());
    let is_seen = has_keyboard && io::stdout().is_terminal() && !context.out.is_json();
    is_seen && !passphrase_is_set() && context.home.database().is_none()
}

/// For a home in which a shell could approve, or open a keystore.
pub fn offer_upgrade(context: &Context) -> Result<()> {
    let home = &context.home;
    if !context.out.is_interactive()
        || home.database().is_some()
        || one_passphrase::is_declined(home)?
    {
        return Ok(());
    }
    let (exposed, is_any) = list_exposed(context)?;
    let danger = match home.owner()? {
        Some(_) if !is_any => return Ok(()),
        Some(_) => "get at the keys",
        None => "read your secrets and approve its own payments",
    };
    let offer =
        format!("This client's shell could {danger}. Put the home under one passphrase now?");
    if !confirm_at_terminal(&exposed, &offer, true)? {
        return Ok(());
    }
    adopt(context)?;
    one_passphrase::ensure_vault(home, &context.terminal())?;
    let mut page = Page::of("Done. Restart any client that runs.");
    if passphrase_is_set() {
        page.line(format_args!("Unset {PASSPHRASE_VAR}, here and wherever you keep it."));
    }
    context.out.say(page.line(""))
}

fn adopt(context: &Context) -> Result<()> {
    let mut page = Page::of("One passphrase will unlock your keys and approve. No agent gets it.");
    page.line(
        "Keep it safe: without it, only recovery words bring funds back, and secrets are lost.",
    );
    context.out.say(&page)?;
    one_passphrase::adopt(&context.home, &context.terminal(), |all| show_if_any(context, all))
}

/// Also says whether there are any.
fn list_exposed(context: &Context) -> Result<(Page, bool)> {
    let (exposed, mut page) = (one_passphrase::exposed(&context.home)?, Page::default());
    for dir in &exposed {
        page.line(format_args!("{} unlocks itself now, and would then wait for you.", dir.label()));
    }
    Ok((page, !exposed.is_empty()))
}

/// A new home has only the defaults.
fn show_if_any(context: &Context, proposals: &[owner_key::Proposal]) -> Result<()> {
    if proposals.iter().all(owner_key::Proposal::is_default) {
        return Ok(());
    }
    context.out.say(&Page::of("It signs these settings:\n"))?;
    show(context, proposals)
}
