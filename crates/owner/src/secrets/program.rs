//! From the command line that an owner grants to the program that will run.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_home::files;

/// Programs whose job is to run code that they find in arguments or files.
const RUNS_CODE: &str = "ansible ansible-playbook ant awk bash bazel bun bundle bunx busybox cargo \
    cmake composer csh dash deno docker dotnet env find fish gawk git go gojq gradle gradlew jaq \
    java jq just ksh lua make mawk mix mvn ninja node nodejs npm npx osascript perl php pip pipx \
    pnpm podman poetry pwsh pytest python rake ruby sed sh ssh sudo tcsh terraform timeout tox tsx \
    uv uvx xargs yarn yq zsh";

/// Splits a line as a shell would, with no expansion.
pub fn split(line: &str) -> Result<(String, Vec<String>)> {
    let mut words = shlex::split(line).unwrap_or_default().into_iter();
    let program = words.next().ok_or_else(|| {
        Error::invalid(
            "The command is empty, or has a quote that is never closed.",
            "Write it like 'gh issue view {number}'.",
        )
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
            Error::invalid(
                format!("There is no executable program {}.", quoted(name)),
                "Begin with a program on PATH, or its path. No shell reads the command.",
            )
        })?;
    std::path::absolute(&found).map_err(files::failed("find", &found))
}

/// Whether it is a known interpreter or build tool, under any version number or link.
pub fn runs_code(program: &Path) -> bool {
    let is_known = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-');
        RUNS_CODE.split(' ').any(|known| known == name)
    };
    is_known(program) || program.canonicalize().is_ok_and(|target| is_known(&target))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_an_interpreter_by_any_version_or_link() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("deploy");
        std::os::unix::fs::symlink("/bin/sh", &link).unwrap();
        assert!(runs_code(&link) && runs_code(Path::new("/nowhere/python3.13")));
        assert!(runs_code(Path::new("/nowhere/jq")));
        assert!(!runs_code(Path::new("/nowhere/gh")));
    }
}
