//! The `.env` files that were imported, and how a jail shows one that is still there.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sovr_core::Result;
use sovr_home::{FileLock, Home, files};
use sovr_secrets::proxy::{Exposed, Placeholders};
use sovr_secrets::{Content, DEFAULT_PROFILE, Item, ItemKind, Payload};

use super::dotenv::{self, Variable};
use super::items;

const FILE: &str = "imported.json";
const REPAIR: &str = "Delete it, and import each .env file that you have kept again.";
/// With no record of their import, these two count as imported if the vault has all their names.
const USUAL_NAMES: [&str; 2] = [".env", ".env.local"];
/// A value with this many letters and digits in a row cannot be guessed from its digest.
const UNGUESSABLE_BYTES: usize = 20;
/// Two bytes of a digest would give away too much of a shorter value.
const CHECKED_BYTES: usize = 16;
/// One is enough to know it by.
const MAX_KEYS_OF_A_FILE: usize = 32;
/// Such a file is in the repository, and may share an id with the real one.
const EXAMPLES: [&str; 4] = ["example", "sample", "template", "dist"];
/// Copies are looked for in so many folders, nearest first, so that a large project starts quickly.
const MAX_FOLDERS: usize = 2000;
const BUILD_FOLDERS: [&str; 5] = [".git", ".venv", "node_modules", "target", "vendor"];
const HEADING: &str = "# sovr shows this file with placeholders. The owner has the real one.\n";

/// The profile that each went into.
#[derive(Default, Serialize, Deserialize)]
struct Imported {
    files: BTreeMap<String, String>,
    /// By digest. A file that was copied or moved is known by them, even while the vault is locked.
    keys: BTreeMap<String, String>,
    /// By profile and name, the checksum of the value that was imported last.
    checksums: BTreeMap<String, BTreeMap<String, String>>,
    /// By path, as it was at the import. A short value has no checksum, so any edit may have changed it.
    modified: BTreeMap<String, SystemTime>,
}

pub struct EnvFile {
    pub path: PathBuf,
    /// `None` for one that is only named like an imported one.
    profile: Option<String>,
    variables: Result<Vec<Variable>>,
    is_recorded: bool,
    /// By profile, the variables whose value here is not the one that was imported.
    changed: BTreeMap<String, BTreeSet<String>>,
}

/// What a jail has in place of a file.
pub struct StandIn {
    pub text: String,
    /// Variables whose secret has no URL grant.
    pub ungranted: Vec<String>,
    /// Variables whose value in this file the vault does not have.
    pub unknown: Vec<String>,
}

/// `file` is `None` for a pipe.
pub fn remember(
    home: &Home,
    file: Option<&Path>,
    bytes: &[u8],
    profile: Option<&str>,
) -> Result<()> {
    let (record, profile) = (home.root().join(FILE), profile.unwrap_or(DEFAULT_PROFILE));
    let _one_at_a_time = FileLock::acquire(&record.with_extension("lock"))?;
    let mut all = read(home)?;
    let path = file.and_then(|it| it.canonicalize().ok()).filter(|it| it.is_file());
    if let Some(path) = path {
        let name = path.to_string_lossy().into_owned();
        all.modified.extend(modified(&path).map(|time| (name.clone(), time)));
        all.files.insert(name, profile.to_owned());
    }
    all.keys.extend(
        key_digests(bytes).take(MAX_KEYS_OF_A_FILE).map(|digest| (digest, profile.to_owned())),
    );
    let checksums =
        dotenv::parse(bytes)?.into_iter().map(|it| (it.name.clone(), checksum(&it.value)));
    all.checksums.entry(profile.to_owned()).or_default().extend(checksums);
    files::write_json(&record, &all)
}

