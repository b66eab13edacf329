//! What a chain supplies to the send path.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use sovr_core::{Amount, Chain, Network, Result};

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
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Purchase {
    pub method: String,
    pub url: String,
    /// A keyed digest of the whole request.
    pub request: String,
}

/// Leave to sign one transfer at one fee. Only the gate makes one, after the reservation is on
/// disk, and it cannot be copied.
#[must_use]
pub struct SpendPermit {
    transfer: Transfer,
    fee: Amount,
}

/// A transaction that moves money once anyone sees it. The txid is computed locally.
#[derive(Clone)]
pub struct Signed {
    pub txid: String,
    pub bytes: Vec<u8>,
}

/// What the chain says of a signed transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// The node does not have it, but it could still be mined. The gate sends it again.
    Unseen,
    /// The node has it, and it is not yet in a block.
    Pending,
    /// An authorization that is unused, and still good. Only its seller can change that.
    Held,
    Confirmed,
    /// It was mined and did not pay, or a conflicting transaction was mined.
    Failed,
    /// Its deadline passed, so that it can never be mined.
    Expired,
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
    /// conflict with `in_flight`: our signed, unconfirmed transactions, oldest first, which the
    /// node may not have.
    async fn draft(&self, transfer: &Transfer, in_flight: &[Signed]) -> Result<Box<dyn Draft>>;

    /// Hands the bytes to the network, and may be repeated. An error never proves non-payment.
    async fn broadcast(&self, signed: &Signed) -> Result<()>;

    async fn outcome(&self, signed: &Signed) -> Result<Outcome>;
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

    /// Whether one of the two pays an invoice, and the other pays that same invoice by hand.
    pub(crate) fn pays_same_invoice(&self, other: &Self) -> bool {
        let names_it = match self.network.chain {
            Chain::Btc | Chain::Xmr => true,
            Chain::Scrt | Chain::Usdc => self.memo.is_some() && self.memo == other.memo,
        };
        names_it
            && self.invoice().is_some() != other.invoice().is_some()
            && (&self.network, &self.to, self.amount) == (&other.network, &other.to, other.amount)
    }

    /// The issuer and id of the invoice that this pays, whose signature has been checked.
    pub(crate) fn invoice(&self) -> Option<(&str, &str)> {
        self.reference.as_deref()?.strip_prefix("invoice:")?.split_once(':')
    }
}

impl SpendPermit {
    pub(crate) fn new(transfer: Transfer, fee: Amount) -> Self {
        Self { transfer, fee }
    }

    pub fn transfer(&self) -> &Transfer {
        &self.transfer
    }

    pub fn fee(&self) -> Amount {
        self.fee
    }
}
