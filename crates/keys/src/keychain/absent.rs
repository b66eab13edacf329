//! Replaces the keychain in a build without the `keychain` feature.

use sovr_core::{Code, Error, Result, Scope};

use crate::Passphrase;

/// The kind of an error from the keychain itself, which this build never has.
#[derive(PartialEq)]
pub struct Failed;

/// Not `NotConfigured`, which callers take to mean that a passphrase was merely not given.
pub fn look_up(_: &Scope) -> Result<Passphrase> {
    Err(Error { code: Code::Unavailable, ..Error::missing_feature("keychain", "keychain custody") })
}

pub fn provision(scope: &Scope) -> Result<Passphrase> {
    let hint = "Use human or env custody, or install the default build.".to_owned();
    look_up(scope).map_err(|error| Error { hint, ..error })
}
