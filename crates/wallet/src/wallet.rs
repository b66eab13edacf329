//! What a chain's wallet supplies beyond paying: balances, history and health.

use std::any::Any;

use alloy_primitives::Address;
use async_trait::async_trait;
use serde::{Serialize, Serializer};
use serde_json::json;
use sovr_core::{Amount, Result};
use sovr_gate::{Rail, Signed};

use crate::{InvoiceId, Payee};

/// A rail that can also be looked at and paid.
#[async_trait]
pub trait Wallet: Rail + Payee + Any {
    /// Where to receive. This needs no I/O.
    fn address(&self) -> Result<String>;

    /// Whether a call's `network` means this wallet.
    fn is_called(&self, name: &str) -> bool {
        self.network().name.eq_ignore_ascii_case(name)
    }

    /// What payment links and sellers' offers must name, on an EVM network.
    fn evm_token(&self) -> Option<EvmToken> {
        None
    }

    /// A program that holds a copy of the keys, and so can be probed only with the real ones.
    fn external_signer(&self) -> Option<&'static str> {
        None
    }

    /// The message that tells an issuer which invoice our transaction pays, on a chain that has one.
    fn payer_receipt(&self, _invoice: InvoiceId, _txid: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// Counts `in_flight` as spent, whether or not the node has it.
    async fn balance(&self, in_flight: &[Signed]) -> Result<Balance>;

    /// The latest transactions, newest first. `is_used` is false only if this identity has never
    /// paid or issued an invoice on this network.
    async fn history(&self, limit: usize, is_used: bool) -> Result<History>;

    /// Whether [`Wallet::keep_up`] has work to do. This needs no I/O.
    fn is_due(&self) -> bool {
        false
    }

    /// Reads a few seconds' worth of what is new on the chain, so that calls find it done.
    async fn keep_up(&self, _is_used: bool) -> Result<()> {
        Ok(())
    }

    /// Asks each configured endpoint by itself, side by side, and changes nothing. A chain with
    /// no endpoint gives an empty list.
    async fn probe(&self) -> Vec<Probe>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EvmToken {
    pub chain_id: u64,
    pub contract: Address,
}

/// How one endpoint answered just now.
#[derive(Debug, Clone)]
pub struct Probe {
    /// Its origin, without any credential.
    pub endpoint: String,
    /// `Ok` if it can be reached and serves the configured network.
    pub outcome: Result<()>,
    /// What works but is unsafe, with the remedy. Those of [`crate::WalletSettings::warnings`] may be
    /// left out.
    pub warnings: Vec<String>,
}

/// The first two parts add up to what the wallet will hold once everything has confirmed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Balance {
    pub confirmed: Amount,
    pub unconfirmed: Amount,
    /// `None` on a chain where whatever is held can be spent.
    pub locked: Option<Locked>,
    /// What is held for fees, on a chain where that is another coin.
    pub gas: Option<Amount>,
}

/// The part of a balance that cannot be spent yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Locked {
    pub amount: Amount,
    /// Until all of it can.
    pub blocks: u64,
}

#[derive(Debug, Serialize)]
pub struct History {
    pub records: Vec<TxRecord>,
    /// Why records may be missing, and what to do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partial: Option<String>,
}

/// One transaction from this wallet's side, as tools show it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TxRecord {
    pub txid: String,
    pub direction: Direction,
    /// In whole units, without the fee.
    pub amount: String,
    pub amount_base: Amount,
    /// In whole units, when this wallet paid it.
    pub fee: Option<String>,
    pub counterparty: Option<String>,
    pub confirmed: bool,
    pub confirmations: u32,
    /// The block's time in milliseconds since 1970.
    pub ts: Option<i64>,
    /// On a chain that carries one. Anyone can write it, so it comes with `untrusted: true`.
    #[serde(flatten, serialize_with = "untrusted_memo")]
    pub memo: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    In,
    Out,
}

fn untrusted_memo<S: Serializer>(memo: &Option<String>, to: S) -> Result<S::Ok, S::Error> {
    memo.as_ref().map(|memo| json!({"memo": memo, "untrusted": true})).serialize(to)
}
