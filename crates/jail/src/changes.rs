//! Which files that would run outside the jail changed while it ran.
//!
//! A mount protects only what exists, so this also finds what is new. It goes by each file's change
//! time, which no program can set.

use std::collections::HashSet;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::programs;
use crate::survey::Survey;

/// Git's own files first.
#[derive(Debug, Default)]
pub struct Changes {
    pub files: Vec<PathBuf>,
    /// Folders that could not be listed, and so may hide more.
    pub unread: Vec<PathBuf>,
}

/// How things stood before the jail started.
#[derive(Debug, Clone, Default)]
pub(crate) struct Watch {
    folders: Vec<PathBuf>,
    named: Vec<PathBuf>,
    /// With their inodes.
    known: HashSet<(PathBuf, u64)>,
}

/// A change time, in seconds and nanoseconds.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct Stamp(i64, i64);

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self(file.ctime(), file.ctime_nsec())
    }
}

impl Watch {
    /// Also gives the sockets that it came across.
    pub fn start(folders: Vec<PathBuf>, named: Vec<PathBuf>) -> (Self, Vec<PathBuf>) {
        let Survey { sensitive, sockets, .. } = Survey::quick(&folders, &named);
        (
            Self { folders, named, known: sensitive.into_iter().filter_map(with_inode).collect() },
            sockets,
        )
    }

    /// For a time before this watch began.
    pub fn without_past(&self) -> Self {
        Self { known: HashSet::new(), ..self.clone() }
    }

    pub fn changes_since(&self, start: Stamp) -> Changes {
        let is_late = |file: io::Result<Metadata>| file.is_ok_and(|it| Stamp::of(&it) >= start);
        let is_new = |path: &Path| is_late(path.symlink_metadata());
        // Renaming a folder changes no file in it.
        let was_moved = |path: &Path| {
            with_inode(path.to_owned()).is_some_and(|file| !self.known.contains(&file))
                && path.ancestors().take_while(|it| self.holds(it)).any(is_new)
        };
        let leads_to_new = |path: &Path| path.is_symlink() && is_late(path.metadata());
        let Survey { sensitive: mut files, mut unread, .. } =
            Survey::whole(&self.folders, &self.named);
        files.retain(|path| is_new(path) || leads_to_new(path) || was_moved(path));
        files.extend(self.shadowing_programs().filter(|path| is_new(path)));
        files.sort_by_key(|path| (!path.iter().any(|part| part == ".git"), path.clone()));
        files.dedup();
        unread.retain(|folder| is_new(folder));
        Changes { files, unread }
    }

    /// Those in a writable folder on `PATH` that take the place of one outside, such as `sovr`.
    fn shadowing_programs(&self) -> impl Iterator<Item = PathBuf> {
        let is_inside = |folder: &PathBuf| self.folders.iter().any(|it| folder.starts_with(it));
        let (inside, outside): (Vec<_>, Vec<_>) =
            programs::search_path().into_iter().partition(is_inside);
        let entries =
            inside.into_iter().flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
        entries
            .filter(move |it| outside.iter().any(|folder| folder.join(it.file_name()).exists()))
            .map(|it| it.path())
    }

    fn holds(&self, path: &Path) -> bool {
        self.folders.iter().any(|folder| path.starts_with(folder) && path != folder)
    }
}

fn with_inode(path: PathBuf) -> Option<(PathBuf, u64)> {
    path.symlink_metadata().ok().map(|file| (path, file.ino()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn project<'a>(files: impl Iterator<Item = &'a str>) -> tempfile::TempDir {
        let project = tempfile::tempdir().unwrap();
        for path in files.map(|it| project.path().join(it)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        project
    }

    #[test]
    fn only_what_would_run_outside_is_named() {
        let named = [
            ".git/commondir",
            ".git/hooks/pre-commit",
            "linked/.git",
            "node_modules/x/.git/config",
            ".claude/settings.json",
            "bare/config",
            "own-hooks/pre-push",
            "src/.envrc",
        ];
        let others = ".git/HEAD .git/index .git/hooks/update.sample bare/HEAD bare/objects/x \
            node_modules/x/.git/HEAD node_modules/x/.git/objects/x node_modules/x/.vscode/x \
            src/config src/hooks/use.js";
        let project = project(named.into_iter().chain(others.split(' ')));
        let (watch, _) =
            Watch::start(vec![project.path().into()], vec![project.path().join("own-hooks")]);
        let since = |seconds| watch.changes_since(Stamp(seconds, 0)).files;
        assert_eq!(since(0), named.map(|name| project.path().join(name)));
        assert_eq!(since(i64::MAX), Vec::<PathBuf>::new());
    }

    #[test]
    fn an_old_file_is_named_if_its_folder_is_moved_into_place() {
        let project = project(["kept/.envrc", "prepared/config"].into_iter());
        let at = |name| project.path().join(name);
        let (watch, _) = Watch::start(vec![project.path().into()], Vec::new());
        let stamp = |name| Stamp::of(&at(name).metadata().unwrap());
        // Change times move in steps.
        while fs::write(at("clock"), "x").is_ok() && stamp("clock") <= stamp("prepared/config") {}
        fs::rename(at("prepared"), at("kept/.git")).unwrap();
        assert_eq!(watch.changes_since(stamp("clock")).files, [at("kept/.git/config")]);
    }
}
