//! The folder that a jail may write to, and the files in it that programs outside would run.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use sovr_core::Result;

use crate::git;
use crate::tree::{Mount, Tree};

/// Clients, editors and shells run what these say, with no further step by the owner.
pub(crate) const PROTECTED: &[&str] = &[
    ".mcp.json",
    ".claude",
    ".codex",
    ".gemini",
    ".cursor",
    ".opencode",
    "opencode.json",
    "opencode.jsonc",
    ".vscode",
    ".envrc",
];
/// In git's folder. A `commondir` lends it another folder's settings.
pub(crate) const GIT_SETTINGS: [&str; 3] = ["config", "config.worktree", "commondir"];

pub struct Project {
    pub root: PathBuf,
    /// For a linked worktree, its repository's `.git`.
    main_git: Option<PathBuf>,
}

impl Project {
    /// The repository that `directory` is in, or else `directory`. A repository that holds the
    /// user's home does not count. Both paths are without links.
    pub fn around(directory: &Path, user_home: &Path) -> Self {
        let mut folders = directory.ancestors().take_while(|folder| !user_home.starts_with(folder));
        // The search ends at a damaged one too, or an agent could widen its next jail by damaging it.
        let nearest = folders.find(|folder| folder.join(".git").symlink_metadata().is_ok());
        let is_whole =
            |folder: &&Path| folder.join(".git").is_file() || folder.join(".git/HEAD").exists();
        let root = nearest.filter(is_whole).unwrap_or(directory);
        let root =
            git::superproject_of(root).filter(|it| !user_home.starts_with(it)).unwrap_or(root);
        Self { main_git: git::repository_of_worktree(root), root: root.to_owned() }
    }

    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.root].into_iter().chain(&self.main_git)
    }

    pub(crate) fn open(&self, tree: &mut Tree) -> Result<()> {
        self.folders().try_for_each(|folder| tree.open(folder, Mount::Write))
    }
}

/// Makes those that exist read-only, and gives further paths that would run outside. What is not
/// read-only is for [`crate::Changes`] to report.
pub(crate) fn protect(tree: &mut Tree, folder: &Path, allows_git_config: bool) -> Vec<PathBuf> {
    PROTECTED.iter().for_each(|name| tree.protect(&folder.join(name)));
    let (home, dot_git) = (tree.user_home.clone(), folder.join(".git"));
    let is_bare =
        !dot_git.exists() && folder.join("objects").is_dir() && folder.join("config").exists();
    let top = if is_bare { folder.to_owned() } else { dot_git };
    if top.is_file() {
        tree.protect(&top);
    }
    let mut hooks = git::hook_folders(folder, &home);
    let mut unvisited = Vec::from_iter(Some(top.clone()).filter(|top| !top.is_symlink()));
    while let Some(git) = unvisited.pop() {
        // A submodule's name may have several parts, so not every folder here is git's.
        if git != top && !["HEAD", "config"].iter().any(|name| git.join(name).is_file()) {
            unvisited.extend(folders_in(&git));
            continue;
        }
        // `git worktree prune` would take a worktree that it cannot see for one that is gone.
        if git::worktree_of(&git).is_some_and(|worktree| !tree.is_writable(&worktree)) {
            tree.protect(&git);
        }
        let settings =
            GIT_SETTINGS.iter().filter(|name| !(allows_git_config && **name == "config"));
        settings.chain(&["hooks"]).for_each(|name| tree.protect(&git.join(name)));
        for submodule in git::paths_in(&git.join("config"), "worktree", &git, &home) {
            hooks.extend(
                submodule.canonicalize().iter().flat_map(|it| git::hook_folders(it, &home)),
            );
        }
        let nested = ["modules", "worktrees"].map(|name| git.join(name));
        unvisited.extend(nested.into_iter().filter(|path| !path.is_symlink()));
    }
    let mut named = git::paths_in(&top.join("config"), "path", &top, &home);
    named.iter().for_each(|included| tree.protect(included));
    named.extend(hooks);
    named.retain(|path| path.starts_with(folder) && path != folder);
    named
}

/// In a repository of dotfiles, what the owner's shell and programs read at their start.
pub(crate) fn linked_from_home(tree: &Tree) -> impl Iterator<Item = PathBuf> {
    let folders = [tree.user_home.clone(), tree.user_home.join(".config")];
    let entries = folders.into_iter().flat_map(|it| it.read_dir().into_iter().flatten().flatten());
    let links =
        entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink())).map(|it| it.path());
    let hidden = links.filter(|it| {
        it.strip_prefix(&tree.user_home).is_ok_and(|it| it.to_string_lossy().starts_with('.'))
    });
    hidden.filter_map(|link| link.canonicalize().ok()).filter(|end| tree.is_writable(end))
}

/// The kernel lists the sockets of this network namespace, by the names that they were bound with.
/// Of those that were `found`, one that is dead stays, so that a server can make it anew.
pub(crate) fn mask_sockets(tree: &mut Tree, found: Vec<PathBuf>) {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let bound =
        table.lines().filter_map(|line| line.find(" /").map(|at| Path::new(&line[at + 1..])));
    let bound = BTreeSet::from_iter(bound);
    let is_dead = |path: &Path| {
        sovr_home::sockets::connect(path).is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused)
    };
    let others =
        found.iter().map(PathBuf::as_path).filter(|it| !bound.contains(it) && !is_dead(it));
    bound.iter().copied().chain(others).for_each(|path| tree.mask_socket(path));
}

fn folders_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaging_a_repository_does_not_make_the_one_around_it_the_project() {
        let home = tempfile::tempdir().unwrap();
        let inner = home.path().join("outer/inner");
        fs::create_dir_all(inner.join(".git")).unwrap();
        fs::create_dir(home.path().join("outer/.git")).unwrap();
        fs::write(home.path().join("outer/.git/HEAD"), "").unwrap();
        assert_eq!(Project::around(&inner, home.path()).root, inner);
    }

    #[test]
    fn a_git_file_opens_only_a_repository_that_names_the_worktree() {
        let scratch = tempfile::tempdir().unwrap();
        let home = scratch.path().canonicalize().unwrap();
        let own = home.join("main/.git/worktrees/side");
        for folder in [&own, &home.join("side/src"), &home.join("other")] {
            fs::create_dir_all(folder).unwrap();
        }
        fs::write(own.join("gitdir"), format!("{}/side/.git\n", home.display())).unwrap();
        for name in ["side", "other"] {
            fs::write(home.join(name).join(".git"), format!("gitdir: {}\n", own.display()))
                .unwrap();
        }
        let folders =
            |from| Vec::from_iter(Project::around(&home.join(from), &home).folders().cloned());
        assert_eq!(folders("side/src"), [home.join("side"), home.join("main/.git")]);
        fs::write(home.join("main/.git/config"), "[core]\n\thooksPath = tools\n").unwrap();
        assert_eq!(git::hook_folders(&home.join("side"), &home), [home.join("side/tools")]);
        assert_eq!(folders("other"), [home.join("other")]);
    }
}
