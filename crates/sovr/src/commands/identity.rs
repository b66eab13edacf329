//! `sovr init`, `sovr unlock` and `sovr passwd`.

use clap::Args;
use serde_json::json;
use sovr_core::Result;
use sovr_core::text::{printable, shell_word};
use sovr_keys::{Custody, PASSPHRASE_VAR, passphrase_var};
use sovr_owner::custody;
use sovr_owner::identity::{self, Identity, Setup};
use sovr_owner::unlock::{self, Unlocked};

use super::Who;
use crate::Context;
use crate::output::{Page, count};
use crate::terminal::{NEW_PASSPHRASE_VAR, Terminal, confirm};

#[derive(Args)]
pub struct Init {
    /// A short name, which commands take in place of the address
    #[arg(long)]
    name: Option<String>,
    /// Who holds the passphrase: keychain, env or human [default: env if SOVR_PASSPHRASE is set,
    /// else keychain]
    #[arg(long)]
    custody: Option<Custody>,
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
        let identity = identity::init(&context.home, self.setup(), &context.terminal())?;
        let id = shell_word(&identity.name);
        let mut page = Page::of("Created an identity.");
        describe(&mut page, &identity);
        page.gap().line("Next:");
        let is_unguarded = context.home.owner()?.is_none();
        let mut step = |what: &str, words: String| {
            page.row(what, context.command(words));
        };
        step("Write down its recovery words", format!("backup {id}"));
        if identity.btc_network == identity::SANDBOX {
            step("Give it play money", format!("faucet {id} 0.01"));
        }
        step("Add it to your MCP client", format!("setup CLIENT {id} --write"));
        step("Or have a client start", format!("mcp --identity {}", identity.address));
        if is_unguarded {
            step("If the agent has a shell", "owner init".to_owned());
        }
        if identity.custody == Custody::Human {
            step("Unlock it once that runs", format!("unlock {id}"));
        }
        if identity.custody == Custody::Env {
            page.gap().line(format_args!("The client must pass {PASSPHRASE_VAR} to the server."));
        }
        context.out.show(&identity, &page)?;
        let offer =
            "\nAn agent with a shell could approve its own payments. Make an owner key now?";
        if is_unguarded && context.out.is_interactive() && confirm(offer)? {
            super::owner::init(context)
        } else {
            Ok(())
        }
    }

    pub fn setup(self) -> Setup {
        Setup { name: self.name, custody: self.custody, sandbox: self.sandbox }
    }
}

pub fn unlock(context: &Context, who: &Who) -> Result<()> {
    let dir = who.find_or_home(context)?;
    let Unlocked { identity, vault } = unlock::unlock(&dir, &context.terminal())?;
    let running = |servers| count(servers, "running server", "running servers");
    let mut page = Page::default();
    if !dir.is_home() {
        page.line(format_args!("Unlocked {} in {}.", dir.label(), running(identity)));
    }
    if vault > 0 {
        page.line(format_args!("Unlocked the vault in {}.", running(vault)));
    }
    let result = json!({"address": dir.selector(), "unlocked": identity, "vault": vault});
    context.out.show(&result, &page)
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
                "Whenever a server starts, run: {}",
                context.command(format_args!("unlock {address}"))
            )),
        };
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
