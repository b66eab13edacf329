//! `sovr setup --wrap`, and `sovr wrap`, which the entry that it writes starts.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::Args;
use serde_json::json;
use sovr_core::text::printable;
use sovr_core::{Code, Error, Result};
use sovr_holder::run::{Target, Unjailed, become_server};
use sovr_home::IdentityDir;
use sovr_owner::clients::wrap::{Chosen, Wrapping};
use sovr_owner::clients::{Client, ServerEntry};
use sovr_owner::secrets;

use super::guarding::Guarding;
use super::secret::{SentAs, open_to_store};
use crate::output::Page;
use crate::{Context, notices, terminal};

#[derive(Args)]
pub struct Wrap {
    /// The identity's address or name; may be left out when the home has only one
    #[arg(long, value_name = "ID")]
    identity: Option<String>,
    /// The one that has the server's keys
    #[arg(long, value_name = "NAME")]
    profile: String,
    /// The server's program, and its arguments
    #[arg(value_name = "SERVER", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Args)]
#[command(next_help_heading = "Another MCP server")]
pub struct WrapEntry {
    /// Move this server's keys from the client's file to the vault, and give it placeholders
    #[arg(long, value_name = "SERVER", conflicts_with_all = ["http", "tools", "name"])]
    pub wrap: Option<String>,
    /// The variable with the key that --url is for, if there are several
    #[arg(long, value_name = "VARIABLE", requires = "url")]
    key: Option<String>,
    /// Where the server sends a key that sovr does not know
    #[arg(long, value_name = "URL", requires = "wrap")]
    url: Option<String>,
    /// Each use of that key waits for your approval
    #[arg(long, requires = "url")]
    ask: bool,
    #[command(flatten)]
    sent_as: SentAs,
}

impl Wrap {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        if let (Some(sockets), [program, args @ ..]) =
            (sovr_jail::sockets_if_inside(), &self.command[..])
        {
            return become_server(&sockets, &self.profile, (program, args))
                .map(|()| ExitCode::SUCCESS);
        }
        let (dir, target) =
            (context.home.find(self.identity.as_deref())?, Target::find(self.command)?);
        terminal::never_ask();
        let server = Unjailed::for_server(
            &context.program(),
            dir,
            (target, self.profile),
            &context.terminal(),
        );
        let hint =
            format!("Run `{}` in a terminal, and restart this server.", context.command("unlock"));
        let server = server.map_err(|error| match error.code {
            Code::Locked => Error::new(
                Code::Locked,
                "This server's keys are in sovr's vault, which is locked.",
                hint,
            ),
            _ => error,
        })?;
        let (exit, _) = server.start()?;
        notices::finish();
        Ok(exit.imitate())
    }
}

impl WrapEntry {
    pub fn run(
        self,
        context: &Context,
        dir: &IdentityDir,
        (client, file): (Client, &Path),
        write: bool,
    ) -> Result<()> {
        let Self { wrap, key, url, ask, sent_as } = self;
        let name = wrap.unwrap_or_default();
        let entry = ServerEntry::read(client, file, &name)?;
        let chosen =
            url.map(|url| Chosen { variable: key, spec: sent_as.into_spec(url, Vec::new()), ask });
        let vault = secrets::open_existing(&context.home, &context.terminal())?;
        let plan = Wrapping::plan(&entry, vault.as_ref(), dir, chosen)?;
        let mut profile = None;
        if write && !plan.moved.is_empty() {
            let vault = match vault {
                Some(vault) => vault.as_owner(&context.authority()?)?,
                None => open_to_store(context, Guarding { custody: None, no_owner_key: false })?,
            };
            let flags = Vec::from_iter(
                context.database_flag.iter().flat_map(|url| ["--database-url", url]),
            );
            profile = Some(plan.carry_out(&entry, &vault, dir, &flags)?);
        }

        let (name, shown) = (printable(&name, 64), file.display());
        let mut page = Page::of(match &profile {
            Some(profile) => {
                format!("Wrapped {name} in {shown}. These keys are now in the profile {profile}:")
            }
            None if plan.moved.is_empty() => {
                format!("{name} in {shown} has no key that can be moved. Nothing was changed.")
            }
            None => format!("With --write, these keys of {name} move from {shown} to the vault:"),
        });
        for moved in &plan.moved {
            page.gap()
                .line(format_args!("{}, granted to {} for:", moved.variable, dir.label()))
                .indented(&moved.grants.join("\n"));
        }
        for left in &plan.left {
            page.gap().line(format_args!(
                "Left in the file: {}, since {}.",
                printable(&left.key, 128),
                left.reason
            ));
        }
        if profile.is_some() {
            let unlock = context.command("unlock");
            page.gap()
                .line(format_args!("Restart the client, under `sovr run` or after `{unlock}`."));
        }
        let result = json!({ "file": file.to_string_lossy(), "written": profile.is_some(), "profile": profile, "moved": plan.moved, "left": plan.left });
        context.out.show(&result, &page)
    }
}
