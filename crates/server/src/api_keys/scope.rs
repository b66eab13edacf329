use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};
use sovr_core::text::quoted;
use sovr_core::{Error, Result};

/// One thing that a caller over HTTP may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[display(rename_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum ApiScope {
    Read,
    Write,
    Admin,
    Identity,
    Contacts,
    Messaging,
    Wallet,
    Secrets,
    Operator,
}

impl ApiScope {
    pub const ALL: [Self; 9] = [
        Self::Read,
        Self::Write,
        Self::Admin,
        Self::Identity,
        Self::Contacts,
        Self::Messaging,
        Self::Wallet,
        Self::Secrets,
        Self::Operator,
    ];

    /// Only memory's three scopes nest.
    pub fn covers(self, needed: Self) -> bool {
        use ApiScope::{Admin, Read, Write};
        self == needed || matches!((self, needed), (Admin, Write | Read) | (Write, Read))
    }

    pub fn acts_as_identity(self) -> bool {
        !matches!(self, Self::Read | Self::Write | Self::Admin | Self::Operator)
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Admin => "admin",
            Self::Identity => "identity",
            Self::Contacts => "contacts",
            Self::Messaging => "messaging",
            Self::Wallet => "wallet",
            Self::Secrets => "secrets",
            Self::Operator => "operator",
        }
    }
}

impl FromStr for ApiScope {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = |scope: &Self| scope.name().eq_ignore_ascii_case(text.trim());
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            let hint = format!("Choose from {}.", Self::ALL.map(Self::name).join(", "));
            Error::invalid(format!("{} is not a scope.", quoted(text)), hint)
        })
    }
}
