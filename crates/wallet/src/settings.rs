//! `sovr-wallet.json`, and the variables that override it.

mod shared;

use std::any::Any;

use serde_json::{Map, Value, json};
use sovr_core::{Asset, Error, Network, Result};
use sovr_home::IdentityDir;
use sovr_home::settings::{Settings, WALLET_FILE as FILE, credential_variables};

use crate::btc::{BTC, BtcNetwork};
use crate::registry::protocols;
use crate::{NetworkSettings, Section, Variables};

const VERSION: u64 = 1;

/// Which networks each chain uses, and through which nodes.
#[derive(Debug)]
pub struct WalletSettings(pub(crate) Vec<Box<dyn NetworkSettings>>);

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
            .any(|(name, value)| name.starts_with(&BTC.variable_prefix()) && !value.is_empty());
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
        let verified = dir.verified_settings()?;
        let (path, text) = verified.file(FILE)?.unwrap_or((dir.file(FILE), "{}".to_owned()));
        let mut settings =
            Self::parse(&text, &path.to_string_lossy(), &|name| verified.variable(name))?;
        if settings.is_sandbox() {
            for network in &mut settings.0 {
                if !Self::names(dir, network.network().asset)? {
                    network.go_offline();
                }
            }
        }
        Ok(settings)
    }

    /// Whether `sovr-wallet.json` or a variable says anything about this asset.
    pub fn names(dir: &IdentityDir, asset: Asset) -> Result<bool> {
        let verified = dir.verified_settings()?;
        let text = verified.file(FILE)?.map(|(_, text)| text);
        let root = Section::parse(text.as_deref().unwrap_or("{}"), FILE)?;
        Ok(verified.has_variable(&asset.variable_prefix()) || !root.section(asset.name)?.is_empty())
    }

    /// For settings that the owner is about to sign.
    pub fn check(settings: &Settings) -> Result<()> {
        let text = settings.files.get(FILE).map_or("{}", String::as_str);
        let credential = |name: &str| {
            std::env::var(name).ok().filter(|_| credential_variables().any(|it| it == name))
        };
        let variables =
            |name: &str| settings.variables.get(name).cloned().or_else(|| credential(name));
        Self::parse(text, FILE, &variables).map(drop)
    }

    /// Without those that have no node until the owner names one.
    pub fn networks(&self) -> Vec<Network> {
        self.0.iter().filter(|it| it.is_set_up()).map(|it| it.network()).collect()
    }

    /// Whether Bitcoin is the home's play chain.
    pub fn is_sandbox(&self) -> bool {
        self.networks().contains(&BtcNetwork::SANDBOX.into())
    }

    pub fn warnings(&self) -> Vec<String> {
        self.0.iter().flat_map(|network| network.warnings()).collect()
    }

    /// One chain's settings, for its first network.
    pub fn first<S: NetworkSettings>(&self) -> Result<&S> {
        let found = self.0.iter().find_map(|network| (&**network as &dyn Any).downcast_ref());
        found.ok_or_else(|| Error::internal("a chain is not registered"))
    }

    pub(crate) fn parse(text: &str, file: &str, variables: Variables) -> Result<Self> {
        let root = Section::parse(text, file)?;
        // First, because a newer format may well have keys that this one does not know.
        if let Some(version) = root.number("v")?.filter(|version| *version > VERSION) {
            return Err(Error::newer_format(file, version, VERSION));
        }
        let assets = protocols().iter().map(|protocol| protocol.asset.0.name);
        root.allow_only(&Vec::from_iter(assets.chain(["v"])))?;
        let mut networks = Vec::new();
        for protocol in protocols() {
            let (section, prefix) =
                (root.section(protocol.asset.name)?, protocol.asset.variable_prefix());
            let own_variables = |name: &str| variables(name).filter(|_| name.starts_with(&prefix));
            networks.extend((protocol.read_settings)(&section, &own_variables)?);
        }
        Ok(Self(networks))
    }
}

#[cfg(test)]
mod tests;
