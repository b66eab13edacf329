//! Which chains the owner has configured, as opposed to those that run on their defaults.

use sovr_core::{Chain, Code, Error, Result};
use sovr_home::IdentityDir;

use super::{FILE, Section, WalletSettings};
use crate::btc::BtcNetwork;
use crate::xmr::XmrNetwork;

impl WalletSettings {
    /// Whether `sovr-wallet.json` or a variable says anything about this chain.
    pub fn names(dir: &IdentityDir, chain: Chain) -> Result<bool> {
        let prefix = format!("SOVR_{}_", chain.name().to_uppercase());
        let honoured = dir.honoured()?;
        let by_variable = honoured.has_variable(&prefix);
        let text = honoured.file(FILE)?.map(|(_, text)| text);
        let root = Section::parse(text.as_deref().unwrap_or("{}"), FILE)?;
        Ok(by_variable || !root.section(chain.name())?.is_empty())
    }

    /// In the sandbox, a chain that the settings do not name has no node and no mainnet address.
    pub(super) fn offline_in_sandbox(mut self, dir: &IdentityDir) -> Result<Self> {
        if self.btc.network != BtcNetwork::SANDBOX {
            return Ok(self);
        }
        if !Self::names(dir, Chain::Scrt)? {
            self.scrt.urls.clear();
        }
        if !Self::names(dir, Chain::Usdc)? {
            self.usdc.urls.clear();
        }
        if !Self::names(dir, Chain::Xmr)? {
            self.xmr.network = XmrNetwork::STAGENET;
        }
        Ok(self)
    }
}

/// What a chain without a node answers.
pub(crate) fn offline(chain: Chain) -> Error {
    Error::new(
        Code::NotConfigured,
        format!("This identity is in the sandbox, which is offline, so {chain} has no node."),
        format!("Use btc. The owner can turn {chain} on by naming its network in {FILE}."),
    )
}
