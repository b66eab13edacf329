//! The command line. It parses, asks and prints; the other crates decide.

mod cli;
mod commands;
mod demo;
mod logging;
mod output;
mod terminal;

use std::path::PathBuf;
use std::process::ExitCode;

use sovr_core::{Error, Result};
use sovr_home::Home;
use sovr_home::postgres::{DATABASE_URL_VAR, PASSWORD_VAR, has_password};

use cli::Globals;
pub use cli::{Program, Sovr, SovrMcp, SovrMcpApprove};
use output::Output;

/// What every command is given.
struct Context {
    home: Home,
    /// `--database-url`, which holds no password.
    database_flag: Option<String>,
    owner_passphrase_file: Option<PathBuf>,
    out: Output,
}

/// Runs one of the three programs, each of which is a spelling of `sovr`'s command line.
pub fn run<P: Program>() -> ExitCode {
    let protected = sovr_keys::forbid_core_dumps();
    let Sovr { globals, command } = match P::try_parse().and_then(P::into_sovr) {
        Ok(line) => line,
        Err(usage) => return output::usage(&usage),
    };
    let out = Output::new(globals.json && !command.owns_stdout());
    let outcome = protected.and_then(|()| {
        logging::start();
        let home = locate(&globals)?;
        let Globals { database_url: database_flag, owner_passphrase_file, .. } = globals;
        command.run(&Context { home, database_flag, owner_passphrase_file, out })
    });
    sovr_gate::finish_notices();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            out.error(&error);
            ExitCode::FAILURE
        }
    }
}

fn locate(globals: &Globals) -> Result<Home> {
    let home = Home::locate(globals.home.as_deref())?;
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

/// Runs async work on this thread: commands wait for nodes and disks, not for processors.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Error::internal)?;
    let outcome = runtime.block_on(work);
    // Dropping the runtime would wait for threads that are blocked on stdin or on the keychain.
    runtime.shutdown_background();
    outcome
}
