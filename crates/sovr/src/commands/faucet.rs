//! `sovr faucet`.

use clap::Args;
use serde_json::json;
use sovr_core::Result;
use sovr_owner::identity;
use sovr_wallet::BTC;
use sovr_wallet::sandbox;

use crate::Context;
use crate::output::Page;

/// Anything shorter was meant as a name.
const SHORTEST_ADDRESS: usize = 26;

#[derive(Args)]
pub struct Faucet {
    /// A Bitcoin address on the sandbox chain, or an identity's name or address
    address: String,
    /// In BTC, such as 0.01
    #[arg(allow_negative_numbers = true)]
    amount: String,
}

impl Faucet {
    pub fn run(self, context: &Context) -> Result<()> {
        let btc = BTC.unit;
        let amount = btc.parse_positive(&self.amount)?;
        let given = self.address.trim();
        let address = match context.home.find(Some(given)) {
            Ok(dir) => identity::sandbox_address(&dir, &context.terminal())?,
            Err(error) if given.len() < SHORTEST_ADDRESS || given.starts_with("secret1") => {
                return Err(error);
            }
            Err(_) => given.to_owned(),
        };
        let txid = sandbox::faucet(&context.home, &address, amount)?;
        let mut page = Page::of(format_args!("Gave {} of play money.", btc.label(amount)));
        page.row("To", &address).row("Transaction", &txid);
        let result = json!({"address": address, "amount": btc.format(amount), "txid": txid});
        context.out.show(&result, &page)
    }
}
