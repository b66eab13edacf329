//! What a chain supplies so that it can be invoiced on.

use std::collections::HashSet;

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

    /// The last position that a block has paid, or else 0.
    async fn last_paid_position(&self) -> Result<u32> {
        Ok(self.first_free_position().await?.saturating_sub(1))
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
    async fn received(&self, look: Look) -> Result<Received>;

    /// As [`Payee::received`], on a chain that may take several calls to read.
    async fn received_so_far(&self, look: Look) -> Result<(Received, Gaps)> {
        Ok((self.received(look).await?, Gaps::default()))
    }
}

/// How a chain tells one invoice's payments from another's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Marking {
    /// Each invoice has an address of its own.
    Address,
    /// The payment's memo is the invoice's id.
    Memo,
    /// A payment's memo may be the invoice's id, but most wallets cannot write one. Their
    /// payments go by amount.
    Amount,
}

/// Which payments are wanted. A chain may give more.
#[derive(Debug, Clone, Copy)]
pub enum Look {
    /// Those to the address at an invoice's position.
    At(u32),
    /// Those of this amount, to any address.
    For(Amount),
    /// Where [`Marking::Amount`] holds: all since a block, or else since a time, and those older
    /// ones of this amount that are at hand.
    After { height: Option<u64>, time: i64, amount: Amount },
}

/// What an answer lacks.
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
        self.invoice() == Some(invoice)
    }

    pub(super) fn invoice(&self) -> Option<InvoiceId> {
        self.memo.as_deref()?.parse().ok()
    }

    pub(super) fn counts_at(&self, depth: u32) -> bool {
        self.confirmations >= depth && !self.locked
    }
}
