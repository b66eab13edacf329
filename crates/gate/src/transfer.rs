//! A payment as data.

use serde::{Deserialize, Serialize};
use sovr_core::{Amount, Network, Result};
use sovr_keys::Keys;

use crate::audit::Event;
use crate::{Sealed, without_query};

pub(crate) const MAX_MEMO_BYTES: usize = 256;

/// One exact payment. Two payments are alike when these are equal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfer {
    pub network: Network,
    /// In the one spelling that [`Rail::recipient`] gives.
    pub to: String,
    pub amount: Amount,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memo: Option<String>,
    /// What the payment is for, such as an invoice. A reference is paid at most once, ever.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub purchase: Option<Purchase>,
}

/// A request that is paid for by an authorization, which its seller takes to the chain.
#[derive(Debug, Clone, Eq, Serialize, Deserialize)]
pub struct Purchase {
    pub method: String,
    /// Without its query, except in the records of earlier releases.
    pub url: String,
    /// A keyed digest of the whole request.
    pub request: String,
    /// The whole URL, if it has a query.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) sealed: Option<Box<Sealed>>,
}

/// A transaction that moves money once anyone sees it. The txid is computed locally.
#[derive(Clone)]
pub struct Signed {
    pub txid: String,
    pub bytes: Vec<u8>,
}

impl Transfer {
    pub fn plain(network: Network, to: String, amount: Amount) -> Self {
        Self { network, to, amount, memo: None, reference: None, purchase: None }
    }

    /// `AMOUNT TICKER to ADDRESS on ASSET NETWORK`.
    pub fn summary(&self) -> String {
        let Self { network, to, amount, .. } = self;
        format!("{} to {to} on {network}", network.asset.unit.label(*amount))
    }

    /// An audit event about it. The memo is the agent's text, and stays out.
    pub(crate) fn event(&self, action: &'static str) -> Event {
        let chain = self.network.asset;
        (self.purchase.as_ref())
            .map_or_else(|| Event::new(action), |purchase| purchase.event(action))
            .with("chain", chain.name)
            .with("network", self.network.name.as_str())
            .with("to", self.to.as_str())
            .with("amount", chain.unit.format(self.amount))
    }

    /// The id of the invoice that this pays, by its reference or else by its memo.
    pub fn invoice_id(&self) -> Option<[u8; 16]> {
        let id = self.invoice().map(|(_, id)| id).or(self.memo.as_deref())?;
        hex::FromHex::from_hex(id.trim()).ok()
    }

    /// The issuer and id of the invoice that this pays, whose signature has been checked.
    pub(crate) fn invoice(&self) -> Option<(&str, &str)> {
        self.reference.as_deref()?.strip_prefix("invoice:")?.split_once(':')
    }
}

impl Purchase {
    pub fn new(keys: &Keys, method: String, whole_url: &str, request: String) -> Result<Self> {
        let url = without_query(whole_url);
        let sealed =
            (url != whole_url).then(|| Sealed::new(keys, whole_url).map(Box::new)).transpose()?;
        Ok(Self { method, url, request, sealed })
    }

    pub(crate) fn event(&self, action: &'static str) -> Event {
        Event::new(action)
            .with("method", self.method.as_str())
            .with("url", without_query(&self.url))
            .with_sealed("url", self.sealed.as_deref())
    }

    /// With its query, if these keys open that.
    pub fn whole_url(&self, keys: &Keys) -> String {
        let opened = self.sealed.as_ref().and_then(|sealed| sealed.open(keys).ok());
        opened.unwrap_or_else(|| self.known_url().to_owned())
    }

    /// With its query, unless that was read sealed from a record.
    pub(crate) fn known_url(&self) -> &str {
        self.sealed.as_deref().and_then(Sealed::text).unwrap_or(&self.url)
    }
}

/// A record that has the query in the clear is the same purchase as a call that seals it.
impl PartialEq for Purchase {
    fn eq(&self, other: &Self) -> bool {
        let is_same_url = match (&self.sealed, &other.sealed) {
            (Some(ours), None) => ours.text() == Some(&other.url),
            (None, Some(theirs)) => theirs.text() == Some(&self.url),
            (ours, theirs) => ours == theirs && self.url == other.url,
        };
        is_same_url && (&self.method, &self.request) == (&other.method, &other.request)
    }
}
