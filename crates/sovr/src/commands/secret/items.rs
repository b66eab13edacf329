//! `sovr secret add`, `import`, `list`, `show`, `export`, `plain` and `rm`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use sovr_agent::VaultHandle;
use sovr_core::text::{printable, shell_word};
use sovr_core::{Error, Result, format_time};
use sovr_keys::Custody;
use sovr_owner::one_passphrase;
use sovr_owner::secrets::items::{self, Import};
use sovr_owner::secrets::proposals::propose;
use sovr_owner::secrets::{self, ItemKind, OwnerVault, Stored, VaultAdmin, imported};

use super::{open, open_as_owner, services};
use crate::Context;
use crate::commands::guarding::{Guarding, is_attended};
use crate::output::{Page, count, print};
use crate::terminal;

const IS_PLAIN: &str = "plain: output may show it";

#[derive(Args)]
pub struct Add {
    /// The name by which you and your agents call it
    label: String,
    /// Read a JSON object of named values, such as a username and a password
    #[arg(long)]
    fields: bool,
    #[command(flatten)]
    storing: Storing,
    /// Caught here, because the usage error would repeat what is probably the value.
    #[arg(hide = true)]
    misplaced: Vec<String>,
}

#[derive(Args)]
pub struct ImportFile {
    /// The file, or - for stdin
    file: PathBuf,
    /// Check the file and list its names, and store nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    storing: Storing,
}

#[derive(Args)]
struct Storing {
    /// A group of secrets, made if need be [default: default]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// opaque, api_key, token, login, certificate, ssh_key or json
    #[arg(long, default_value = "opaque")]
    kind: ItemKind,
    /// Replace the value under a label that exists; its grants stay
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    guarding: Guarding,
}

#[derive(Args)]
pub struct InProfile {
    /// Only this profile's
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
}

#[derive(Args)]
pub struct Show {
    /// A label, PROFILE/LABEL or id
    label: String,
    /// Which value, if it has several
    #[arg(long, value_name = "NAME")]
    field: Option<String>,
}

#[derive(Args)]
pub struct Plain {
    /// Labels, PROFILE/LABELs or ids
    #[arg(value_name = "LABEL", required = true)]
    labels: Vec<String>,
    /// Make them secret, whatever their names
    #[arg(long)]
    undo: bool,
}

impl Add {
    pub fn run(self, context: &Context) -> Result<()> {
        if !self.misplaced.is_empty() || self.label.contains('=') {
            return Err(Error::invalid(
                "A value is never taken from an argument, where other programs can see it.",
                "Give only a label, with no \"=\"; then type the value, or pipe it to stdin.",
            ));
        }
        let input = if io::stdin().is_terminal() {
            terminal::read_value()?
        } else {
            items::read(io::stdin())?
        };
        let Storing { profile, kind, overwrite, guarding } = self.storing;
        let content =
            if self.fields { items::several(&input, kind) } else { items::single(&input, kind) }?;
        let vault = open_to_store(context, guarding)?;
        let mut stored =
            vault.put_items(profile.as_deref(), vec![(self.label, content)], overwrite)?;
        let (item, outcome) = stored.pop().ok_or_else(|| Error::internal("nothing was stored"))?;
        let mut page = Page::of(format_args!("{} is {outcome}.", item.label));
        let plain = vault.plain_items()?.contains(&item.id);
        if plain {
            page.line(format_args!("It is {IS_PLAIN}."));
        }
        let proposals =
            if outcome == Stored::Created { propose(&vault, &[&item])? } else { Vec::new() };
        if outcome == Stored::Created && proposals.is_empty() {
            suggest_grant(&mut page, context, &shell_word(&item.label));
        }
        let added = json!({"id": item.id, "label": item.label, "outcome": outcome, "plain": plain, "proposals": proposals});
        context.out.show(&added, &page)?;
        services::offer(context, &vault, &proposals, profile.as_deref())
    }
}

