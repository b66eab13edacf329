//! Which files that would run outside the jail changed while it ran.
//!
//! A mount protects only what exists, so this also finds what is new. It goes by each file's change
//! time, which no program can set.

use std::ffi::OsString;
use std::fs::{FileType, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::project::{GENERATED, GIT_SETTINGS, PROTECTED};

/// Tools run these as well, but editing them is ordinary work, so they stay writable.
const WATCHED: &[&str] = &[
    ".git",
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

/// Git's own files first.
#[derive(Debug, Default)]
pub struct Changes {
    pub files: Vec<PathBuf>,
    /// Folders that could not be listed, and so may hide more.
    pub unread: Vec<PathBuf>,
}

/// A change time, in seconds and nanoseconds.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct Stamp(i64, i64);

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Project,
    /// Only repositories matter here.
    Generated,
    /// Every file matters here.
    Sensitive,
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self(file.ctime(), file.ctime_nsec())
    }
}

impl Changes {
    pub(crate) fn since(start: Stamp, folders: &[PathBuf]) -> Self {
        let is_new = |path: &Path| path.symlink_metadata().is_ok_and(|it| Stamp::of(&it) >= start);
        let mut changes = Self::default();
        let mut unvisited = Vec::from_iter(folders.iter().map(|it| (it.clone(), Within::Project)));
        while let Some((folder, within)) = unvisited.pop() {
            let Ok(entries) = list(&folder) else {
                changes.unread.extend(Some(folder).filter(|it| it.is_dir() && is_new(it)));
                continue;
            };
            let has = |wanted: &str| entries.iter().any(|(name, _)| name == wanted);
            let is_git = has("HEAD") && (has("objects") || has("commondir"));
            for (name, kind) in &entries {
                let name_is = |names: &[&str]| names.iter().any(|it| name == it);
                let within = match within {
                    Within::Sensitive => within,
                    _ if is_git && (name_is(&GIT_SETTINGS) || name == "hooks") => Within::Sensitive,
                    _ if name == ".git" && kind.is_dir() => Within::Generated,
                    _ if name == ".git" => Within::Sensitive,
                    Within::Project if name_is(PROTECTED) || name_is(WATCHED) => Within::Sensitive,
                    _ if name_is(&GENERATED) => Within::Generated,
                    _ => within,
                };
                if kind.is_dir() {
                    unvisited.push((folder.join(name), within));
                } else if within == Within::Sensitive
                    && !name.as_encoded_bytes().ends_with(b".sample")
                {
                    changes.files.extend(Some(folder.join(name)).filter(|path| is_new(path)));
                }
            }
        }
        changes.files.sort_by_key(|path| (!path.iter().any(|part| part == ".git"), path.clone()));
        changes.files.dedup();
        changes
    }
}

fn list(folder: &Path) -> std::io::Result<Vec<(OsString, FileType)>> {
    folder
        .read_dir()?
        .map(|entry| entry.and_then(|it| Ok((it.file_name(), it.file_type()?))))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_what_would_run_outside_is_named() {
        let named = [
            ".git/commondir",
            ".git/hooks/pre-commit",
            "linked/.git",
            "node_modules/x/.git/config",
            ".claude/settings.json",
            "bare/config",
            "src/.envrc",
        ];
        let others = ".git/HEAD .git/index .git/hooks/update.sample bare/HEAD bare/objects/x \
            node_modules/x/.git/HEAD node_modules/x/.git/objects/x node_modules/x/.vscode/x \
            src/config src/hooks/use.js";
        let project = tempfile::tempdir().unwrap();
        for path in named.into_iter().chain(others.split(' ')).map(|it| project.path().join(it)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        let since = |seconds| Changes::since(Stamp(seconds, 0), &[project.path().to_owned()]).files;
        assert_eq!(since(0), named.map(|name| project.path().join(name)));
        assert_eq!(since(i64::MAX), Vec::<PathBuf>::new());
    }
}
