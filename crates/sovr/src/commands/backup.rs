//! `sovr backup` and `sovr restore`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use serde_json::json;
use sovr_core::{Address, Error, Result};
use sovr_home::files;
use sovr_owner::archive;

use super::Who;
use super::identity::{Init, describe};
use crate::Context;
use crate::output::{self, Page};
use crate::terminal;

const WORDS_PER_LINE: usize = 4;

const PASSPHRASE_HELP: &str = "An archive's passphrase is SOVR_BACKUP_PASSPHRASE, else that of \
    --owner-passphrase-file, else SOVR_PASSPHRASE (not for a backup under an owner key), else typed.";

#[derive(Args)]
#[command(after_help = PASSPHRASE_HELP)]
pub struct Backup {
    #[command(flatten)]
    who: Who,
    /// Write everything of the identity to this new, age-encrypted file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Put the home's vault in it too
    #[arg(long, requires = "out")]
    vault: bool,
}

#[derive(Args)]
#[command(after_help = PASSPHRASE_HELP)]
pub struct Restore {
    #[command(flatten)]
    identity: Init,
    /// An archive from `sovr backup --out`, in place of the words
    #[arg(long, value_name = "FILE", conflicts_with = "sandbox")]
    from: Option<PathBuf>,
}

#[derive(Serialize)]
struct Words<'a> {
    address: &'a Address,
    words: &'a str,
}

impl Backup {
    pub fn run(self, context: &Context) -> Result<()> {
        let dir = self.who.find(context)?;
        if let Some(out) = &self.out {
            archive::back_up(&dir, out, self.vault, &context.terminal())?;
            let mut page = Page::of(format_args!("Wrote {} to {}.", dir.label(), out.display()));
            page.line("With its passphrase, it can spend everything. Keep it away from the agent.");
            let result = json!({"address": dir.address(), "file": out.to_string_lossy(), "vault": self.vault});
            return context.out.show(&result, &page);
        }
        if !io::stdout().is_terminal() {
            return Err(Error::invalid(
                "The recovery words are shown only on a terminal, and stdout is not one.",
                "Run `sovr backup` yourself, with no pipe or redirection, and write them down.",
            ));
        }
        sovr_owner::backup::show_words(&dir, &context.terminal(), |words| {
            if context.out.is_json() {
                let result = Words { address: dir.address(), words };
                return context.out.show(&result, &Page::default());
            }
            output::print(format_args!("The recovery words of {}:\n\n", dir.label()))?;
            for (number, word) in (1..).zip(words.split(' ')) {
                let end = if number % WORDS_PER_LINE == 0 { "\n" } else { "" };
                output::print(format_args!("  {number:2}. {word:8}{end}"))?;
            }
            output::print(
                "\nWhoever has these words can spend everything, with no cap. Write them down, keep\n\
                 them away from the agent, and clear this terminal. `sovr restore` reads them back.\n",
            )
        })
    }
}

impl Restore {
    pub fn run(self, context: &Context) -> Result<()> {
        let (home, prompt, setup) =
            (&context.home, context.terminal(), || self.identity.setup(context));
        let identity = match &self.from {
            Some(from) => {
                // Before anything is set up for it.
                File::open(from).map_err(files::failed("read", from))?;
                archive::restore(home, from, setup()?, &prompt)?
            }
            None => {
                sovr_owner::identity::restore(home, terminal::read_words()?, setup()?, &prompt)?
            }
        };
        let mut page = Page::of("Restored the identity.");
        describe(&mut page, &identity);
        if identity.frozen {
            let unfreeze = context.command(format_args!("unfreeze {}", identity.address));
            page.gap().line(format_args!("It is still frozen. To end that: {unfreeze}"));
        }
        page.gap()
            .line(format_args!("To see its balance: {}", context.command("status --balances")));
        context.out.show(&identity, &page)
    }
}
