use std::sync::Arc;

use async_trait::async_trait;
use serde::{Serialize, Serializer};
use serde_json::json;
use sovr_core::{Amount, Chain, Error, Result};
use sovr_gate::{Rail, Signed};
use sovr_home::IdentityDir;
use sovr_keys::Keys;

use crate::WalletSettings;
use crate::btc::BtcWallet;
use crate::invoices::{Invoices, Payee, Receipts};
use crate::scrt::ScrtWallet;
use crate::uri::Token;
use crate::usdc::UsdcWallet;
use crate::xmr::XmrWallet;

/// An identity's wallets, one for each chain.
#[derive(Clone)]
pub struct Wallets {
    chains: Vec<Arc<dyn Wallet>>,
    scrt: Arc<ScrtWallet>,
    usdc: Arc<UsdcWallet>,
    invoices: Invoices,
    pub(crate) token: Token,
}

/// A rail that can also be looked at and paid.
#[async_trait]
pub trait Wallet: Rail + Payee {
    /// Where to receive. This needs no I/O.
    fn address(&self) -> Result<String>;

    /// Counts `in_flight` as spent, whether or not the node has it.
    async fn balance(&self, in_flight: &[Signed]) -> Result<Balance>;

    /// `None` on a chain where whatever is held can be spent.
    async fn locked(&self) -> Result<Option<Locked>> {
        Ok(None)
    }

    /// What is held for fees, in base units, on a chain where that is another coin.
    async fn gas(&self) -> Result<Option<u128>> {
        Ok(None)
    }

    /// The latest transactions, newest first.
    async fn history(&self, limit: usize) -> Result<Vec<TxRecord>>;

    /// As [`Wallet::history`], on a chain that may take several calls to read. `is_used` is false
    /// only if this identity has never paid or issued an invoice on this network.
    async fn history_so_far(&self, limit: usize, _is_used: bool) -> Result<History> {
        Ok(History { records: self.history(limit).await?, partial: None })
    }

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

/// How one endpoint answered just now.
#[derive(Debug, Clone)]
pub struct Probe {
    /// Its origin, without any credential.
    pub endpoint: String,
    /// `Ok` if it can be reached and serves the configured network.
    pub outcome: Result<()>,
    /// What works but is unsafe, with the remedy. Those of [`WalletSettings::warnings`] may be
    /// left out.
    pub warnings: Vec<String>,
}

/// The two parts add up to what the wallet will hold once everything has confirmed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Balance {
    pub confirmed: Amount,
    pub unconfirmed: Amount,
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

impl Wallets {
    /// Makes no request and opens no database: each is set up at its first use.
    pub fn open(dir: &IdentityDir, keys: &Keys, settings: &WalletSettings) -> Result<Self> {
        let btc = Arc::new(BtcWallet::open(dir, keys, &settings.btc)?);
        let scrt = Arc::new(ScrtWallet::open(dir, keys, &settings.scrt));
        let xmr = Arc::new(XmrWallet::open(keys, &settings.xmr));
        let usdc = Arc::new(UsdcWallet::open(dir, keys, &settings.usdc));
        let chains: Vec<Arc<dyn Wallet>> = vec![btc, scrt.clone(), xmr, usdc.clone()];
        let token = Token { chain_id: settings.usdc.chain_id, contract: settings.usdc.token };
        Ok(Self { chains, scrt, usdc, token, invoices: Invoices::new(dir, keys) })
    }

    pub fn with_receipts(mut self, receipts: Receipts) -> Self {
        self.invoices.receipts = receipts;
        self
    }

    pub fn get(&self, chain: Chain) -> Result<Arc<dyn Wallet>> {
        let found = self.chains.iter().find(|wallet| wallet.network().chain == chain);
        found.cloned().ok_or_else(|| Error::internal("a chain has no wallet"))
    }

    pub fn all(&self) -> Vec<Arc<dyn Wallet>> {
        self.chains.clone()
    }

    pub fn invoices(&self) -> &Invoices {
        &self.invoices
    }

    /// The wallet that knows `.sovr` names.
    pub fn scrt(&self) -> Arc<ScrtWallet> {
        self.scrt.clone()
    }

    /// The wallet that pays sellers.
    pub fn usdc(&self) -> Arc<UsdcWallet> {
        self.usdc.clone()
    }
}

fn untrusted_memo<S: Serializer>(memo: &Option<String>, to: S) -> Result<S::Ok, S::Error> {
    memo.as_ref().map(|memo| json!({"memo": memo, "untrusted": true})).serialize(to)
}
