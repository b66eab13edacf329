//! A statement, signed by the paying key, of which invoice a transfer is for.

use alloy_primitives::{B256, FixedBytes, eip191_hash_message};
use sovr_evm::signer_of;
use sovr_keys::statement::RECEIPT_PREFIX;

use crate::InvoiceId;

#[derive(Debug, PartialEq)]
pub struct PayerReceipt {
    pub invoice: InvoiceId,
    /// What to find it by: see [`PayerReceipt::label_of`].
    pub label: String,
}

impl PayerReceipt {
    pub fn check(text: &str) -> Option<Self> {
        let (words, signature) = text.trim().rsplit_once('.')?;
        let (invoice, txid) = words.strip_prefix(RECEIPT_PREFIX)?.split_once('.')?;
        let signature: FixedBytes<65> = signature.parse().ok()?;
        let payer = signer_of(eip191_hash_message(words), &signature.0)?;
        let label = Self::label_of(&txid.parse::<B256>().ok()?.to_string(), &payer.to_string());
        Some(Self { invoice: invoice.parse().ok()?, label })
    }

    /// Only the key that made a transfer can sign a receipt with that transfer's label.
    pub(crate) fn label_of(txid: &str, payer: &str) -> String {
        format!("receipt:{txid}:{payer}")
    }
}
