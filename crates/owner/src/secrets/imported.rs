//! The `.env` files that were imported, and how a jail shows one that is still there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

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
/// One is enough to know it by.
const MAX_KEYS_OF_A_FILE: usize = 32;
/// Such a file is in the repository, and may share an id with the real one.
const EXAMPLES: [&str; 4] = ["example", "sample", "template", "dist"];
const HEADING: &str = "# sovr shows this file with placeholders. The owner has the real one.\n";

/// The profile that each went into.
#[derive(Default, Serialize, Deserialize)]
struct Imported {
    files: BTreeMap<String, String>,
    /// By digest. A file that was copied or moved is known by them, even while the vault is locked.
    keys: BTreeMap<String, String>,
}

pub struct EnvFile {
    pub path: PathBuf,
    /// `None` for one that is only named like an imported one.
    profile: Option<String>,
    variables: Result<Vec<Variable>>,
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
    let mut all: Imported = files::read_json(&record, REPAIR)?.unwrap_or_default();
    let path = file.and_then(|it| it.canonicalize().ok()).filter(|it| it.is_file());
    all.files.extend(path.map(|it| (it.to_string_lossy().into_owned(), profile.to_owned())));
    all.keys.extend(
        key_digests(bytes).take(MAX_KEYS_OF_A_FILE).map(|digest| (digest, profile.to_owned())),
    );
    files::write_json(&record, &all)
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
    /// Of those that `is_shown`: the imported files, and those in `folders` that may be copies of one.
    pub fn all(
        home: &Home,
        folders: &[&PathBuf],
        is_shown: impl Fn(&Path) -> bool,
    ) -> Result<Vec<Self>> {
        let imported: Imported =
            files::read_json(&home.root().join(FILE), REPAIR)?.unwrap_or_default();
        let entries = folders.iter().flat_map(|it| it.read_dir().into_iter().flatten().flatten());
        let named = entries
            .map(|it| it.path())
            .filter(|it| name_of(it).split('.').skip(1).any(|part| part == "env"))
            .map(|path| (path, None));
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
            let profile = profile.or_else(by_key);
            (profile.is_some() || USUAL_NAMES.contains(&name_of(&path))).then_some(Self {
                variables,
                path,
                profile,
            })
        };
        let found = BTreeMap::from_iter(real.filter(|(path, _)| path.is_file() && is_shown(path)));
        Ok(found.into_iter().filter_map(read).collect())
    }

    /// The one that it is known to have gone into.
    pub fn profile(&self) -> Option<&str> {
        self.profile.as_deref()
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

    /// Its text with a placeholder for each value that is not plain, and the names of those that have
    /// no grant. `None` if it was not imported. Comments go, since they often hold old keys.
    pub fn with(&self, known: &Placeholders) -> Result<Option<(String, Vec<String>)>> {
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

        let (mut text, mut ungranted) = (HEADING.to_owned(), Vec::new());
        for Variable { name, value, .. } in self.variables.iter().flatten() {
            let content = Content::ServerManaged(Payload::single(ItemKind::Opaque, "value", value));
            let shown = match find(profile, name) {
                Some(it) if it.is_plain && it.text == **value => value.to_string(),
                Some(it) if !it.is_plain && !value.is_empty() => {
                    ungranted.extend(it.prefixes.is_empty().then(|| name.clone()));
                    it.text.clone()
                }
                _ if value.is_empty() || Item::is_plain_by_name(name, &content) => {
                    value.to_string()
                }
                _ => {
                    ungranted.push(name.clone());
                    Placeholders::random()?
                }
            };
            // Some loaders take quotes for part of the value.
            match shown.chars().all(|c| c.is_ascii_alphanumeric() || "-_.,:/".contains(c)) {
                true => text.extend([name, "=", &shown, "\n"]),
                false => text.extend(dotenv::write(name, &shown).iter().map(|line| line.as_str())),
            }
        }
        Ok(Some((text, ungranted)))
    }
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
