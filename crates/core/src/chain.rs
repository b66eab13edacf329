use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text::quoted;
use crate::{Error, Result, Unit};

/// A currency that a policy can name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Chain {
    Btc,
    Scrt,
    Xmr,
    Usdc,
}

/// One network of a chain. Budgets are kept per network, so play money never uses up real room.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Network {
    pub chain: Chain,
    /// As in the settings: `mainnet`, `signet`, `sandbox`.
    pub name: String,
    /// Whether its coins are real money.
    pub mainnet: bool,
}

impl Chain {
    pub const ALL: [Self; 4] = [Self::Btc, Self::Scrt, Self::Xmr, Self::Usdc];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Btc => "btc",
            Self::Scrt => "scrt",
            Self::Xmr => "xmr",
            Self::Usdc => "usdc",
        }
    }

    pub const fn unit(self) -> Unit {
        match self {
            Self::Btc => Unit { ticker: "BTC", decimals: 8 },
            Self::Scrt => Unit { ticker: "SCRT", decimals: 6 },
            Self::Xmr => Unit { ticker: "XMR", decimals: 12 },
            Self::Usdc => Unit { ticker: "USDC", decimals: 6 },
        }
    }

    pub const fn fee_unit(self) -> Unit {
        match self {
            Self::Usdc => Unit { ticker: "ETH", decimals: 18 },
            Self::Btc | Self::Scrt | Self::Xmr => self.unit(),
        }
    }
}

impl FromStr for Chain {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|c| c.name().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| {
            Error::invalid(
                format!("{} is not a chain.", quoted(text)),
                format!("Use one of: {}.", Self::ALL.map(Self::name).join(", ")),
            )
        })
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.chain, self.name)
    }
}
