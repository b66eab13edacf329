//! Adding and revoking the API keys of `sovr serve`. The home keeps only their digests.

use sovr_agent::api_key_store::{ApiKeyStore, KEYS_FILE};
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_home::{Authority, Home, clock, files};
use sovr_keys::{OwnerKey, Zeroizing};
use sovr_server::api_keys::{ApiKey, KEYS_CACHED_FOR, KeySet, Rights, SIGNED_AS, digest};

const PREFIX: &str = "sovr_";
/// With revoked ones, which are forgotten oldest first. This keeps the store within a file's limit.
const MAX_KEYS: usize = 1000;

/// Gives the secret, which nothing can show again.
pub fn add(home: &Home, rights: Rights, authority: &Authority) -> Result<Zeroizing<String>> {
    let secret = Zeroizing::new(format!("{PREFIX}{}", hex::encode(sovr_keys::random::<32>()?)));
    change(home, |set| {
        if set.live().any(|key| key.rights.id == rights.id) {
            let message = format!("There is already a key {}.", rights.id);
            return Err(Error::invalid(message, "Choose another name, or revoke that one."));
        }
        set.keys.retain(|key| key.rights.id != rights.id);
        if set.keys.len() >= MAX_KEYS {
            let revoked = set.keys.iter().position(|key| key.revoked_at.is_some());
            set.keys.remove(revoked.ok_or_else(|| {
                Error::invalid(format!("A home holds at most {MAX_KEYS} keys."), "Revoke one.")
            })?);
        }
        let mut key = ApiKey { rights, sha256: digest(&secret), revoked_at: None, signature: None };
        authority.key(home)?.into_iter().try_for_each(|owner| sign(&mut key, owner))?;
        set.keys.push(key);
        Ok(())
    })?;
    Ok(secret)
}

/// Makes `sovr serve` require a key from every caller, even if no API key exists yet.
pub(crate) fn require(home: &Home) -> Result<()> {
    if stored(home)?.is_some() {
        return Ok(());
    }
    change(home, |_| Ok(()))
}

/// Signs the live keys with a new owner key, and returns their names.
pub(crate) fn sign_all(home: &Home, owner: &OwnerKey) -> Result<Vec<String>> {
    let mut names = Vec::new();
    if stored(home)?.is_some() {
        change(home, |set| {
            set.keys.iter_mut().filter(|key| key.revoked_at.is_none()).try_for_each(|key| {
                names.push(key.rights.id.clone());
                sign(key, owner)
            })
        })?;
    }
    Ok(names)
}

/// `None` if the home has never had a key.
pub fn stored(home: &Home) -> Result<Option<KeySet>> {
    ApiKeyStore::new(home).read()
}

pub fn revoke(home: &Home, id: &str) -> Result<()> {
    change(home, |set| {
        let key = set.keys.iter_mut().find(|key| key.rights.id == id).ok_or_else(|| {
            let hint = "See `sovr key list`. A key from a keys file ends when you delete it there.";
            Error::not_found(format!("There is no key {}.", quoted(id)), hint)
        })?;
        key.revoked_at.get_or_insert(clock::now().wall);
        key.signature = None;
        Ok(())
    })
}

fn sign(key: &mut ApiKey, owner: &OwnerKey) -> Result<()> {
    key.signature = Some(owner.sign(SIGNED_AS, &key.claims())?);
    Ok(())
}

fn change(home: &Home, edit: impl FnOnce(&mut KeySet) -> Result<()>) -> Result<()> {
    let home_dir = home.dir();
    files::create_dir(home.root())?;
    home_dir.locked("api-keys.lock", || {
        let mut set = stored(home)?.unwrap_or_default();
        edit(&mut set)?;
        home_dir.write_json(KEYS_FILE, &set)
    })?;
    if home.database().is_some() {
        // So that the change holds at every replica once this returns.
        std::thread::sleep(KEYS_CACHED_FOR);
    }
    Ok(())
}
