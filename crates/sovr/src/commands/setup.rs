//! `sovr setup`.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use sovr_core::text::shell_word;
use sovr_core::{Error, Result};
use sovr_home::IdentityDir;
use sovr_keys::Custody;
use sovr_owner::clients::{Client, Entry, Remote};
use sovr_server::ToolGroups;
use sovr_server::api_keys::Rights;

use super::wrap::WrapEntry;
use super::{Who, guarding, one_of};
use crate::Context;
use crate::output::{Page, note};

const DEFAULT_NAME: &str = "sovr";
const DEFAULT_URL: &str = "http://127.0.0.1:8080/mcp";
const KEY_VAR: &str = "SOVR_API_KEY";
const WITHHELD: &str = "This client has a shell, so it must not get SOVR_PASSPHRASE. Set that only \
                        for `sovr run` or `sovr unlock`.";

#[derive(Args)]
pub struct Setup {
    #[arg(ignore_case = true, value_parser = one_of(Client::NAMED))]
    client: Client,
    #[command(flatten)]
    who: Who,
    /// Merge it into the client's file, and keep the rest
    #[arg(long)]
    write: bool,
    /// The client's file, such as a project's [default: the user's own]
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// What the client calls this server
    #[arg(long, default_value = DEFAULT_NAME)]
    name: String,
    /// Offer only these groups of tools: identity, contacts, messaging, wallet, secrets, memory
    #[arg(long, value_name = "GROUP,..")]
    tools: Option<ToolGroups>,
    /// Dial a running `sovr serve` and start no server [default: http://127.0.0.1:8080/mcp]
    #[arg(long, value_name = "URL", num_args = 0..=1, default_missing_value = DEFAULT_URL)]
    http: Option<String>,
    #[command(flatten)]
    other: WrapEntry,
}

impl Setup {
    pub fn run(self, context: &Context) -> Result<()> {
        let file = self
            .file
            .clone()
            .map_or_else(|| self.client.file(self.other.wrap.as_ref().unwrap_or(&self.name)), Ok)?;
        let client = self.client.reading(&file);
        if self.other.wrap.is_some() {
            return self.other.run(context, &self.who.find(context)?, (client, &file), self.write);
        }
        let mut next = vec![];
        let (entry, label, mut warnings) = match &self.http {
            Some(url) => {
                let (entry, advice) = self.over_http(context, client, Remote::parse(url)?)?;
                (entry, url.clone(), Vec::from_iter(advice))
            }
            None => {
                let (dir, tools) =
                    (self.who.find(context)?, self.tools.as_ref().map(ToString::to_string));
                let flags = [("--tools", &tools), ("--database-url", &context.database_flag)];
                let flags =
                    flags.into_iter().filter_map(|(flag, value)| Some([flag, value.as_deref()?]));
                let guards_shell = client.has_shell() && context.out.is_interactive();
                if guards_shell {
                    guarding::offer_upgrade(context)?;
                }
                let entry =
                    Entry::stdio(client, &self.name, &dir, &Vec::from_iter(flags.flatten()))?;
                let entry = if guards_shell { entry.without_passphrases(&dir)? } else { entry };
                let is_withheld = guards_shell && dir.profile()?.custody == Custody::Env;
                next = self.next_steps(context, &dir, is_withheld)?;
                (entry, dir.label(), Vec::from_iter(is_withheld.then(|| WITHHELD.to_owned())))
            }
        };
        warnings.extend(entry.warnings());
        let text = entry.text()?;
        let result = json!({ "file": file.to_string_lossy(), "config": text, "written": self.write, "warnings": warnings });
        if self.write {
            entry.write(&file)?;
            let mut page = Page::of(format_args!("Added {label} to {}.", file.display()));
            page.line("Restart the client.");
            next.into_iter().for_each(|(what, command)| _ = page.row(what, command));
            return context.out.show(&result, page.warnings(&warnings));
        }
        // Only the configuration is on stdout, so that it can be piped.
        if !context.out.is_json() {
            note(format_args!("This belongs in {}. --write merges it in.", file.display()));
            warnings.iter().for_each(|warning| note(format_args!("Warning: {warning}")));
        }
        context.out.show(&result, &Page::of(text.trim_end()))
    }

    fn next_steps(
        &self,
        context: &Context,
        dir: &IdentityDir,
        is_withheld: bool,
    ) -> Result<Vec<(&'static str, String)>> {
        let profile = dir.profile()?;
        let id = shell_word(&profile.name);
        let jailed = self.client.program().map(|program| {
            (
                "To start it in a jail",
                context.command(format_args!("run --identity {id} -- {program}")),
            )
        });
        let what = if jailed.is_some() { "Without the jail, first" } else { "Before you use it" };
        let unlock = (what, context.command(format_args!("unlock {id}")));
        Ok(jailed
            .into_iter()
            .chain((is_withheld || !profile.auto_unlock).then_some(unlock))
            .collect())
    }

    /// Over HTTP the key decides the identity and the tools, so this also says which key to make.
    fn over_http(
        &self,
        context: &Context,
        client: Client,
        remote: Remote,
    ) -> Result<(Entry, Option<String>)> {
        let variable = self.key_variable();
        let key = std::env::var(&variable).ok().filter(|key| !key.is_empty());
        let keys = sovr_owner::api_keys::stored(&context.home)?;
        let scopes = self.tools.clone().unwrap_or_default().scopes();
        let wants_identity = self.who.identity.is_some()
            || (self.tools.is_some() && scopes.iter().any(|scope| scope.acts_as_identity()));
        let needs_key =
            wants_identity || key.is_some() || keys.is_some() || !remote.is_on_this_machine();

        let scopes = Vec::from_iter(scopes.iter().map(|scope| scope.name())).join(",");
        let identity =
            self.who.identity.as_ref().map(|id| format!(" --identity {}", shell_word(id)));
        let add = format!("key add NAME --scopes {scopes}{}", identity.unwrap_or_default());
        let add = context.command(add);
        let rights = keys.as_ref().zip(key.as_ref()).and_then(|(keys, key)| keys.rights_of(key));
        let advice = match rights {
            Some(rights) if self.is_served_by(context, rights)? => None,
            Some(rights) => {
                let message = format!(
                    "{variable} holds the key {}, which has another identity or other tools.",
                    rights.id
                );
                return Err(Error::invalid(message, format!("Set it to a key from `{add}`.")));
            }
            None if needs_key => {
                Some(format!("The key decides the identity and the tools. `{add}` makes one."))
            }
            None => Some(format!(
                "Without a key, the server offers only the home's memory. For the rest, run `{add}` and then this again."
            )),
        };
        Ok((Entry::http(client, &self.name, remote, needs_key.then_some(variable))?, advice))
    }

    fn is_served_by(&self, context: &Context, rights: &Rights) -> Result<bool> {
        let named = self.who.identity.as_ref().map(|_| self.who.find(context)).transpose()?;
        Ok(named.is_none_or(|dir| rights.identity.as_ref() == Some(dir.address()))
            && self.tools.as_ref().is_none_or(|tools| tools.are_listed_by(&rights.scopes)))
    }

    /// Each server has its own, so that none is sent another's key.
    fn key_variable(&self) -> String {
        if self.name == DEFAULT_NAME {
            return KEY_VAR.to_owned();
        }
        let name = self.name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        format!("{KEY_VAR}_{}", name.to_ascii_uppercase())
    }
}
