//! Which chains the owner has configured, as opposed to those that run on their defaults.

use sovr_core::{Chain, Result};
use sovr_home::IdentityDir;

use super::{FILE, Section, WalletSettings};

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
}
