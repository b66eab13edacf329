//! A thin client for Esplora, as Blockstream and mempool serve it. A self-hosted mempool on an
//! Electrum server has only some of the routes, so those are the ones that are used.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use bitcoin::consensus::encode::{deserialize_hex, serialize_hex};
use bitcoin::{
    Address, Amount, BlockHash, OutPoint, ScriptBuf, Sequence, Transaction, TxIn, TxOut, Txid,
    absolute, transaction,
};
use serde::Deserialize;
use serde_json::json;
use sovr_core::{Error, Result};
use sovr_net::{Endpoint, NodeUrl, Reply};

use super::fees::TARGET_BLOCKS;
use super::node::{ListedTx, Node, Page, Status};

/// Of any server. A page with fewer transactions is the last.
const SMALLEST_PAGE: usize = 10;
const MAX_WAITING_PAGES: usize = 100;

/// Anyone can fill an address's first page with 75 transactions of the largest size that nodes
/// relay.
const MAX_REPLY_MIB: usize = 80;

pub struct Esplora {
    endpoint: Endpoint,
    lacks_chain_route: AtomicBool,
    lacks_fee_estimates: AtomicBool,
}

#[derive(Deserialize)]
struct WireTransaction {
    txid: Txid,
    /// Servers differ on whether it is signed.
    version: i64,
    locktime: u32,
    vin: Vec<WireInput>,
    vout: Vec<WireOutput>,
    status: WireStatus,
}

#[derive(Deserialize)]
struct WireInput {
    /// Empty, on some servers, in a coinbase.
    txid: String,
    vout: u32,
    #[serde(default)]
    is_coinbase: bool,
    scriptsig: ScriptBuf,
    sequence: u32,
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
    block_hash: Option<BlockHash>,
    block_time: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireFees {
    hour_fee: f64,
}

#[derive(Deserialize)]
struct WirePackage {
    package_msg: String,
}

impl Esplora {
    pub fn new(url: &NodeUrl) -> Self {
        Self {
            endpoint: Endpoint::new(url.clone()).taking_up_to(MAX_REPLY_MIB),
            lacks_chain_route: false.into(),
            lacks_fee_estimates: false.into(),
        }
    }

    /// Without `after`, the start. Its second part says whether that transaction is mined.
    async fn list(&self, address: &Address, after: Option<(Txid, bool)>) -> Result<Vec<ListedTx>> {
        let path = format!("address/{address}/txs");
        let Some((last, is_mined)) = after else {
            return self.summaries(self.endpoint.get(&path).await?);
        };
        if !self.lacks_chain_route.load(Relaxed) {
            let from = if is_mined { format!("/{last}") } else { String::new() };
            if let Some(reply) = self.endpoint.get(&format!("{path}/chain{from}")).await?.found() {
                return self.summaries(reply);
            }
        }
        let list = self.summaries(self.endpoint.get(&format!("{path}?after_txid={last}")).await?);
        // A server that ignores the query must get the other route again.
        let moves_on = |list: &Vec<ListedTx>| list.iter().all(|it| it.txid != last);
        self.lacks_chain_route.store(list.as_ref().is_ok_and(moves_on), Relaxed);
        list
    }

    /// A signature covers only the value that we state for its own coin, so a node that could
    /// misstate values could turn the difference into a fee. Hence each txid is computed here.
    fn summaries(&self, reply: Reply<'_>) -> Result<Vec<ListedTx>> {
        let checked = |wire: WireTransaction| {
            let txid = wire.txid;
            let summary = wire.into_summary().filter(|summary| summary.txid == txid);
            summary.ok_or_else(|| {
                self.blame(&format!("describes {txid}, but that transaction differs"))
            })
        };
        let listed: Vec<WireTransaction> = reply.json("a list of transactions")?;
        listed.into_iter().map(checked).collect()
    }

    /// `None` if the route is gone.
    async fn route(&self, path: &str) -> Result<Option<Reply<'_>>> {
        let reply = self.endpoint.get(path).await?;
        Ok(Some(reply).filter(|reply| !matches!(reply.status.as_u16(), 404 | 410)))
    }
}

#[async_trait]
impl Node for Esplora {
    fn name(&self) -> String {
        self.endpoint.url().to_string()
    }

    fn blame(&self, fault: &str) -> Error {
        self.endpoint.url().blame(fault)
    }

    async fn block_hash(&self, height: u32) -> Result<Option<BlockHash>> {
        let reply = self.endpoint.get(&format!("block-height/{height}")).await?.found();
        reply.map(|reply| reply.text("a block hash", |text| text.parse().ok())).transpose()
    }

    async fn tip_height(&self) -> Result<u32> {
        self.endpoint.get("blocks/tip/height").await?.json("a block height")
    }

    async fn tip_hash(&self) -> Result<BlockHash> {
        self.endpoint.get("blocks/tip/hash").await?.text("a block hash", |text| text.parse().ok())
    }

