use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sovr_core::text::quoted;
use sovr_core::{Address, Code, Error, Result, Scope};

use crate::{Passphrase, keychain};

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

/// Fetches the passphrase without asking anyone. This may block. It is no method of [`Custody`],
/// because the server can name that type and must not be able to call this.
pub fn passphrase_from(custody: Custody, scope: &Scope) -> Result<Passphrase> {
    match custody {
        Custody::Keychain => keychain::look_up(scope),
        Custody::Env => passphrase_from_env(scope).ok_or_else(|| {
            Error::not_configured(
                format!(
                    "Custody is env, but neither {} nor {PASSPHRASE_VAR} is set.",
                    passphrase_var(scope)
                ),
                format!("The owner sets {PASSPHRASE_VAR} in this program's environment."),
            )
        }),
        Custody::Human => Err(Error::new(
            Code::Locked,
            format!("The owner holds the passphrase of {scope}."),
            format!(
                "Ask the owner to run `sovr unlock {scope}` in a terminal. Do not ask for \
                     the passphrase."
            ),
        )),
    }
}

/// From the identity's own variable, or else the shared one.
pub fn passphrase_from_env(scope: &Scope) -> Option<Passphrase> {
    [passphrase_var(scope).as_str(), PASSPHRASE_VAR]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
        .map(Passphrase::from)
}

/// The variable that holds this identity's passphrase alone.
pub fn passphrase_var(scope: &Scope) -> String {
    let text = Address::from(scope.clone()).to_string();
    format!("{PASSPHRASE_VAR}_{}", text[text.len() - 8..].to_uppercase())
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