impl ImportFile {
    pub fn run(self, context: &Context) -> Result<()> {
        let input = if self.file.as_os_str() == "-" {
            items::read(io::stdin())?
        } else {
            items::read(File::open(&self.file).map_err(|cause| {
                let message = format!("Cannot read {}: {cause}.", self.file.display());
                Error::invalid(message, "Check the path.")
            })?)?
        };
        let Storing { profile, kind, overwrite, guarding } = self.storing;
        let import = Import::parse(&input, kind)?;
        let found = count(import.items.len(), "secret", "secrets");
        if self.dry_run {
            let labels: Vec<_> = import.items.iter().map(|(label, _)| label.as_str()).collect();
            let (plain, warnings) = (import.plain(), &import.warnings);
            let mut page = Page::of(format_args!("The file holds {found}. Nothing was stored."));
            page.indented(&labels.join("\n")).warnings(warnings);
            name_plain(page.gap(), context, &plain);
            let result = json!({"labels": labels, "plain": plain, "warnings": warnings});
            return context.out.show(&result, &page);
        }

        let (vault, Import { items, warnings }) = (open_to_store(context, guarding)?, import);
        let outcomes = vault.put_items(profile.as_deref(), items, overwrite)?;
        let (mut page, plain_ids) =
            (Page::of(format_args!("Imported {found}.")), vault.plain_items()?);
        let (mut stored, mut plain_labels) = (Vec::new(), Vec::new());
        for (item, outcome) in &outcomes {
            let plain = plain_ids.contains(&item.id);
            plain_labels.extend(plain.then_some(item.label.as_str()));
            page.row(&item.label, outcome);
            stored.push(
                json!({"id": item.id, "label": item.label, "outcome": outcome, "plain": plain}),
            );
        }
        name_plain(page.warnings(&warnings).gap(), context, &plain_labels);
        let file = Some(self.file.as_path()).filter(|it| it.as_os_str() != "-");
        imported::remember(&context.home, file, &input, profile.as_deref())?;
        page.line("The file is left as it is. Delete it, or keep it where no agent can read it.");
        let exec = context.command(format_args!(
            "exec{} -- COMMAND",
            String::from_iter(profile.iter().map(|it| format!(" --profile {}", shell_word(it))))
        ));
        page.line(format_args!("To give the values to a command of your own: {exec}"));
        suggest_grant(&mut page, context, "LABEL");
        let proposals = propose(&vault, &Vec::from_iter(outcomes.iter().map(|(item, _)| item)))?;
        context
            .out
            .show(&json!({"items": stored, "warnings": warnings, "proposals": proposals}), &page)?;
        services::offer(context, &vault, &proposals, profile.as_deref())
    }
}

impl InProfile {
    pub fn list(self, context: &Context) -> Result<()> {
        let vault = secrets::open_existing(&context.home, &context.terminal())?;
        let listed = vault.map(|vault| items::list(&vault, self.profile.as_deref())).transpose()?;
        let (listed, mut page) = (listed.unwrap_or_default(), Page::default());
        for profile in listed.chunk_by(|a, b| a.profile == b.profile) {
            page.gap().line(format_args!("Profile {}", profile[0].profile));
            for item in profile {
                let sealed = if item.zero_knowledge { "  zero-knowledge" } else { "" };
                let plain = if item.plain { "  plain" } else { "" };
                let changed = format_time(item.updated_at);
                page.row(&item.label, format_args!("{}  {changed}{sealed}{plain}", item.id));
            }
        }
        if listed.is_empty() {
            let add = context.command("secret add LABEL");
            page.line(format_args!("There are no secrets. To store one: {add}"));
        }
        context.out.show(&json!({"items": listed}), &page)
    }

