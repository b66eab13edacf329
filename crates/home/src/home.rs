use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use sovr_core::text::{quoted, shell_word};
use sovr_core::{Address, Code, Error, Result};
use sovr_keys::OwnerPublicKey;

use crate::postgres::Postgres;
use crate::{FileLock, IdentityDir, files};

pub const HOME_VAR: &str = "SOVR_MCP_HOME";
/// Names the home itself where a command takes an identity.
pub const COMMONS: &str = "@home";
const DATABASE_FILE: &str = "database.json";
const DEFAULT_HOME: &str = "~/.sovr-mcp";

/// The folder that holds everything. Any number of processes may share it.
#[derive(Debug, Clone)]
pub struct Home {
    root: PathBuf,
    database: Option<Postgres>,
    pub(crate) owner: Arc<OnceLock<OwnerPublicKey>>,
}

#[derive(Serialize, Deserialize)]
struct Remembered {
    url: String,
}

impl Home {
    /// The flag, else `SOVR_MCP_HOME`, else `~/.sovr-mcp`. Desktop clients pass `~` unexpanded.
    pub fn locate(flag: Option<&Path>) -> Result<Self> {
        let variable = std::env::var_os(HOME_VAR).filter(|value| !value.is_empty());
        let given = flag.or(variable.as_deref().map(Path::new)).unwrap_or(Path::new(DEFAULT_HOME));
        let expanded = match given.strip_prefix("~") {
            Err(_) => given.to_owned(),
            Ok(rest) => std::env::home_dir().map(|user| user.join(rest)).ok_or_else(|| {
                Error::new(
                    Code::NotConfigured,
                    "This user has no home folder for `~` to stand for.",
                    format!("Pass --home or set {HOME_VAR} to an absolute path."),
                )
            })?,
        };
        std::path::absolute(&expanded).map(Self::at).map_err(files::failed("find", &expanded))
    }

    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), database: None, owner: Arc::default() }
    }

    /// Keeps what belongs to no identity in PostgreSQL. It contacts nothing yet.
    pub fn with_database(self, url: &str) -> Result<Self> {
        Ok(Self { database: Some(Postgres::new(url)?), ..self })
    }

    /// With the database that this home was moved to, if any.
    pub fn with_remembered_database(self) -> Result<Self> {
        let repair = "Pass --database-url, or delete the file to use the folder's old data.";
        let path = self.root.join(DATABASE_FILE);
        // A home that cannot be read has better errors further on.
        if !path.exists() {
            return Ok(self);
        }
        match files::read_json(&path, repair)? {
            Some(Remembered { url }) => self.with_database(&url),
            None => Ok(self),
        }
    }

    /// So that no program goes on with the folder's old grants and keys for want of a URL.
    pub fn remember_database(&self) -> Result<()> {
        let url = self.database().and_then(Postgres::url_without_password).ok_or_else(|| {
            Error::invalid("The password cannot be left out of this URL.", "Put it in PGPASSWORD.")
        })?;
        files::write_json(&self.root.join(DATABASE_FILE), &Remembered { url: url.to_owned() })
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

    /// The root, as the folder of what belongs to no identity. It has an audit log, approvals and a
    /// freeze of the same form, and its keystore is the vault's.
    pub fn commons(&self) -> IdentityDir {
        IdentityDir::new(self.clone(), Address::from_key_hash([0; 20]), self.root.clone())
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
            let labels: Vec<_> = all.iter().map(IdentityDir::label).collect();
            format!("Name one of: {}.", labels.join(", "))
        };
        match (matching.next(), matching.next()) {
            (Some(only), None) => Ok(only.clone()),
            (Some(_), Some(_)) => {
                Err(Error::invalid(format!("{root} has several identities."), choices()))
            }
            (None, _) if all.is_empty() => Err(Error::new(
                Code::NotFound,
                format!("{root} has no identity."),
                "Run `sovr init` to make one.",
            )),
            (None, _) => Err(Error::new(
                Code::NotFound,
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

    /// While this is held, no identity is made.
    pub fn exclude_creators(&self) -> Result<FileLock> {
        FileLock::acquire(&self.root.join("create.lock"))
    }

    fn folder(&self) -> PathBuf {
        self.root.join("identities")
    }
}
