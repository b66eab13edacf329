//! `sovr freeze` and `sovr unfreeze`.

use std::io::{self, IsTerminal};

use clap::Args;
use serde_json::json;
use sovr_core::{Error, HOME_NAME, Result};
use sovr_home::ScopeDir;
use sovr_owner::freeze::{self, FreezeReport};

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

impl Freeze {
    pub fn run(self, context: &Context) -> Result<()> {
        let identities = if self.all { context.home.identities()? } else { Vec::new() };
        let mut dirs = Vec::from_iter(identities.into_iter().map(ScopeDir::from));
        // With --all in an empty home this fails, since the owner probably meant another home.
        if dirs.is_empty() && !(self.all && freeze::is_served(&context.home)) {
            dirs.push(self.who.find_or_home(context)?);
        } else {
            dirs.insert(0, context.home.dir());
        }
        if self.wipe && dirs.iter().any(ScopeDir::is_home) {
            return Err(Error::invalid(
                "The vault has no recovery words, so --wipe would destroy it. Nothing was frozen.",
                "Leave out --wipe. `sovr secret rm` deletes a secret.",
            ));
        }
        let reason = self.reason.unwrap_or_default();
        let mut all: Vec<_> = dirs.iter().map(|dir| freeze::freeze(dir, &reason)).collect();
        // The question about wiping comes only after the freeze.
        if let ([dir], [report]) = (&dirs[..], &mut all[..])
            && self.wipe
            && report.frozen
        {
            let accepted = if report.backed_up || self.yes { Ok(true) } else { accepts_loss() };
            match accepted {
                Ok(true) => report.wipe(dir),
                Ok(false) => {}
                Err(unasked) => report.error = Some(unasked),
            }
            if report.wiped {
                report.error = wipe_bought_files(dir, self.yes).err().or(report.error.take());
            }
        }

        let mut page = Page::default();
        for (dir, report) in dirs.iter().zip(&all) {
            describe(page.gap(), context, dir, report);
        }
        let (home, identities): (Vec<_>, Vec<_>) =
            all.iter().partition(|it| it.address == HOME_NAME);
        let message = all.iter().filter_map(describe_failure).collect::<Vec<_>>().join(" ");
        let failure =
            all.iter().find_map(|it| it.error.clone()).map(|first| Error { message, ..first });
        let result = json!({"identities": identities, "commons": home.first()});
        context.out.conclude(result, &page, failure)
    }
}

pub fn unfreeze(context: &Context, who: &Who) -> Result<()> {
    let dir = who.find_or_home(context)?;
    let was_frozen = freeze::unfreeze(&dir, &context.authority()?)?;
    let state = if was_frozen { "is no longer frozen" } else { "was not frozen" };
    let mut page = Page::of(format_args!("{} {state}.", dir.label()));
    if dir.is_home() {
        if was_frozen && dir.profile().is_ok_and(|vault| !vault.auto_unlock) {
            let unlock = context.command(format_args!("unlock {HOME_NAME}"));
            page.line(format_args!("To unlock the vault again: {unlock}"));
        }
    } else if !dir.has_keystore()? {
        let restore = context.command("restore");
        page.line(format_args!("Its keystore is gone. With the recovery words: {restore}"));
    } else if was_frozen {
        let unlock = context.command(format_args!("unlock {}", dir.scope()));
        page.line(format_args!("To unlock it again: {unlock}"));
    }
    if matches!(sovr_gate::Freeze::find(&context.home.dir()), Ok(Some(_))) {
        let unfreeze = context.command(format_args!("unfreeze {HOME_NAME}"));
        page.line(format_args!(
            "Secrets and collections are still frozen. To end that: {unfreeze}"
        ));
    }
    context.out.show(&json!({"address": dir.selector(), "wasFrozen": was_frozen}), &page)
}

/// No backup holds these files, so they are deleted only if the owner agrees.
fn wipe_bought_files(dir: &ScopeDir, yes: bool) -> Result<()> {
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

fn describe(page: &mut Page, context: &Context, dir: &ScopeDir, report: &FreezeReport) {
    if !report.frozen {
        page.line(format_args!("{} is NOT frozen.", dir.label()));
        return;
    }
    let effect = if dir.is_home() {
        "no agent can use a secret or write to its collections"
    } else {
        "signs nothing more"
    };
    page.line(format_args!("{} is frozen, and {effect}.", dir.label()));
    if !report.beyond_recall.is_empty() {
        page.line("These payments were signed already, and are beyond recall:");
    }
    for payment in &report.beyond_recall {
        page.indented(&payment::describe(payment));
    }
    let unfreeze = context.command(format_args!("unfreeze {}", dir.selector()));
    match (report.wiped, report.backed_up) {
        (false, _) => page.line(format_args!("To end the freeze: {unfreeze}")),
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

fn describe_failure(report: &FreezeReport) -> Option<String> {
    let state = if report.frozen { "is frozen, but a later step failed" } else { "is NOT frozen" };
    Some(format!("{} {state}: {}", report.address, report.error.as_ref()?.message))
}
