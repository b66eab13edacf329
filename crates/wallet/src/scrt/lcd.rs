//! A node's REST interface. Nothing here can verify its answers.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};
use sovr_core::{Address, Amount, Error, Result};
use sovr_gate::Signed;
use sovr_net::{Endpoint, Reply};
use url::form_urlencoded::byte_serialize;

use super::DENOM;
use super::included::{Included, Page, number};
use super::tx::Account;

const BLOCKS: &str = "cosmos/base/tendermint/v1beta1/blocks";
/// The SDK's code for bytes that the mempool has seen already.
const ALREADY_IN_MEMPOOL: u64 = 19;
/// Blocks come every few seconds, and an old state would pass for an empty wallet.
const STALE_MS: i64 = 30 * sovr_core::MINUTE_MS;

/// A node that has just shown that it is on our chain.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    endpoint: &'a Endpoint,
    /// Read before anything else, so every later answer is at least this new.
    pub tip: u64,
}

/// One page of the transactions that have some events.
#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub events: &'a str,
    /// With a height, oldest first from there. Otherwise newest first.
    pub from: Option<u64>,
    /// From 1. One past the end is an error.
    pub page: usize,
    pub size: usize,
}

/// A contract's answer, still encrypted.
pub enum Queried {
    Data(Vec<u8>),
    Refusal(Vec<u8>),
}

/// An error from the node's REST gateway, as opposed to a page from a proxy in front of it.
#[derive(Deserialize)]
struct GatewayError {
    #[serde(rename = "code")]
    _code: u32,
    message: String,
}

impl<'a> Node<'a> {
    pub async fn connect(endpoint: &'a Endpoint, chain_id: &str) -> Result<Self> {
        let (info, block) = tokio::try_join!(
            endpoint.get("cosmos/base/tendermint/v1beta1/node_info"),
            endpoint.get("cosmos/base/tendermint/v1beta1/blocks/latest"),
        )?;
        let found = read(&info, "its chain id", |info| {
            info["default_node_info"]["network"].as_str().map(str::to_owned)
        })?;
        if found != chain_id {
            let (url, found) = (endpoint.url(), endpoint.url().quote(&found));
            return Err(url.blame(format!("is not on the network {chain_id}, but on {found}")));
        }
        let (tip, time) = read(&block, "a block", |block| {
            Some((number(&block["block"]["header"]["height"])?, time_of(block)))
        })?;
        if let Some(time) = time.filter(|time| sovr_home::clock::now().wall - time > STALE_MS) {
            let time = sovr_core::format_time(time);
            let fault = format!("has stalled or is syncing: its last block is of {time}");
            return Err(endpoint.url().blame(fault));
        }
        Ok(Self { endpoint, tip })
    }

    /// An error that names this node. `fault` continues the sentence.
    pub fn blame(self, fault: &str) -> Error {
        self.endpoint.url().blame(fault)
    }

    pub fn quote(self, said: &str) -> String {
        self.endpoint.url().quote(said)
    }

    /// `None` for an address that was never funded.
    pub async fn account(self, address: &Address) -> Result<Option<Account>> {
        let reply = self.endpoint.get(&format!("cosmos/auth/v1beta1/accounts/{address}")).await?;
        if says_not_found(&reply, address.as_str()) {
            return Ok(None);
        }
        read(&reply, "an account", |reply| {
            let account = &reply["account"];
            let account = account.pointer("/base_vesting_account/base_account").unwrap_or(account);
            let (number, sequence) =
                (number(&account["account_number"])?, number(&account["sequence"])?);
            (account["address"] == address.as_str()).then_some(Some(Account { number, sequence }))
        })
    }

    pub async fn balance(self, address: &Address) -> Result<Amount> {
        let path = format!("cosmos/bank/v1beta1/balances/{address}/by_denom?denom={DENOM}");
        read(&self.endpoint.get(&path).await?, "a balance", |reply| {
            let coin = &reply["balance"];
            number(&coin["amount"]).filter(|_| coin["denom"] == DENOM).map(Amount::from)
        })
    }

    /// A refusal comes with HTTP 200, and a code other than zero.
    pub async fn broadcast(self, signed: &Signed) -> Result<()> {
        let bytes = BASE64_STANDARD.encode(&signed.bytes);
        let body = json!({"txBytes": bytes, "mode": "BROADCAST_MODE_SYNC"}).to_string();
        let reply = self.endpoint.post("cosmos/tx/v1beta1/txs", &body).await?;
        let (code, response) = read(&reply, "a broadcast's result", |reply| {
            Some((number(&reply["tx_response"]["code"])?, reply["tx_response"].clone()))
        })?;
        let text = |key: &str| response[key].as_str().unwrap_or_default();
        if code != 0 && (text("codespace"), code) != ("sdk", ALREADY_IN_MEMPOOL) {
            let said = self.quote(text("raw_log"));
            return Err(self.blame(&format!("refused the transaction with code {code}: {said}")));
        }
        if !text("txhash").eq_ignore_ascii_case(&signed.txid) {
            return Err(self.blame("acknowledged another transaction than the one sent"));
        }
        Ok(())
    }

