//! `sovr audit` and `sovr audit verify`.

use clap::{Args, Subcommand};
use serde_json::json;
use sovr_core::text::printable;
use sovr_core::{Error, Result, format_time};
use sovr_gate::audit::{self, Entry};

use super::Who;
use crate::Context;
use crate::output::{Page, count};

const MAX_LINE_CHARS: usize = 1000;

#[derive(Args)]
pub struct Audit {
    #[command(flatten)]
    who: Who,
    /// How many of the newest entries to show
    #[arg(long, value_name = "N", default_value_t = 100)]
    last: usize,
    #[command(subcommand)]
    command: Option<AuditCommand>,
}

#[derive(Subcommand)]
enum AuditCommand {
    /// Check the hash chain; exit with 1 if it is broken
    Verify {
        #[command(flatten)]
        who: Who,
        /// A head that an earlier check printed, which the log must still hold
        #[arg(long, value_name = "HEAD")]
        anchor: Option<String>,
    },
}

impl Audit {
    pub fn run(self, context: &Context) -> Result<()> {
        if let Some(AuditCommand::Verify { who, anchor }) = self.command {
            let who = Who { identity: who.identity.or(self.who.identity) };
            return verify(context, &who, anchor.as_deref());
        }
        let entries = audit::recent(&self.who.find_or_home(context)?, self.last)?;
        let mut page = Page::default();
        match entries.first() {
            None => page.line("The audit log has no entries to show."),
            Some(Entry { seq: 2.., .. }) => page.line("(For earlier entries, raise --last.)"),
            Some(_) => &mut page,
        };
        for entry in &entries {
            page.line(describe(entry));
        }
        context.out.show(&json!({"entries": entries}), &page)
    }
}

fn verify(context: &Context, who: &Who, anchor: Option<&str>) -> Result<()> {
    let verification = audit::verify(&who.find_or_home(context)?, anchor)?;
    if let Some(problem) = verification.problem {
        let hint = "Trust nothing in it from there on. Compare it with a copy and with the \
                    wallet's history; if you suspect tampering, run `sovr freeze`.";
        let error = Error::corrupt(problem, hint);
        return Err(error.with("ok", false).with("entries", verification.entries));
    }
    let entries = count(verification.entries as usize, "entry", "entries");
    let mut page = Page::of(format_args!("The hash chain is intact: {entries}."));
    page.row("Head", &verification.head);
    context.out.show(&verification, &page)
}

/// Values stay in JSON's quotes, so that one cannot pose as another detail.
fn describe(Entry { seq, ts, action, details, .. }: &Entry) -> String {
    let details: String = details.iter().map(|(key, value)| format!(" {key}={value}")).collect();
    let line = format!("{seq:>5}  {}  {action:20} {details}", format_time(*ts));
    printable(line.trim_end(), MAX_LINE_CHARS)
}
