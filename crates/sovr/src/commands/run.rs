//! `sovr run`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, value_parser};
use sovr_core::text::printable;
use sovr_core::{Error, Result};
use sovr_holder::run::{self, Notice, Options, Outcome, Refused, Target, Unjailed};
use sovr_jail::{Access, Changes, Exit};
use sovr_server::ToolGroups;

use crate::output::{Page, note};
use crate::{Context, notices};

const CHANGED: &str = "sovr: These files changed, and can run outside the jail. Read them before you \
                       run git or an editor:";
const FOR_JAIL: [&str; 10] = [
    "tools",
    "allow",
    "allow_read",
    "allow_port",
    "publish",
    "allow_host",
    "allow_git_config",
    "env",
    "save",
    "forget",
];
const NO_JAIL: &str = "sovr: There is no jail. The client has placeholders, but it can read your files, .env files and \
                       sovr's home among them, see your other variables and processes, and go round the proxy.";
const UNREAD: &str = "sovr: These folders changed and cannot be read, so they may hide such files:";

#[derive(Args)]
#[command(after_help = "Run it in your project, as in: sovr run -- claude")]
pub struct Run {
    /// The identity's address or name; may be left out when the home has only one
    #[arg(long, value_name = "ID", env = "SOVR_IDENTITY")]
    identity: Option<String>,
    /// Offer only these groups of tools: identity, contacts, messaging, wallet, secrets, memory
    #[arg(long, value_name = "GROUP,..")]
    tools: Option<ToolGroups>,
    /// Let it read and write this file or folder too; may repeat
    #[arg(long, value_name = "PATH")]
    allow: Vec<PathBuf>,
    /// Let it read this file or folder; may repeat
    #[arg(long, value_name = "PATH")]
    allow_read: Vec<PathBuf>,
    /// Let it dial this port of localhost, such as a database's; may repeat
    #[arg(long, value_name = "PORT", value_delimiter = ',', value_parser = value_parser!(u16).range(1..))]
    allow_port: Vec<u16>,
    /// Let you dial this port of the jail, such as a development server's; may repeat
    #[arg(long, value_name = "PORT", value_delimiter = ',', value_parser = value_parser!(u16).range(1..))]
    publish: Vec<u16>,
    /// Let it reach this host although its address is private, or with '*' any such; may repeat
    #[arg(long, value_name = "HOST", value_parser = host)]
    allow_host: Vec<String>,
    /// Let it change .git/config, as `git remote add` does; git runs what that file says
    #[arg(long)]
    allow_git_config: bool,
    /// Pass this variable on; may repeat
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,
    /// Remember what is allowed, published and passed on, for this project
    #[arg(long)]
    save: bool,
    /// Drop what was saved for this project
    #[arg(long)]
    forget: bool,
    /// Give it only this profile's placeholders and plain values
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Give it the proxy alone, where no jail can be built; its shell then has all that you have
    #[arg(long, conflicts_with_all = FOR_JAIL)]
    no_jail: bool,
    /// The program to run in the jail, and its arguments
    #[arg(value_name = "CLIENT", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let dir = context.home.find(self.identity.as_deref().filter(|name| !name.is_empty()))?;
        let (target, program, prompt) =
            (Target::find(self.command)?, context.program(), context.terminal());
        if self.no_jail {
            note(NO_JAIL);
            let (run, notices) =
                Unjailed::for_agent(&program, dir, (target, self.profile), &prompt)?;
            tell(notices);
            let (exit, refused) = run.start()?;
            return Ok(finish(exit, &refused));
        }
        let paths = |all: Vec<PathBuf>| all.iter().map(|it| absolute(it)).collect::<Result<_>>();
        let access = Access {
            write: paths(self.allow)?,
            read: paths(self.allow_read)?,
            ports: self.allow_port.into_iter().collect(),
            published: self.publish.into_iter().collect(),
            hosts: self.allow_host.into_iter().collect(),
            variables: self.env.into_iter().collect(),
            git_config: self.allow_git_config,
        };
        let (tools, profile, forget, save) =
            (self.tools.unwrap_or_default(), self.profile, self.forget, self.save);
        let run = run::Run::plan(
            &program,
            dir,
            Options { target, tools, access, profile, forget, save },
        )?;
        announce(&run);
        let (run, notices) = run.unlock(&program, &prompt)?;
        tell(notices);
        let Outcome { exit, refused, uncovered, changes, unreported } =
            run.start(|earlier| _ = report(earlier))?;
        if let Some(file) = uncovered {
            note(format_args!(
                "sovr: {} was replaced, which showed it to the jail, so the client was ended. Start it \
                 again. If you delete the file, and use `sovr exec`, this cannot happen.",
                shown(&file)
            ));
        }
        if report(&changes).is_ok() {
            unreported.clear();
        }
        Ok(finish(exit, &refused))
    }
}

