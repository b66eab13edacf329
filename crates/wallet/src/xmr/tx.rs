//! A transaction that the wallet has built and signed, but neither sent nor remembered.

use serde::{Deserialize, Serialize};
use serde_json::json;
use sovr_core::{Amount, Error, Result};
use sovr_gate::{Draft, Prepared, Signed, Transfer};

use super::rpc::Rpc;
use super::{address, is_hash};

/// The reply to `transfer` or `sweep_single`, which is also what the ledger seals. It has no
/// `Debug`, because the metadata moves the money and holds the transaction's secret key.
#[derive(Serialize, Deserialize)]
pub struct WalletTx {
    pub tx_hash: String,
    pub amount: u64,
    pub fee: u64,
    tx_metadata: String,
    spent_key_images: KeyImages,
    /// Whether the amount comes back to this wallet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cancels: bool,
}

/// The reply to `sweep_all`, with one item in each list for each transaction.
#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Swept {
    pub tx_hash_list: Vec<String>,
    amount_list: Vec<u64>,
    fee_list: Vec<u64>,
    tx_metadata_list: Vec<String>,
    spent_key_images_list: Vec<KeyImages>,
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

impl Swept {
    pub fn into_last(mut self) -> Option<WalletTx> {
        Some(WalletTx {
            tx_hash: self.tx_hash_list.pop()?,
            amount: self.amount_list.pop()?,
            fee: self.fee_list.pop()?,
            tx_metadata: self.tx_metadata_list.pop()?,
            spent_key_images: self.spent_key_images_list.pop()?,
            cancels: false,
        })
    }
}

impl WalletTx {
    pub fn decode(signed: &Signed) -> Result<Self> {
        serde_json::from_slice(&signed.bytes).map_err(|_| signed.undecodable("Monero"))
    }

    /// Hands it to the gate to hold back. The caller has checked that it does what `transfer` says.
    pub fn into_draft(self, transfer: Transfer) -> Result<Draft> {
        let bytes = serde_json::to_vec(&self).map_err(Error::internal)?;
        let (fee, signed) = (Amount::from(self.fee), Signed { txid: self.tx_hash, bytes });
        Ok(Draft::Prepared(Box::new(Prepared { transfer, fee, cancels: self.cancels, signed })))
    }

    pub fn cost(&self) -> Amount {
        Amount::from(if self.cancels { 0 } else { self.amount }).plus(Amount::from(self.fee))
    }

    pub fn inputs(&self) -> &[String] {
        &self.spent_key_images.key_images
    }

    pub fn spends(&self, key_image: &str) -> bool {
        self.inputs().iter().any(|spent| spent == key_image)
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

    /// The metadata's layout is the wallet's own, but it holds the recipient's keys.
    pub fn pays(&self, to: &str, amount: Amount) -> bool {
        amount == self.amount.into()
            && is_hash(&self.tx_hash)
            && !self.inputs().is_empty()
            && address::keys_of(to).is_some_and(|keys| self.tx_metadata.contains(&keys))
    }

    /// After `transfer` it also holds the recipient as it was given, with any payment id.
    pub fn names_recipient(&self, to: &str) -> bool {
        self.tx_metadata.contains(&hex::encode(to))
    }
}
