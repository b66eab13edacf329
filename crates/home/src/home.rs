//! The home folder: where it is, its database, and the identities in it.

mod scope_dir;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use sovr_core::text::{quoted, shell_word};
use sovr_core::{Address, Error, Result, Scope};
use sovr_keys::OwnerPublicKey;

pub use self::scope_dir::{IdentityDir, Profile, ScopeDir};
use crate::postgres::Postgres;
use crate::{FileLock, files};

pub const HOME_VAR: &str = "SOVR_MCP_HOME";
const DATABASE_FILE: &str = "database.json";
const DEFAULT_HOME: &str = "~/.sovr-mcp";

/// The folder that holds everything. Any number of processes may share it.
#[derive(Debug, Clone)]
pub struct Home {
    root: PathBuf,
    database: Option<Postgres>,
    pub(crate) owner: Arc<OnceLock<OwnerPublicKey>>,
    pub send_notice: NoticeSender,
}

/// Something that an owner who is elsewhere should hear of. It holds no authority.
#[derive(Clone)]
pub struct Notice {
    pub title: &'static str,
    pub text: String,
    /// Into the console.
    pub link: String,
}

/// Starts the delivery of a notice about a scope, and says whether the owner is likely to see it. It
/// is called under a lock, and must not wait.
pub type NoticeSender = fn(&ScopeDir, Notice) -> bool;

#[derive(Serialize, Deserialize)]
struct DatabaseFile {
    url: String,
}

impl Home {
    /// A program gets a home in no other way, so it cannot forget to say how notices are sent.
    pub fn new(root: PathBuf, send_notice: NoticeSender) -> Self {
        Self { root, database: None, owner: Arc::default(), send_notice }
    }

    /// For tests: it drops notices. A release build lacks it.
    #[cfg(debug_assertions)]
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self::new(root.into(), |_, _| false)
    }

    /// The flag, else `SOVR_MCP_HOME`, else `~/.sovr-mcp`. Desktop clients pass `~` unexpanded.
    pub fn locate(flag: Option<&Path>) -> Result<PathBuf> {
        let variable = std::env::var_os(HOME_VAR).filter(|value| !value.is_empty());
        let given = flag.or(variable.as_deref().map(Path::new)).unwrap_or(Path::new(DEFAULT_HOME));
        let expanded = match given.strip_prefix("~") {
            Err(_) => given.to_owned(),
            Ok(rest) => std::env::home_dir().map(|user| user.join(rest)).ok_or_else(|| {
                Error::not_configured(
                    "This user has no home folder for `~` to stand for.",
                    format!("Pass --home or set {HOME_VAR} to an absolute path."),
                )
            })?,
        };
        std::path::absolute(&expanded).map_err(files::failed("find", &expanded))
    }

    /// Keeps what belongs to no identity in PostgreSQL. It contacts nothing yet.
    pub fn with_database(self, url: &str) -> Result<Self> {
        Ok(Self { database: Some(Postgres::new(url)?), ..self })
    }

    /// With the database that this home was moved to, if any.
    pub fn with_remembered_database(self) -> Result<Self> {
        let repair = "Pass --database-url, or delete the file to use the folder's old data.";
        let path = self.root.join(DATABASE_FILE);
        // If the home cannot be read at all, a later step gives a clearer error.
        if !path.exists() {
            return Ok(self);
        }
        match files::read_json(&path, repair)? {
            Some(DatabaseFile { url }) => self.with_database(&url),
            None => Ok(self),
        }
    }

    /// Records the URL in the folder, so that a command which is not given it still uses the
    /// database, and not the folder's old grants and keys.
    pub fn remember_database(&self) -> Result<()> {
        let url = self.database().and_then(Postgres::url_without_password).ok_or_else(|| {
            Error::invalid("The password cannot be left out of this URL.", "Put it in PGPASSWORD.")
        })?;
        files::write_json(&self.root.join(DATABASE_FILE), &DatabaseFile { url: url.to_owned() })
    }

    /// The same folder, with everything in its own files.
    pub fn without_database(&self) -> Self {
        Self { database: None, ..self.clone() }
    }

    pub fn database(&self) -> Option<&Postgres> {
        self.database.as_ref()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// `--home DIR`, for a command that we tell the owner to run.
    pub fn flag(&self) -> String {
        format!("--home {}", shell_word(&self.root.to_string_lossy()))
    }

    /// Where an identity lives, whether or not it exists.
    pub fn identity(&self, address: &Address) -> IdentityDir {
        IdentityDir::new(self.clone(), address.clone(), self.folder().join(address.as_str()))
    }

    /// The folder of [`Scope::Home`].
    pub fn dir(&self) -> ScopeDir {
        ScopeDir { home: self.clone(), scope: Scope::Home, path: self.root.clone() }
    }

    /// Every identity, in order of address.
    pub fn identities(&self) -> Result<Vec<IdentityDir>> {
        let address = |path: &PathBuf| path.file_name()?.to_str()?.parse::<Address>().ok();
        let paths = files::list(&self.folder())?;
        Ok(paths.iter().filter_map(address).map(|address| self.identity(&address)).collect())
    }

    /// The identity with this address or name, or the only one when neither is given.
    pub fn find(&self, selector: Option<&str>) -> Result<IdentityDir> {
        let all = self.identities()?;
        let mut matching = all.iter().filter(|dir| selector.is_none_or(|s| dir.answers_to(s)));
        let root = self.root.display();
        let choices = || {
            let labels: Vec<_> = all.iter().map(|dir| dir.label()).collect();
            format!("Name one of: {}.", labels.join(", "))
        };
        match (matching.next(), matching.next()) {
            (Some(only), None) => Ok(only.clone()),
            (Some(_), Some(_)) => {
                Err(Error::invalid(format!("{root} has several identities."), choices()))
            }
            (None, _) if all.is_empty() => Err(Error::not_found(
                format!("{root} has no identity."),
                "Run `sovr init` to make one.",
            )),
            (None, _) => Err(Error::not_found(
                format!("{root} has no identity {}.", quoted(selector.unwrap_or_default())),
                choices(),
            )),
        }
    }

    /// Makes a whole identity or none: `fill` writes into a hidden folder, which is then renamed.
    /// One creation runs at a time, so `fill` may check that a name is free.
    pub fn create_identity(
        &self,
        address: &Address,
        fill: impl FnOnce(&IdentityDir) -> Result<()>,
    ) -> Result<IdentityDir> {
        files::create_dir(&self.root)?;
        files::create_dir(&self.folder())?;
        let _only_creator = self.exclude_creators()?;
        let draft = IdentityDir::new(self.clone(), address.clone(), self.folder().join(".draft"));
        if draft.path().is_dir() {
            std::fs::remove_dir_all(draft.path()).map_err(files::failed("remove", draft.path()))?;
        }
        files::create_dir(draft.path())?;
        fill(&draft)?;
        crate::hooks::point("identity.drafted")?;
        let finished = self.identity(address);
        // Renaming onto a folder that has contents fails, so nothing is ever overwritten.
        files::rename(draft.path(), finished.path())?;
        Ok(finished)
    }

    /// Keeps any process from making an identity while the lock is held.
    pub fn exclude_creators(&self) -> Result<FileLock> {
        FileLock::acquire(&self.root.join("create.lock"))
    }

    fn folder(&self) -> PathBuf {
        self.root.join("identities")
    }
}
