//! Giving monero-wallet-rpc an identity's Monero wallet.

use sovr_core::Result;
use sovr_gate::Gate;
use sovr_gate::audit::Event;
use sovr_home::IdentityDir;
use sovr_keys::MasterKey;
use sovr_wallet::{WalletSettings, XmrSetup};

use crate::custody::{self, Prompt};

/// Creates the wallet unless it is there already, so it is safe to repeat. `announce` is told the
/// endpoint before the slow step.
pub async fn set_up(
    dir: &IdentityDir,
    restore_height: u64,
    prompt: &dyn Prompt,
    announce: impl FnOnce(&str),
) -> Result<XmrSetup> {
    let master = MasterKey::derive(&custody::open(dir, prompt)?.phrase)?;
    prompt.authority(dir.home())?;
    let settings = WalletSettings::load(dir)?;
    // First, so that the key never leaves without a record.
    let record = async |endpoint: &str| {
        let event = Event::new("owner.xmr_key_exported").with("endpoint", endpoint);
        Gate::new(dir.clone()).audit(event.with("restoreHeight", restore_height)).await?;
        announce(endpoint);
        Ok(())
    };
    XmrSetup::run(&master, settings.first()?, restore_height, record).await
}
