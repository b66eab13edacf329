//! A thin client for Esplora, as both Blockstream and mempool.space serve it.

use std::collections::{BTreeMap, HashSet};

use async_trait::async_trait;
use bitcoin::consensus::encode::{deserialize_hex, serialize_hex};
use bitcoin::{Address, Amount, BlockHash, OutPoint, ScriptBuf, Transaction, TxOut, Txid};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sovr_core::{Error, Result};

use super::node::{Node, Status, Summary, Unspent};
use sovr_node::{Endpoint, NodeUrl};

const MAX_PAGES: usize = 100;

pub struct Esplora(Endpoint);

#[derive(Deserialize)]
struct WireAddress {
    chain_stats: WireStats,
    mempool_stats: WireStats,
}

#[derive(Deserialize)]
struct WireStats {
    funded_txo_sum: u64,
}

#[derive(Deserialize)]
struct WireUnspent {
    txid: Txid,
    vout: u32,
    value: u64,
    status: WireStatus,
}

#[derive(Deserialize)]
struct WireTransaction {
    txid: Txid,
    vin: Vec<WireInput>,
    vout: Vec<WireOutput>,
    status: WireStatus,
}

#[derive(Deserialize)]
struct WireInput {
    prevout: Option<WireOutput>,
}

#[derive(Deserialize)]
struct WireOutput {
    scriptpubkey: ScriptBuf,
    value: u64,
}

#[derive(Deserialize)]
struct WireStatus {
    confirmed: bool,
    block_height: Option<u32>,
    block_time: Option<u32>,
}

#[derive(Deserialize)]
struct WireSpend {
    txid: Option<Txid>,
    status: Option<WireStatus>,
}

impl Esplora {
    pub fn new(url: &NodeUrl) -> Self {
        Self(Endpoint::new(url.clone()))
    }

    async fn json<T: DeserializeOwned>(&self, path: &str, what: &str) -> Result<T> {
        self.0.get(path).await?.json(what)
    }

    async fn page(&self, address: &Address, route: &str) -> Result<Vec<WireTransaction>> {
        self.json(&format!("address/{address}/txs/{route}"), "a list of transactions").await
    }

    /// Servers differ in the size of a page, so only an empty one marks the end.
    async fn mined(&self, address: &Address, limit: usize) -> Result<Vec<WireTransaction>> {
        let (mut mined, mut seen) = (Vec::<WireTransaction>::new(), HashSet::new());
        for _ in 0..MAX_PAGES {
            let after = mined.last().map(|last| format!("/{}", last.txid)).unwrap_or_default();
            let mut page = self.page(address, &format!("chain{after}")).await?;
            if page.is_empty() {
                return Ok(mined);
            }
            page.retain(|tx| seen.insert(tx.txid));
            if page.is_empty() {
                return Err(self.blame("repeated a page of history"));
            }
            mined.append(&mut page);
            if mined.len() >= limit {
                return Ok(mined);
            }
        }
        Err(self.blame(&format!("needs more than {MAX_PAGES} pages for {limit} transactions")))
    }
}

#[async_trait]
impl Node for Esplora {
    fn name(&self) -> String {
        self.0.url().to_string()
    }

    fn blame(&self, fault: &str) -> Error {
        self.0.url().blame(fault)
    }

    async fn genesis(&self) -> Result<BlockHash> {
        self.0.get("block-height/0").await?.text("a block hash", |text| text.parse().ok())
    }

    async fn tip(&self) -> Result<u32> {
        self.json("blocks/tip/height", "a block height").await
    }

    async fn fee_estimates(&self) -> Result<BTreeMap<u32, f64>> {
        let reply = self.0.get("fee-estimates").await?.found();
        let estimates: serde_json::Map<_, _> =
            reply.map(|reply| reply.json("fee estimates")).transpose()?.unwrap_or_default();
        let usable = estimates.iter().filter_map(|(k, v)| Some((k.parse().ok()?, v.as_f64()?)));
        Ok(usable.collect())
    }

    async fn is_used(&self, address: &Address) -> Result<bool> {
        let found: WireAddress = self.json(&format!("address/{address}"), "totals").await?;
        Ok(found.chain_stats.funded_txo_sum > 0 || found.mempool_stats.funded_txo_sum > 0)
    }

    async fn unspent(&self, address: &Address) -> Result<Vec<Unspent>> {
        let path = format!("address/{address}/utxo");
        let coins: Vec<WireUnspent> = self.json(&path, "a list of coins").await?;
        let coins = coins.into_iter().map(|WireUnspent { txid, vout, value, status }| Unspent {
            outpoint: OutPoint { txid, vout },
            value: Amount::from_sat(value),
            status: status.into(),
        });
        Ok(coins.collect())
    }

    async fn history(&self, address: &Address, limit: usize) -> Result<Vec<Summary>> {
        // In this order, a transaction that is mined meanwhile appears twice, and is never missed.
        let waiting = self.page(address, "mempool").await?;
        let mined = self.mined(address, limit).await?;
        Ok(waiting.into_iter().chain(mined).map(Summary::from).collect())
    }

    async fn transaction(&self, txid: Txid) -> Result<Option<Transaction>> {
        let reply = self.0.get(&format!("tx/{txid}/hex")).await?.found();
        reply.map(|reply| reply.text("a transaction", |hex| deserialize_hex(hex).ok())).transpose()
    }

    async fn status(&self, txid: Txid) -> Result<Option<Status>> {
        // Not `/tx/:txid/status`, which says "unconfirmed" of a txid that it has never seen.
        let Some(reply) = self.0.get(&format!("tx/{txid}")).await?.found() else { return Ok(None) };
        let found: WireTransaction = reply.json("a transaction")?;
        if found.txid != txid {
            return Err(self.blame(&format!("described {} when asked for {txid}", found.txid)));
        }
        Ok(Some(found.status.into()))
    }

    async fn confirmed_spender(&self, OutPoint { txid, vout }: OutPoint) -> Result<Option<Txid>> {
        let reply = self.0.get(&format!("tx/{txid}/outspend/{vout}")).await?.found();
        let Some(reply) = reply else { return Ok(None) };
        let spend: WireSpend = reply.json("a coin's status")?;
        Ok(spend.txid.filter(|_| spend.status.is_some_and(|status| status.confirmed)))
    }

    async fn broadcast(&self, tx: &Transaction) -> Result<()> {
        let txid = tx.compute_txid();
        let reply = self.0.post("tx", &serialize_hex(tx)).await?;
        let echoed = |text: &str| (text.parse() == Ok(txid)).then_some(());
        match reply.text(&format!("the txid {txid}"), echoed) {
            // Sending a mined transaction again is refused, in words that differ between nodes.
            Err(_) if matches!(self.status(txid).await, Ok(Some(_))) => Ok(()),
            verdict => verdict,
        }
    }
}

impl From<WireStatus> for Status {
    fn from(status: WireStatus) -> Self {
        match status.block_height {
            Some(height) if status.confirmed => Self::Mined { height, time: status.block_time },
            _ => Self::InMempool,
        }
    }
}

impl From<WireOutput> for TxOut {
    fn from(output: WireOutput) -> Self {
        Self { value: Amount::from_sat(output.value), script_pubkey: output.scriptpubkey }
    }
}

impl From<WireTransaction> for Summary {
    fn from(tx: WireTransaction) -> Self {
        Self {
            txid: tx.txid,
            spent: tx.vin.into_iter().map(|input| input.prevout.map(TxOut::from)).collect(),
            outputs: tx.vout.into_iter().map(TxOut::from).collect(),
            status: tx.status.into(),
        }
    }
}
