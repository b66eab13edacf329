//! What an agent is told about the price of a request, and about its payment.

use serde::Serialize;
use sovr_core::{Amount, Chain, Id};
use sovr_gate::ledger::Payment;
use sovr_secrets::FetchResponse;
use sovr_wallet::x402::Offer;

#[derive(Debug, Serialize)]
pub struct Fetched {
    #[serde(flatten)]
    answer: FetchResponse,
    #[serde(skip_serializing_if = "Option::is_none")]
    payment: Option<Report>,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
enum Report {
    Unpaid(Unpaid),
    Signed(PurchaseRecord),
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Unpaid {
    state: &'static str,
    amount: Option<String>,
    amount_base: Option<Amount>,
    to: Option<String>,
    note: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PurchaseRecord {
    payment_id: Id,
    state: &'static str,
    delivered: bool,
    url: Option<String>,
    network: String,
    to: String,
    amount: String,
    amount_base: Amount,
    /// The seller's word.
    txid: Option<String>,
    ts: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

impl Fetched {
    pub(super) fn free(answer: FetchResponse) -> Self {
        Self { answer, payment: None }
    }

    pub(super) fn unpaid(answer: FetchResponse, offer: Option<&Offer>, why: &str) -> Self {
        let unpaid = Unpaid {
            state: "unpaid",
            amount: offer.map(|offer| Chain::Usdc.unit().format(offer.amount)),
            amount_base: offer.map(|offer| offer.amount),
            to: offer.map(|offer| offer.to.to_string()),
            note: format!("Nothing was paid. {why}"),
        };
        Self { answer, payment: Some(Report::Unpaid(unpaid)) }
    }

    pub(super) fn signed(answer: FetchResponse, payment: &Payment, note: Option<String>) -> Self {
        Self { answer, payment: Some(Report::Signed(PurchaseRecord { note, ..payment.into() })) }
    }
}

impl From<&Payment> for PurchaseRecord {
    fn from(payment: &Payment) -> Self {
        let transfer = &payment.transfer;
        Self {
            payment_id: payment.id,
            state: payment.standing(),
            delivered: payment.delivered,
            url: transfer.purchase.as_ref().map(|purchase| purchase.url.clone()),
            network: transfer.network.name.clone(),
            to: transfer.to.clone(),
            amount: Chain::Usdc.unit().format(transfer.amount),
            amount_base: transfer.amount,
            txid: payment.settlement.clone(),
            ts: payment.at.wall,
            note: None,
        }
    }
}
