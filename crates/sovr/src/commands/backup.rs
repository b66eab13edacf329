//! `sovr backup` and `sovr restore`.

use std::io::{self, IsTerminal};

use clap::Args;
use serde::Serialize;
use sovr_core::{Address, Error, Result};

use super::Who;
use super::identity::{Init, describe};
use crate::Context;
use crate::output::{self, Page};
use crate::terminal::{self, Terminal};

const WORDS_PER_LINE: usize = 4;

#[derive(Args)]
pub struct Backup {
    #[command(flatten)]
    who: Who,
}

#[derive(Args)]
pub struct Restore {
    #[command(flatten)]
    identity: Init,
}

#[derive(Serialize)]
struct Words<'a> {
    address: &'a Address,
    words: &'a str,
}

impl Backup {
    pub fn run(self, context: &Context) -> Result<()> {
        let dir = self.who.find(context)?;
        if !io::stdout().is_terminal() {
            return Err(Error::invalid(
                "The recovery words are shown only on a terminal, and stdout is not one.",
                "Run `sovr backup` yourself, with no pipe or redirection, and write them down.",
            ));
        }
        sovr_owner::identity::back_up(&dir, &Terminal::default(), |words| {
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
        let phrase = terminal::read_words()?;
        let setup = self.identity.setup();
        let identity =
            sovr_owner::identity::restore(&context.home, phrase, setup, &Terminal::default())?;
        let mut page = Page::of("Restored the identity.");
        describe(&mut page, &identity);
        if identity.frozen {
            let unfreeze = context.command(format_args!("unfreeze {}", identity.address));
            page.gap().line(format_args!("It is still frozen. To end that: {unfreeze}"));
        }
        page.gap().line(format_args!("To see its balance: {}", context.command("status")));
        context.out.show(&identity, &page)
    }
}
