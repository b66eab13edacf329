//! The folder that a jail may write to, and the files in it that programs outside would run.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};

use sovr_core::Result;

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
/// Large, and filled by tools.
pub(crate) const GENERATED: [&str; 4] = ["node_modules", "target", ".venv", "venv"];
/// The search for sockets must not hold up the start.
const ENTRIES_SEARCHED: usize = 20_000;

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
        let is_repository = |git: PathBuf| git.is_file() || git.join("HEAD").exists();
        let root = folders.find(|folder| is_repository(folder.join(".git"))).unwrap_or(directory);
        Self { main_git: main_git_of(root), root: root.to_owned() }
    }

    pub(crate) fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.root].into_iter().chain(&self.main_git)
    }

    pub(crate) fn open(&self, tree: &mut Tree) -> Result<()> {
        self.folders().try_for_each(|folder| tree.open(folder, Mount::Write))
    }
}

/// Makes those that exist read-only. The others are for [`crate::Changes`] to report.
pub(crate) fn protect(tree: &mut Tree, folder: &Path, allows_git_config: bool) {
    PROTECTED.iter().for_each(|name| tree.protect(&folder.join(name)));
    let git = if folder.ends_with(".git") { folder.to_owned() } else { folder.join(".git") };
    if git.is_file() {
        return tree.protect(&git);
    }
    // A submodule's name may have several parts, so not every folder here is git's.
    let mut unvisited = Vec::from_iter(Some(git).filter(|git| !git.is_symlink()));
    while let Some(git) = unvisited.pop() {
        if !git.join("HEAD").exists() {
            unvisited.extend(folders_in(&git));
            continue;
        }
        let settings =
            GIT_SETTINGS.iter().filter(|name| !(allows_git_config && **name == "config"));
        settings.chain(&["hooks"]).for_each(|name| tree.protect(&git.join(name)));
        let nested = ["modules", "worktrees"].map(|name| git.join(name));
        unvisited.extend(nested.into_iter().filter(|path| !path.is_symlink()));
    }
}

/// The kernel lists the sockets of this network namespace, by the names that they were bound with.
/// A search of the nearest folders finds others.
pub(crate) fn mask_sockets<'a>(tree: &mut Tree, folders: impl Iterator<Item = &'a PathBuf>) {
    use std::os::unix::fs::FileTypeExt;

    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let bound = table.lines().filter_map(|line| line.find(" /").map(|at| &line[at + 1..]));
    for path in std::collections::BTreeSet::from_iter(bound) {
        tree.mask_socket(Path::new(path));
    }
    let (mut unvisited, mut seen) = (VecDeque::from_iter(folders.cloned()), 0);
    while let Some(folder) = unvisited.pop_front().filter(|_| seen < ENTRIES_SEARCHED) {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            seen += 1;
            let is_large =
                || GENERATED.iter().chain(&["objects"]).any(|it| entry.file_name() == *it);
            match entry.file_type() {
                Ok(kind) if kind.is_socket() => tree.mask_socket(&entry.path()),
                Ok(kind) if kind.is_dir() && !is_large() => unvisited.push_back(entry.path()),
                _ => {}
            }
        }
    }
}

/// An agent can write any `.git` file, so it counts only if the repository names this worktree.
fn main_git_of(root: &Path) -> Option<PathBuf> {
    let read = |file: &Path| sovr_home::files::read_text(file).ok().flatten();
    let pointer = Some(root.join(".git")).filter(|pointer| pointer.is_file())?;
    let own = root.join(read(&pointer)?.strip_prefix("gitdir:")?.trim()).canonicalize().ok()?;
    let named = own.join(read(&own.join("gitdir"))?.trim()).canonicalize().ok()?;
    let main = own.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?;
    (named == pointer && !main.starts_with(root)).then(|| main.to_owned())
}

fn folders_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path())
}

#[cfg(test)]
mod tests {
    use super::*;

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
        assert_eq!(folders("other"), [home.join("other")]);
    }
}
