//! `sovr freeze` and `sovr unfreeze`.

use std::io::{self, IsTerminal};

use clap::Args;
use serde_json::json;
use sovr_core::{Error, Result};
use sovr_home::{COMMONS, IdentityDir};
use sovr_owner::freeze::{self, Stopped};

use super::{Who, payment};
use crate::Context;
use crate::output::{Page, note};
use crate::terminal::confirm;

#[derive(Args)]
pub struct Freeze {
    #[command(flatten)]
    who: Who,
    /// Every identity in the home, and @home
    #[arg(long, conflicts_with_all = ["identity", "wipe"])]
    all: bool,
    /// Also delete the keystore; without the recovery words, the funds are lost
    #[arg(long)]
    wipe: bool,
    /// With --wipe, ask nothing: delete it even without a backup, and bought files too
    #[arg(long, requires = "wipe")]
    yes: bool,
    /// Why, for the audit log and for the agent
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(Args)]
pub struct Unfreeze {
    #[command(flatten)]
    who: Who,
}

impl Freeze {
    pub fn run(self, context: &Context) -> Result<()> {
        let mut dirs = if self.all { context.home.identities()? } else { Vec::new() };
        // Also for --all in an empty home, which is probably not the one that the owner meant.
        if dirs.is_empty() && !(self.all && sovr_owner::memory::is_served(&context.home)) {
            dirs.push(self.who.find_or_home(context)?);
        } else {
            dirs.insert(0, context.home.commons());
        }
        if self.wipe && dirs.iter().any(IdentityDir::is_commons) {
            return Err(Error::invalid(
                "The vault has no recovery words, so --wipe would destroy it. Nothing was frozen.",
                "Leave out --wipe. `sovr secret rm` deletes a secret.",
            ));
        }
        let reason = self.reason.unwrap_or_default();
        let mut all: Vec<_> = dirs.iter().map(|dir| freeze::freeze(dir, &reason)).collect();
        // The freeze never waits for the question.
        if let ([dir], [stopped]) = (&dirs[..], &mut all[..])
            && self.wipe
            && stopped.frozen
        {
            let accepted = if stopped.backed_up || self.yes { Ok(true) } else { accepts_loss() };
            match accepted {
                Ok(true) => stopped.wipe(dir),
                Ok(false) => {}
                Err(unasked) => stopped.error = Some(unasked),
            }
            if stopped.wiped {
                stopped.error = wipe_bought_files(dir, self.yes).err().or(stopped.error.take());
            }
        }

        let mut page = Page::default();
        for (dir, stopped) in dirs.iter().zip(&all) {
            describe(page.gap(), context, dir, stopped);
        }
        let (home, identities): (Vec<_>, Vec<_>) = all.iter().partition(|it| it.address == COMMONS);
        let Some(first) = all.iter().find_map(|stopped| stopped.error.clone()) else {
            return context
                .out
                .show(&json!({"identities": identities, "commons": home.first()}), &page);
        };
        context.out.say(&page)?;
        let message = all.iter().filter_map(shortfall).collect::<Vec<_>>().join(" ");
        Err(Error { message, ..first }
            .with("identities", json!(identities))
            .with("commons", json!(home.first())))
    }
}

impl Unfreeze {
    pub fn run(self, context: &Context) -> Result<()> {
        let dir = self.who.find_or_home(context)?;
        let was_frozen = freeze::unfreeze(&dir, &context.authority()?)?;
        let state = if was_frozen { "is no longer frozen" } else { "was not frozen" };
        let mut page = Page::of(format_args!("{} {state}.", dir.label()));
        if dir.is_commons() {
            if was_frozen && dir.profile().is_ok_and(|vault| !vault.auto_unlock) {
                let unlock = context.command(format_args!("unlock {COMMONS}"));
                page.line(format_args!("To unlock the vault in a running server: {unlock}"));
            }
        } else if !dir.has_keystore()? {
            let restore = context.command("restore");
            page.line(format_args!("Its keystore is gone. With the recovery words: {restore}"));
        } else if was_frozen {
            let unlock = context.command(format_args!("unlock {}", dir.address()));
            page.line(format_args!("To unlock it in a running server: {unlock}"));
        }
        if matches!(sovr_gate::Freeze::find(&context.home.commons()), Ok(Some(_))) {
            let unfreeze = context.command(format_args!("unfreeze {COMMONS}"));
            page.line(format_args!(
                "Secrets and collections are still frozen. To end that: {unfreeze}"
            ));
        }
        context.out.show(&json!({"address": dir.selector(), "wasFrozen": was_frozen}), &page)
    }
}

/// No backup has them, so they go only on a yes.
fn wipe_bought_files(dir: &IdentityDir, yes: bool) -> Result<()> {
    if !sovr_agent::has_bought_files(dir) {
        return Ok(());
    }
    let question = "The files that it bought are not encrypted, and in no backup. Delete them too?";
    if yes || (io::stdin().is_terminal() && confirm(question)?) {
        return sovr_agent::remove_bought_files(dir);
    }
    note("The files that it bought are kept. To delete them, repeat this with --yes.");
    Ok(())
}

fn accepts_loss() -> Result<bool> {
    let question = "No backup is on record. Without the recovery words, deleting the keystore \
                    loses this identity's funds and messages for good. Delete it?";
    if io::stdin().is_terminal() {
        return confirm(question);
    }
    Err(Error::invalid(
        "The keystore was not deleted: no backup is on record, and there is no terminal to ask on.",
        "Run `sovr backup` first, or add --yes to lose its funds and messages for good.",
    ))
}

fn describe(page: &mut Page, context: &Context, dir: &IdentityDir, stopped: &Stopped) {
    if !stopped.frozen {
        page.line(format_args!("{} is NOT frozen.", dir.label()));
        return;
    }
    let effect = if dir.is_commons() {
        "no agent can use a secret or write to its collections"
    } else {
        "signs nothing more"
    };
    page.line(format_args!("{} is frozen, and {effect}.", dir.label()));
    if !stopped.beyond_recall.is_empty() {
        page.line("These payments were signed already, and are beyond recall:");
    }
    for payment in &stopped.beyond_recall {
        page.indented(&payment::describe(payment));
    }
    match (stopped.wiped, stopped.backed_up) {
        (false, _) => page.line(format_args!(
            "To end the freeze: {}",
            context.command(format_args!("unfreeze {}", dir.selector()))
        )),
        (true, true) => page.line(format_args!(
            "Its keystore is deleted. Only the recovery words that you backed up can reach its \
             funds: {}",
            context.command("restore")
        )),
        (true, false) => page.line(
            "Its keystore is deleted, and no backup is on record. Unless you hold its recovery \
             words or a copy of keystore.json, its funds are lost for good.",
        ),
    };
}

fn shortfall(stopped: &Stopped) -> Option<String> {
    let state = if stopped.frozen { "is frozen, but a later step failed" } else { "is NOT frozen" };
    Some(format!("{} {state}: {}", stopped.address, stopped.error.as_ref()?.message))
}
