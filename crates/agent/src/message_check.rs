//! Checks of the messages whose text has a format of its own: invoices and receipts.

use sovr_core::{Address, Error, Result};
use sovr_messaging::Kind;
use sovr_wallet::PayerReceipt;
use sovr_wallet::invoices::Invoice;

/// Checks a text of this type from this sender, and gives the label to find it by.
pub fn check_message(sender: &Address, kind: Kind, text: &str) -> Result<Option<String>> {
    match kind {
        // It must be its sender's own, so that nobody can pass another's off as theirs.
        Kind::Invoice => match Invoice::check(text)? {
            Invoice { id, issuer, .. } if issuer == *sender => Ok(Some(id.to_string())),
            Invoice { issuer, .. } => Err(Error::invalid(
                format!("This invoice is signed by {issuer}, not by its sender {sender}."),
                "To pass on another's invoice, send it as a text.",
            )),
        },
        Kind::Receipt => Ok(PayerReceipt::check(text).map(|receipt| receipt.label)),
        Kind::Text | Kind::Request => Ok(None),
    }
}