/// The profiles that a project's files went into, even if they have been deleted since. Those of the
/// nearest folder count, and of them `.env` alone if it is one.
pub fn profiles_of_project(
    home: &Home,
    (root, directory): (&Path, &Path),
    copies: &[EnvFile],
) -> Result<BTreeSet<String>> {
    let recorded = read(home)?.files.into_iter().map(|(path, it)| (PathBuf::from(path), it));
    let copies = copies.iter().filter(|it| !it.is_recorded);
    let copies = copies.filter_map(|it| Some((it.path.clone(), it.profile.clone()?)));
    let all = recorded.map(|it| (it, false)).chain(copies.map(|it| (it, true)));
    let mut by_rank = BTreeMap::<_, BTreeSet<_>>::new();
    for ((path, profile), is_copy) in all.filter(|((path, _), _)| path.starts_with(root)) {
        let up = directory.ancestors().position(|it| Some(it) == path.parent());
        // A folder that is no repository may hold many projects.
        if up.is_some() || root.join(".git").exists() {
            let rank = (up.unwrap_or(usize::MAX), is_copy, name_of(&path) != ".env");
            by_rank.entry(rank).or_default().insert(profile);
        }
    }
    Ok(by_rank.into_values().next().unwrap_or_default())
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|it| it.modified()).ok()
}

/// The files in and below `folders` that are named as `.env` files are. Links to folders are not followed.
fn env_files_below(folders: &[&PathBuf], most_folders: usize) -> Vec<PathBuf> {
    let (mut queue, mut found) =
        (VecDeque::from_iter(folders.iter().copied().cloned()), Vec::new());
    for _ in 0..most_folders {
        let Some(folder) = queue.pop_front() else { break };
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            if !entry.file_type().is_ok_and(|it| it.is_dir()) {
                let is_named = name_of(&path).split('.').skip(1).any(|part| part == "env");
                found.extend(is_named.then_some(path));
            } else if !BUILD_FOLDERS.contains(&name_of(&path)) && !folders.contains(&&path) {
                queue.push_back(path);
            }
        }
    }
    found
}

fn read(home: &Home) -> Result<Imported> {
    Ok(files::read_json(&home.root().join(FILE), REPAIR)?.unwrap_or_default())
}

/// Enough to notice another value, and too little to confirm a guess. Empty for a short value.
fn checksum(value: &str) -> String {
    let kept = if value.len() < CHECKED_BYTES { 0 } else { 2 };
    hex::encode(&Sha256::digest(value)[..kept])
}

fn key_digests(bytes: &[u8]) -> impl Iterator<Item = String> {
    let is_key = |run: &&[u8]| {
        let is_mixed =
            run.iter().any(u8::is_ascii_digit) && run.iter().any(u8::is_ascii_alphabetic);
        let distinct = BTreeSet::from_iter(run.iter()).len();
        run.len() >= UNGUESSABLE_BYTES && is_mixed && distinct >= UNGUESSABLE_BYTES / 2
    };
    bytes
        .split(|it| !it.is_ascii_alphanumeric())
        .filter(is_key)
        .map(|run| hex::encode(&Sha256::digest(run)[..8]))
}

impl EnvFile {
    /// Of those that `is_shown`: the imported files, and those below `folders` that may be copies of one.
    pub fn all(
        home: &Home,
        folders: &[&PathBuf],
        is_shown: impl Fn(&Path) -> bool,
    ) -> Result<Vec<Self>> {
        let imported = read(home)?;
        let most_folders = if imported.keys.is_empty() { folders.len() } else { MAX_FOLDERS };
        let named = env_files_below(folders, most_folders).into_iter().map(|path| (path, None));
        let usual = folders.iter().flat_map(|folder| USUAL_NAMES.map(|name| folder.join(name)));
        let usual = BTreeSet::from_iter(usual.filter_map(|it| it.canonicalize().ok()));
        let recorded =
            imported.files.iter().map(|(path, profile)| (path.into(), Some(profile.clone())));
        let real =
            named.chain(recorded).filter_map(|(path, it)| Some((path.canonicalize().ok()?, it)));
        let read = |(path, profile): (PathBuf, Option<String>)| {
            let bytes =
                File::open(&path).map_err(files::failed("read", &path)).and_then(items::read);
            let variables = bytes.clone().and_then(|bytes| dotenv::parse(&bytes));
            let is_example = EXAMPLES.iter().any(|end| name_of(&path).ends_with(end));
            let by_key = || {
                key_digests(bytes.as_ref().ok().filter(|_| !is_example)?)
                    .find_map(|it| imported.keys.get(&it).cloned())
            };
            let (is_recorded, profile) = (profile.is_some(), profile.or_else(by_key));
            let is_original = is_recorded || USUAL_NAMES.contains(&name_of(&path));
            let then = imported.modified.get(&*path.to_string_lossy());
            let is_untouched = then.is_some_and(|it| Some(*it) == modified(&path));
            // Another file, such as `.env.test`, must never get the key of the one that was imported.
            let differs = |it: &Variable, then: &String| {
                checksum(&it.value) != *then || (then.is_empty() && !is_untouched)
            };
            let changed = BTreeMap::from_iter(imported.checksums.iter().map(|(profile, then)| {
                let all = variables.iter().flatten().filter(|it| !it.value.is_empty());
                let changed = all
                    .filter(|it| then.get(&it.name).map_or(!is_original, |then| differs(it, then)));
                (profile.clone(), changed.map(|it| it.name.clone()).collect())
            }));
            let is_kept = profile.is_some() || usual.contains(&path);
            is_kept.then_some(Self { variables, path, profile, is_recorded, changed })
        };
        let found = BTreeMap::from_iter(real.filter(|(path, _)| path.is_file() && is_shown(path)));
        Ok(found.into_iter().filter_map(read).collect())
    }

