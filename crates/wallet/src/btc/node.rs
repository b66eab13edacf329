//! What the wallet asks of a chain, and how it moves on when a node fails.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use async_trait::async_trait;
use bitcoin::constants::genesis_block;
use bitcoin::{Address, BlockHash, Script, Transaction, TxOut, Txid};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use sovr_core::{Error, Result};

use super::fees;
use super::settings::BtcNetwork;
use crate::Probe;
use crate::failover::first_answer;

/// A node is not trusted: the wallet checks whatever can be checked.
#[async_trait]
pub trait Node: Send + Sync {
    /// Safe to show: it holds no credential.
    fn name(&self) -> String;

    /// An error that names this node. `fault` continues the sentence.
    fn blame(&self, fault: &str) -> Error;

    async fn block_hash(&self, height: u32) -> Result<Option<BlockHash>>;

    async fn tip_height(&self) -> Result<u32>;

    async fn tip_hash(&self) -> Result<BlockHash>;

    /// Satoshis per virtual byte, by the number of blocks to wait. There may be none.
    async fn fee_estimates(&self) -> Result<BTreeMap<u32, f64>>;

    /// The start of an address's history, or the part that follows a mined transaction.
    async fn page(&self, address: &Address, after: Option<Txid>) -> Result<Page>;

    async fn transaction(&self, txid: Txid) -> Result<Option<Transaction>>;

    /// `None` if the node does not have the transaction.
    async fn status(&self, txid: Txid) -> Result<Option<Status>>;

    async fn broadcast(&self, tx: &Transaction) -> Result<()>;

    /// Has the node judge both by the fee that they pay together.
    async fn broadcast_package(&self, parent: &Transaction, child: &Transaction) -> Result<()>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Status {
    InMempool,
    Mined { height: u32, block: BlockHash, time: Option<u32> },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tip {
    pub height: u32,
    pub hash: BlockHash,
}

/// Newest first. Unless it is the last, it ends with a mined transaction.
pub struct Page {
    pub summaries: Vec<ListedTx>,
    pub is_last: bool,
}

/// A transaction with the outputs that it spends, where the node knows them.
pub struct ListedTx {
    /// Computed here, from `tx`.
    pub txid: Txid,
    /// Its witnesses may be left out.
    pub tx: Transaction,
    pub spent: Vec<Option<TxOut>>,
    pub status: Status,
}

/// Nodes of one network. A whole question goes to one node, so that its answers fit together, and
/// to the next if that node fails or gives an answer that is provably false.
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
        self.block().map(|(height, _)| height)
    }

    pub fn block(self) -> Option<(u32, BlockHash)> {
        let Self::Mined { height, block, .. } = self else { return None };
        Some((height, block))
    }

    /// The block's time in milliseconds since 1970.
    pub fn time(self) -> Option<i64> {
        let Self::Mined { time, .. } = self else { return None };
        time.map(|seconds| i64::from(seconds) * 1000)
    }

    /// Zero in the mempool. A block that is newer than `tip` counts as one.
    pub fn confirmations(self, tip: u32) -> u32 {
        self.height().map_or(0, |height| tip.saturating_sub(height).saturating_add(1))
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
        question: impl Fn(&'a dyn Node) -> Answer + Sync,
    ) -> Result<T> {
        self.peers.iter().for_each(|peer| peer.on_network.store(false, Relaxed));
        self.ask(question).await
    }

    pub async fn ask<'a, T, Answer: Future<Output = Result<T>>>(
        &'a self,
        question: impl Fn(&'a dyn Node) -> Answer + Sync,
    ) -> Result<T> {
        let (first, question) = (self.last_good.load(Relaxed), &question);
        let ask = |position: usize| async move {
            let peer = &self.peers[position];
            self.check(peer).await?;
            question(peer.node.as_ref()).await.inspect(|_| self.last_good.store(position, Relaxed))
        };
        first_answer((first..self.peers.len()).chain(0..first), ask).await
    }

    pub async fn probe(&self) -> Vec<Probe> {
        let probes = self.peers.iter().map(|peer| async move {
            peer.on_network.store(false, Relaxed);
            let outcome = self.probe_one(peer).await;
            Probe { endpoint: peer.node.name(), outcome, warnings: Vec::new() }
        });
        join_all(probes).await
    }

    /// Asks for each kind of thing that the wallet needs, about an address that nobody owns.
    async fn probe_one(&self, peer: &Peer) -> Result<()> {
        self.check(peer).await?;
        let node = &peer.node;
        let address = Address::p2wsh(Script::from_bytes(b"\x6a\x04sovr"), self.network.params);
        let (estimates, ..) = tokio::try_join!(
            node.fee_estimates(),
            node.tip_hash(),
            node.tip_height(),
            node.page(&address, None),
        )?;
        fees::rate(&estimates, self.network.is_mainnet()).map(drop).map_err(|it| node.blame(&it))
    }

    async fn check(&self, peer: &Peer) -> Result<()> {
        if peer.on_network.load(Relaxed) {
            return Ok(());
        }
        let found = peer.node.block_hash(0).await?;
        let found = found.ok_or_else(|| peer.node.blame("answered 404 for the genesis block"))?;
        if found != genesis_block(self.network.params).block_hash() {
            let name = self.network.name;
            let fault = format!("is not on the network {name}: its genesis block is {found}");
            return Err(peer.node.blame(&fault));
        }
        peer.on_network.store(true, Relaxed);
        Ok(())
    }
}