/// The last step before the client starts.
fn tell(notices: Vec<Notice>) {
    crate::terminal::forget_typed();
    let listed = |names: Vec<String>| printable(&names.join(", "), 2000);
    for notice in notices {
        note(match notice {
            Notice::NoSecrets(cause) => format!("sovr: The client gets no secrets. {cause}"),
            Notice::Ambiguous(names) => {
                format!(
                    "sovr: Several secrets could be {}, so none is. Choose with --profile.",
                    listed(names)
                )
            }
            Notice::EnvFile { path, ungranted, unknown } => {
                let mut text = format!(
                    "sovr: {} is shown with placeholders. Saving it meanwhile may end the run.",
                    shown(&path)
                );
                if !ungranted.is_empty() {
                    text += &format!(
                        " These have no URL grant, and so work nowhere: {}. `sovr secret plain` shows one that is no secret.",
                        listed(ungranted)
                    );
                }
                if !unknown.is_empty() {
                    text += &format!(
                        " These work nowhere, since their values in it are not known to be in the vault: {}. `sovr secret import` takes them.",
                        listed(unknown)
                    );
                }
                text
            }
            Notice::UnreadEnvFile(path, cause) => {
                format!("sovr: {} is shown empty, since it cannot be read. {cause}", shown(&path))
            }
            Notice::ReplacedKey(name) => format!(
                "sovr: {name} is the vault's placeholder, in place of the value here. `--env {name}` keeps that."
            ),
            Notice::LeftOut(names) => format!(
                "sovr: Of your wrapped MCP servers, these may hold a key, and were left out: {}.",
                listed(names)
            ),
        });
    }
}

fn finish(exit: Exit, refused: &Refused) -> ExitCode {
    for host in &refused.private_hosts {
        note(format_args!(
            "sovr: {host} was refused, since its address is private. --allow-host opens it."
        ));
    }
    for host in &refused.grpc_hosts {
        note(format_args!(
            "sovr: gRPC to {host} was refused. To a host with a granted secret, the proxy speaks only HTTP/1.1."
        ));
    }
    notices::finish();
    exit.imitate()
}

fn announce(run: &run::Run) {
    if cfg!(target_os = "macos") {
        note("sovr: The jail is untried on macOS. Do not rely on it for real money.");
    }
    if let Some((home, left_out)) = &run.new_home {
        note(format_args!(
            "sovr: The jail can write to {}. It has a home of its own, so log in to your client \
             once there. That home is kept in {}.",
            shown(&run.project),
            shown(home)
        ));
        if !left_out.is_empty() {
            let names = left_out.join(", ");
            note(format_args!(
                "sovr: These settings and MCP servers may hold a credential, and were left out: {names}."
            ));
        }
    }
    if run.saved != Access::default() {
        note(format_args!("sovr: Saved for this project: {}", printable(&run.saved.flags(), 2000)));
    }
}

/// Fails if there is something to say, and the terminal has gone.
fn report(changes: &Changes) -> io::Result<()> {
    let mut page = Page::default();
    for (title, paths) in [(CHANGED, &changes.files), (UNREAD, &changes.unread)] {
        if !paths.is_empty() {
            paths.iter().fold(page.line(title), |page, path| page.indented(&shown(path)));
        }
    }
    write!(io::stderr(), "{page}")
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy(), 500)
}

/// A shell does not expand `~` in `--allow=~/data`.
fn absolute(path: &Path) -> Result<PathBuf> {
    let in_home =
        path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    std::path::absolute(in_home.as_deref().unwrap_or(path)).map_err(|cause| {
        Error::invalid(format!("A path is not usable: {cause}."), "Name a file or folder.")
    })
}

fn host(text: &str) -> Result<String, &'static str> {
    let name = text.trim().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    let is_name =
        !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || "-._".contains(it));
    let is_good = is_name || name == "*" || name.parse::<std::net::IpAddr>().is_ok();
    is_good.then_some(name).ok_or("give a host's name or address, with no scheme or port")
}
