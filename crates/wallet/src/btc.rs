//! Bitcoin. `coins`, `builder`, `fees` and `history` decide from plain data; `sync` and `outcome`
//! ask a `node` and check what it says.

mod account;
mod address;
mod builder;
mod coins;
mod esplora;
mod fees;
mod history;
mod inbound;
mod node;
mod outcome;
pub mod sandbox;
mod settings;
mod store;
mod sync;
mod watch;
mod witness;

use std::sync::Arc;

use async_trait::async_trait;
use bitcoin::Transaction;
use sovr_core::{Amount, Chain, Error, Network, Result};
use sovr_gate::{Draft, Outcome, Rail, Signed, Transfer};
use sovr_home::IdentityDir;
use sovr_keys::Keys;

use self::account::{Account, Slot};
use self::builder::BtcDraft;
use self::esplora::Esplora;
use self::node::{Node, Nodes};
use self::sandbox::Sandbox;
use self::settings::BtcNetwork;
pub use self::settings::BtcSettings;
use self::store::{AWAKE_MS, Store};
use self::sync::View;
use crate::invoices::{Look, Marking, Payee, Received};
use crate::{Balance, Probe, TxRecord, Wallet};

pub struct BtcWallet {
    network: Network,
    account: Arc<Account>,
    nodes: Nodes,
    store: Store,
}

impl BtcWallet {
    pub fn open(dir: &IdentityDir, keys: &Keys, settings: &BtcSettings) -> Result<Self> {
        let network = settings.network;
        let nodes: Vec<Box<dyn Node>> = match network {
            BtcNetwork::SANDBOX => vec![Box::new(Sandbox::new(dir.home()))],
            _ => settings.urls.iter().map(|url| Box::new(Esplora::new(url)) as _).collect(),
        };
        Ok(Self {
            network: network.into(),
            account: Arc::new(Account::new(keys, network)?),
            nodes: Nodes::new(nodes, network),
            store: Store::new(dir, keys, network),
        })
    }

    async fn build(&self, transfer: &Transfer, in_flight: &[Signed]) -> Result<BtcDraft> {
        let payment = self.account.payment(transfer)?;
        let in_flight = &decode_all(in_flight)?;
        let ask = self.nodes.check_and_ask(|node| async move {
            let view = self.view(node);
            tokio::try_join!(view.coins(in_flight), view.fee_rate())
        });
        let (coins, rate) = ask.await?;
        builder::build(&self.account, &coins, payment, Slot::CHANGE, rate)
    }

    fn view<'a>(&'a self, node: &'a dyn Node) -> View<'a> {
        View { node, account: &self.account, store: &self.store }
    }
}

#[async_trait]
impl Rail for BtcWallet {
    fn network(&self) -> &Network {
        &self.network
    }

    fn recipient(&self, text: &str) -> Result<String> {
        address::parse(text, self.account.network()).map(|address| address.to_string())
    }

    fn check(&self, transfer: &Transfer) -> Result<()> {
        self.account.payment(transfer).map(drop)
    }

    async fn draft(&self, transfer: &Transfer, in_flight: &[Signed]) -> Result<Box<dyn Draft>> {
        Ok(Box::new(self.build(transfer, in_flight).await?))
    }

    async fn broadcast(&self, signed: &Signed) -> Result<()> {
        let tx = decode(signed)?;
        self.nodes.ask(|node| node.broadcast(&tx)).await
    }

    async fn outcome(&self, versions: &[Signed]) -> Result<Outcome> {
        let signed = versions.last().ok_or_else(|| Error::internal("a payment has no version"))?;
        let tx = decode(signed)?;
        self.nodes.ask(|node| outcome::of(self.view(node), &tx)).await
    }
}

#[async_trait]
impl Wallet for BtcWallet {
    fn address(&self) -> Result<String> {
        Ok(self.account.address(Slot::RECEIVE)?.to_string())
    }

    async fn balance(&self, in_flight: &[Signed]) -> Result<Balance> {
        let in_flight = decode_all(in_flight)?;
        let coins = self.nodes.check_and_ask(|node| self.view(node).coins(&in_flight)).await?;
        Ok(coins.balance())
    }

    async fn history(&self, limit: usize) -> Result<Vec<TxRecord>> {
        self.nodes.check_and_ask(|node| self.view(node).history(limit)).await
    }

    async fn probe(&self) -> Vec<Probe> {
        self.nodes.probe().await
    }
}

#[async_trait]
impl Payee for BtcWallet {
    fn marking(&self) -> Marking {
        Marking::Address
    }

    async fn first_free_position(&self) -> Result<u32> {
        if self.store.awaits_scan()? {
            self.nodes.ask(|node| self.view(node).scan_if_restored()).await?;
        }
        Ok(self.store.last_used().await? + 1)
    }

    async fn invoice_address(&self, position: u32, expires_at: i64) -> Result<String> {
        let slot = Slot::invoice(position);
        self.store.wake(slot, expires_at.saturating_add(AWAKE_MS)).await?;
        Ok(self.account.address(slot)?.to_string())
    }

    fn uri(&self, address: &str, amount: Amount) -> Option<String> {
        Some(format!("bitcoin:{address}?amount={}", Chain::Btc.unit().format(amount)))
    }

    async fn received(&self, look: Look) -> Result<Received> {
        self.nodes.check_and_ask(|node| self.view(node).received(look)).await
    }
}

fn decode(signed: &Signed) -> Result<Transaction> {
    bitcoin::consensus::deserialize(&signed.bytes).map_err(|_| {
        Error::corrupt(
            format!("The stored bytes of {} are not a Bitcoin transaction.", signed.txid),
            "Restore this identity's folder from a copy.",
        )
    })
}

fn decode_all(signed: &[Signed]) -> Result<Vec<Transaction>> {
    signed.iter().map(decode).collect()
}

/// `0.0006 BTC`, for messages.
fn label(amount: bitcoin::Amount) -> String {
    Chain::Btc.unit().label(Amount(amount.to_sat()))
}

/// Saturates, since the figures may be a node's.
fn total(amounts: impl IntoIterator<Item = bitcoin::Amount>) -> bitcoin::Amount {
    bitcoin::Amount::from_sat(amounts.into_iter().map(|a| a.to_sat()).fold(0, u64::saturating_add))
}

#[cfg(test)]
pub mod fixtures;
#[cfg(test)]
mod tests;
