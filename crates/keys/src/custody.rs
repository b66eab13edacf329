use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sovr_core::text::quoted;
use sovr_core::{Address, Code, Error, Result};

use crate::Passphrase;

/// The variable that serves every identity without one of its own.
pub const PASSPHRASE_VAR: &str = "SOVR_PASSPHRASE";

/// Who holds a keystore's passphrase.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Custody {
    Human,
    Keychain,
    Env,
}

impl Custody {
    /// Fetches the passphrase without asking anyone. This may block.
    pub fn passphrase(self, address: &Address) -> Result<Passphrase> {
        match self {
            Self::Keychain => keychain::look_up(address),
            Self::Env => Passphrase::from_env(address).ok_or_else(|| {
                Error::new(
                    Code::NotConfigured,
                    format!(
                        "Custody is env, but neither {} nor {PASSPHRASE_VAR} is set.",
                        passphrase_var(address)
                    ),
                    format!("The owner sets {PASSPHRASE_VAR} in this program's environment."),
                )
            }),
            Self::Human => Err(Error::new(
                Code::Locked,
                format!("The owner holds the passphrase of {address}."),
                format!(
                    "Ask the owner to run `sovr unlock {address}` in a terminal. Do not ask for \
                     the passphrase."
                ),
            )),
        }
    }
}

impl Passphrase {
    /// From the identity's own variable, or else the shared one.
    pub fn from_env(address: &Address) -> Option<Self> {
        [passphrase_var(address).as_str(), PASSPHRASE_VAR]
            .into_iter()
            .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
            .map(Self::from)
    }
}

/// The variable that holds this identity's passphrase alone.
pub fn passphrase_var(address: &Address) -> String {
    let text = address.as_str();
    format!("{PASSPHRASE_VAR}_{}", text[text.len() - 8..].to_uppercase())
}

/// The operating system's keychain. Every call blocks.
pub mod keychain {
    use keyring::Entry;

    use super::{Address, Error, Passphrase, Result};

    const SERVICE: &str = "sovr-mcp";

    /// Any failure is an error: "missing" cannot be told from "locked" on every system.
    pub fn look_up(address: &Address) -> Result<Passphrase> {
        with_entry(address, "read", Entry::get_password).map(Passphrase::from)
    }

    /// The passphrase under which to seal a new keystore, read back from the keychain. One that is
    /// already there is kept, because another home may depend on it.
    pub fn provision(address: &Address) -> Result<Passphrase> {
        let fresh = Passphrase::generate()?;
        with_entry(address, "store", |entry| match entry.get_password() {
            Err(keyring::Error::NoEntry) => entry.set_password(fresh.expose()),
            found => found.map(|existing| drop(Passphrase::from(existing))),
        })?;
        look_up(address)
    }

    fn with_entry<T>(
        address: &Address,
        verb: &str,
        act: impl FnOnce(&Entry) -> keyring::Result<T>,
    ) -> Result<T> {
        Entry::new(SERVICE, address.as_str()).and_then(|entry| act(&entry)).map_err(|cause| {
            let cause = Entry::store_status().as_ref().err().unwrap_or(&cause);
            let hint = if matches!(cause, keyring::Error::NoEntry) {
                "Unlock the keychain and start sovr again. If the item is gone, the owner can run \
                 `sovr restore` with the recovery words."
            } else {
                "Unlock the keychain (Linux needs a Secret Service on D-Bus) and start sovr \
                 again, or use human or env custody."
            };
            Error::unavailable(
                format!("The OS keychain could not {verb} the passphrase of {address}: {cause}."),
                hint,
            )
        })
    }
}

impl FromStr for Custody {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "human" => Ok(Self::Human),
            "keychain" => Ok(Self::Keychain),
            "env" => Ok(Self::Env),
            _ => Err(Error::invalid(
                format!("{} is not a kind of custody.", quoted(text)),
                "Use human, keychain or env.",
            )),
        }
    }
}

impl fmt::Display for Custody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Human => "human",
            Self::Keychain => "keychain",
            Self::Env => "env",
        })
    }
}
