//! Obtaining a keystore's passphrase, and changing it.

use serde::Serialize;
use sovr_agent::VaultHandle;
use sovr_core::{Code, Error, Result};
use sovr_gate::Gate;
use sovr_gate::audit::Event;
use sovr_home::{Authority, Home, Profile, ScopeDir, hooks};
use sovr_keys::{
    Custody, PASSPHRASE_VAR, Passphrase, Phrase, keychain, passphrase_from, passphrase_from_env,
};

/// How the owner is asked for a passphrase. No lock is held meanwhile.
pub trait Prompt {
    fn current_passphrase(&self, dir: &ScopeDir) -> Result<Passphrase>;
    fn new_passphrase(&self) -> Result<Passphrase>;
    /// For a vault that a command creates as a side effect, so that the owner can be told why.
    fn new_vault_passphrase(&self) -> Result<Passphrase> {
        self.new_passphrase()
    }
    fn owner_passphrase(&self) -> Result<Passphrase>;
    /// Call it after opening any keystore that the command needs: a keystore names the owner key,
    /// even if that key's file has been hidden.
    fn authority(&self, home: &Home) -> Result<Authority> {
        let known = self.known_passphrase().and_then(|it| Authority::new(home, || Ok(it)).ok());
        known.map_or_else(|| Authority::new(home, || self.owner_passphrase()), Ok)
    }
    /// The last one that this command was given. By default one opens everything, so it is tried
    /// before the owner is asked for another.
    fn known_passphrase(&self) -> Option<Passphrase> {
        None
    }
    /// For a home that has an owner key.
    fn checked_owner_passphrase(&self, home: &Home) -> Result<Passphrase> {
        match self.known_passphrase() {
            Some(known) if home.is_owner_passphrase(&known)? => Ok(known),
            _ => {
                let typed = self.owner_passphrase()?;
                home.open_owner_key(|| Ok(typed.clone())).map(|_| typed)
            }
        }
    }
    fn new_owner_passphrase(&self) -> Result<Passphrase> {
        self.new_passphrase()
    }
    /// With `owners_alone`, it must not be taken from a variable that servers are also given.
    fn archive_passphrase(&self, _is_new: bool, _owners_alone: bool) -> Result<Passphrase> {
        self.new_passphrase()
    }
}

