//! The owner's side of the vault: opening it, filling it, and saying who may use what.

pub mod dotenv;
pub mod exec;
pub mod grants;
pub mod imported;
pub mod items;
mod program;
pub mod proposals;
pub mod services;

use sovr_agent::VaultHandle;
use sovr_agent::identity::sealing_passphrase;
use sovr_core::{Code, Error, Result};
use sovr_gate::Freeze;
use sovr_gate::audit::AUDIT_FILE;
use sovr_home::Home;
use sovr_keys::{Custody, Keys, PASSPHRASE_VAR};
pub use sovr_secrets::{ItemKind, OwnerVault, Stored, Target, UrlSpec, VaultAdmin};

use crate::custody::{self, Prompt};

/// Opens the vault, and asks for its passphrase if nothing else supplies it.
pub fn open(home: &Home, prompt: &dyn Prompt) -> Result<VaultAdmin> {
    VaultHandle::custody(home)?;
    Ok(VaultAdmin::new(home, Keys::derive(&custody::open(&home.dir(), prompt)?.phrase)?))
}

/// `None` if there is no vault yet.
pub fn open_existing(home: &Home, prompt: &dyn Prompt) -> Result<Option<VaultAdmin>> {
    match VaultHandle::custody(home) {
        Err(error) if error.code == Code::NotConfigured => Ok(None),
        _ => open(home, prompt).map(Some),
    }
}

pub fn open_or_create(home: &Home, prompt: &dyn Prompt) -> Result<VaultAdmin> {
    open_existing(home, prompt)?.map_or_else(|| create(home, usual_custody(home)?, prompt), Ok)
}

/// A new vault takes the custody of the home's first identity.
pub fn usual_custody(home: &Home) -> Result<Custody> {
    let profiles = home.identities()?.into_iter().filter_map(|dir| dir.profile().ok());
    Ok(match profiles.min_by_key(|profile| profile.created_at) {
        // Replicas share no keychain.
        _ if home.database().is_some() && custody::passphrase_is_set() => Custody::Env,
        Some(first) => first.custody,
        None if custody::passphrase_is_set() => Custody::Env,
        None => Custody::Human,
    })
}

pub fn create(home: &Home, custody: Custody, prompt: &dyn Prompt) -> Result<VaultAdmin> {
    if custody == Custody::Env && !custody::passphrase_is_set() {
        return Err(Error::not_configured(
            format!("A vault here takes env custody, but {PASSPHRASE_VAR} is not set."),
            "Set it to what the server gets, and run this again.",
        ));
    }
    let typed = (custody == Custody::Human).then(|| prompt.new_vault_passphrase()).transpose()?;
    let passphrase = sealing_passphrase(custody, home.dir().scope(), typed)?;
    custody::ensure_not_owners(home, Some(&passphrase).filter(|_| custody == Custody::Env))?;
    VaultHandle::create(home, custody, &passphrase)
}

/// Whether there is anything to say about `@home`.
pub fn home_is_in_use(home: &Home) -> bool {
    let home_dir = home.dir();
    home.database().is_some()
        || ["vault", AUDIT_FILE].iter().any(|name| home_dir.file(name).exists())
        || Freeze::read(&home_dir).is_some()
}

/// The freeze, if any, that keeps this identity or agent from every secret.
pub fn freeze_on(home: &Home, who: &str) -> Option<Error> {
    let identity = who.parse().ok().map(|address| home.identity(&address));
    identity.as_deref().into_iter().chain([&home.dir()]).try_for_each(Freeze::ensure_none).err()
}
