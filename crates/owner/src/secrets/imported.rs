//! The `.env` files that were imported, and how a jail shows one that is still there.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sovr_core::Result;
use sovr_home::{FileLock, Home, files};
use sovr_secrets::proxy::{Exposed, Placeholders};
use sovr_secrets::{Content, DEFAULT_PROFILE, Item, ItemKind, Payload};

use super::dotenv::{self, Variable};
use super::items;

const FILE: &str = "imported.json";
const REPAIR: &str = "Delete it, and import each .env file that you have kept again.";
/// A file of such a name may be a copy of one that was imported, as in a worktree.
const USUAL_NAMES: [&str; 2] = [".env", ".env.local"];
const HEADING: &str = "# sovr shows this file with placeholders. The owner has the real one.\n";

#[derive(Default, Serialize, Deserialize)]
struct Imported {
    /// The profile that each went into.
    files: BTreeMap<String, String>,
}

pub struct EnvFile {
    pub path: PathBuf,
    /// `None` for one that is only named like an imported one.
    profile: Option<String>,
    /// `None` if it cannot be read.
    variables: Option<Vec<Variable>>,
}

/// A pipe is not noted.
pub fn remember(home: &Home, file: &Path, profile: Option<&str>) -> Result<()> {
    let Some(path) = file.canonicalize().ok().filter(|it| it.is_file()) else { return Ok(()) };
    let record = home.root().join(FILE);
    let _one_at_a_time = FileLock::acquire(&record.with_extension("lock"))?;
    let mut all: Imported = files::read_json(&record, REPAIR)?.unwrap_or_default();
    all.files
        .insert(path.to_string_lossy().into_owned(), profile.unwrap_or(DEFAULT_PROFILE).to_owned());
    files::write_json(&record, &all)
}

impl EnvFile {
    /// The imported files that `is_shown`, and those with a usual name in `folders`.
    pub fn all(
        home: &Home,
        folders: &[&PathBuf],
        is_shown: impl Fn(&Path) -> bool,
    ) -> Result<Vec<Self>> {
        let imported: Imported =
            files::read_json(&home.root().join(FILE), REPAIR)?.unwrap_or_default();
        let usual =
            folders.iter().flat_map(|folder| USUAL_NAMES.map(|name| (folder.join(name), None)));
        let imported =
            imported.files.into_iter().map(|(path, profile)| (path.into(), Some(profile)));
        let real =
            usual.chain(imported).filter_map(|(path, it)| Some((path.canonicalize().ok()?, it)));
        let found = BTreeMap::from_iter(real.filter(|(path, _)| path.is_file() && is_shown(path)));
        let read = |(path, profile)| {
            let bytes = File::open(&path).ok().and_then(|file| items::read(file).ok());
            Self { variables: bytes.and_then(|bytes| dotenv::parse(&bytes).ok()), path, profile }
        };
        Ok(found.into_iter().map(read).collect())
    }

    /// Those that have a value.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.variables.iter().flatten().filter(|it| !it.value.is_empty()).map(|it| it.name.as_str())
    }

    /// Its text with a placeholder for each value that is not plain, and the names of those that have
    /// no grant. `None` if it was not imported. Comments go, since they often hold old keys.
    pub fn with(&self, known: &Placeholders) -> Result<Option<(String, Vec<String>)>> {
        let find = |profile: &str, name: &str| {
            known.0.iter().find(|it| it.profile == profile && it.label == name)
        };
        // An import takes all of a file or none of it.
        let holds_all = |profile: &&str| {
            let all =
                Option::<Vec<&Exposed>>::from_iter(self.names().map(|name| find(profile, name)));
            all.is_some_and(|all| all.iter().any(|it| !it.is_plain))
        };
        let mut profiles =
            [DEFAULT_PROFILE].into_iter().chain(known.0.iter().map(|it| it.profile.as_str()));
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
