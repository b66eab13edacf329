//! Giving monero-wallet-rpc an identity's Monero wallet.

use serde::Serialize;
use sovr_core::Result;
use sovr_gate::Gate;
use sovr_gate::audit::Event;
use sovr_home::IdentityDir;
use sovr_keys::Keys;
use sovr_wallet::{WalletSettings, XmrSetup};

use crate::Authority;
use crate::custody::{self, Prompt};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MoneroWallet {
    pub address: String,
    pub endpoint: String,
    /// `None` if the wallet was there already.
    pub file: Option<String>,
    pub created: bool,
    pub warnings: Vec<String>,
}

/// Creates the wallet unless it is there already, so it is safe to repeat. `announce` is told the
/// endpoint before the slow step.
pub async fn set_up(
    dir: &IdentityDir,
    restore_height: u64,
    prompt: &dyn Prompt,
    announce: impl FnOnce(&str),
) -> Result<MoneroWallet> {
    let keys = Keys::derive(&custody::open(dir, prompt)?.phrase)?;
    Authority::require(dir.home(), prompt)?;
    let settings = WalletSettings::load(dir)?;
    let setup = XmrSetup::new(&keys, &settings)?;
    let (endpoint, created) = (setup.endpoint(), !setup.open().await?);
    if created {
        // First, so that the key never leaves without a record.
        let event = Event::new("owner.xmr_key_exported")
            .with("endpoint", endpoint.as_str())
            .with("restoreHeight", restore_height);
        Gate::new(dir.clone()).audit(event).await?;
        announce(&endpoint);
        setup.create(restore_height).await?;
    }
    let (address, warnings) = (setup.address()?, setup.warnings().await);
    Ok(MoneroWallet {
        address,
        endpoint,
        file: created.then(|| setup.filename()),
        created,
        warnings,
    })
}
