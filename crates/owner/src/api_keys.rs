//! Adding and revoking the API keys of `sovr serve`. The home keeps only their digests.

use sovr_agent::access::{ApiKey, Grant, KEYS_CACHED_FOR, KEYS_FILE, KeySet, digest};
use sovr_core::text::quoted;
use sovr_core::{Code, Error, Result};
use sovr_home::{Home, clock, files};
use sovr_keys::{OwnerKey, Zeroizing};

use crate::Authority;

const PREFIX: &str = "sovr_";
/// With revoked ones, which are forgotten oldest first. This keeps the store within a file's limit.
const MAX_KEYS: usize = 1000;

/// Gives the secret, which nothing can show again.
pub fn add(home: &Home, grant: Grant, authority: &Authority) -> Result<Zeroizing<String>> {
    let secret = Zeroizing::new(format!("{PREFIX}{}", hex::encode(sovr_keys::random::<32>()?)));
    change(home, |set| {
        if set.live().any(|key| key.grant.id == grant.id) {
            let message = format!("There is already a key {}.", grant.id);
            return Err(Error::invalid(message, "Choose another name, or revoke that one."));
        }
        set.keys.retain(|key| key.grant.id != grant.id);
        if set.keys.len() >= MAX_KEYS {
            let revoked = set.keys.iter().position(|key| key.revoked_at.is_some());
            set.keys.remove(revoked.ok_or_else(|| {
                Error::invalid(format!("A home holds at most {MAX_KEYS} keys."), "Revoke one.")
            })?);
        }
        let mut key = ApiKey { grant, sha256: digest(&secret), revoked_at: None, signature: None };
        authority.key(home)?.into_iter().try_for_each(|owner| key.sign(owner))?;
        set.keys.push(key);
        Ok(())
    })?;
    Ok(secret)
}

/// Turns keys on, even if there is none.
pub(crate) fn require(home: &Home) -> Result<()> {
    if KeySet::stored(home)?.is_some() {
        return Ok(());
    }
    change(home, |_| Ok(()))
}

/// For a new owner key. Gives their names.
pub(crate) fn sign_all(home: &Home, owner: &OwnerKey) -> Result<Vec<String>> {
    let mut names = Vec::new();
    if KeySet::stored(home)?.is_some() {
        change(home, |set| {
            set.keys.iter_mut().filter(|key| key.revoked_at.is_none()).try_for_each(|key| {
                names.push(key.grant.id.clone());
                key.sign(owner)
            })
        })?;
    }
    Ok(names)
}

pub fn list(home: &Home) -> Result<Vec<ApiKey>> {
    Ok(KeySet::stored(home)?.unwrap_or_default().keys)
}

pub fn revoke(home: &Home, id: &str) -> Result<()> {
    change(home, |set| {
        let key = set.keys.iter_mut().find(|key| key.grant.id == id).ok_or_else(|| {
            let hint = "See `sovr key list`. A key from a keys file ends when you delete it there.";
            Error::new(Code::NotFound, format!("There is no key {}.", quoted(id)), hint)
        })?;
        key.revoked_at.get_or_insert(clock::now().wall);
        key.signature = None;
        Ok(())
    })
}

fn change(home: &Home, edit: impl FnOnce(&mut KeySet) -> Result<()>) -> Result<()> {
    let commons = home.commons();
    files::create_dir(home.root())?;
    commons.locked("api-keys.lock", || {
        let mut set = KeySet::stored(home)?.unwrap_or_default();
        edit(&mut set)?;
        commons.write_json(KEYS_FILE, &set)
    })?;
    if home.database().is_some() {
        // So that the change holds at every replica once this returns.
        std::thread::sleep(KEYS_CACHED_FOR);
    }
    Ok(())
}
