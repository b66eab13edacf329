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
use crate::terminal::confirm_unless_no;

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
    pub fn prepare(self, context: &Context, is_wanted: bool) -> Result<bool> {
        let (home, shares) = (&context.home, self.custody.is_none_or(|it| it == Custody::Human));
        let has_owner = home.owner()?.is_some();
        if self.no_owner_key && !has_owner {
            return one_passphrase::decline(home).map(|()| false);
        }
        if !is_attended(context) || !(has_owner || is_wanted) {
            return Ok(false);
        }
        match (has_owner, shares) {
            (true, _) => {}
            (false, true) => adopt(context)?,
            (false, false) => {
                context
                    .out
                    .say(&Page::of("Choose a passphrase for approving. No agent gets it."))?;
                owner_key::init(home, &context.terminal(), |all| show_if_any(context, all))?;
            }
        }
        Ok(shares)
    }
}

/// A script names its passphrase in a variable, and replicas of a database need it there.
pub fn is_attended(context: &Context) -> bool {
    let is_seen =
        io::stdout().is_terminal() && (io::stdin().is_terminal() || io::stderr().is_terminal());
    is_seen && !context.out.is_json() && !passphrase_is_set() && context.home.database().is_none()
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
    let danger = match (home.owner()?, one_passphrase::exposed(home)?.is_empty()) {
        (Some(_), true) => return Ok(()),
        (Some(_), false) => "get at the keys",
        (None, _) => "read your secrets and approve its own payments",
    };
    let offer =
        format!("This client's shell could {danger}. Put the home under one passphrase now?");
    if !confirm_unless_no(&offer)? {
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
    for dir in one_passphrase::exposed(&context.home)? {
        page.line(format_args!("{} will no longer unlock itself.", dir.label()));
    }
    context.out.say(&page)?;
    one_passphrase::adopt(&context.home, &context.terminal(), |all| show_if_any(context, all))
}

/// A new home has only the defaults.
fn show_if_any(context: &Context, proposals: &[owner_key::Proposal]) -> Result<()> {
    if proposals.iter().all(owner_key::Proposal::is_default) {
        return Ok(());
    }
    context.out.say(&Page::of("It signs these settings:\n"))?;
    show(context, proposals)
}
