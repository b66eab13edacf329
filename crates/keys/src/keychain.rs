//! The operating system's keychain. Every call blocks.

use keyring::Entry;
use sovr_core::{Address, Error, Result, Scope};

use crate::Passphrase;

const SERVICE: &str = "sovr-mcp";

/// The kind of an error from the keychain itself.
#[derive(PartialEq)]
pub struct Failed;

/// Any failure is an error: "missing" cannot be told from "locked" on every system.
pub fn look_up(scope: &Scope) -> Result<Passphrase> {
    with_entry(scope, "read", Entry::get_password).map(Passphrase::from)
}

/// The passphrase under which to seal a new keystore, read back from the keychain. One that is
/// already there is kept, because another home may depend on it.
pub fn provision(scope: &Scope) -> Result<Passphrase> {
    let fresh = Passphrase::generate()?;
    with_entry(scope, "store", |entry| match entry.get_password() {
        Err(keyring::Error::NoEntry) => entry.set_password(fresh.expose()),
        found => found.map(|existing| drop(Passphrase::from(existing))),
    })?;
    look_up(scope)
}

fn with_entry<T>(
    scope: &Scope,
    verb: &str,
    act: impl FnOnce(&Entry) -> keyring::Result<T>,
) -> Result<T> {
    Entry::new(SERVICE, Address::from(scope.clone()).as_str())
        .and_then(|entry| act(&entry))
        .map_err(|cause| {
            let cause = Entry::store_status().as_ref().err().unwrap_or(&cause);
            let hint = if matches!(cause, keyring::Error::NoEntry) {
                "Unlock the keychain and start sovr again. If the item is gone, the owner can run \
             `sovr restore` with the recovery words."
            } else {
                "Unlock the keychain (Linux needs a Secret Service on D-Bus) and start sovr \
             again, or use human or env custody."
            };
            let message =
                format!("The OS keychain could not {verb} the passphrase of {scope}: {cause}.");
            Error::unavailable(message, hint).with_kind(Failed)
        })
}