    pub fn export(self, context: &Context) -> Result<()> {
        let revealed = items::export(&open_as_owner(context)?, self.profile.as_deref())?;
        if context.out.is_json() {
            return context.out.show(&json!({"items": revealed}), &Page::default());
        }
        items::as_dotenv(&revealed)?.iter().try_for_each(|line| print_value(line))
    }
}

impl Show {
    pub fn run(self, context: &Context) -> Result<()> {
        let (item, value) =
            items::show(&open_as_owner(context)?, &self.label, self.field.as_deref())?;
        if context.out.is_json() {
            let shown = json!({"id": item.id, "label": item.label, "value": *value});
            return context.out.show(&shown, &Page::default());
        }
        print_value(&value)
    }
}

impl Plain {
    pub fn run(self, context: &Context) -> Result<()> {
        let vault = open(context)?;
        let marked = match self.undo {
            true => vault.mark_secret(&self.labels)?,
            false => vault.as_owner(&context.authority()?)?.mark_plain(&self.labels)?,
        };
        let (mut page, mut items, plain_ids) = (Page::default(), Vec::new(), vault.plain_items()?);
        for item in marked {
            let plain = plain_ids.contains(&item.id);
            let state = match (plain, self.undo) {
                (true, _) => IS_PLAIN,
                (false, true) => "secret",
                (false, false) => "marked, but still scrubbed: a secret has the same value",
            };
            page.line(format_args!("{} is {state}.", item.label));
            items.push(json!({"id": item.id, "label": item.label, "plain": plain}));
        }
        context.out.show(&json!({"items": items}), &page)
    }
}

pub fn remove(context: &Context, label: &str) -> Result<()> {
    let item = open(context)?.remove_item(label)?;
    let page = Page::of(format_args!("{} is deleted, with its grants.", item.label));
    context.out.show(&json!({"id": item.id, "label": item.label}), &page)
}

/// Storing needs the owner key, since an existing grant would cover the new value.
pub fn open_to_store(context: &Context, guarding: Guarding) -> Result<OwnerVault> {
    let (home, prompt) = (&context.home, context.terminal());
    let vault = match secrets::open_existing(home, &prompt)? {
        Some(_) if guarding.custody.is_some_and(|it| VaultHandle::custody(home) != Ok(it)) => {
            let hint = "Leave out --custody. `sovr passwd @home` changes that.";
            return Err(Error::invalid("The vault exists, in another custody.", hint));
        }
        Some(vault) => vault,
        None => create_vault(context, guarding)?,
    };
    vault.as_owner(&context.authority()?)
}

fn create_vault(context: &Context, guarding: Guarding) -> Result<VaultAdmin> {
    let (home, prompt) = (&context.home, context.terminal());
    let shares_passphrase = guarding.prepare(context, is_attended(context, true), true)?;
    match guarding.custody.map_or_else(|| secrets::usual_custody(home), Ok)? {
        Custody::Human if shares_passphrase => {
            one_passphrase::ensure_vault(home, &prompt).and_then(|()| secrets::open(home, &prompt))
        }
        custody => secrets::create(home, custody, &prompt),
    }
}

fn name_plain(page: &mut Page, context: &Context, labels: &[&str]) {
    let names = if labels.is_empty() { "none".to_owned() } else { labels.join(", ") };
    page.line(format_args!("Plain, so that output may show them: {names}."));
    let mark = context.command("secret plain LABEL");
    page.line(format_args!("Every other value is scrubbed. If one is no secret: {mark}"));
}

fn suggest_grant(page: &mut Page, context: &Context, label: &str) {
    let grant = context.command(format_args!("secret grant {label} --url PREFIX"));
    page.line(format_args!("No agent can use a secret until you grant it: {grant}"));
}

/// Unchanged for a pipe or file. For a terminal, control characters are escaped.
fn print_value(value: &str) -> Result<()> {
    if !io::stdout().is_terminal() {
        return print(value);
    }
    value.lines().try_for_each(|line| print(format_args!("{}\n", printable(line, usize::MAX))))
}