    async fn fee_estimates(&self) -> Result<BTreeMap<u32, f64>> {
        if !self.lacks_fee_estimates.load(Relaxed)
            && let Some(reply) = self.route("fee-estimates").await?
        {
            let all: serde_json::Map<_, _> = reply.json("fee estimates")?;
            let rates = all.iter().filter_map(|(k, v)| Some((k.parse().ok()?, v.as_f64()?)));
            return Ok(rates.collect());
        }
        let reply = self.route("v1/fees/recommended").await?;
        self.lacks_fee_estimates.store(reply.is_some(), Relaxed);
        let fees = reply.map(|reply| reply.json::<WireFees>("fee estimates")).transpose()?;
        Ok(fees.into_iter().map(|fees| (TARGET_BLOCKS, fees.hour_fee)).collect())
    }

    async fn page(&self, address: &Address, after: Option<Txid>) -> Result<Page> {
        let (mut summaries, mut from) = (Vec::<ListedTx>::new(), after.map(|txid| (txid, true)));
        for _ in 0..MAX_WAITING_PAGES {
            let list = self.list(address, from).await?;
            let place = |it: &ListedTx| (it.txid, it.status != Status::InMempool);
            if list.iter().any(|it| Some(place(it)) == from) {
                return Err(self.blame("repeated a page of history"));
            }
            from = list.last().map(place);
            let is_last = list.len() < SMALLEST_PAGE;
            // One that is mined meanwhile is listed twice.
            let again: HashSet<_> = list.iter().map(|it| it.txid).collect();
            summaries.retain(|it| !again.contains(&it.txid));
            summaries.extend(list);
            if is_last || from.is_some_and(|(_, is_mined)| is_mined) {
                return Ok(Page { summaries, is_last });
            }
        }
        Err(self
            .blame(&format!("lists over {MAX_WAITING_PAGES} pages of unconfirmed transactions")))
    }

    async fn transaction(&self, txid: Txid) -> Result<Option<Transaction>> {
        let reply = self.endpoint.get(&format!("tx/{txid}/hex")).await?.found();
        reply.map(|reply| reply.text("a transaction", |hex| deserialize_hex(hex).ok())).transpose()
    }

    async fn status(&self, txid: Txid) -> Result<Option<Status>> {
        // Not `/tx/:txid/status`, which says "unconfirmed" of a txid that it has never seen.
        let Some(reply) = self.endpoint.get(&format!("tx/{txid}")).await?.found() else {
            return Ok(None);
        };
        let found: WireTransaction = reply.json("a transaction")?;
        if found.txid != txid {
            return Err(self.blame(&format!("described {} when asked for {txid}", found.txid)));
        }
        Ok(found.status.into_status())
    }

    async fn broadcast(&self, tx: &Transaction) -> Result<()> {
        let txid = tx.compute_txid();
        let reply = self.endpoint.post_as("tx", "text/plain", &serialize_hex(tx)).await?;
        let echoed = |text: &str| (text.parse() == Ok(txid)).then_some(());
        // Esplora passes on the node's own text, which is the only sign of why it refused.
        let is_about_fee = reply.mentions(" fee");
        match reply.text(&format!("the txid {txid}"), echoed) {
            Err(refusal) if is_about_fee => Err(refusal),
            // Sending a mined transaction again is refused, in words that differ between nodes.
            Err(_) if matches!(self.status(txid).await, Ok(Some(_))) => Ok(()),
            verdict => verdict,
        }
    }

    async fn broadcast_package(&self, parent: &Transaction, child: &Transaction) -> Result<()> {
        let body = json!([serialize_hex(parent), serialize_hex(child)]).to_string();
        let reply = self.endpoint.post_as("txs/package", "application/json", &body).await?;
        match reply.json::<WirePackage>("a package's verdict")?.package_msg.as_str() {
            "success" => Ok(()),
            _ => Err(self.blame("refused a payment together with its parent")),
        }
    }
}

impl WireTransaction {
    fn into_summary(self) -> Option<ListedTx> {
        let (mut input, mut spent) = (Vec::new(), Vec::new());
        for WireInput { txid, vout, is_coinbase, scriptsig, sequence, prevout } in self.vin {
            let previous_output = if is_coinbase {
                OutPoint::null()
            } else {
                OutPoint::new(txid.parse().ok()?, vout)
            };
            let (script_sig, sequence) = (scriptsig, Sequence(sequence));
            input.push(TxIn { previous_output, script_sig, sequence, ..TxIn::default() });
            spent.push(prevout.map(TxOut::from));
        }
        let tx = Transaction {
            version: transaction::Version(self.version as i32),
            lock_time: absolute::LockTime::from_consensus(self.locktime),
            input,
            output: self.vout.into_iter().map(TxOut::from).collect(),
        };
        Some(ListedTx { txid: tx.compute_txid(), tx, spent, status: self.status.into_status()? })
    }
}

impl WireStatus {
    fn into_status(self) -> Option<Status> {
        if !self.confirmed {
            return Some(Status::InMempool);
        }
        let (height, block) = (self.block_height?, self.block_hash?);
        Some(Status::Mined { height, block, time: self.block_time })
    }
}

impl From<WireOutput> for TxOut {
    fn from(output: WireOutput) -> Self {
        Self { value: Amount::from_sat(output.value), script_pubkey: output.scriptpubkey }
    }
}
