//! `sovr-wallet.json`, and the variables that override it.

mod named;
mod section;
mod shared;

use serde_json::{Map, Value, json};
use sovr_core::{Error, Network, Result};
use sovr_home::IdentityDir;
use sovr_home::settings::{CREDENTIAL_VARIABLES, Settings, WALLET_FILE as FILE};

pub(crate) use self::named::offline;
pub(crate) use self::section::{Section, Setting};
use crate::btc::BtcSettings;
use crate::scrt::ScrtSettings;
use crate::usdc::UsdcSettings;
use crate::xmr::XmrSettings;

const VERSION: u64 = 1;
const KEYS: [&str; 5] = ["btc", "scrt", "xmr", "usdc", "v"];

/// Which network each chain uses, and through which nodes.
#[derive(Debug, Clone)]
pub struct WalletSettings {
    pub(crate) btc: BtcSettings,
    pub(crate) scrt: ScrtSettings,
    pub(crate) xmr: XmrSettings,
    pub(crate) usdc: UsdcSettings,
}

/// Looks a variable up, so that tests need not change the process's environment.
pub(crate) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

impl WalletSettings {
    /// The file that points an identity at the home's play chain.
    pub const SANDBOX: &str = "{\n  \"btc\": { \"network\": \"sandbox\" }\n}\n";

    /// The file that `sovr init` gives a new identity: the home's, with Bitcoin on signet unless
    /// that file or a variable names the network, or a server that may be on another.
    pub fn starter(dir: &IdentityDir) -> Result<Option<String>> {
        let shared = Self::shared(dir.home())?;
        let text = shared.as_deref().unwrap_or("{}");
        let is_stated = dir
            .given_variables()
            .any(|(name, value)| name.starts_with("SOVR_BTC_") && !value.is_empty());
        if is_stated || !Section::parse(text, FILE)?.section("btc")?.is_empty() {
            return Ok(shared);
        }
        let mut file: Map<String, Value> = serde_json::from_str(text).map_err(Error::internal)?;
        file.retain(|key, _| !key.eq_ignore_ascii_case("btc"));
        file.insert("btc".into(), json!({ "network": "signet" }));
        Ok(Some(format!("{:#}\n", Value::Object(file))))
    }

    /// Anything unclear is an error: an endpoint for money is never guessed.
    pub fn load(dir: &IdentityDir) -> Result<Self> {
        let honoured = dir.honoured()?;
        let (path, text) = honoured.file(FILE)?.unwrap_or((dir.file(FILE), "{}".to_owned()));
        Self::parse(&text, &path.to_string_lossy(), &|name| honoured.variable(name))?
            .offline_in_sandbox(dir)
    }

    /// For settings that the owner is about to sign.
    pub fn check(settings: &Settings) -> Result<()> {
        let text = settings.files.get(FILE).map_or("{}", String::as_str);
        let credential =
            |name: &str| std::env::var(name).ok().filter(|_| CREDENTIAL_VARIABLES.contains(&name));
        let variables =
            |name: &str| settings.variables.get(name).cloned().or_else(|| credential(name));
        Self::parse(text, FILE, &variables).map(drop)
    }

    /// Monero is left out until it has a wallet to use.
    pub fn networks(&self) -> Vec<Network> {
        [self.btc.network.into(), self.scrt.network.clone()]
            .into_iter()
            .chain(self.xmr.network_in_use())
            .chain([self.usdc.network.clone()])
            .collect()
    }

    pub fn warnings(&self) -> Vec<String> {
        [self.btc.warnings(), self.scrt.warnings(), self.xmr.warnings(), self.usdc.warnings()]
            .concat()
    }

    pub(crate) fn parse(text: &str, file: &str, variables: Variables) -> Result<Self> {
        let root = Section::parse(text, file)?;
        // First, because a newer format may well have keys that this one does not know.
        if let Some(version) = root.number("v")?.filter(|version| *version > VERSION) {
            return Err(Error::newer_format(file, version, VERSION));
        }
        root.allow_only(&KEYS)?;
        Ok(Self {
            btc: BtcSettings::read(&root.section("btc")?, variables)?,
            scrt: ScrtSettings::read(&root.section("scrt")?, variables)?,
            xmr: XmrSettings::read(&root.section("xmr")?, variables)?,
            usdc: UsdcSettings::read(&root.section("usdc")?, variables)?,
        })
    }
}

#[cfg(test)]
mod tests;
