//! What the wallet asks of a chain, and how it moves on when a node fails.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use async_trait::async_trait;
use bitcoin::constants::genesis_block;
use bitcoin::{Address, Amount, BlockHash, OutPoint, Transaction, TxOut, Txid};
use futures_util::future::join_all;
use sovr_core::{Code, Error, Result};

use super::settings::BtcNetwork;
use crate::Probe;

/// Answers are claims. The wallet checks whatever can be checked.
#[async_trait]
pub trait Node: Send + Sync {
    /// Safe to show: it holds no credential.
    fn name(&self) -> String;

    /// An error that names this node. `fault` continues the sentence.
    fn blame(&self, fault: &str) -> Error;

    async fn genesis(&self) -> Result<BlockHash>;

    async fn tip(&self) -> Result<u32>;

    /// Satoshis per virtual byte, by the number of blocks to wait. There may be none.
    async fn fee_estimates(&self) -> Result<BTreeMap<u32, f64>>;

    async fn is_used(&self, address: &Address) -> Result<bool>;

    /// With the mempool's outputs, and without those that the mempool spends.
    async fn unspent(&self, address: &Address) -> Result<Vec<Unspent>>;

    /// Newest first: the latest `limit` transactions, and perhaps a few more.
    async fn history(&self, address: &Address, limit: usize) -> Result<Vec<Summary>>;

    async fn transaction(&self, txid: Txid) -> Result<Option<Transaction>>;

    /// `None` if the node does not have the transaction.
    async fn status(&self, txid: Txid) -> Result<Option<Status>>;

    /// The transaction in a block that spends this coin.
    async fn confirmed_spender(&self, coin: OutPoint) -> Result<Option<Txid>>;

    async fn broadcast(&self, tx: &Transaction) -> Result<()>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    InMempool,
    Mined { height: u32, time: Option<u32> },
}

pub struct Unspent {
    pub outpoint: OutPoint,
    pub value: Amount,
    pub status: Status,
}

/// A transaction with the outputs that it spends, where the node knows them.
pub struct Summary {
    pub txid: Txid,
    pub spent: Vec<Option<TxOut>>,
    pub outputs: Vec<TxOut>,
    pub status: Status,
}

/// Nodes of one network. A whole question goes to one node, so that its answers fit together, and
/// to the next if that node fails or is caught in a lie.
pub struct Nodes {
    network: BtcNetwork,
    peers: Vec<Peer>,
    last_good: AtomicUsize,
}

struct Peer {
    node: Box<dyn Node>,
    on_network: AtomicBool,
}

impl Status {
    pub fn height(self) -> Option<u32> {
        match self {
            Self::InMempool => None,
            Self::Mined { height, .. } => Some(height),
        }
    }

    /// Zero in the mempool. A block that is newer than `tip` counts as one.
    pub fn confirmations(self, tip: u32) -> u32 {
        match self {
            Self::InMempool => 0,
            Self::Mined { height, .. } => tip.saturating_sub(height).saturating_add(1),
        }
    }
}

impl Nodes {
    pub fn new(nodes: Vec<Box<dyn Node>>, network: BtcNetwork) -> Self {
        let peers = nodes.into_iter().map(|node| Peer { node, on_network: false.into() });
        Self { network, peers: peers.collect(), last_good: 0.into() }
    }

    /// Like [`Self::ask`], but does not rely on an earlier check of a node's network.
    pub async fn check_and_ask<'a, T, Answer: Future<Output = Result<T>>>(
        &'a self,
        question: impl Fn(&'a dyn Node) -> Answer,
    ) -> Result<T> {
        self.peers.iter().for_each(|peer| peer.on_network.store(false, Relaxed));
        self.ask(question).await
    }

    pub async fn ask<'a, T, Answer: Future<Output = Result<T>>>(
        &'a self,
        question: impl Fn(&'a dyn Node) -> Answer,
    ) -> Result<T> {
        let first = self.last_good.load(Relaxed);
        let mut failures = Error::unavailable("", "");
        for position in (first..self.peers.len()).chain(0..first) {
            let peer = &self.peers[position];
            let answer = match self.check(peer).await {
                Ok(()) => question(peer.node.as_ref()).await,
                Err(error) => Err(error),
            };
            match answer {
                Ok(answer) => {
                    self.last_good.store(position, Relaxed);
                    return Ok(answer);
                }
                Err(error) if error.code == Code::Unavailable => {
                    tracing::debug!("{}", error.message);
                    let message = format!("{} {}", failures.message, error.message);
                    failures = Error::unavailable(message.trim_start(), error.hint);
                }
                Err(error) => return Err(error),
            }
        }
        Err(failures)
    }

    pub async fn probe(&self) -> Vec<Probe> {
        let probes = self.peers.iter().map(|peer| async move {
            peer.on_network.store(false, Relaxed);
            let outcome = tokio::try_join!(self.check(peer), peer.node.tip()).map(drop);
            Probe { endpoint: peer.node.name(), outcome, warnings: Vec::new() }
        });
        join_all(probes).await
    }

    async fn check(&self, peer: &Peer) -> Result<()> {
        if peer.on_network.load(Relaxed) {
            return Ok(());
        }
        let found = peer.node.genesis().await?;
        if found != genesis_block(self.network.params).block_hash() {
            let name = self.network.name;
            let fault = format!("is not on the network {name}: its genesis block is {found}");
            return Err(peer.node.blame(&fault));
        }
        peer.on_network.store(true, Relaxed);
        Ok(())
    }
}
