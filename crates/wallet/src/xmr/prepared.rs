//! A transaction that the wallet has built and signed, but neither sent nor remembered.

use serde::{Deserialize, Serialize};
use serde_json::json;
use sovr_core::{Amount, Error, Result};
use sovr_gate::{Draft, Signed, SpendPermit, Transfer};

use super::funds::{Coins, Funds};
use super::is_hash;
use super::rpc::{NOT_ENOUGH_MONEY, NOT_ENOUGH_UNLOCKED, NOT_POSSIBLE, Rpc, TOO_LARGE};

/// The reply to `transfer`, which is also what the ledger seals. It has no `Debug`, because the
/// metadata moves the money and holds the transaction's secret key.
#[derive(Serialize, Deserialize)]
pub struct Prepared {
    tx_hash: String,
    amount: u64,
    fee: u64,
    tx_metadata: String,
    spent_key_images: KeyImages,
}

pub struct XmrDraft {
    transfer: Transfer,
    prepared: Prepared,
}

#[derive(Serialize, Deserialize)]
struct KeyImages {
    #[serde(default)]
    key_images: Vec<String>,
}

#[derive(Deserialize)]
struct Relayed {
    tx_hash: String,
}

impl XmrDraft {
    pub async fn prepare(rpc: &Rpc, transfer: &Transfer, in_flight: &[Prepared]) -> Result<Self> {
        // The wallet reserves inputs only once its daemon has taken a transaction.
        if !in_flight.is_empty() {
            let coins = Coins::read(rpc).await?;
            if let Some(earlier) = in_flight.iter().find(|it| coins.offers_inputs_of(it)) {
                return Err(earlier.in_the_way());
            }
        }
        let funds = Funds::read(rpc).await?;
        if !funds.could_cover(transfer.amount) {
            return Err(funds.too_little_for(transfer.amount));
        }
        let params = json!({
            "destinations": [{"address": transfer.to, "amount": transfer.amount.0}],
            "account_index": 0,
            "do_not_relay": true,
            "get_tx_metadata": true,
        });
        let prepared: Prepared =
            rpc.attempt("transfer", params).await?.map_err(|refusal| match refusal.code {
                NOT_ENOUGH_MONEY | NOT_ENOUGH_UNLOCKED | NOT_POSSIBLE => {
                    funds.too_little_for(transfer.amount)
                }
                TOO_LARGE => Error::invalid(
                    "This amount needs more coins than one Monero transaction can hold.",
                    "Send it in smaller parts.",
                ),
                _ => rpc.refused("transfer", &refusal),
            })?;
        if !prepared.carries_out(transfer) {
            return Err(rpc
                .url()
                .blame("prepared something other than this payment; none was sent"));
        }
        let inputs = &prepared.spent_key_images.key_images;
        match in_flight.iter().find(|earlier| inputs.iter().any(|input| earlier.spends(input))) {
            Some(earlier) => Err(earlier.in_the_way()),
            None => Ok(Self { transfer: transfer.clone(), prepared }),
        }
    }
}

impl Draft for XmrDraft {
    fn fee(&self) -> Amount {
        Amount(self.prepared.fee)
    }

    fn sign(self: Box<Self>, permit: SpendPermit) -> Result<Signed> {
        if (permit.transfer(), permit.fee()) != (&self.transfer, self.fee()) {
            return Err(Error::internal("a permit was made for another Monero transaction"));
        }
        let bytes = serde_json::to_vec(&self.prepared).map_err(Error::internal)?;
        Ok(Signed { txid: self.prepared.tx_hash, bytes })
    }
}

impl Prepared {
    pub fn decode(signed: &Signed) -> Result<Self> {
        serde_json::from_slice(&signed.bytes).map_err(|_| {
            Error::corrupt(
                format!("The stored bytes of {} are not a Monero transaction.", signed.txid),
                "Restore this identity's folder from a copy.",
            )
        })
    }

    pub fn cost(&self) -> Amount {
        Amount(self.amount).plus(Amount(self.fee))
    }

    pub fn spends(&self, key_image: &str) -> bool {
        self.spent_key_images.key_images.iter().any(|spent| spent == key_image)
    }

    pub async fn relay(&self, rpc: &Rpc) -> Result<()> {
        let relayed: Relayed = rpc.call("relay_tx", json!({"hex": self.tx_metadata})).await?;
        if relayed.tx_hash != self.tx_hash {
            return Err(rpc.url().blame("relayed a transaction under another id"));
        }
        // If it were killed now, the wallet would forget whom it paid: the chain does not say.
        rpc.run("store").await.unwrap_or_else(|error| tracing::warn!("{error}"));
        Ok(())
    }

    /// The metadata's layout is the wallet's own, but it holds the recipient as it was given.
    fn carries_out(&self, transfer: &Transfer) -> bool {
        self.amount == transfer.amount.0
            && is_hash(&self.tx_hash)
            && !self.spent_key_images.key_images.is_empty()
            && self.tx_metadata.contains(&hex::encode(&transfer.to))
    }

    fn in_the_way(&self) -> Error {
        Error::unavailable(
            format!(
                "The Monero payment {} is still unknown, and a new one could spend the same \
                 coins, so none was made.",
                self.tx_hash
            ),
            "sovr keeps sending that one. Repeat this call once sovr_payment_history shows it.",
        )
    }
}
