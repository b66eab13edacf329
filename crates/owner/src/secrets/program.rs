//! From the command line that an owner grants to the program that will run.

use std::path::{Path, PathBuf};

use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_home::files;

/// Splits a line as a shell would, with no expansion.
pub fn split(line: &str) -> Result<(String, Vec<String>)> {
    let mut words = shlex::split(line).unwrap_or_default().into_iter();
    let program = words.next().ok_or_else(|| {
        let message = "The command is empty, or has a quote that is never closed.";
        Error::invalid(message, "Write it like 'gh issue view {number}'.")
    })?;
    Ok((program, words.collect()))
}

/// The absolute path, from `directory` or this terminal's `PATH`.
pub fn locate(program: &str, directory: &Path) -> Result<PathBuf> {
    let found = sovr_jail::programs::find(program.as_ref(), directory).ok_or_else(|| {
        // Not quoted in full: `NAME=value program` is a habit from the shell.
        let name = program.split('=').next().unwrap_or_default();
        let hint = "Begin with a program on PATH, or its path. No shell reads the command.";
        Error::invalid(format!("There is no executable program {}.", quoted(name)), hint)
    })?;
    std::path::absolute(&found).map_err(files::failed("find", &found))
}
