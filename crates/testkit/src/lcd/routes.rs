//! The LCD's routes, in the shapes of Cosmos SDK 0.50's gateway.

use std::collections::BTreeMap;
use std::io;
use std::sync::LazyLock;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{self, Query};
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::stream;
use serde_json::{Value, json};

use super::chain::{Tx, address, txid};
use super::contract::Enclave;
use super::{CHAIN_ID, CODE_HASH, Fault, NAMES_CONTRACT, Shared, State};

const MAX_PAGE: usize = 100;
static FEE_COLLECTOR: LazyLock<String> = LazyLock::new(|| address(&[0xfe; 20]));
const UNKNOWN: u32 = 2;
const INVALID_ARGUMENT: u32 = 3;
const NOT_FOUND: u32 = 5;
const UNIMPLEMENTED: u32 = 12;

type Params = BTreeMap<String, String>;
/// An error is a gRPC code and its message.
type Answer = Result<Value, (u32, String)>;

pub async fn answer(
    extract::State(shared): extract::State<Shared>,
    Query(params): Query<Params>,
    method: Method,
    uri: Uri,
    body: String,
) -> Response {
    let mut state = shared.lock();
    state.requests += 1;
    let path: Vec<_> = uri.path().split('/').skip(1).collect();
    if state.has(Fault::Down) {
        return (StatusCode::SERVICE_UNAVAILABLE, "Service Unavailable").into_response();
    }
    if state.has(Fault::ProxyNotFound) && matches!(path[..], ["cosmos", "auth" | "bank", ..]) {
        return (StatusCode::NOT_FOUND, format!("<h1>{uri} not found</h1>")).into_response();
    }
    let answer = match (&method, &path[..]) {
        (&Method::POST, ["cosmos", "tx", "v1beta1", "txs"]) => state.broadcast(&body),
        (_, path) => state.get(path, &params),
    };
    if method == Method::POST && state.has(Fault::DropBroadcastReply) {
        let broken = stream::iter([Err::<Bytes, _>(io::Error::other("dropped"))]);
        return Body::from_stream(broken).into_response();
    }
    let (code, message) = match answer {
        Ok(value) => return Json(value).into_response(),
        Err(error) => error,
    };
    let status = match code {
        INVALID_ARGUMENT => StatusCode::BAD_REQUEST,
        NOT_FOUND => StatusCode::NOT_FOUND,
        UNIMPLEMENTED => StatusCode::NOT_IMPLEMENTED,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, Json(json!({"code": code, "message": message, "details": []}))).into_response()
}

impl State {
    fn get(&self, path: &[&str], params: &Params) -> Answer {
        let chain = &self.chain;
        let chain_id = if self.has(Fault::WrongChain) { "secret-4" } else { CHAIN_ID };
        let enclave =
            if self.has(Fault::ForeignKey) { Enclave::FOREIGN } else { Enclave::genuine() };
        Ok(match *path {
            ["cosmos", "base", "tendermint", "v1beta1", "node_info"] => {
                json!({"default_node_info": {"network": chain_id}})
            }
            ["cosmos", "base", "tendermint", "v1beta1", "blocks", "latest"] => {
                let mut header = json!({"chain_id": chain_id, "height": chain.height.to_string()});
                if self.has(Fault::Stalled) {
                    header["time"] = "2021-11-10T15:00:00.123456789Z".into();
                }
                json!({"block": {"header": header}})
            }
            ["cosmos", "base", "tendermint", "v1beta1", "blocks", height] => {
                let height = height.parse().map_err(|_| (INVALID_ARGUMENT, "height".into()))?;
                self.ensure_kept(height)?;
                let next = chain.included.iter().find(|tx| tx.height >= height);
                let time = next.map_or_else(|| self.chain.now(), |tx| tx.time).to_string();
                json!({"block": {"header": {"height": height.to_string(), "time": time}}})
            }
            ["cosmos", "auth", "v1beta1", "accounts", address] => {
                let account = chain.accounts.get(address);
                let account = account.ok_or((NOT_FOUND, format!("account {address} not found")))?;
                json!({"account": {
                    "@type": "/cosmos.auth.v1beta1.BaseAccount",
                    "address": address,
                    "account_number": account.number.to_string(),
                    "sequence": account.sequence.to_string(),
                }})
            }
            ["cosmos", "bank", "v1beta1", "balances", address, "by_denom"] => {
                let denom =
                    params.get("denom").ok_or((INVALID_ARGUMENT, "invalid denom".into()))?;
                let account = chain.accounts.get(address).filter(|_| denom == "uscrt");
                let amount = account.map_or(0, |account| account.balance).to_string();
                json!({"balance": {"denom": denom, "amount": amount}})
            }
            ["cosmos", "tx", ..] if self.has(Fault::NoIndex) => {
                return Err((UNKNOWN, "transaction indexing is disabled".into()));
            }
            ["cosmos", "tx", "v1beta1", "txs"] => self.search(params)?,
            ["cosmos", "tx", "v1beta1", "txs", hash] => {
                let tx = self.indexed().find(|tx| tx.txid == hash);
                let tx = tx.ok_or((NOT_FOUND, format!("tx not found: {hash}")))?;
                self.ensure_kept(tx.height)?;
                json!({"tx_response": response(tx)})
            }
            ["registration", "v1beta1", "tx-key"] => {
                json!({"key": BASE64_STANDARD.encode(enclave.public_key())})
            }
            ["compute", "v1beta1", "code_hash", "by_contract_address", NAMES_CONTRACT] => {
                json!({"code_hash": CODE_HASH})
            }
            ["compute", "v1beta1", "query", NAMES_CONTRACT] => {
                let sealed = decode(params.get("query").map(String::as_str))?;
                let data = chain.registry.query(enclave, &sealed).map_err(|why| (UNKNOWN, why))?;
                json!({"data": data})
            }
            ["compute", ..] => return Err((UNKNOWN, "contract: not found".into())),
            _ => return Err((UNIMPLEMENTED, "Not Implemented".into())),
        })
    }

