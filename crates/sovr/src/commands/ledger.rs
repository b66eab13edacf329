//! `sovr ledger`.

use clap::Subcommand;
use serde_json::json;
use sovr_core::Result;

use super::Who;
use crate::Context;
use crate::output::Page;

#[derive(Subcommand)]
pub enum LedgerCommand {
    /// Set a damaged or missing ledger aside, and start an empty one
    Reset(Who),
}

impl LedgerCommand {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self::Reset(who) = self;
        let dir = who.find(context)?;
        let set_aside = sovr_owner::ledger::reset(&dir, &context.terminal())?;
        let mut page = Page::of(format_args!("Started an empty ledger for {}.", dir.label()));
        page.optional_row("The damaged one", set_aside.as_ref().map(|path| path.display()));
        page.gap().line(
            "The daily caps are whole again, and a payment that the agent retries would be paid\n\
             anew. Check the wallet's history before the agent goes on.",
        );
        let set_aside = set_aside.as_ref().map(|path| path.to_string_lossy());
        context.out.show(&json!({"address": dir.address(), "setAside": set_aside}), &page)
    }
}
