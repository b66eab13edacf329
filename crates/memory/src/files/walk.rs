//! Which files the paths of an import stand for.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use sovr_core::Result;

use super::credentials::is_named_as_keys;
use super::skipped::{Reason, Skipped};
use super::stamp::{FolderTag, path_tag};
use super::unreadable;

/// A file or a folder that was named, and the files to read for it.
#[derive(Default)]
pub(super) struct Root {
    /// Absolute and without links, like every path here that is not `shown`.
    pub path: PathBuf,
    /// `None` for a file.
    pub folder: Option<FolderTag>,
    pub files: Vec<Source>,
    /// The tags of this folder and of those in it that were listed.
    pub listed: HashSet<String>,
    /// Whatever is in these is unknown.
    pub unlisted: Vec<PathBuf>,
}

pub(super) struct Source {
    pub path: PathBuf,
    pub shown: PathBuf,
    pub tag: String,
    /// Its id unless that is taken: its name, or its path from the folder that was named.
    pub name: String,
}

struct Walk<'a> {
    root: Root,
    home: Option<PathBuf>,
    skipped: &'a mut Vec<Skipped>,
}

impl Root {
    pub fn find(given: &Path, home: &Path, skipped: &mut Vec<Skipped>) -> Result<Self> {
        let kind = fs::metadata(given).map_err(unreadable(given))?;
        if !kind.is_dir() && !kind.is_file() {
            skipped.push(Skipped::new(given, Reason::Special));
            return Ok(Self::default());
        }
        let path = fs::canonicalize(given).map_err(unreadable(given))?;
        let folder = kind.is_dir().then(|| FolderTag::of(&path, &kind));
        let root = Self { path: path.clone(), folder, ..Self::default() };
        let mut walk = Walk { root, home: fs::canonicalize(home).ok(), skipped };
        if walk.home.as_ref().is_some_and(|home| is_own_file(home, &path)) {
            walk.skip(given, Reason::Home);
        } else if kind.is_dir() {
            walk.folder(&path, given, &file_name(&path), &rules_above(&path));
        } else if is_named_as_keys(given) || is_named_as_keys(&path) {
            walk.skip(given, Reason::Credentials);
        } else {
            walk.file(path, given.to_owned(), file_name(given));
        }
        Ok(walk.root)
    }
}

impl Walk<'_> {
    fn folder(&mut self, path: &Path, shown: &Path, name: &str, above: &[Gitignore]) {
        if self.home.as_deref() == Some(path) {
            return self.skip(shown, Reason::Home);
        }
        let (entries, rules) = match list(path).and_then(|it| Ok((it, rules_in(path, above)?))) {
            Ok(found) => found,
            Err(cause) => {
                self.root.unlisted.push(path.to_owned());
                return self.skip(shown, cause.into());
            }
        };
        self.root.listed.insert(FolderTag::of_path(path));
        for (path, kind) in entries {
            let own_name = file_name(&path);
            let shown = shown.join(path.file_name().unwrap_or_default());
            let name = format!("{name}/{own_name}");
            if !kind.is_dir() && is_named_as_keys(&path) {
                self.skip(&shown, Reason::Credentials);
            } else if own_name.starts_with('.') {
                self.skip(&shown, Reason::Hidden);
            } else if is_ignored(&rules, &path, kind.is_dir()) {
                self.skip(&shown, Reason::Ignored);
            } else if kind.is_dir() {
                self.folder(&path, &shown, &name, &rules);
            } else if kind.is_file() {
                self.file(path, shown, name);
            } else {
                self.skip(&shown, if kind.is_symlink() { Reason::Link } else { Reason::Special });
            }
        }
    }

    fn file(&mut self, path: PathBuf, shown: PathBuf, name: String) {
        self.root.files.push(Source { tag: path_tag(&path), path, shown, name });
    }

    fn skip(&mut self, shown: &Path, reason: Reason) {
        self.skipped.push(Skipped::new(shown, reason));
    }
}

/// Whether sovr keeps it in the home. What the owner has put there beside these may be imported.
fn is_own_file(home: &Path, path: &Path) -> bool {
    const FOLDERS: [&str; 8] =
        ["identities", "models", "pending-approvals", "projects", "relay", "run", "store", "vault"];
    const FILES: [&str; 7] =
        ["api-keys.", "audit.", "database.", "imported.", "owner-key.", "sovr-", "spend-ledger."];
    let first = path.strip_prefix(home).ok().and_then(|inside| inside.iter().next()?.to_str());
    first.is_some_and(|name| FOLDERS.contains(&name) || FILES.iter().any(|it| name.starts_with(it)))
}

fn list(folder: &Path) -> io::Result<Vec<(PathBuf, fs::FileType)>> {
    let with_kind = |entry: io::Result<fs::DirEntry>| {
        entry.and_then(|entry| Ok((entry.path(), entry.file_type()?)))
    };
    let mut entries = fs::read_dir(folder)?.map(with_kind).collect::<io::Result<Vec<_>>>()?;
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(entries)
}

/// The rules of the folders around a named one. Naming a folder overrules those that ignore it.
fn rules_above(folder: &Path) -> Vec<Gitignore> {
    let Some(parent) = folder.parent() else { return Vec::new() };
    let rules = rules_in(parent, &rules_above(parent)).unwrap_or_default();
    if is_ignored(&rules, folder, true) { Vec::new() } else { rules }
}

/// The rules that hold inside a folder, outermost first. A repository starts afresh, as in git.
fn rules_in(folder: &Path, above: &[Gitignore]) -> io::Result<Vec<Gitignore>> {
    let mut rules = if folder.join(".git").exists() { Vec::new() } else { above.to_vec() };
    for file in [".git/info/exclude", ".gitignore"].map(|name| folder.join(name)) {
        if !file.is_file() {
            continue;
        }
        let (bytes, mut builder) = (fs::read(file)?, GitignoreBuilder::new(folder));
        for line in encoding_rs::UTF_8.decode(&bytes).0.lines() {
            // git also passes over a pattern that it cannot read.
            let _ = builder.add_line(None, line);
        }
        rules.push(builder.build().map_err(io::Error::other)?);
    }
    Ok(rules)
}

fn is_ignored(rules: &[Gitignore], path: &Path, is_folder: bool) -> bool {
    let mut verdicts = rules.iter().rev().map(|rules| rules.matched(path, is_folder));
    verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
