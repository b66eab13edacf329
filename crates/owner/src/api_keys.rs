//! Adding and revoking the API keys of `sovr serve`. The home keeps only their digests.

use sovr_agent::access::{ApiKey, Grant, KEYS_CACHED_FOR, KEYS_FILE, KeySet, digest};
use sovr_core::text::quoted;
use sovr_core::{Code, Error, Result};
use sovr_home::{Home, clock, files};
use sovr_keys::Zeroizing;

const PREFIX: &str = "sovr_";
/// With revoked ones, which are forgotten oldest first. This keeps the store within a file's limit.
const MAX_KEYS: usize = 1000;

/// Gives the secret, which nothing can show again.
pub fn add(home: &Home, grant: Grant) -> Result<Zeroizing<String>> {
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
        set.keys.push(ApiKey { grant, sha256: digest(&secret), revoked_at: None });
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
