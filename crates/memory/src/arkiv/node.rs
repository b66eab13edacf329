//! What is asked of an Arkiv node: blocks, logs and queries.

use std::sync::Mutex;
use std::time::Duration;

use alloy_primitives::{Address, B256, U64};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sovr_core::{Error, Result, lock};
use sovr_evm::{Failure, Log, NodeUrl, Reason, Rpc, Tag};
use tokio::time::{Instant, sleep_until};

use super::abi::{self, ARKIV, Event, TOPICS};
use super::layout::{Entity, TAG};
use super::settings::NodeSettings;
use crate::Fault;

pub(crate) const MAX_PAGE: usize = 100;
/// A query may have 64 predicates and 8,192 bytes.
pub(crate) const MAX_ALTERNATIVES: usize = 32;
const HINT: &str =
    "Try again later. If it lasts, the owner can correct arkiv.rpc_urls or arkiv.chain_id.";
const BURST: Duration = Duration::from_secs(1);

pub(crate) struct Node {
    rpc: Rpc,
    /// The rate limit: the time that one call costs, and until when past calls have used it up.
    call_cost: Duration,
    spent_until: Mutex<Instant>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Block {
    pub number: u64,
    pub hash: B256,
}

/// Entities as they are at `block`, the node's head: it keeps no other state.
pub(crate) struct Page {
    pub entities: Vec<Entity>,
    pub block: u64,
}

#[derive(Deserialize)]
struct Header {
    number: U64,
    hash: B256,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    #[serde(default)]
    data: Vec<Entity>,
    block_number: U64,
    count: Option<U64>,
}

impl Node {
    pub fn new(settings: &NodeSettings) -> Self {
        for warning in settings.rpc_urls.iter().filter_map(NodeUrl::warning) {
            tracing::warn!("{warning}");
        }
        Self {
            rpc: Rpc::new(settings.rpc_urls.clone(), settings.chain_id, settings.timeout, HINT),
            call_cost: BURST.checked_div(settings.rpc_budget_per_sec).unwrap_or_default(),
            spent_until: Mutex::new(Instant::now()),
        }
    }

    /// Waits until the budget allows one more call.
    pub async fn rpc(&self) -> &Rpc {
        let due = {
            let mut spent = lock(&self.spent_until);
            *spent = Instant::now().max(*spent) + self.call_cost;
            spent.checked_sub(BURST)
        };
        if let Some(due) = due.filter(|due| *due > Instant::now()) {
            sleep_until(due).await;
        }
        &self.rpc
    }

    async fn call<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<T> {
        self.rpc().await.call(method, params).await.map_err(rpc_error)
    }

    pub async fn head(&self) -> Result<Block> {
        let head = self.block(json!("latest")).await?;
        let plausible = head.filter(|head| head.number < crate::collection::NEVER);
        plausible.ok_or_else(|| misbehaved("named no latest block"))
    }

    pub async fn genesis(&self) -> Result<Block> {
        self.block(json!(U64::ZERO)).await?.ok_or_else(|| misbehaved("named no first block"))
    }

    pub async fn nonce(&self, of: Address, tag: Tag) -> Result<u64> {
        self.rpc().await.nonce(of, tag).await.map_err(rpc_error)
    }

    /// How many entities an address has created.
    pub async fn entity_nonce(&self, of: Address) -> Result<u64> {
        let answer = self.rpc().await.view(ARKIV, &abi::entity_nonce(of), Tag::Latest).await;
        let nonce = abi::read_entity_nonce(&answer.map_err(rpc_error)?);
        nonce.ok_or_else(|| misbehaved("gave no entity nonce"))
    }

    /// Whether the chain still has this block.
    pub async fn has(&self, block: Block) -> Result<bool> {
        Ok(self.block(json!(U64::from(block.number))).await? == Some(block))
    }

    async fn block(&self, which: Value) -> Result<Option<Block>> {
        let header: Option<Header> =
            self.call("eth_getBlockByNumber", json!([which, false])).await?;
        Ok(header.map(|Header { number, hash }| Block { number: number.to(), hash }))
    }

    /// What happened in these blocks, or `None` if the node no longer knows.
    pub async fn events(&self, from: u64, to: u64) -> Result<Option<Vec<Event>>> {
        let (from, to) = (U64::from(from), U64::from(to));
        let filter =
            json!([{ "address": ARKIV, "fromBlock": from, "toBlock": to, "topics": [TOPICS] }]);
        match self.rpc().await.call::<Vec<Log>>("eth_getLogs", filter).await {
            Ok(logs) => Ok(Some(logs.iter().filter_map(Event::of).collect())),
            Err(Failure::Refused(it)) if it.reason == Some(Reason::NotImplemented) => Ok(None),
            Err(failure) => Err(rpc_error(failure)),
        }
    }

    /// The first `limit` matches after a key, in the order of their keys.
    pub async fn page(&self, query: &str, after: Option<B256>, limit: usize) -> Result<Page> {
        let bound = after.map(|key| format!(" AND $key > key({key})")).unwrap_or_default();
        let query = format!("{query}{bound} ORDER BY $key:key ASC");
        let select = json!({
            "key": true, "owner": true, "creator": true,
            "createdAt": true, "updatedAt": true, "expiresAt": true, "attributes": true,
        });
        let options = json!({ "select": select, "limit": U64::from(limit) });
        let Answer { data, block_number, .. } =
            self.call("arkiv_query", json!([query, options])).await?;
        // Paging would otherwise never end.
        if !after.iter().chain(data.iter().map(|entity| &entity.key)).is_sorted_by(|a, b| a < b) {
            return Err(misbehaved("gave a page out of order"));
        }
        Ok(Page { entities: data, block: block_number.to() })
    }

    /// Those of up to [`MAX_ALTERNATIVES`] keys that are live, and have this tag.
    pub async fn fetch(&self, tag: &str, keys: &[B256]) -> Result<Page> {
        let keys = any_of(keys.iter().map(|key| format!("$key = key({key})")));
        self.page(&format!("{} AND {keys}", tagged(tag)), None, MAX_PAGE).await
    }

    pub async fn entity(&self, key: B256) -> Result<Option<Entity>> {
        self.call("arkiv_getEntity", json!([key])).await
    }

    /// How many match, and at which block.
    pub async fn count(&self, query: &str) -> Result<(u64, u64)> {
        let params = json!([query, { "select": { "count": true } }]);
        let Answer { count, block_number, .. } = self.call("arkiv_query", params).await?;
        Ok((count.ok_or_else(|| misbehaved("gave no count"))?.to(), block_number.to()))
    }
}

pub(crate) fn rpc_error(failure: Failure) -> Error {
    let Error { message, hint, .. } = failure.into();
    Fault::ArkivRpcError.error(message, hint)
}

/// `fault` continues a sentence about the node.
pub(crate) fn misbehaved(fault: &str) -> Error {
    Fault::ArkivRpcError.error(format!("The Arkiv node {fault}."), HINT)
}

pub(crate) fn tagged(tag: &str) -> String {
    format!("{TAG} = {}", literal(tag))
}

/// Text in a query.
pub(crate) fn literal(text: &str) -> String {
    format!("str('{}')", text.replace('\'', "''"))
}

pub(crate) fn any_of(predicates: impl Iterator<Item = String>) -> String {
    match &predicates.collect::<Vec<_>>()[..] {
        [only] => only.clone(),
        several => format!("({})", several.join(" OR ")),
    }
}
