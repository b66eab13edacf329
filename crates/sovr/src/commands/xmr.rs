//! `sovr xmr`.

use clap::Subcommand;
use sovr_core::Result;

use super::Who;
use crate::output::{Page, note};
use crate::{Context, block_on};

#[derive(Subcommand)]
pub enum XmrCommand {
    /// Create an identity's wallet in monero-wallet-rpc, without showing its key
    Setup {
        #[command(flatten)]
        who: Who,
        /// Look for payments from this block on; 0 misses none, and can take hours
        #[arg(long, value_name = "HEIGHT", default_value_t = 0)]
        restore_height: u64,
    },
}

impl XmrCommand {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self::Setup { who, restore_height } = self;
        let (dir, prompt) = (who.find(context)?, context.terminal());
        let announce = |endpoint: &str| note(format_args!("Creating the wallet at {endpoint}…"));
        let wallet = block_on(sovr_owner::xmr::set_up(&dir, restore_height, &prompt, announce))?;
        let mut page = Page::of(if wallet.created {
            format!(
                "Created the Monero wallet. It scans from block {restore_height} before it answers."
            )
        } else {
            "The Monero wallet was there already. It is open, and was left as it is.".to_owned()
        });
        page.row("Receives at", &wallet.address).row("Kept by", &wallet.endpoint);
        page.optional_row("File", wallet.file.as_ref());
        page.gap()
            .line("monero-wallet-rpc holds the spend key. Caps, freeze and wipe do not reach it.");
        context.out.show(&wallet, page.warnings(&wallet.warnings))
    }
}
