//! The wallet's records, as history, as payments to invoices and as the state of our own payments.

use std::cmp::Reverse;

use serde::Deserialize;
use serde_json::{Value, json};
use sovr_core::{Amount, Result};
use sovr_gate::Transfer;

use super::funds::LOCK_BLOCKS;
use super::rpc::{Rpc, UNKNOWN_TXID};
use super::settings::XmrNetwork;
use super::{address, is_hash};
use crate::{Direction, Filter, Gaps, Inbound, Received, TxRecord, XMR};

/// The wallet leaves change and payments to ourselves out of `in` and `pool`.
#[derive(Deserialize, Default)]
#[serde(default)]
struct Lists {
    r#in: Vec<Entry>,
    pool: Vec<Entry>,
    out: Vec<Entry>,
    pending: Vec<Entry>,
    failed: Vec<Entry>,
}

#[derive(Deserialize)]
pub struct Entry {
    pub txid: String,
    r#type: Kind,
    amount: u64,
    #[serde(default)]
    pub fee: u64,
    height: u64,
    #[serde(default)]
    confirmations: u32,
    timestamp: i64,
    unlock_time: u64,
    locked: bool,
    subaddr_index: Subaddress,
    #[serde(default)]
    destinations: Vec<Destination>,
}

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Kind {
    In,
    /// A mining reward.
    Block,
    Pool,
    Out,
    Pending,
    Failed,
}

#[derive(Deserialize)]
struct Subaddress {
    minor: u32,
}

#[derive(Deserialize)]
struct Destination {
    address: String,
    amount: u64,
}

#[derive(Deserialize)]
struct Found {
    transfer: Entry,
}

#[derive(Deserialize)]
struct Height {
    height: u64,
}

pub async fn history(rpc: &Rpc, network: XmrNetwork, limit: usize) -> Result<Vec<TxRecord>> {
    let wanted = json!({"in": true, "pool": true, "out": true, "pending": true});
    let entries = list(rpc, wanted).await?;
    Ok(entries.into_iter().rev().take(limit).map(|entry| entry.record(network)).collect())
}

pub async fn received(rpc: &Rpc, filter: Filter) -> Result<Received> {
    let Height { height: blocks } = rpc.call("get_height", json!({})).await?;
    let mut wanted = json!({"in": true, "pool": true});
    if let Filter::At(position) = filter {
        wanted["subaddr_indices"] = json!([position]);
    }
    let entries = list(rpc, wanted).await?.into_iter().filter(|entry| match filter {
        Filter::At(position) => entry.subaddr_index.minor == position,
        Filter::For(amount) | Filter::After { amount, .. } => amount == entry.amount.into(),
    });
    let payments = entries.map(Entry::inbound).collect();
    Ok(Received { tip: blocks.saturating_sub(1), payments, gaps: Gaps::default() })
}

pub async fn last_paid_subaddress(rpc: &Rpc) -> Result<u32> {
    let entries = list(rpc, json!({"in": true, "pool": true})).await?;
    Ok(entries.iter().map(|entry| entry.subaddr_index.minor).max().unwrap_or(0))
}

/// Our own transactions, whatever became of them.
pub async fn sent(rpc: &Rpc) -> Result<Vec<Entry>> {
    list(rpc, json!({"out": true, "pending": true, "failed": true})).await
}

pub async fn find(rpc: &Rpc, txid: &str) -> Result<Option<Entry>> {
    let params = json!({"txid": txid, "account_index": 0});
    match rpc.attempt("get_transfer_by_txid", params).await? {
        Ok(Found { transfer }) if transfer.txid == txid => Ok(Some(transfer)),
        Ok(_) => Err(rpc.url().blame("answered about another transaction")),
        Err(refusal) if refusal.code == UNKNOWN_TXID => Ok(None),
        Err(refusal) => Err(rpc.refused("get_transfer_by_txid", &refusal)),
    }
}

/// Oldest first.
async fn list(rpc: &Rpc, wanted: Value) -> Result<Vec<Entry>> {
    let Lists { r#in, pool, out, pending, failed } = rpc.call("get_transfers", wanted).await?;
    let mut entries: Vec<_> = [r#in, out, pool, pending, failed].into_iter().flatten().collect();
    if !entries.iter().all(|entry| is_hash(&entry.txid)) {
        return Err(rpc.url().blame("listed a transaction whose id is not a hash"));
    }
    entries.sort_by_key(|entry| (Reverse(entry.is_mined()), entry.height, entry.timestamp));
    Ok(entries)
}

impl Entry {
    pub fn is_mined(&self) -> bool {
        matches!(self.r#type, Kind::In | Kind::Block | Kind::Out)
    }

    pub fn is_final(&self) -> bool {
        u64::from(self.depth()) >= LOCK_BLOCKS
    }

    /// Whether the wallet has stopped waiting for it, and freed its coins.
    pub fn is_dropped(&self) -> bool {
        self.r#type == Kind::Failed
    }

    /// `None` if the amount fits, and the wallet does not know the recipient.
    pub fn pays(&self, Transfer { to, amount, .. }: &Transfer) -> Option<bool> {
        if self.destinations.is_empty() && *amount == self.amount.into() {
            return None;
        }
        Some(self.destinations.iter().any(|it| it.address == *to && *amount <= it.amount.into()))
    }

    /// That of its block, or else of its sending.
    pub fn time(&self) -> i64 {
        self.timestamp.saturating_mul(1000)
    }

    fn depth(&self) -> u32 {
        if self.is_mined() { self.confirmations } else { 0 }
    }

    fn block_time(&self) -> Option<i64> {
        self.is_mined().then(|| self.time())
    }

    fn inbound(self) -> Inbound {
        Inbound {
            output: self.subaddr_index.minor.into(),
            amount: Amount::from(self.amount),
            height: self.is_mined().then_some(self.height),
            confirmations: self.depth(),
            ts: self.block_time(),
            // Without an unlock time, `locked` is only the ten blocks that every output waits.
            locked: self.locked && self.unlock_time != 0,
            txid: self.txid,
            ..Inbound::default()
        }
    }

    fn record(self, network: XmrNetwork) -> TxRecord {
        let (xmr, amount) = (XMR.unit, Amount::from(self.amount));
        let ours = matches!(self.r#type, Kind::Out | Kind::Pending | Kind::Failed);
        let payee = self.destinations.first().filter(|_| ours);
        TxRecord {
            direction: if ours { Direction::Out } else { Direction::In },
            amount: xmr.format(amount),
            amount_base: amount,
            fee: ours.then(|| xmr.format(Amount::from(self.fee))),
            counterparty: payee.and_then(|payee| address::parse(&payee.address, network).ok()),
            confirmed: self.is_mined(),
            confirmations: self.depth(),
            ts: self.block_time(),
            txid: self.txid,
            memo: None,
        }
    }
}
