//! `sovr init` and `sovr passwd`.

use clap::Args;
use sovr_core::Result;
use sovr_core::text::{printable, shell_word};
use sovr_keys::{Custody, PASSPHRASE_VAR, passphrase_var};
use sovr_owner::identity::{self, Identity, Setup};
use sovr_owner::{custody, one_passphrase};

use super::Who;
use super::guarding::{Guarding, is_attended};
use crate::Context;
use crate::output::Page;
use crate::terminal::{NEW_PASSPHRASE_VAR, Terminal, confirm};

#[derive(Args)]
pub struct Init {
    /// A short name, which commands take in place of the address
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    guarding: Guarding,
    /// Use play money on the offline sandbox chain
    #[arg(long)]
    sandbox: bool,
}

#[derive(Args)]
#[command(after_help = "The new passphrase is typed, or taken from SOVR_NEW_PASSPHRASE.")]
pub struct Passwd {
    #[command(flatten)]
    who: Who,
    /// Who holds the passphrase from now on: keychain, env or human [default: as now]
    #[arg(long)]
    custody: Option<Custody>,
}

impl Init {
    pub fn run(self, context: &Context) -> Result<()> {
        let (home, prompt) = (&context.home, context.terminal());
        let (is_sandbox, setup) = (self.sandbox, self.setup(context)?);
        let shares_passphrase = setup.shares_passphrase;
        let identity = identity::init(home, setup, &prompt)?;
        if shares_passphrase && let Err(error) = one_passphrase::ensure_vault(home, &prompt) {
            tracing::warn!("{error}");
        }
        let (id, is_unguarded) = (shell_word(&identity.name), home.owner()?.is_none());
        let mut page = Page::of("Created an identity.");
        describe(&mut page, &identity);
        page.gap().line("Next:");
        let mut step = |what: &str, words: String| {
            page.row(what, context.command(words));
        };
        step("Write down its recovery words", format!("backup {id}"));
        if identity.btc_network == identity::SANDBOX {
            step("Give it play money", format!("faucet {id} 0.01"));
        }
        step("Add it to your MCP client", format!("setup CLIENT {id} --write"));
        step("Start the client in a jail", format!("run --identity {id} -- claude"));
        if identity.custody == Custody::Human {
            step("Or, for a client without one", format!("unlock {id}"));
        }
        if is_unguarded {
            step("If a shell runs outside the jail", "owner init".to_owned());
        }
        if identity.custody == Custody::Env {
            page.gap().line(format_args!("Its servers need {PASSPHRASE_VAR}."));
        }
        context.out.show(&identity, &page)?;
        let offer =
            "\nAn agent with a shell could approve its own payments. Make an owner key now?";
        let is_unasked = is_unguarded && !is_sandbox && !one_passphrase::is_declined(home)?;
        if is_unasked && context.out.is_interactive() && confirm(offer)? {
            super::owner::init(context)
        } else {
            Ok(())
        }
    }

    /// At a terminal, this first sets up the owner's passphrase.
    pub fn setup(self, context: &Context) -> Result<Setup> {
        let Self { name, guarding, sandbox } = self;
        let is_attended = is_attended(context, false);
        let shares_passphrase = guarding.prepare(context, is_attended, !sandbox)?;
        let is_typed = shares_passphrase || (is_attended && !sandbox);
        let custody = guarding.custody.or(is_typed.then_some(Custody::Human));
        Ok(Setup { name, custody, sandbox, shares_passphrase })
    }
}

impl Passwd {
    pub fn run(self, context: &Context) -> Result<()> {
        let dir = self.who.find_or_home(context)?;
        let prompt = Terminal { new_passphrase_var: NEW_PASSPHRASE_VAR, ..context.terminal() };
        let change = custody::change_passphrase(&dir, self.custody, &prompt)?;
        let what = if change.passphrase_changed { "has a new" } else { "keeps its" };
        let (label, address) = (dir.label(), dir.selector());
        let mut page =
            Page::of(format_args!("{label} {what} passphrase, in {} custody.", change.custody));
        match change.custody {
            Custody::Keychain => page.line("Servers fetch it from the OS keychain."),
            Custody::Env if dir.is_home() => {
                page.line(format_args!("Set {PASSPHRASE_VAR} to it wherever a server starts."))
            }
            Custody::Env => page.line(format_args!(
                "Set {} or {PASSPHRASE_VAR} to it wherever a server starts.",
                passphrase_var(dir.scope())
            )),
            Custody::Human => page.line(format_args!(
                "To use it, run: {}",
                context.command(format_args!("unlock {address}"))
            )),
        };
        if context.home.owner()?.is_some() {
            let command = context.command("owner passwd");
            page.line(format_args!(
                "The owner's passphrase is as it was. `{command}` changes that."
            ));
        }
        context.out.show(&change, &page)
    }
}

pub fn describe(page: &mut Page, identity: &Identity) {
    page.row("Name", printable(&identity.name, 64))
        .row("Address", &identity.address)
        .row("Custody", identity.custody)
        .row("Bitcoin", format_args!("{} ({})", identity.btc_address, identity.btc_network));
    page.optional_row("Policy", identity.policy.as_ref().map(|path| path.display()));
    page.warnings(&identity.warnings);
}
