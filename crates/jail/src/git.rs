//! Reading git's files, as far as a jail must know them. No git is run, since the agent wrote them.

use std::path::{Path, PathBuf};

use sovr_home::files;

pub(crate) const USER_SETTINGS: [&str; 2] = [".gitconfig", ".config/git/config"];

/// The paths that a settings file gives under this key, in any section. Relative ones start at `base`.
pub(crate) fn paths_in(file: &Path, key: &str, base: &Path, home: &Path) -> Vec<PathBuf> {
    let text = read(file).unwrap_or_default();
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    let values = pairs.filter(|(name, _)| name.trim().eq_ignore_ascii_case(key));
    let values = values.map(|(_, value)| value.trim().trim_matches('"'));
    values.map(|it| it.strip_prefix("~/").map_or(base.join(it), |rest| home.join(rest))).collect()
}

/// Where any of a work tree's settings say that its hooks are.
pub(crate) fn hook_folders(root: &Path, home: &Path) -> Vec<PathBuf> {
    let own = folder_named_in(root).unwrap_or_else(|| root.join(".git"));
    let shared = root.join(".git").is_file().then(|| own.join("../../config"));
    let files = USER_SETTINGS.map(|name| home.join(name)).into_iter().chain(shared);
    let files = files.chain(["config", "config.worktree"].map(|name| own.join(name)));
    files.flat_map(|file| paths_in(&file, "hooksPath", root, home)).collect()
}

/// For a linked worktree, its repository's folder. An agent can write any `.git` file, so one counts
/// only if the repository names this worktree.
pub(crate) fn repository_of_worktree(root: &Path) -> Option<PathBuf> {
    let own = folder_named_in(root)?;
    let main = own.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?;
    (worktree_of(&own)? == root && !main.starts_with(root)).then(|| main.to_owned())
}

/// For a submodule, the project that holds it and that names it.
pub(crate) fn superproject_of(root: &Path) -> Option<&Path> {
    let own = folder_named_in(root)?;
    let named = paths_in(&own.join("config"), "worktree", &own, &own).pop()?.canonicalize().ok()?;
    let holds = |folder: &&Path| own.starts_with(folder.join(".git/modules"));
    root.ancestors().skip(1).find(holds).filter(|_| named == root)
}

/// Of a folder in a repository's `worktrees`.
pub(crate) fn worktree_of(own: &Path) -> Option<PathBuf> {
    own.join(read(&own.join("gitdir"))?.trim()).parent()?.canonicalize().ok()
}

fn folder_named_in(root: &Path) -> Option<PathBuf> {
    root.join(read(&root.join(".git"))?.strip_prefix("gitdir:")?.trim()).canonicalize().ok()
}

/// Reading a pipe would never end.
fn read(file: &Path) -> Option<String> {
    file.is_file().then(|| files::read_text(file).ok().flatten()).flatten()
}
