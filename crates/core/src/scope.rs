use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Address;

/// Names the home where a command takes an identity.
pub const HOME_NAME: &str = "@home";

/// Whom a freeze, a budget, a log or a keystore belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Address", into = "Address")]
pub enum Scope {
    Identity(Address),
    /// What belongs to no identity: the vault, keypair agents, shared collections and their gas.
    Home,
}

impl Scope {
    pub fn address(&self) -> Option<&Address> {
        match self {
            Self::Identity(address) => Some(address),
            Self::Home => None,
        }
    }

    /// As a command takes it.
    pub fn name(&self) -> &str {
        self.address().map_or(HOME_NAME, Address::as_str)
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Files and keychain entries spell a scope as an address, and the home as that of all zeros.
impl From<Scope> for Address {
    fn from(scope: Scope) -> Self {
        scope.address().cloned().unwrap_or_else(|| Self::from_key_hash([0; 20]))
    }
}

impl From<Address> for Scope {
    fn from(stored: Address) -> Self {
        if stored == Self::Home.into() { Self::Home } else { Self::Identity(stored) }
    }
}
