//! From the command line that an owner grants to the program that will run.

use std::os::unix::fs::PermissionsExt;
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

/// The absolute path, from `directory` or this terminal's `PATH`. Links stay as they are, since
/// some programs go by the name they were called by.
pub fn locate(program: &str, directory: &Path) -> Result<PathBuf> {
    let folders: Vec<_> = if program.contains('/') {
        vec![directory.to_owned()]
    } else {
        let path = std::env::var_os("PATH").unwrap_or_default();
        std::env::split_paths(&path).filter(|folder| folder.is_absolute()).collect()
    };
    let can_run = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let found =
        folders.iter().map(|folder| folder.join(program)).find(can_run).ok_or_else(|| {
            // Not quoted in full: `NAME=value program` is a habit from the shell.
            let name = program.split('=').next().unwrap_or_default();
            let hint = "Begin with a program on PATH, or its path. No shell reads the command.";
            Error::invalid(format!("There is no executable program {}.", quoted(name)), hint)
        })?;
    std::path::absolute(&found).map_err(files::failed("find", &found))
}