/// A keystore's words, and the passphrase that opened it.
pub struct Opened {
    pub phrase: Phrase,
    pub passphrase: Passphrase,
    /// Whether it came from the environment or the keychain, and not from the owner.
    pub is_unattended: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PassphraseChange {
    /// Or `@home`.
    pub address: String,
    pub custody: Custody,
    pub auto_unlock: bool,
    pub passphrase_changed: bool,
}

/// Opens the keystore with a passphrase from the environment or the identity's custody.
pub fn open_unattended(dir: &ScopeDir) -> Result<Opened> {
    let scope = dir.scope();
    let held = passphrase_from(dir.profile()?.custody, scope).and_then(|held| try_open(dir, held));
    held.or_else(|refusal| match passphrase_from_env(scope) {
        Some(passphrase) => try_open(dir, passphrase),
        None => Err(refusal),
    })
    .map(|opened| Opened { is_unattended: true, ..opened })
}

/// Opens the keystore, and asks if nothing else does. An interrupted [`change_passphrase`] can leave
/// a keystore that its custody cannot open, and asking recovers from that.
pub fn open(dir: &ScopeDir, prompt: &dyn Prompt) -> Result<Opened> {
    require_keystore(dir)?;
    match open_unattended(dir) {
        Err(error) if error.code == Code::Corrupt => Err(error),
        Err(_) if let Some(Ok(opened)) = prompt.known_passphrase().map(|it| try_open(dir, it)) => {
            Ok(opened)
        }
        Err(error) if passphrase_is_set() => {
            let hint = format!("{} To be asked for it, unset {PASSPHRASE_VAR}.", error.hint);
            Err(Error { hint, ..error })
        }
        Err(error) => {
            if dir.profile()?.custody == Custody::Keychain {
                tracing::warn!("{}", error.message);
            }
            try_open(dir, prompt.current_passphrase(dir)?)
        }
        opened => opened,
    }
}

/// Seals the words under a new passphrase, in the same custody or another.
pub fn change_passphrase(
    dir: &ScopeDir,
    custody: Option<Custody>,
    prompt: &dyn Prompt,
) -> Result<PassphraseChange> {
    let opened = open(dir, prompt)?;
    prompt.authority(dir.home())?;
    let custody = custody.unwrap_or(dir.profile()?.custody);
    // An entry that the keychain already has is never removed: another home may depend on it.
    let new = match custody {
        Custody::Keychain => keychain::provision(dir.scope())?,
        Custody::Human | Custody::Env => prompt.new_passphrase()?,
    };
    if custody == Custody::Env {
        ensure_not_owners(dir.home(), Some(&new))?;
    }
    reseal(dir, &opened, custody, &new)
}

/// For a passphrase that servers get in their environment.
pub(crate) fn ensure_not_owners(home: &Home, passphrase: Option<&Passphrase>) -> Result<()> {
    if passphrase.map(|it| home.is_owner_passphrase(it)).transpose()? == Some(true) {
        let message = "That is the owner's passphrase, which no server may be given.";
        return Err(Error::invalid(message, "Choose another for env custody."));
    }
    Ok(())
}

pub(crate) fn reseal(
    dir: &ScopeDir,
    opened: &Opened,
    custody: Custody,
    new: &Passphrase,
) -> Result<PassphraseChange> {
    let passphrase_changed = new.expose() != opened.passphrase.expose();
    Gate::new(dir.clone()).commit(|commit| {
        // The keystore may have been wiped during the prompts, and must not be written back.
        require_keystore(dir)?;
        let before = dir.profile()?;
        let mut profile = in_custody(before.clone(), custody);
        let event = Event::new("owner.passwd").with("from", before.custody.to_string());
        commit.audit(event.with("to", custody.to_string()).with("changed", passphrase_changed))?;
        // At every moment the keystore opens with something that the owner knows, or that the
        // profile leads to. The owner never learns a keychain's passphrase, so the profile points
        // there first.
        if custody == Custody::Keychain {
            dir.write_profile(&profile)?;
        }
        hooks::point("passwd.before_keystore")?;
        dir.write_keystore(&opened.phrase, new)?;
        hooks::point("passwd.after_keystore")?;
        profile.passphrase_seen_by_model &= !passphrase_changed;
        dir.write_profile(&profile)?;
        let (address, auto_unlock) = (dir.selector().to_owned(), profile.auto_unlock);
        Ok(PassphraseChange { address, custody, auto_unlock, passphrase_changed })
    })
}

pub fn passphrase_is_set() -> bool {
    std::env::var_os(PASSPHRASE_VAR).is_some_and(|value| !value.is_empty())
}

/// Moving to a custody that can unlock by itself turns that on, as `sovr init` does.
pub(crate) fn in_custody(profile: Profile, custody: Custody) -> Profile {
    if profile.custody == custody {
        return profile;
    }
    Profile { custody, auto_unlock: custody != Custody::Human, ..profile }
}

fn try_open(dir: &ScopeDir, passphrase: Passphrase) -> Result<Opened> {
    let (phrase, is_bound) = dir.open_keystore_and_binding(&passphrase)?;
    // It was made while the owner key's file was away, or `sovr owner init` was cut short.
    if !is_bound && dir.home().owner()?.is_some() {
        bind(dir, &passphrase)?;
    }
    Ok(Opened { phrase, passphrase, is_unattended: false })
}

/// Seals the owner key's public half into a keystore.
pub(crate) fn bind(dir: &ScopeDir, passphrase: &Passphrase) -> Result<()> {
    Gate::new(dir.clone())
        .commit(|_| dir.write_keystore(&dir.open_keystore(passphrase)?, passphrase))
}

pub(crate) fn require_keystore(dir: &ScopeDir) -> Result<()> {
    if dir.has_keystore()? {
        return Ok(());
    }
    if dir.is_home() {
        return VaultHandle::custody(dir.home()).map(drop);
    }
    Err(Error::not_found(
        format!("The keystore of {} is missing or wiped.", dir.label()),
        "Run `sovr restore` with the recovery words.",
    ))
}
