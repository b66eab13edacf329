//! Copying what belongs to a home from its folder into its database. The folder is left as it is.

use std::collections::BTreeMap;

use serde::Serialize;
use sovr_agent::access::KEYS_FILE;
use sovr_core::{Code, Error, Result};
use sovr_gate::approval::APPROVALS_FOLDER;
use sovr_gate::audit::{self, AUDIT_FILE, Verification};
use sovr_gate::{FREEZE_FILE, Gate, LEAVE_FILE};
use sovr_home::postgres::{DATABASE_URL_VAR, Postgres};
use sovr_home::settings::SIGNED_SETTINGS_FILE;
use sovr_home::{Home, IdentityDir, hooks};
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

/// All but memory, which copies itself.
#[derive(PartialEq)]
struct State {
    documents: BTreeMap<String, String>,
    vault: Tables,
    /// The length and the last hash of a sound chain, which stand for all of it.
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
    let (database, commons) = (database_of(home)?, home.commons());
    under_locks(home, |source| {
        if !is_copied(source, home)? {
            source.vault.write(home, || {
                source
                    .documents
                    .iter()
                    .try_for_each(|(name, text)| commons.write_text(name, text))?;
                audit::copy(&home.without_database().commons(), database)?;
                hooks::point("migrate.copied")?;
                if documents(&commons)? != source.documents || chain(&commons)? != source.audit {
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
        Error::new(Code::NotConfigured, "There is no database to copy the home to.", hint)
    })
}

/// Gives `work` the folder's state, with every commit to the folder or the database excluded.
fn under_locks<T>(home: &Home, work: impl FnOnce(&State) -> Result<T>) -> Result<T> {
    let folder = home.without_database();
    if !folder.root().is_dir() {
        let message = format!("There is no home at {}.", folder.root().display());
        return Err(Error::new(Code::NotFound, message, "Name the one to copy with --home."));
    }
    Gate::new(folder.commons()).commit(|_| {
        let source = State::read(&folder)?;
        Gate::new(home.commons()).commit(|_| work(&source))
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
        let commons = home.commons();
        Ok(Self {
            documents: documents(&commons)?,
            vault: Tables::read(home)?,
            audit: chain(&commons)?,
        })
    }

    fn is_empty(&self) -> bool {
        self.documents.is_empty() && self.vault.rows() == 0 && self.audit.0 == 0
    }
}

fn documents(commons: &IdentityDir) -> Result<BTreeMap<String, String>> {
    let mut names = commons.list(APPROVALS_FOLDER)?;
    names.extend(commons.key_files());
    names.extend([KEYS_FILE, FREEZE_FILE, LEAVE_FILE, SIGNED_SETTINGS_FILE].map(str::to_owned));
    let mut documents = BTreeMap::new();
    for name in names {
        documents.extend(commons.read_text(&name)?.map(|text| (name, text)));
    }
    Ok(documents)
}

fn chain(commons: &IdentityDir) -> Result<(u64, String)> {
    let Verification { entries, head, problem, .. } = audit::verify(commons, None)?;
    match problem {
        Some(problem) if !audit::recent(commons, 1)?.is_empty() => Err(Error::corrupt(
            problem,
            format!(
                "Restore it from a copy, or move {AUDIT_FILE} and audit.mark away to start a new chain."
            ),
        )),
        _ => Ok((entries, head)),
    }
}
