//! The folder of an identity or of the home, with its profile and keystore.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sovr_core::text::printable;
use sovr_core::{Address, Error, Result, Scope};
use sovr_keys::{Custody, Keystore, OwnerPublicKey, Passphrase, Phrase, Zeroizing};

use crate::{Home, files};

const KEYSTORE: &str = "keystore.json";
const PROFILE: &str = "identity.json";
const RESTORE: &str = "The owner can run `sovr restore` with the recovery words.";
const RESTORE_VAULT: &str = "The vault has no recovery words. The owner can put `vault/` back from a \
                             copy, or move it away and add the secrets again.";

/// A scope's folder. The home's is its root, which has a ledger, an audit log, approvals and a
/// freeze of the same form as an identity's, and whose keystore is the vault's.
#[derive(Debug, Clone)]
pub struct ScopeDir {
    pub(crate) home: Home,
    pub(crate) scope: Scope,
    pub(crate) path: PathBuf,
}

/// A [`ScopeDir`] that is known to be an identity's.
#[derive(Debug, Clone, derive_more::Deref, derive_more::Into)]
pub struct IdentityDir(#[deref] ScopeDir, #[into(skip)] Address);

/// `identity.json`, which holds no secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Profile {
    pub name: String,
    pub custody: Custody,
    pub auto_unlock: bool,
    pub created_at: i64,
    /// Whether the owner has seen the recovery words.
    #[serde(default)]
    pub backed_up: bool,
    /// Whether it came from existing words, whose other addresses may hold coins.
    #[serde(default)]
    pub restored: bool,
    /// Whether the current passphrase has been a tool's argument.
    #[serde(default)]
    pub passphrase_seen_by_model: bool,
}

impl IdentityDir {
    pub(crate) fn new(home: Home, address: Address, path: PathBuf) -> Self {
        Self(ScopeDir { home, scope: Scope::Identity(address.clone()), path }, address)
    }

    pub fn address(&self) -> &Address {
        &self.1
    }

    pub fn answers_to(&self, selector: &str) -> bool {
        let selector = selector.trim().to_lowercase();
        // Otherwise an identity could be named after another one's address, and be chosen for it.
        if selector.starts_with("secret1") {
            return selector == self.address().as_str();
        }
        self.profile().is_ok_and(|profile| profile.name.to_lowercase() == selector)
    }
}

impl ScopeDir {
    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn is_home(&self) -> bool {
        self.scope == Scope::Home
    }

    /// The address or `@home`, as commands take it.
    pub fn selector(&self) -> &str {
        self.scope.name()
    }

    /// The name and address, for people.
    pub fn label(&self) -> String {
        match self.profile() {
            Ok(profile) if !self.is_home() => {
                format!("{} ({})", printable(&profile.name, 64), self.scope)
            }
            _ => self.selector().to_owned(),
        }
    }

    pub fn profile(&self) -> Result<Profile> {
        let (name, repair) = (self.key_file(PROFILE), self.repair());
        self.read_json(&name, repair)?
            .ok_or_else(|| Error::corrupt(format!("{} is missing.", self.place(&name)), repair))
    }

    pub fn write_profile(&self, profile: &Profile) -> Result<()> {
        self.write_json(&self.key_file(PROFILE), profile)
    }

    /// Decrypts the words. This takes a fraction of a second and 128 MiB.
    pub fn open_keystore(&self, passphrase: &Passphrase) -> Result<Phrase> {
        Ok(self.open_keystore_and_binding(passphrase)?.0)
    }

    /// Also says whether the keystore is bound to the owner key. One that is bound to another fails.
    pub fn open_keystore_and_binding(&self, passphrase: &Passphrase) -> Result<(Phrase, bool)> {
        let (name, repair) = (self.key_file(KEYSTORE), self.repair());
        let keystore: Keystore = self.read_json(&name, repair)?.ok_or_else(|| {
            Error::not_found(format!("{} is missing or wiped.", self.place(&name)), repair)
        })?;
        let words = keystore.open(self.selector(), passphrase).map_err(|error| {
            if self.is_home() {
                let hint = format!("The owner can try again in a terminal. {repair}");
                Error { hint, ..error }
            } else {
                error
            }
        })?;
        let mut lines = str::from_utf8(&words).map_err(Error::internal)?.lines();
        let (phrase, owner) = (Phrase::parse(lines.next().unwrap_or_default())?, lines.next());
        if let Some(owner) = owner {
            let owner = OwnerPublicKey::parse(owner);
            self.home.expect_owner(owner.ok_or_else(|| Error::internal("a bad owner key"))?)?;
        }
        Ok((phrase, owner.is_some()))
    }

    /// The owner key's public half goes in beside the words, where it cannot be swapped.
    pub fn write_keystore(&self, phrase: &Phrase, passphrase: &Passphrase) -> Result<()> {
        let owner = self.home.owner()?.map(|owner| format!("\n{owner}")).unwrap_or_default();
        let words = Zeroizing::new([phrase.expose().as_str(), &owner].concat());
        let keystore = Keystore::seal(words.as_bytes(), self.selector(), passphrase)?;
        self.write_json(&self.key_file(KEYSTORE), &keystore)
    }

    pub fn has_keystore(&self) -> Result<bool> {
        self.has(&self.key_file(KEYSTORE))
    }

    /// The names of the keystore and the profile.
    pub fn key_files(&self) -> [String; 2] {
        [KEYSTORE, PROFILE].map(|name| self.key_file(name))
    }

    /// Deletes the keystore. Only the recovery words can bring the identity back.
    pub fn wipe_keystore(&self) -> Result<bool> {
        files::remove(&self.file(KEYSTORE))
    }

    /// The home's keystore is the vault's, and lies in its folder.
    fn key_file(&self, name: &str) -> String {
        if self.is_home() { format!("vault/{name}") } else { name.to_owned() }
    }

    fn repair(&self) -> &'static str {
        if self.is_home() { RESTORE_VAULT } else { RESTORE }
    }
}
