//! What a chain declares in order to be registered. Whatever bears on safety has no default.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use sovr_core::{Asset, Error, Network, Result};
use sovr_home::IdentityDir;
use sovr_home::settings::WALLET_FILE;
use sovr_keys::Keys;

use crate::{Section, Variables, Wallet};

/// One chain's entry in the registry.
#[derive(Clone, Copy)]
pub struct Protocol {
    pub asset: Asset,
    /// Reads the asset's section of `sovr-wallet.json`. Only variables with the asset's prefix are
    /// visible, since those are the ones that the owner signs.
    pub read_settings: fn(&Section, Variables) -> Result<Networks>,
    /// Whether a text can be paid on the named network, or else on any.
    pub is_address: fn(&str, Option<&str>) -> bool,
    /// What its payment links start with.
    pub link_scheme: Option<&'static str>,
}

/// At least one. A call that names no network means the first.
type Networks = Vec<Box<dyn NetworkSettings>>;

/// The settings for one network.
pub trait NetworkSettings: Any + Debug + Send + Sync {
    fn network(&self) -> Network;

    /// Makes no request and opens no database.
    fn open(&self, dir: &IdentityDir, keys: &Keys) -> Result<Arc<dyn Wallet>>;

    /// For an identity in the sandbox whose settings do not name this chain. Afterwards the wallet
    /// must contact no node and show no mainnet address.
    fn go_offline(&mut self);

    /// What works but is unsafe, with the remedy.
    fn warnings(&self) -> Vec<String>;

    /// False for a chain that has no default node, until the owner names one.
    fn is_set_up(&self) -> bool {
        true
    }
}

impl Protocol {
    /// What a wallet answers once [`NetworkSettings::go_offline`] has taken its nodes.
    pub fn offline(asset: Asset) -> Error {
        Error::not_configured(
            format!("This identity is in the sandbox, which is offline, so {asset} has no node."),
            format!(
                "Use btc. The owner can turn {asset} on by naming its network in {WALLET_FILE}."
            ),
        )
    }
}
