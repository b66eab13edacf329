//! A walk of the folders that a jail can write to, for sockets and for files that would run outside.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::FileType;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use crate::project::{GIT_SETTINGS, PROTECTED};

/// Tools run these as well, but editing them is ordinary work, so they stay writable.
const WATCHED: &[&str] = &[
    ".gitmodules",
    ".githooks",
    ".husky",
    ".pre-commit-config.yaml",
    "lefthook.yml",
    ".cargo",
    ".idea",
    ".devcontainer",
    "mise.toml",
    ".mise.toml",
];
/// Large, and filled by tools.
const GENERATED: [&str; 4] = ["node_modules", "target", ".venv", "venv"];
/// A quick survey must not hold up the start.
const QUICK_ENTRIES: usize = 20_000;

#[derive(Default)]
pub(crate) struct Survey {
    pub sensitive: Vec<PathBuf>,
    pub sockets: Vec<PathBuf>,
    pub unread: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Project,
    /// Only repositories matter here.
    Generated,
    /// Every file matters here.
    Sensitive,
}

impl Survey {
    /// The nearest folders only. `named` are further files and folders that would run outside.
    pub fn quick(folders: &[PathBuf], named: &[PathBuf]) -> Self {
        Self::walk(folders, named, true)
    }

    pub fn whole(folders: &[PathBuf], named: &[PathBuf]) -> Self {
        Self::walk(folders, named, false)
    }

    fn walk(folders: &[PathBuf], named: &[PathBuf], is_quick: bool) -> Self {
        let (named_folders, sensitive): (Vec<_>, _) =
            named.iter().cloned().partition(|it| it.is_dir());
        let (mut survey, mut seen) = (Self { sensitive, ..Self::default() }, 0);
        let mut unvisited =
            VecDeque::from_iter(named_folders.into_iter().map(|it| (it, Within::Sensitive)));
        unvisited.extend(folders.iter().map(|it| (it.clone(), Within::Project)));
        while let Some((folder, within)) =
            unvisited.pop_front().filter(|_| !is_quick || seen < QUICK_ENTRIES)
        {
            let Ok(entries) = list(&folder) else {
                survey.unread.extend(Some(folder).filter(|it| it.is_dir()));
                continue;
            };
            seen += entries.len();
            let has = |wanted: &str| entries.iter().any(|(name, _)| name == wanted);
            let is_git =
                folder.ends_with(".git") || (has("HEAD") && (has("objects") || has("commondir")));
            for (name, kind) in &entries {
                let name_is = |names: &[&str]| names.iter().any(|it| name == it);
                let within = match within {
                    _ if is_quick && (name_is(&GENERATED) || (is_git && name == "objects")) => {
                        continue;
                    }
                    Within::Sensitive => within,
                    _ if is_git && (name_is(&GIT_SETTINGS) || name == "hooks") => Within::Sensitive,
                    _ if name == ".git" && kind.is_dir() => Within::Generated,
                    _ if name == ".git" => Within::Sensitive,
                    Within::Project if name_is(PROTECTED) || name_is(WATCHED) => Within::Sensitive,
                    _ if name_is(&GENERATED) => Within::Generated,
                    _ => within,
                };
                if kind.is_dir() {
                    unvisited.push_back((folder.join(name), within));
                } else if kind.is_socket() {
                    survey.sockets.push(folder.join(name));
                } else if within == Within::Sensitive
                    && !name.as_encoded_bytes().ends_with(b".sample")
                {
                    survey.sensitive.push(folder.join(name));
                }
            }
        }
        survey
    }
}

fn list(folder: &Path) -> std::io::Result<Vec<(OsString, FileType)>> {
    folder
        .read_dir()?
        .map(|entry| entry.and_then(|it| Ok((it.file_name(), it.file_type()?))))
        .collect()
}
