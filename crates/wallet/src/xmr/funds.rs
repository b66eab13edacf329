//! What the wallet holds, and what of that can be spent.

use serde::Deserialize;
use serde_json::json;
use sovr_core::{Amount, Code, Error, Result};

use super::rpc::Rpc;
use super::tx::WalletTx;
use crate::{Balance, Locked, XMR};

/// Every new output, change included, waits this many blocks, after which it counts as final.
pub const LOCK_BLOCKS: u64 = 10;
const MINUTES_PER_BLOCK: u64 = 2;

#[derive(Deserialize)]
pub struct Funds {
    /// With what is still in the pool.
    balance: u64,
    unlocked_balance: u64,
    #[serde(default)]
    blocks_to_unlock: u64,
}

/// Outputs in blocks.
#[derive(Deserialize)]
pub struct Coins {
    #[serde(default)]
    transfers: Vec<Coin>,
}

#[derive(Deserialize)]
struct Coin {
    amount: u64,
    key_image: String,
}

impl Funds {
    pub async fn read(rpc: &Rpc) -> Result<Self> {
        rpc.call("get_balance", json!({"account_index": 0})).await
    }

    pub fn could_cover(&self, amount: Amount) -> bool {
        amount < self.unlocked_balance.into()
    }

    pub fn locked(&self) -> Locked {
        let amount = Amount::from(self.balance).minus(Amount::from(self.unlocked_balance));
        // The wallet counts no blocks for what is still in the pool.
        let in_pool = amount != Amount::ZERO && self.blocks_to_unlock == 0;
        Locked { amount, blocks: if in_pool { LOCK_BLOCKS } else { self.blocks_to_unlock } }
    }

    pub fn balance(&self, coins: &Coins, in_flight: &[WalletTx]) -> Balance {
        let (mut total, mut confirmed) = (Amount::from(self.balance), coins.value(|_| true));
        for payment in in_flight.iter().filter(|payment| coins.offers_inputs_of(payment)) {
            total = total.minus(payment.cost());
            confirmed = confirmed.minus(coins.value(|coin| payment.spends(&coin.key_image)));
        }
        let confirmed = confirmed.min(total);
        let (unconfirmed, locked) = (total.minus(confirmed), Some(self.locked()));
        Balance { confirmed, unconfirmed, locked, gas: None }
    }

    pub fn too_little_for(&self, amount: Amount) -> Error {
        let (xmr, spendable) = (XMR.unit, Amount::from(self.unlocked_balance));
        let Locked { amount: locked, blocks } = self.locked();
        let [held, asked] = [spendable, amount].map(|it| xmr.label(it));
        let mut message =
            format!("The wallet can spend {held}, which does not cover {asked} and the fee.");
        if locked != Amount::ZERO {
            message +=
                &format!(" Another {} is locked for {blocks} more blocks.", xmr.label(locked));
        }
        let hint = if locked != Amount::ZERO && amount < self.balance.into() {
            format!("Send it again in about {} minutes.", blocks.saturating_mul(MINUTES_PER_BLOCK))
        } else {
            "Send less, or have the wallet funded.".to_owned()
        };
        Error::new(Code::InsufficientFunds, message, hint)
            .with("available", xmr.format(spendable))
            .with("locked", xmr.format(locked))
            .with("blocksToUnlock", blocks)
    }
}

impl Coins {
    /// Those that the wallet takes for unspent.
    pub async fn read(rpc: &Rpc) -> Result<Self> {
        Self::list(rpc, "available").await
    }

    /// Those that a transaction spends, which is in a block or which the wallet calls pending.
    pub async fn spent(rpc: &Rpc) -> Result<Self> {
        Self::list(rpc, "unavailable").await
    }

    /// Whether the wallet knows of nothing that spends this payment's inputs, and so could give
    /// them to another.
    pub fn offers_inputs_of(&self, payment: &WalletTx) -> bool {
        payment.inputs().iter().all(|input| self.transfers.iter().any(|it| it.key_image == *input))
    }

    pub fn has_an_input_of(&self, payment: &WalletTx) -> bool {
        self.transfers.iter().any(|coin| payment.spends(&coin.key_image))
    }

    /// The key image of the largest that all of these spend.
    pub fn largest_shared_by(&self, versions: &[WalletTx]) -> Option<&str> {
        let is_shared = |coin: &&Coin| versions.iter().all(|it| it.spends(&coin.key_image));
        let largest = self.transfers.iter().filter(is_shared).max_by_key(|coin| coin.amount);
        largest.map(|coin| coin.key_image.as_str())
    }

    async fn list(rpc: &Rpc, kind: &str) -> Result<Self> {
        rpc.call("incoming_transfers", json!({"transfer_type": kind, "account_index": 0})).await
    }

    fn value(&self, counted: impl Fn(&Coin) -> bool) -> Amount {
        let coins = self.transfers.iter().filter(|coin| counted(coin));
        coins.map(|coin| Amount::from(coin.amount)).sum()
    }
}
