//! A payer's word, signed by the paying key, on which invoice a transfer is for.

use alloy_primitives::{B256, eip191_hash_message};
use sovr_evm::Signature;
use sovr_keys::SigningKey;

use crate::invoices::InvoiceId;

const PREFIX: &str = "sovr-receipt.1.";

#[derive(Debug, PartialEq)]
pub struct PayerReceipt {
    pub invoice: InvoiceId,
    /// What to find it by: see [`PayerReceipt::label_of`].
    pub label: String,
}

impl PayerReceipt {
    /// All before the last dot is signed as a personal message (EIP-191), which any wallet can do.
    pub(super) fn sign(invoice: InvoiceId, txid: &str, key: &SigningKey) -> String {
        let words = format!("{PREFIX}{invoice}.{txid}");
        format!("{words}.{}", Signature::of(eip191_hash_message(&words), key).to_bytes())
    }

    pub fn check(text: &str) -> Option<Self> {
        let (words, signature) = text.trim().rsplit_once('.')?;
        let (invoice, txid) = words.strip_prefix(PREFIX)?.split_once('.')?;
        let payer =
            Signature::from_bytes(signature.parse().ok()?)?.signer(eip191_hash_message(words))?;
        let label = Self::label_of(&txid.parse::<B256>().ok()?.to_string(), &payer.to_string());
        Some(Self { invoice: invoice.parse().ok()?, label })
    }

    /// Only the key that made a transfer can sign a receipt with that transfer's label.
    pub(crate) fn label_of(txid: &str, payer: &str) -> String {
        format!("receipt:{txid}:{payer}")
    }
}
