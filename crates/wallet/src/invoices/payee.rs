//! What a chain supplies so that it can be invoiced on.

use async_trait::async_trait;
use sovr_core::{Amount, Result};

use super::InvoiceId;

/// The receiving side of a wallet. Each invoice has a position, from 1 up, which a chain may turn
/// into an address or ignore.
#[async_trait]
pub trait Payee: Send + Sync {
    fn marking(&self) -> Marking;

    /// The position after the last that the chain shows in use, as it may after a restore.
    async fn first_free_position(&self) -> Result<u32> {
        Ok(1)
    }

    /// Where an invoice is paid. The wallet's balance includes it from now on.
    async fn invoice_address(&self, position: u32, expires_at: i64) -> Result<String>;

    /// A link that other wallets can pay. It holds no memo, which they might publish.
    fn uri(&self, address: &str, amount: Amount) -> Option<String>;

    /// What others have paid, without failed transactions, change or payments to ourselves.
    async fn received(&self, look: Look) -> Result<Received>;
}

/// How a chain tells one invoice's payments from another's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Marking {
    /// Each invoice has an address of its own.
    Address,
    /// The payment's memo is the invoice's id.
    Memo,
    /// Nothing does, so an invoice takes one payment of its exact amount. A payer's receipt
    /// serves as the memo.
    Amount,
}

/// Which payments are wanted. A chain may give more.
#[derive(Debug, Clone, Copy)]
pub enum Look {
    /// Those to the address at an invoice's position.
    At(u32),
    /// Those of this amount, to any address.
    For(Amount),
    /// Those of this amount since a block, where [`Marking::Amount`] holds.
    After { height: u64, amount: Amount },
}

pub struct Received {
    pub tip: u64,
    /// Oldest first.
    pub payments: Vec<Inbound>,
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

impl Inbound {
    /// Unique within a network.
    pub(super) fn name(&self) -> String {
        format!("{}:{}", self.txid, self.output)
    }

    pub(super) fn names(&self, invoice: InvoiceId) -> bool {
        self.memo.as_deref().is_some_and(|memo| memo.parse() == Ok(invoice))
    }

    pub(super) fn counts_at(&self, depth: u32) -> bool {
        self.confirmations >= depth && !self.locked
    }
}
