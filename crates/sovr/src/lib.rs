//! The command line. It parses, asks and prints; the other crates decide.

mod cli;
mod commands;
mod demo;
mod features;
mod logging;
mod output;
mod terminal;

use std::path::PathBuf;
use std::process::ExitCode;

use cli::{Command, Globals};
pub use cli::{Program, Sovr, SovrMcp, SovrMcpApprove};
use output::Output;
use sovr_core::{Code, Error, Result};
use sovr_home::postgres::{DATABASE_URL_VAR, PASSWORD_VAR, has_password};
use sovr_home::{Home, block_on};
use sovr_owner::notices;

const WRONG_USAGE: u8 = 2;

/// What every command is given.
struct Context {
    home: Home,
    /// `--database-url`, which holds no password.
    database_flag: Option<String>,
    owner_passphrase_file: Option<PathBuf>,
    out: Output,
}

/// Runs one of the three programs, after translating its arguments into `sovr`'s.
pub fn run<P: Program>() -> ExitCode {
    let protected = sovr_keys::forbid_core_dumps();
    sovr_wallet::register(&[]);
    let Sovr { globals, command } = match P::try_parse().and_then(P::into_sovr) {
        Ok(line) => line,
        Err(problem) => return usage(&problem),
    };
    // It has no environment, so no home can be found for it.
    #[cfg(feature = "memory")]
    if let Command::ExtractText { format, seconds } = &command {
        return sovr_memory::files::extract::serve(format, *seconds);
    }
    let out = Output::new(globals.json && !command.owns_stdout());
    let outcome = protected.and_then(|()| {
        logging::start();
        let home = match sovr_jail::sockets_if_inside() {
            Some(sockets) if command.needs_no_home() => Home::new(sockets, notices::send),
            Some(_) => return Err(jailed()),
            None => locate(&globals)?,
        };
        // Any build can stop this machine, as it can while the database is down.
        if home.database().is_some() && !matches!(command, Command::Freeze(_)) {
            features::require("postgres", "this home's database")?;
        }
        let Globals { database_url: database_flag, owner_passphrase_file, .. } = globals;
        command.run(&Context { home, database_flag, owner_passphrase_file, out })
    });
    notices::finish();
    outcome.unwrap_or_else(|error| out.fail(&error))
}

fn jailed() -> Error {
    Error::new(
        Code::PolicyDenied,
        "This is the jail of `sovr run`, where the owner's commands do not work.",
        "An agent uses sovr's MCP tools. The owner runs this in a terminal outside the jail.",
    )
}

/// Prints help, the version, or what is wrong with the command line.
fn usage(problem: &clap::Error) -> ExitCode {
    let out = Output::new(std::env::args_os().any(|arg| arg == "--json"));
    if let Some(error) = features::missing_command(problem) {
        return out.fail(&error);
    }
    if problem.use_stderr() && out.is_json() {
        let text = problem.to_string();
        let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        let message = cause.split_whitespace().collect::<Vec<_>>().join(" ");
        out.fail(&Error::invalid(message, "Add --help to see the usage."));
    } else {
        let _ = problem.print();
    }
    if problem.use_stderr() { ExitCode::from(WRONG_USAGE) } else { ExitCode::SUCCESS }
}

fn locate(globals: &Globals) -> Result<Home> {
    let home = Home::new(Home::locate(globals.home.as_deref())?, notices::send);
    if globals.database_url.as_deref().is_some_and(has_password) {
        return Err(Error::invalid(
            "--database-url holds a password, which every user of this machine could read.",
            format!("Put the password in {PASSWORD_VAR}, or the whole URL in {DATABASE_URL_VAR}."),
        ));
    }
    let variable = std::env::var_os(DATABASE_URL_VAR).filter(|url| !url.is_empty());
    match globals.database_url.as_deref().map(Into::into).or(variable) {
        Some(url) => home.with_database(&url.to_string_lossy()),
        None => home.with_remembered_database(),
    }
}
