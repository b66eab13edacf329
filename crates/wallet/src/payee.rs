//! What a chain supplies so that it can be invoiced on.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use sovr_core::text::quoted;
use sovr_core::{Amount, Error, Result};

/// The receiving side of a wallet. Each invoice has a position, from 1 up, which a chain may turn
/// into an address or ignore.
#[async_trait]
pub trait Payee: Send + Sync {
    /// Required where each invoice has an address of its own, and never asked elsewhere.
    async fn positions(&self) -> Result<Positions> {
        Err(Error::internal("this wallet has no address for each invoice"))
    }

    /// Where an invoice is paid. The wallet's balance includes it from now on.
    async fn invoice_address(&self, position: u32, expires_at: i64) -> Result<String>;

    /// Says what an invoice asks for, so that its address need not be watched once that has come.
    async fn expect(&self, _position: u32, _amount: Amount) -> Result<()> {
        Ok(())
    }

    /// A link that other wallets can pay. It holds no memo, which they might publish.
    fn uri(&self, address: &str, amount: Amount) -> Option<String>;

    /// What others have paid, without failed transactions, change or payments to ourselves.
    async fn received(&self, filter: Filter) -> Result<Received>;
}

/// Which invoice addresses the chain shows in use.
pub struct Positions {
    /// The one after the last that has a payment, mined or not.
    pub first_free: u32,
    /// The last that a block has paid, or else 0.
    pub last_paid: u32,
    /// How far past `last_paid` an invoice may go. A restored wallet must search 49 further.
    pub max_unpaid: u32,
}

/// Which payments are wanted. A chain may give more.
#[derive(Debug, Clone, Copy)]
pub enum Filter {
    /// Those to the address at an invoice's position.
    At(u32),
    /// Those of this amount, to any address.
    For(Amount),
    /// Where payments go by amount: all since a block, or else since a time, and those older
    /// ones of this amount that are at hand.
    After { height: Option<u64>, time: i64, amount: Amount },
}

/// What an answer lacks, on a chain that may take several calls to read.
#[derive(Default)]
pub struct Gaps {
    /// Why payments may be missing, and what to do.
    pub partial: Option<String>,
    /// The txids whose memo could not be read, which is no proof that they have none.
    pub unread: HashSet<String>,
}

pub struct Received {
    pub tip: u64,
    /// Oldest first.
    pub payments: Vec<Inbound>,
    pub gaps: Gaps,
}

/// One output that pays us.
#[derive(Debug, Clone, Default)]
pub struct Inbound {
    pub txid: String,
    /// Tells it from the transaction's other outputs or events.
    pub output: u64,
    pub amount: Amount,
    pub memo: Option<String>,
    /// The addresses that paid, where the chain shows them.
    pub from: Vec<String>,
    /// `None` until it is in a block.
    pub height: Option<u64>,
    pub confirmations: u32,
    /// The block's time in milliseconds since 1970.
    pub ts: Option<i64>,
    /// Its payer made it unspendable for now, so it settles nothing yet.
    pub locked: bool,
}

/// A hash of the issuer and the terms, so nobody can put another's id on an invoice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct InvoiceId(#[serde(with = "hex")] pub(crate) [u8; 16]);

impl FromStr for InvoiceId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        hex::FromHex::from_hex(text.trim()).map(Self).map_err(|_| {
            Error::invalid(
                format!("{} is not an invoice's id.", quoted(text)),
                "An invoiceId is 32 hex digits. Copy it exactly as it was given.",
            )
        })
    }
}

impl fmt::Display for InvoiceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl Inbound {
    /// Unique within a network.
    pub(crate) fn name(&self) -> String {
        format!("{}:{}", self.txid, self.output)
    }

    pub(crate) fn names(&self, invoice: InvoiceId) -> bool {
        self.invoice() == Some(invoice)
    }

    pub(crate) fn invoice(&self) -> Option<InvoiceId> {
        self.memo.as_deref()?.parse().ok()
    }

    pub(crate) fn counts_at(&self, depth: u32) -> bool {
        self.confirmations >= depth && !self.locked
    }
}
