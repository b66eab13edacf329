//! Which of the user's own programs and settings a jail shows, read-only. The folders beside them
//! often hold credentials, so each is named.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::git;
use crate::programs::{is_executable, search_path};
use crate::tree::{Route, Tree};

const IN_HOME: &[&str] = &[
    ".rustup",
    ".pyenv",
    ".rbenv",
    ".asdf",
    ".tool-versions",
    ".volta",
    ".nvm/versions",
    ".sdkman/candidates",
    ".ghcup",
    ".local/share/mise",
    ".config/mise/config.toml",
    ".local/share/uv/python",
    ".local/share/pnpm/global",
    ".gitconfig",
    ".gitignore_global",
    ".config/git/config",
    ".config/git/ignore",
    ".config/git/attributes",
    ".claude/CLAUDE.md",
    ".claude/agents",
    ".claude/commands",
    ".claude/skills",
    ".codex/AGENTS.md",
    ".codex/prompts",
    ".gemini/GEMINI.md",
];
/// A folder with one of these is an installation of conda, Python, Go or Java, and nothing else.
const PREFIX_MARKS: [&str; 4] = ["conda-meta", "pyvenv.cfg", "pkg/tool", "lib/jrt-fs.jar"];
const BESIDE_BIN: [&str; 4] = ["lib", "lib64", "libexec", "include"];

pub(crate) fn offer_all(tree: &mut Tree) {
    let home = tree.user_home.clone();
    IN_HOME.iter().for_each(|name| tree.offer(&home.join(name)));
    // People often keep their name in a file that is included.
    for file in git::USER_SETTINGS.map(|name| home.join(name)) {
        let base = file.parent().unwrap_or(&home);
        let included = ["path", "excludesFile"].map(|key| git::paths_in(&file, key, base, &home));
        included.concat().iter().filter(|it| it.is_file()).for_each(|it| tree.offer(it));
    }
    crate::environment::named_paths().for_each(|path| tree.offer(&path));
    offer_folders(tree, &search_path());
}

/// Those of a `PATH`, and what their programs were installed with.
pub(crate) fn offer_folders(tree: &mut Tree, folders: &[PathBuf]) {
    for folder in folders {
        let Ok(route) = Route::of(folder) else { continue };
        // Another project's agent may have made a link of a folder on PATH.
        let is_odd_link = !route.links.is_empty() && !is_bin(&route.end) && !tree.shows(&route.end);
        if is_odd_link || tree.can_replace(folder) {
            continue;
        }
        offer_installation(tree, &route.end);
        let is_covered = tree.shows(&route.end);
        tree.offer(folder);
        if !is_covered && tree.shows(&route.end) {
            let entries = route.end.read_dir().into_iter().flatten().flatten();
            let links = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_symlink()));
            links.for_each(|link| offer_program(tree, &link.path()));
        }
    }
}

/// The program, and what it was installed with.
pub(crate) fn offer_program(tree: &mut Tree, program: &Path) {
    let Ok(Route { end, .. }) = Route::of(program) else { return };
    if !is_executable(&end) || tree.can_replace(program) {
        return;
    }
    tree.offer(program);
    match end.ancestors().filter(|folder| folder.ends_with("node_modules")).last() {
        Some(packages) => tree.offer(packages),
        None => end.parent().into_iter().for_each(|folder| offer_installation(tree, folder)),
    }
}

fn offer_installation(tree: &mut Tree, bin: &Path) {
    let is_wanted = |prefix: &&Path| !tree.shows(prefix) && !prefix.join(".git").exists();
    let Some(prefix) = bin.parent().filter(|_| is_bin(bin)).filter(is_wanted) else { return };
    if PREFIX_MARKS.iter().any(|mark| prefix.join(mark).exists()) {
        return tree.offer(prefix);
    }
    let beside = BESIDE_BIN.map(|name| prefix.join(name));
    beside.iter().filter(|path| !path.is_symlink()).for_each(|path| tree.offer(path));
}

fn is_bin(folder: &Path) -> bool {
    folder.file_name() == Some(OsStr::new("bin"))
}
