//! What a chain supplies to the send path.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use sovr_core::{Amount, Error, Network, Result};
use sovr_keys::Keys;

use crate::{Sealed, without_query};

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

/// Permission to sign one transfer at one fee. Only the gate makes one, after the reservation is on
/// disk, and it cannot be copied.
#[must_use]
pub struct SpendPermit {
    transfer: Transfer,
    fee: Amount,
    cancels: bool,
}

/// A transaction that moves money once anyone sees it. The txid is computed locally.
#[derive(Clone)]
pub struct Signed {
    pub txid: String,
    pub bytes: Vec<u8>,
}

/// What the chain says of a payment. `is_final` means that no reorganisation can change it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// The node lacks its latest version, and none is mined. The gate sends it again.
    Unseen,
    /// The node has its latest version, which is not yet in a block.
    Pending,
    /// An authorization that is unused, and still good. Only its seller can change that.
    Held,
    /// A version is in a block, and did what it was signed for. After a restore, that may be a
    /// version which the ledger lacks.
    Mined { txid: String, is_final: bool },
    /// The chain shows its revert, or the mined transaction that took its place.
    Failed { is_final: bool },
    /// It can no longer be mined, and the node has forgotten whether it was.
    Forgotten { is_final: bool },
    /// Its deadline passed, so that it can never be mined.
    Expired,
}

/// A call for a further version of an open payment.
pub struct Replacement<'a> {
    pub transfer: &'a Transfer,
    /// Oldest first, and never empty. Unlike `transfer` they are sealed, so they decide who is paid.
    pub versions: &'a [Signed],
    /// The other payments, as for [`Rail::draft`].
    pub in_flight: &'a [Signed],
    /// Whether the new version is to pay nobody but this wallet.
    pub cancels: bool,
    pub urgency: Urgency,
    /// The most that the gate will permit. A draft goes past it only if no less would be mined.
    pub fee_limit: Amount,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// The node has the latest version, which was signed this many milliseconds ago.
    Waited(i64),
    /// The node lacks the latest version, and does not take it.
    Refused,
    /// The owner wants a new version, whatever others pay.
    Owner,
}

/// A transaction of this wallet's that only the chain remembers.
#[derive(Debug, Clone)]
pub struct Found {
    pub txid: String,
    pub fee: Amount,
    pub is_mined: bool,
}

/// One network of one chain, as the send path drives it.
#[async_trait]
pub trait Rail: Send + Sync {
    fn network(&self) -> &Network;

    /// Checks an address against this network, without I/O, and gives its one canonical spelling.
    fn recipient(&self, text: &str) -> Result<String>;

    /// Refuses, without I/O, what this chain cannot carry, such as dust.
    fn check(&self, transfer: &Transfer) -> Result<()>;

    /// Builds an unsigned transaction while the wallet is locked against other sends. It must not
    /// conflict with `in_flight`: our payments that are not final, oldest first, each in its mined
    /// or else its latest version, which the node may not have. If one of those would keep the new
    /// transaction out of blocks, this is an error.
    async fn draft(&self, transfer: &Transfer, in_flight: &[Signed]) -> Result<Box<dyn Draft>>;

    /// Hands the bytes to the network, and may be repeated. An error never proves non-payment.
    async fn broadcast(&self, signed: &Signed) -> Result<()>;

    /// `versions` are those of one payment, oldest first, of which at most one can be mined.
    async fn outcome(&self, versions: &[Signed]) -> Result<Outcome>;

    /// As [`Rail::draft`], for all that can be spent. It also gives what `to` would get, and is
    /// signed under the permit for a plain transfer of that.
    async fn draft_all(
        &self,
        _to: &str,
        _in_flight: &[Signed],
    ) -> Result<(Amount, Box<dyn Draft>)> {
        Err(Error::internal("this wallet cannot be emptied"))
    }

    /// Builds, under the wallet's lock, a version that conflicts with every earlier one. `None` if
    /// a higher fee would not help, as when the present one is what others pay. A refusal alone is
    /// no reason, or a node could drive the fee up to its cap.
    async fn redraft(&self, _wanted: Replacement<'_>) -> Result<Option<Box<dyn Draft>>> {
        Ok(None)
    }

    /// Whether `later` cannot be mined before `earlier` is.
    fn waits_for(&self, _later: &Signed, _earlier: &Signed) -> bool {
        false
    }

    /// Names the latest block, on a chain where that stays the same for minutes. While it does,
    /// the gate does not ask about mined payments again.
    async fn tip(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// Our own transactions that pay the invoice which `transfer` is for, waiting ones included.
    /// The gate asks after a restore. `since` is when the invoice was made, by its issuer's clock,
    /// or else the earliest that it can have been. If the node cannot tell, this is an error.
    async fn paid_before(&self, _transfer: &Transfer, _since: i64) -> Result<Vec<Found>> {
        Ok(Vec::new())
    }
}

/// An unsigned transaction whose fee is known.
pub trait Draft: Send {
    fn fee(&self) -> Amount;

    /// Signs without I/O, after checking that the transaction does just what the permit names.
    fn sign(self: Box<Self>, permit: SpendPermit) -> Result<Signed>;
}

impl Transfer {
    pub fn plain(network: Network, to: String, amount: Amount) -> Self {
        Self { network, to, amount, memo: None, reference: None, purchase: None }
    }

    /// `0.01 BTC to ADDRESS on btc signet`.
    pub fn summary(&self) -> String {
        let Self { network, to, amount, .. } = self;
        format!("{} to {to} on {network}", network.chain.unit().label(*amount))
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

impl SpendPermit {
    pub(crate) fn new(transfer: Transfer, fee: Amount) -> Self {
        Self { transfer, fee, cancels: false }
    }

    pub(crate) fn to_replace(transfer: Transfer, fee: Amount, cancels: bool) -> Self {
        Self { transfer, fee, cancels }
    }

    pub fn transfer(&self) -> &Transfer {
        &self.transfer
    }

    pub fn fee(&self) -> Amount {
        self.fee
    }

    /// Whether it is for a transaction that takes the transfer's place and pays nobody.
    pub fn cancels(&self) -> bool {
        self.cancels
    }
}