    /// A rejection is a successful call.
    fn broadcast(&mut self, body: &str) -> Answer {
        let request: Value = serde_json::from_str(body).unwrap_or_default();
        if request["mode"] != "BROADCAST_MODE_SYNC" {
            return Err((UNKNOWN, "unsupported return type".into()));
        }
        let bytes = decode(request["txBytes"].as_str().or(request["tx_bytes"].as_str()))?;
        let (code, log) = if self.has(Fault::RejectBroadcast) {
            (20, "mempool is full".to_owned())
        } else {
            match self.chain.submit(&bytes) {
                _ if self.has(Fault::RejectButKeep) => (32, "account sequence mismatch".to_owned()),
                Ok(()) => (0, String::new()),
                Err(rejection) => rejection,
            }
        };
        if self.mines_at_once && code == 0 {
            self.mine();
        }
        let codespace = if code == 0 { "" } else { "sdk" };
        Ok(json!({"tx_response": {
            "height": "0", "txhash": txid(&bytes), "codespace": codespace, "code": code,
            "raw_log": log, "events": [],
        }}))
    }

    fn search(&self, params: &Params) -> Answer {
        let query =
            params.get("query").ok_or((INVALID_ARGUMENT, "query cannot be empty".into()))?;
        let mut found: Vec<_> = self.indexed().collect();
        for condition in query.split(" AND ") {
            let malformed = || (UNKNOWN, format!("failed to parse query: {condition}"));
            let (field, value) = condition.split_once('=').ok_or_else(malformed)?;
            if field == "tx.height>" {
                let lowest: u64 = value.parse().map_err(|_| malformed())?;
                found.retain(|tx| tx.height >= lowest);
                continue;
            }
            let (kind, key) = field.split_once('.').ok_or_else(malformed)?;
            let wanted = (key, value.trim_matches('\'').to_owned());
            let has = |(name, pairs): &Event| *name == kind && pairs.contains(&wanted);
            found.retain(|tx| events(tx).iter().any(has));
        }
        if params.get("order_by").is_some_and(|order| order == "ORDER_BY_DESC") {
            found.reverse();
        }
        let number = |key: &str| params.get(key)?.parse::<usize>().ok().filter(|n| *n > 0);
        let size = number("limit").unwrap_or(MAX_PAGE).min(MAX_PAGE);
        let (page, total) = match self.has(Fault::RepeatingPages) {
            true => (1, 1_000_000),
            false => (number("page").unwrap_or(1), found.len()),
        };
        let pages = found.len().div_ceil(size).max(1);
        if page > pages {
            return Err((UNKNOWN, format!("page should be within [1, {pages}] range")));
        }
        let shown = |tx: &Tx| self.ensure_kept(tx.height).map(|()| response(tx));
        let page = found.into_iter().skip((page - 1) * size).take(size).map(shown);
        let page = page.collect::<Result<Vec<_>, _>>()?;
        Ok(json!({"tx_responses": page, "total": total.to_string()}))
    }

    fn indexed(&self) -> impl Iterator<Item = &Tx> {
        let lowest = if self.has(Fault::IndexOutlivesBlocks) { 0 } else { self.lowest_height };
        let is_indexed = move |tx: &&Tx| tx.height >= lowest && !self.has(Fault::IndexLags);
        self.chain.included.iter().filter(is_indexed)
    }

    fn ensure_kept(&self, height: u64) -> Result<(), (u32, String)> {
        let lowest = self.lowest_height;
        if height < lowest {
            let said = format!("height {height} is not available, lowest height is {lowest}");
            return Err((UNKNOWN, said));
        }
        Ok(())
    }
}

type Event<'a> = (&'a str, Vec<(&'a str, String)>);

/// The fee is a transfer too, and only a message's events have a `msg_index`.
fn events(tx: &Tx) -> Vec<Event<'static>> {
    let transfer = |to: String, amount: u64| {
        vec![("recipient", to), ("sender", tx.from.clone()), ("amount", format!("{amount}uscrt"))]
    };
    let mut events = vec![
        ("transfer", transfer(FEE_COLLECTOR.clone(), tx.fee)),
        ("tx", vec![("acc_seq", format!("{}/{}", tx.from, tx.sequence))]),
    ];
    if tx.code == 0 && tx.amount > 0 {
        let mut pairs = transfer(tx.to.clone(), tx.amount);
        pairs.push(("msg_index", "0".to_owned()));
        events.push(("transfer", pairs));
    }
    events
}

fn response(tx: &Tx) -> Value {
    let events = events(tx).into_iter().map(|(kind, pairs)| {
        let pairs = pairs.into_iter().map(|(key, value)| json!({"key": key, "value": value}));
        json!({"type": kind, "attributes": pairs.collect::<Vec<_>>()})
    });
    json!({
        "height": tx.height.to_string(),
        "txhash": tx.txid,
        "code": tx.code,
        "logs": [],
        "tx": {"body": {"memo": tx.memo}},
        "timestamp": format!("{:.0}", tx.time),
        "events": events.collect::<Vec<_>>(),
    })
}

fn decode(base64: Option<&str>) -> Result<Vec<u8>, (u32, String)> {
    let bytes = base64.and_then(|text| BASE64_STANDARD.decode(text).ok());
    bytes.ok_or((INVALID_ARGUMENT, "illegal base64 data".into()))
}