    /// Whether this is the file that the value came from, and has another now.
    pub fn has_replaced(&self, Exposed { profile, label, text, is_plain, .. }: &Exposed) -> bool {
        let mut here = self.variables.iter().flatten().filter(|it| it.name == *label);
        let differs = if *is_plain {
            here.any(|it| *it.value != *text)
        } else {
            self.differs(profile, label)
        };
        self.is_recorded && self.profile.as_ref() == Some(profile) && differs
    }

    fn differs(&self, profile: &str, name: &str) -> bool {
        self.changed.get(profile).is_some_and(|names| names.contains(name))
    }

    /// Why it cannot be read.
    pub fn failure(&self) -> Option<&str> {
        self.variables
            .as_ref()
            .err()
            .map(|error| error.message.trim_end_matches(", so nothing was imported."))
    }

    /// Those that have a value.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.variables.iter().flatten().filter(|it| !it.value.is_empty()).map(|it| it.name.as_str())
    }

    /// Its text with a placeholder for each value that is not plain. `None` if it was not imported.
    /// Comments go, since they often hold old keys.
    pub fn with(&self, known: &Placeholders) -> Result<Option<StandIn>> {
        let find = |profile: &str, name: &str| {
            known.all.iter().find(|it| it.profile == profile && it.label == name)
        };
        // An import takes all of a file or none of it.
        let holds_all = |profile: &&str| {
            let all =
                Option::<Vec<&Exposed>>::from_iter(self.names().map(|name| find(profile, name)));
            all.is_some_and(|all| all.iter().any(|it| !it.is_plain))
        };
        let mut profiles =
            [DEFAULT_PROFILE].into_iter().chain(known.all.iter().map(|it| it.profile.as_str()));
        let Some(profile) = self.profile.as_deref().or_else(|| profiles.find(holds_all)) else {
            return Ok(None);
        };

        let (mut text, mut ungranted, mut unknown) = (HEADING.to_owned(), Vec::new(), Vec::new());
        for Variable { name, value, .. } in self.variables.iter().flatten() {
            let content = Content::ServerManaged(Payload::single(ItemKind::Opaque, "value", value));
            let shown = match find(profile, name) {
                Some(it) if it.is_plain && it.text == **value => value.to_string(),
                Some(it) if !it.is_plain && !value.is_empty() && !self.differs(profile, name) => {
                    ungranted.extend(it.prefixes.is_empty().then(|| name.clone()));
                    it.text.clone()
                }
                _ if value.is_empty() || Item::is_plain_by_name(name, &content) => {
                    value.to_string()
                }
                _ => {
                    unknown.push(name.clone());
                    Placeholders::random()?
                }
            };
            // Some loaders take quotes for part of the value.
            match shown.chars().all(|c| c.is_ascii_alphanumeric() || "-_.,:/".contains(c)) {
                true => text.extend([name, "=", &shown, "\n"]),
                false => text.extend(dotenv::write(name, &shown).iter().map(|line| line.as_str())),
            }
        }
        Ok(Some(StandIn { text, ungranted, unknown }))
    }
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
