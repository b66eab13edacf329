//! `sovr audit` and `sovr audit verify`.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde_json::json;
use sovr_core::text::printable;
use sovr_core::{Error, Result, format_time};
use sovr_gate::audit::{self, Checkpoint, Entry};
use sovr_home::files;
use sovr_owner::unseal::Unsealer;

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
    /// Also show queries, arguments and purposes, which takes the passphrases
    #[arg(long)]
    unseal: bool,
    #[command(subcommand)]
    command: Option<AuditCommand>,
}

#[derive(Subcommand)]
enum AuditCommand {
    /// Check the hash chain and its signed checkpoint; exit with 1 if it is broken
    Verify {
        #[command(flatten)]
        who: Who,
        /// A head or checkpoint that an earlier check printed, which the log must still hold
        #[arg(long, value_name = "HEAD")]
        anchor: Option<String>,
        /// A file outside the home: the log must reach the checkpoint in it, which is then renewed
        #[arg(long, value_name = "FILE", conflicts_with = "anchor")]
        keep: Option<PathBuf>,
    },
}

impl Audit {
    pub fn run(self, context: &Context) -> Result<()> {
        if let Some(AuditCommand::Verify { who, anchor, keep }) = self.command {
            let who = Who { identity: who.identity.or(self.who.identity) };
            return verify(context, &who, anchor, keep.as_deref());
        }
        let dir = self.who.find_or_home(context)?;
        let mut entries = audit::recent(&dir, self.last)?;
        if self.unseal {
            Unsealer::new(&context.home, &context.terminal()).entries(&dir, &mut entries)?;
        }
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

fn verify(context: &Context, who: &Who, anchor: Option<String>, keep: Option<&Path>) -> Result<()> {
    let dir = who.find_or_home(context)?;
    let kept = keep.map(files::read_text).transpose()?.flatten();
    let is_first = keep.is_some() && kept.is_none();
    let anchor = match anchor.or(kept) {
        Some(text) if text.contains("sovr-") => Some(Checkpoint::parse(&dir, &text)?.position.hash),
        head => head,
    };
    let verification = audit::verify(&dir, anchor.as_deref())?;
    if let Some(problem) = verification.problem {
        let hint = "Trust nothing in it from there on. Compare it with a copy and with the \
                    wallet's history; if you suspect tampering, run `sovr freeze`.";
        let error = Error::corrupt(problem, hint);
        return Err(error.with("ok", false).with("entries", verification.entries));
    }
    let entries = count(verification.entries as usize, "entry", "entries");
    let mut page = Page::of(format_args!("The hash chain is intact: {entries}."));
    page.row("Head", &verification.head);
    match &verification.checkpoint {
        Some(Checkpoint { signed, ts, position }) => {
            let time = format_time(*ts);
            page.row("Signed", format_args!("up to entry {}, at {time}", position.seq));
            page.row("Checkpoint", signed)
        }
        None => page.row("Signed", "nothing yet, so only --anchor or --keep can show a rewrite"),
    };
    if let Some(keep) = keep {
        // If entries follow the checkpoint, the head is kept in its place, so the file never moves back.
        let at_head =
            verification.checkpoint.as_ref().filter(|it| it.position.hash == verification.head);
        let text = at_head.map_or(&verification.head, |checkpoint| &checkpoint.signed);
        files::replace(keep, format!("{text}\n").as_bytes())?;
        let first = if is_first { ", which is new, so nothing was compared" } else { "" };
        page.row("Kept in", format_args!("{}{first}", keep.display()));
    }
    context.out.show(&verification, &page)
}

/// Values stay in JSON's quotes, so that one cannot pose as another detail.
fn describe(entry @ Entry { seq, ts, action, .. }: &Entry) -> String {
    let details: String =
        entry.clear_details().map(|(key, value)| format!(" {key}={value}")).collect();
    let line = format!("{seq:>5}  {}  {action:20} {details}", format_time(*ts));
    printable(line.trim_end(), MAX_LINE_CHARS)
}
