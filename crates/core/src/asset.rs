//! Assets and their networks. The wallets declare the assets, and register them here before
//! anything else runs, so that a ledger, approval or policy can be read without opening a wallet.
//! A name that nobody registered does not parse, and neither does the file that holds it.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::text::quoted;
use crate::{Amount, Error, Result, Unit};

static REGISTERED: OnceLock<Vec<Asset>> = OnceLock::new();

/// A currency that a policy can cap. Tools and files call it `chain`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, derive_more::Deref)]
#[deref(forward)]
pub struct Asset(pub &'static AssetSpec);

/// What a wallet declares about its asset. No field has a default.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct AssetSpec {
    /// In lower case. It is also the key in the policy and in the wallet settings.
    pub name: &'static str,
    pub unit: Unit,
    pub fee_unit: Unit,
    pub default_fee_max: Amount,
    pub default_daily_fee_max: Amount,
    pub marking: Marking,
    pub expiry: Expiry,
    /// Those of its variables that hold a login. All others need the owner's signature.
    pub credentials: &'static [&'static str],
}

/// How a payee tells one invoice's payments from another's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Marking {
    /// Each invoice has an address of its own.
    Address,
    /// The payment's memo is the invoice's id.
    Memo,
    /// A payment's memo may be the invoice's id, but most wallets cannot write one. Their
    /// payments go by amount.
    Amount,
}

/// What it is worth when a wallet reports that a signed payment has expired.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Expiry {
    /// This machine's clock confirms it, so the payment stops counting against the daily caps.
    Verified,
    /// One false answer from a node could be behind it, so the payment counts for its full day.
    Unverified,
}

/// An asset on one network.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Display)]
#[display("{asset} {name}")]
pub struct Network {
    #[serde(rename = "chain")]
    pub asset: Asset,
    /// As results show it: `mainnet`, `signet`, `sandbox`.
    pub name: String,
    /// Whether its coins are real money.
    pub mainnet: bool,
}

impl Asset {
    /// Only the first call in a process counts.
    pub fn register(assets: impl IntoIterator<Item = Self>) {
        REGISTERED.get_or_init(|| Vec::from_iter(assets));
    }

    /// In the order in which results list them.
    pub fn all() -> &'static [Self] {
        REGISTERED.get().map_or(&[], Vec::as_slice)
    }

    /// What the names of all its variables start with: `SOVR_BTC_`.
    pub fn variable_prefix(self) -> String {
        format!("SOVR_{}_", self.name.to_uppercase())
    }
}

impl Network {
    /// An asset's real-money networks share one budget, and each test network has its own, so
    /// neither a further network nor play money changes how much can be spent.
    pub fn shares_budget_with(&self, other: &Self) -> bool {
        self.asset == other.asset && if self.mainnet { other.mainnet } else { self == other }
    }
}

impl Ord for Asset {
    fn cmp(&self, other: &Self) -> Ordering {
        let place = |asset: &Self| (Self::all().iter().position(|it| it == asset), asset.0.name);
        place(self).cmp(&place(other))
    }
}

impl PartialOrd for Asset {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl FromStr for Asset {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::all().iter().find(|asset| asset.name.eq_ignore_ascii_case(text.trim()));
        found.copied().ok_or_else(|| {
            let names = Vec::from_iter(Self::all().iter().map(|asset| asset.name)).join(", ");
            Error::invalid(
                format!("{} is not a chain.", quoted(text)),
                format!("Use one of: {names}."),
            )
        })
    }
}

impl<'de> Deserialize<'de> for Asset {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl Serialize for Asset {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl fmt::Display for Asset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}
