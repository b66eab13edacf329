//! Copying what belongs to a home from its folder into its database. The folder is left as it is.

use std::collections::BTreeMap;

use serde::Serialize;
use sovr_agent::api_key_store::KEYS_FILE;
use sovr_core::{Error, Result};
use sovr_gate::approval::APPROVALS_FOLDER;
use sovr_gate::audit::{self, AUDIT_FILE, Verification};
use sovr_gate::{FREEZE_FILE, Gate, RUN_TOKEN_FILE};
use sovr_home::postgres::{DATABASE_URL_VAR, Postgres};
use sovr_home::settings::SIGNED_SETTINGS_FILE;
use sovr_home::{Home, ScopeDir, hooks};
use sovr_secrets::Tables;

/// What the database was found to hold, the same as the folder.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Copied {
    /// The vault's key, API keys, approvals and a freeze.
    pub documents: usize,
    /// Secrets, grants, agents, tokens and idempotency records.
    pub vault_records: usize,
    pub audit_entries: u64,
}

/// Everything that is copied, except for memory, which has its own copier.
#[derive(PartialEq)]
struct State {
    documents: BTreeMap<String, String>,
    vault: Tables,
    /// The length and last hash of the verified audit chain. If these are equal, so are the chains.
    audit: (u64, String),
}

/// Fails unless [`copy`] would succeed as things are. It copies nothing.
pub fn check(home: &Home) -> Result<&Postgres> {
    let database = database_of(home)?;
    under_locks(home, |source| is_copied(source, home).map(drop))?;
    Ok(database)
}

/// Copies everything in one transaction, which commits only if it all reads back the same.
pub fn copy(home: &Home) -> Result<Copied> {
    let (database, home_dir) = (database_of(home)?, home.dir());
    under_locks(home, |source| {
        if !is_copied(source, home)? {
            source.vault.write(home, || {
                for (name, text) in &source.documents {
                    home_dir.write_text(name, text)?;
                }
                audit::copy(&home.without_database().dir(), database)?;
                hooks::point("migrate.copied")?;
                if documents(&home_dir)? != source.documents || chain(&home_dir)? != source.audit {
                    return Err(Error::internal("the copy differs from the home"));
                }
                Ok(())
            })?;
        }
        Ok(Copied {
            documents: source.documents.len(),
            vault_records: source.vault.rows(),
            audit_entries: source.audit.0,
        })
    })
}

fn database_of(home: &Home) -> Result<&Postgres> {
    home.database().ok_or_else(|| {
        let hint = format!("Pass --database-url, or set {DATABASE_URL_VAR}.");
        Error::not_configured("There is no database to copy the home to.", hint)
    })
}

/// Gives `work` the folder's state, with every commit to the folder or the database excluded.
fn under_locks<T>(home: &Home, work: impl FnOnce(&State) -> Result<T>) -> Result<T> {
    let folder = home.without_database();
    if !folder.root().is_dir() {
        let message = format!("There is no home at {}.", folder.root().display());
        return Err(Error::not_found(message, "Name the one to copy with --home."));
    }
    Gate::new(folder.dir()).commit(|_| {
        let source = State::read(&folder)?;
        Gate::new(home.dir()).commit(|_| work(&source))
    })
}

/// False for an empty database, and an error for one that holds anything else.
fn is_copied(source: &State, home: &Home) -> Result<bool> {
    let found = State::read(home)?;
    if found == *source || found.is_empty() {
        return Ok(found == *source);
    }
    Err(Error::invalid(
        format!(
            "{} already holds other data: a vault, keys or an audit log that differ from this \
             home's. They were left as they are.",
            database_of(home)?
        ),
        "Unless an earlier `sovr migrate` of this home ran to its end, give an empty database.",
    ))
}

impl State {
    fn read(home: &Home) -> Result<Self> {
        let dir = home.dir();
        Ok(Self { documents: documents(&dir)?, vault: Tables::read(home)?, audit: chain(&dir)? })
    }

    fn is_empty(&self) -> bool {
        self.documents.is_empty() && self.vault.rows() == 0 && self.audit.0 == 0
    }
}

fn documents(home_dir: &ScopeDir) -> Result<BTreeMap<String, String>> {
    let mut names = home_dir.list(APPROVALS_FOLDER)?;
    names.extend(home_dir.key_files());
    names.extend([KEYS_FILE, FREEZE_FILE, RUN_TOKEN_FILE, SIGNED_SETTINGS_FILE].map(str::to_owned));
    let mut documents = BTreeMap::new();
    for name in names {
        documents.extend(home_dir.read_text(&name)?.map(|text| (name, text)));
    }
    Ok(documents)
}

fn chain(home_dir: &ScopeDir) -> Result<(u64, String)> {
    let Verification { entries, head, problem, .. } = audit::verify(home_dir, None)?;
    match problem {
        Some(problem) if !audit::recent(home_dir, 1)?.is_empty() => Err(Error::corrupt(
            problem,
            format!(
                "Restore it from a copy, or move {AUDIT_FILE} and audit.mark away to start a new chain."
            ),
        )),
        _ => Ok((entries, head)),
    }
}
