//! The owner's side of the vault: opening it, filling it, and saying who may use what.

pub mod dotenv;
pub mod grants;
pub mod items;
mod program;

use serde::Serialize;
use sovr_agent::Keeper;
use sovr_agent::identity::sealing_passphrase;
use sovr_core::{Code, Error, Result};
use sovr_gate::Freeze;
use sovr_gate::audit::AUDIT_FILE;
use sovr_home::{COMMONS, Home};
use sovr_keys::{Custody, Keys, PASSPHRASE_VAR};
pub use sovr_secrets::{ItemKind, Stored, Target, Vault};

use crate::Authority;
use crate::approvals::{self, Request};
use crate::custody::{self, Prompt};

/// What belongs to no identity, at a glance. What cannot be read is a warning.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HomeOverview {
    pub frozen: Option<Freeze>,
    /// Missing without a vault.
    pub custody: Option<Custody>,
    /// Missing when the vault does not open without asking.
    pub secrets: Option<usize>,
    pub pending_approvals: Vec<Request>,
    pub warnings: Vec<String>,
}

/// Opens the vault, and asks for its passphrase if nothing else supplies it.
pub fn open(home: &Home, prompt: &dyn Prompt) -> Result<Vault> {
    Keeper::custody(home)?;
    Ok(Vault::new(home, Keys::derive(&custody::open(&home.commons(), prompt)?.phrase)?))
}

/// For showing or granting a secret. Its records are sealed, so they need no signature: whoever
/// could forge one could read the secret too.
pub fn open_as_owner(home: &Home, prompt: &dyn Prompt) -> Result<Vault> {
    let vault = open(home, prompt)?;
    Authority::require(home, prompt).map(|_| vault)
}

/// `None` if there is no vault yet.
pub fn open_existing(home: &Home, prompt: &dyn Prompt) -> Result<Option<Vault>> {
    match Keeper::custody(home) {
        Err(error) if error.code == Code::NotConfigured => Ok(None),
        _ => open(home, prompt).map(Some),
    }
}

/// A new vault takes the custody of the home's first identity.
pub fn open_or_create(home: &Home, prompt: &dyn Prompt) -> Result<Vault> {
    if let Some(vault) = open_existing(home, prompt)? {
        return Ok(vault);
    }
    let profiles = home.identities()?.into_iter().filter_map(|dir| dir.profile().ok());
    let custody = match profiles.min_by_key(|profile| profile.created_at) {
        // Replicas share no keychain.
        _ if home.database().is_some() && custody::passphrase_is_set() => Custody::Env,
        Some(first) => first.custody,
        None if custody::passphrase_is_set() => Custody::Env,
        None => Custody::Human,
    };
    if custody == Custody::Env && !custody::passphrase_is_set() {
        return Err(Error::new(
            Code::NotConfigured,
            format!("A vault here takes env custody, but {PASSPHRASE_VAR} is not set."),
            "Set it to what the server gets, and run this again.",
        ));
    }
    let typed = (custody == Custody::Human).then(|| prompt.new_vault_passphrase()).transpose()?;
    Keeper::create(home, custody, &sealing_passphrase(custody, home.commons().address(), typed)?)
}

/// Whether there is anything to say about `@home`.
pub fn home_is_in_use(home: &Home) -> bool {
    let commons = home.commons();
    home.database().is_some()
        || ["vault", AUDIT_FILE].iter().any(|name| commons.file(name).exists())
        || Freeze::read(&commons).is_some()
}

/// The freeze, if any, that keeps this identity or agent from every secret.
pub fn freeze_on(home: &Home, who: &str) -> Option<Error> {
    let identity = who.parse().ok().map(|address| home.identity(&address));
    identity.iter().chain([&home.commons()]).try_for_each(Freeze::ensure_none).err()
}

impl HomeOverview {
    /// Never prompts. Opening the keystore blocks for a fraction of a second. It fails only for a
    /// database that cannot be asked, of which nothing is known.
    pub fn read(home: &Home) -> Result<Self> {
        let (commons, mut warnings) = (home.commons(), Vec::new());
        let frozen = Freeze::find(&commons)?;
        let mut warn = |error: Error| {
            if !matches!(error.code, Code::NotConfigured | Code::Locked) {
                warnings.push(error.to_string());
            }
        };
        let custody = Keeper::custody(home).map_err(&mut warn).ok();
        let count = || {
            let keys = Keys::derive(&custody::open_unattended(&commons)?.phrase)?;
            Ok(Vault::new(home, keys).items()?.len())
        };
        let secrets = custody.and_then(|_| count().map_err(&mut warn).ok());
        let pending_approvals = approvals::pending(&commons).map_err(&mut warn).unwrap_or_default();
        if custody == Some(Custody::Env) && secrets.is_none() {
            warnings.push(format!("{PASSPHRASE_VAR}, as set here, does not open {COMMONS}."));
        }
        Ok(Self { frozen, custody, secrets, pending_approvals, warnings })
    }
}
