//! Whether other users of this machine can get at the home.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sovr_core::Result;
use sovr_core::text::{printable, shell_word};
use sovr_home::{Home, files};

use super::{Finding, Level};

const CHECK: &str = "files";
const GROUP_AND_OTHERS: u32 = 0o077;

pub fn examine(home: &Home) -> Finding {
    let root = home.root();
    if !root.exists() {
        return Finding::ok(CHECK, "The home does not exist yet.");
    }
    let open = match open_to_others(root) {
        Ok(open) => open,
        Err(error) => return Finding::problem(CHECK, error),
    };
    let Some((first, mode)) = open.first() else {
        return Finding::ok(CHECK, "Only you have access.");
    };
    let more = match open.len() - 1 {
        0 => String::new(),
        others => format!(", like {others} more in the home"),
    };
    let name = printable(&first.to_string_lossy(), 500);
    let message = format!("{name} has mode {mode:o} and is not private{more}.");
    // If the home itself is private, nobody else can reach what is in it.
    let level = if first == root { Level::Problem } else { Level::Warning };
    let hint = format!("Run `chmod -R go-rwx {}`.", shell_word(&root.to_string_lossy()));
    Finding { check: CHECK, level, message, hint: Some(hint) }
}

/// With their modes, a folder before its contents. Links inside the home are not followed.
fn open_to_others(root: &Path) -> Result<Vec<(PathBuf, u32)>> {
    let (mut open, mut unvisited) = (Vec::new(), vec![root.to_owned()]);
    while let Some(path) = unvisited.pop() {
        let found = if path == root { path.metadata() } else { path.symlink_metadata() };
        // A running server's temporary files come and go.
        let Ok(found) = found else { continue };
        if found.is_dir() {
            unvisited.extend(files::list(&path)?);
        }
        let mode = found.permissions().mode() & 0o777;
        if (found.is_dir() || found.is_file()) && mode & GROUP_AND_OTHERS != 0 {
            open.push((path, mode));
        }
    }
    Ok(open)
}