    /// `None` unless it is in a block that the node has kept and indexed.
    pub async fn transaction(self, txid: &str) -> Result<Option<Included>> {
        let reply = self.endpoint.get(&format!("cosmos/tx/v1beta1/txs/{txid}")).await?;
        if says_not_found(&reply, txid) || lacks_history(&reply) {
            return Ok(None);
        }
        read(&reply, "the transaction asked for", |reply| {
            Included::parse(&reply["tx_response"]).filter(|found| found.txid == txid).map(Some)
        })
    }

    /// The transaction that used `address/sequence`, if the node can show it.
    pub async fn transaction_with_sequence(self, slot: &str) -> Result<Option<Included>> {
        let path = Search::newest(&format!("tx.acc_seq='{slot}'")).path(0);
        let reply = self.endpoint.get(&path).await?;
        if lacks_history(&reply) {
            return Ok(None);
        }
        let page = read(&reply, "a page of transactions", Page::parse)?;
        Ok(page.transactions.into_iter().find(|other| other.slots.iter().any(|it| it == slot)))
    }

    /// An index can outlive its blocks, and then fails on any page that reaches back to them.
    pub async fn search(self, search: Search<'_>) -> Result<Page> {
        let mut reply = self.endpoint.get(&search.path(0)).await?;
        if let Some(lowest) = lowest_height(&reply) {
            reply = self.endpoint.get(&search.path(lowest)).await?;
            if gateway_error(&reply).is_some_and(|said| said.contains("page should be within")) {
                return Ok(Page::default());
            }
        }
        read(&reply, "a page of transactions", Page::parse)
    }

    /// The first block that it has kept. `None` if it has pruned none.
    pub async fn lowest_block(self) -> Result<Option<u64>> {
        Ok(lowest_height(&self.endpoint.get(&format!("{BLOCKS}/1")).await?))
    }

    /// The time of [`Self::lowest_block`].
    pub async fn pruned_until(self) -> Result<Option<i64>> {
        let Some(lowest) = self.lowest_block().await? else { return Ok(None) };
        read(&self.endpoint.get(&format!("{BLOCKS}/{lowest}")).await?, "a block", time_of).map(Some)
    }

    pub async fn network_key(self) -> Result<[u8; 32]> {
        let reply = self.endpoint.get("registration/v1beta1/tx-key").await?;
        read(&reply, "the network's key", |reply| bytes(reply["key"].as_str()?)?.try_into().ok())
    }

    pub async fn code_hash(self, contract: &Address) -> Result<[u8; 32]> {
        let path = format!("compute/v1beta1/code_hash/by_contract_address/{contract}");
        read(&self.endpoint.get(&path).await?, "a code hash", |reply| {
            hex::decode(reply["code_hash"].as_str()?).ok()?.try_into().ok()
        })
    }

    pub async fn query(self, contract: &Address, sealed: &[u8]) -> Result<Queried> {
        let query = escaped(&BASE64_STANDARD.encode(sealed));
        let path = format!("compute/v1beta1/query/{contract}?query={query}");
        let reply = self.endpoint.get(&path).await?;
        let refusal = gateway_error(&reply)
            .and_then(|said| bytes(said.split_once("encrypted: ")?.1.split(':').next()?));
        if let Some(refusal) = refusal {
            return Ok(Queried::Refusal(refusal));
        }
        read(&reply, "a contract's answer", |reply| bytes(reply["data"].as_str()?))
            .map(Queried::Data)
    }
}

impl<'a> Search<'a> {
    pub fn newest(events: &'a str) -> Self {
        Self { events, from: None, page: 1, size: 1 }
    }

    fn path(self, lowest: u64) -> String {
        let Self { events, from, page, size } = self;
        let query = match from.unwrap_or(0).max(lowest) {
            0 => escaped(events),
            height => escaped(&format!("{events} AND tx.height>={height}")),
        };
        let order = if from.is_some() { "ASC" } else { "DESC" };
        format!(
            "cosmos/tx/v1beta1/txs?query={query}&page={page}&limit={size}&order_by=ORDER_BY_{order}"
        )
    }
}

fn read<T>(reply: &Reply, what: &str, pick: impl FnOnce(&Value) -> Option<T>) -> Result<T> {
    reply.text(what, |text| pick(&serde_json::from_str(text).ok()?))
}

/// Only the node's own denial, which names the subject, counts. A bare 404 says nothing.
fn says_not_found(reply: &Reply, subject: &str) -> bool {
    gateway_error(reply).is_some_and(|said| said.contains(subject) && said.contains("not found"))
}

fn lacks_history(reply: &Reply) -> bool {
    lowest_height(reply).is_some()
        || gateway_error(reply).is_some_and(|said| said.contains("indexing is disabled"))
}

/// The first block that a node has kept, if it was asked about an earlier one.
fn lowest_height(reply: &Reply) -> Option<u64> {
    let said = gateway_error(reply)?;
    let (_, rest) = said.split_once("lowest height is ")?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

fn time_of(block: &Value) -> Option<i64> {
    block["block"]["header"]["time"].as_str().and_then(sovr_core::parse_time)
}

fn gateway_error(reply: &Reply) -> Option<String> {
    reply.failure::<GatewayError>().map(|error| error.message)
}

fn bytes(base64: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(base64).ok()
}

fn escaped(text: &str) -> String {
    byte_serialize(text.as_bytes()).collect()
}
