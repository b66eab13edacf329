//! `sovr unlock` and `sovr lock`.

use clap::Args;
use serde_json::json;
use sovr_core::{Error, HOME_NAME, Result, format_time, parse_span};
use sovr_holder::Lifetime;
use sovr_holder::unlock::{self, Unlocked, Unlocker};
use sovr_home::clock;
use sovr_owner::logins;

use super::Who;
use crate::Context;
use crate::output::{Page, count};

#[derive(Args)]
pub struct Unlock {
    #[command(flatten)]
    who: Who,
    /// Lock again after this long, such as 30m, 8h or 7d [default: at `sovr lock`, or a reboot]
    #[arg(long = "for", value_name = "SPAN", value_parser = span)]
    span: Option<i64>,
    /// Start no holder; send the passphrase, unless it is the owner's, to whatever listens as a server
    #[arg(long, conflicts_with = "span")]
    servers: bool,
}

impl Unlock {
    pub fn run(self, context: &Context) -> Result<()> {
        let (dir, program, prompt) =
            (self.who.find_or_home(context)?, context.program(), context.terminal());
        let unlocker =
            Unlocker { program: &program, prompt: &prompt, is_for_servers: self.servers };
        let unlocked = match (dir.scope().address(), self.span) {
            (None, None) => unlocker.vault(&context.home)?,
            (None, Some(_)) => {
                let hint = "Name an identity, which unlocks the vault too.";
                return Err(Error::invalid(format!("--for does not go with {HOME_NAME}."), hint));
            }
            (Some(address), span) => {
                let until = span.map(|ms| Lifetime::Until(clock::now().wall + ms));
                let lifetime = until.unwrap_or(Lifetime::UntilLocked);
                unlocker.identity(&context.home.identity(address), lifetime)?
            }
        };
        let Unlocked { holder, vault_holders, unlocked: servers, vault, withheld } = unlocked;
        let mut page = match holder {
            Some(held) => {
                let with = if vault_holders > 0 { " and the vault" } else { "" };
                Page::of(format_args!(
                    "Unlocked {}{with}, {}.",
                    dir.label(),
                    describe(held.lifetime)
                ))
            }
            None if servers > 0 => Page::of(format_args!("Unlocked {}.", dir.label())),
            None => Page::of("Unlocked the vault."),
        };
        if servers.max(vault) > 0 {
            let running = count(servers.max(vault), "running server", "running servers");
            page.line(format_args!("The passphrase went to {running}."));
        }
        if withheld {
            page.line(
                "Running clients change over by themselves. For `sovr serve`, see its --unlock.",
            );
        }
        if context.home.owner()?.is_some() && holder.is_some() {
            page.row("To approve with a tap, log in", context.command("console"));
        }
        let mut result = json!(unlocked);
        result["address"] = dir.selector().into();
        context.out.show(&result, &page)
    }
}

/// Without an identity, it locks all.
pub fn lock(context: &Context, who: &Who) -> Result<()> {
    let dirs = who.or_all(context)?;
    // A login holds the owner's passphrase, which opens every keystore that shares it.
    let logins = logins::end_all(&context.home);
    // One that fails must not keep the rest from being locked.
    let mut outcomes =
        Vec::from_iter(dirs.iter().map(|dir| (dir.selector(), dir.label(), unlock::lock(dir))));
    if who.covers_home(context) {
        outcomes.push((HOME_NAME, "the vault".to_owned(), unlock::lock_vault(&context.home)));
    }
    let ended = logins.as_ref().map_or(0, Vec::len);
    let (mut page, mut locked, mut failure) = (Page::default(), Vec::new(), logins.err());
    for (selector, label, outcome) in outcomes {
        match outcome {
            Ok(true) => {
                page.line(format_args!("Locked {label}."));
                locked.push(selector);
            }
            Ok(false) => {}
            Err(error) => failure = Some(error),
        }
    }
    if ended > 0 {
        page.line(format_args!("Ended {} to the console.", count(ended, "login", "logins")));
    } else if locked.is_empty() && failure.is_none() {
        page.line("Nothing was unlocked.");
    }
    context.out.conclude(json!({ "locked": locked }), &page, failure)
}

pub fn describe(lifetime: Lifetime) -> String {
    match lifetime {
        Lifetime::UntilLocked => "until `sovr lock`".to_owned(),
        Lifetime::Until(time) => format!("until {}", format_time(time - time % 1000)),
        Lifetime::WhileRun => "until `sovr run` ends".to_owned(),
    }
}

fn span(text: &str) -> Result<i64, &'static str> {
    let span = parse_span(&text.trim().to_ascii_lowercase()).filter(|ms| *ms > 0);
    span.ok_or("give a number and s, m, h, d or w, such as 8h")
}
