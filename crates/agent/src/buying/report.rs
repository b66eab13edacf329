//! What an agent is told about the price of a request, and about its payment.

use serde::Serialize;
use sovr_core::result_size::fitting_start;
use sovr_core::text::printable;
use sovr_core::{Amount, Id};
use sovr_gate::ledger::Payment;
use sovr_jail::Jail;
use sovr_keys::Keys;
use sovr_secrets::FetchResponse;
use sovr_wallet::USDC;
use sovr_wallet::x402::{Listing, Offer};

use super::media::Image;
use super::requirements_in;

const MAX_OMITTED_NAMED: usize = 8;
const MAX_NAME_CHARS: usize = 40;
/// A longer one would crowd out the body.
const MAX_URL_BYTES: usize = 1000;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fetched {
    /// `None` if a seller has not answered a payment.
    #[serde(flatten)]
    pub(super) answer: Option<FetchResponse>,
    #[serde(flatten)]
    pub(super) extent: Option<Extent>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) omitted_headers: Vec<String>,
    /// A piece of all the headers, as lines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) headers_text: Option<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) note: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) payment: Option<Report>,
    #[serde(skip)]
    pub image: Option<Image>,
}

/// A kept body, and the place in it of the piece that a result has.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Extent {
    pub size: usize,
    pub content_type: String,
    pub sha256: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    pub kept_until: Option<i64>,
    pub offset: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<usize>,
    /// Where the headers can be read, if some are left out for their length.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers_offset: Option<usize>,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(super) enum Report {
    Unpaid(Unpaid),
    Signed(PurchaseRecord),
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Unpaid {
    state: &'static str,
    amount: Option<String>,
    amount_base: Option<Amount>,
    to: Option<String>,
    note: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    seller: Option<Listing>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PurchaseRecord {
    payment_id: Id,
    state: &'static str,
    delivered: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    under_way: bool,
    url: Option<String>,
    network: String,
    to: String,
    amount: String,
    amount_base: Amount,
    /// As the seller reported it.
    txid: Option<String>,
    ts: i64,
    /// As the seller reported it.
    #[serde(skip_serializing_if = "Option::is_none")]
    error_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

impl Fetched {
    /// With the path that its file has under `sovr run`.
    pub fn seen_from_jail(mut self) -> Self {
        if let Some(file) = self.extent.as_mut().and_then(|extent| extent.file.as_mut())
            && let Some((folder, name)) = file.rsplit_once('/')
        {
            *file = Jail::purchases_inside(folder.as_ref()).join(name).display().to_string();
        }
        self
    }

    /// Without the answer itself.
    pub(super) fn unpaid(answer: &FetchResponse, offer: Option<&Offer>, why: &str) -> Self {
        let unpaid = Unpaid {
            state: "unpaid",
            amount: offer.map(|offer| USDC.unit.format(offer.amount)),
            amount_base: offer.map(|offer| offer.amount),
            to: offer.map(|offer| offer.to.to_string()),
            note: format!("Nothing was paid. {why}"),
            seller: requirements_in(answer).ok().and_then(|requirements| requirements.listing()),
        };
        Self { payment: Some(Report::Unpaid(unpaid)), ..Self::default() }
    }

    pub(super) fn under_way(payment: &Payment, keys: &Keys) -> Self {
        let note = "Delivery is under way, and sovr goes on waiting for it. Repeat this call \
            unchanged to pick it up, which does not pay again.";
        let record = PurchaseRecord::whole(payment, keys).explained(Some(note.to_owned()), None);
        Self::default().paid_by(PurchaseRecord { under_way: true, ..record })
    }

    pub(super) fn paid_by(self, record: PurchaseRecord) -> Self {
        Self { payment: Some(Report::Signed(record)), ..self }
    }

    pub(super) fn add_note(&mut self, sentence: &str) {
        self.note = format!("{} {sentence}", self.note).trim_start().to_owned();
    }

    pub(super) fn omit_header(&mut self, name: &str) {
        if self.answer.as_mut().and_then(|answer| answer.headers.remove(name)).is_none() {
            return;
        }
        match self.omitted_headers.len() {
            ..MAX_OMITTED_NAMED => self.omitted_headers.push(printable(name, MAX_NAME_CHARS)),
            MAX_OMITTED_NAMED => self.omitted_headers.push("…".to_owned()),
            _ => {}
        }
    }
}

impl PurchaseRecord {
    /// With the URL's query, which the ledger keeps sealed.
    pub(super) fn whole(payment: &Payment, keys: &Keys) -> Self {
        let url = payment.transfer.purchase.as_ref().map(|purchase| purchase.whole_url(keys));
        Self { url: url.as_deref().map(shortened), ..payment.into() }
    }

    pub(super) fn explained(self, note: Option<String>, error_reason: Option<String>) -> Self {
        Self { note, error_reason, ..self }
    }
}

impl From<&Payment> for PurchaseRecord {
    fn from(payment: &Payment) -> Self {
        let transfer = &payment.transfer;
        Self {
            payment_id: payment.id,
            state: payment.standing(),
            delivered: payment.delivered,
            under_way: false,
            url: transfer.purchase.as_ref().map(|purchase| shortened(&purchase.url)),
            network: transfer.network.name.clone(),
            to: transfer.to.clone(),
            amount: USDC.unit.format(transfer.amount),
            amount_base: transfer.amount,
            txid: payment.settlement.clone(),
            ts: payment.at.wall,
            error_reason: None,
            note: None,
        }
    }
}

fn shortened(url: &str) -> String {
    match fitting_start(url, MAX_URL_BYTES) {
        start if start.len() < url.len() => format!("{start}…"),
        _ => url.to_owned(),
    }
}
