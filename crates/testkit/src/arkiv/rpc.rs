//! JSON-RPC over HTTP. Batches, filters and past state are refused, as a real node may.

use std::fmt::LowerHex;
use std::str::FromStr;
use std::time::Duration;

use alloy_primitives::{Address, B256, Bytes, hex, keccak256};
use alloy_sol_types::SolValue;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Map, Value, json};

use super::chain::{Block, Chain, MAX_GAS, TIP};
use super::execute::{Batch, word};
use super::query::Query;
use super::{CHAIN_ID, Entity, Fault, LOG_HISTORY, REGISTRY, Shared, State, Transaction};

const MAX_PAGE: u64 = 100;
const MAX_LOG_RANGE: u64 = 2_000;
const SMALL_REPLY: usize = 16 << 10;
const GENESIS_TIME: u64 = 1_700_000_000;
const FIELDS: [&str; 9] = [
    "key",
    "owner",
    "creator",
    "createdAt",
    "updatedAt",
    "expiresAt",
    "creationFlags",
    "attributeSchema",
    "attributes",
];

/// The result, or the error object.
pub type Answer<T = Value> = Result<T, Value>;

pub(super) async fn answer(
    axum::extract::State(shared): axum::extract::State<Shared>,
    uri: Uri,
    headers: HeaderMap,
    body: axum::body::Bytes,
) -> Response {
    let request: Value = serde_json::from_slice(&body).unwrap_or_default();
    let (id, method) = (&request["id"], request["method"].as_str().unwrap_or_default());
    let mut state = loop {
        if let Some(state) = Some(shared.lock()).filter(|state| !state.holds(method)) {
            break state;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    };
    state.heard.extend(&body);
    let admitted = state.access_key.as_ref().is_none_or(|key| {
        headers.get("x-api-key").is_some_and(|given| given == key) || uri.path().ends_with(key)
    });
    if state.has(Fault::Down) {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    } else if state.has(Fault::RateLimited) {
        return (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "0")]).into_response();
    } else if !admitted {
        // Gateways echo the request, and with it a key that a client must not repeat.
        let echo = format!("unknown key: {uri} {:?}", headers.get("x-api-key"));
        return (StatusCode::UNAUTHORIZED, echo).into_response();
    }
    let refusal = |error| json!({ "jsonrpc": "2.0", "id": id, "error": error }).to_string();
    let mut reply = match call(&mut state, method, &request["params"]) {
        Ok(result) => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#),
        Err(error) => refusal(error),
    };
    if reply.len() > SMALL_REPLY && state.has(Fault::SmallReplies) {
        reply = refusal(error(-32008, "Response is too big"));
    }
    if method == "eth_sendRawTransaction" && state.has(Fault::LostReply) {
        return StatusCode::GATEWAY_TIMEOUT.into_response();
    }
    ([(CONTENT_TYPE, "application/json")], reply).into_response()
}

pub(super) fn call(state: &mut State, method: &str, params: &Value) -> Answer {
    *state.calls.entry(method.to_owned()).or_default() += 1;
    let (chain, first, head) = (&state.chain, &params[0], state.chain.head());
    Ok(match method {
        "eth_chainId" => quantity(if state.has(Fault::WrongChain) { 1 } else { CHAIN_ID }),
        "eth_blockNumber" if state.has(Fault::Lagging) => quantity(head - 1),
        "arkiv_query" if state.has(Fault::Lagging) => {
            json!({ "data": [], "blockNumber": quantity(head - 1) })
        }
        "eth_blockNumber" => quantity(head),
        "eth_getBlockByNumber" => header(chain, block_number(chain, first)?),
        "eth_getLogs" if state.has(Fault::MissingLogs) => json!([]),
        "eth_getLogs" if state.has(Fault::LostLogs) => return Err(logs_gone()),
        "eth_getLogs" => logs(chain, first)?,
        "eth_gasPrice" => quantity(chain.base_fee + TIP),
        "eth_maxPriorityFeePerGas" => quantity(TIP),
        "eth_feeHistory" => fee_history(chain, params)?,
        "eth_getTransactionCount" => quantity(match params[1].as_str() {
            Some("pending") => chain.pending_nonce(parse(first)?),
            _ => chain.account(parse(first)?).nonce,
        }),
        "eth_call" => hex::encode_prefixed(contract_call(chain, first)?).into(),
        "eth_estimateGas" => match simulate(chain, first)?.gas {
            gas @ ..=MAX_GAS => quantity(gas),
            _ => return Err(error(-32000, "gas required exceeds allowance")),
        },
        "eth_sendRawTransaction" => send(state, &parse(first)?)?,
        "eth_getTransactionReceipt" => {
            chain.locate(parse(first)?).map(|(number, at)| receipt(chain, number, at)).into()
        }
        "arkiv_query" => query(chain, first, &params[1])?,
        "arkiv_getEntity" => {
            let key = parse(first)?;
            let all = FIELDS.iter().map(|name| ((*name).to_owned(), true.into())).collect();
            let found = chain.live(key).next().filter(|entity| entity.key == key);
            found.map(|entity| project(entity, &all)).into()
        }
        "arkiv_getEntityCount" => {
            Query::parse(first["query"].as_str().unwrap_or("*"))?.matches(chain).count().into()
        }
        "arkiv_getBlockTiming" => {
            json!({ "current_block": head, "current_block_time": time_of(head), "duration": 2 })
        }
        _ => return Err(error(-32601, "Method not found")),
    })
}

fn send(state: &mut State, raw: &Bytes) -> Answer {
    let transaction = Transaction::decode(raw, crate::arkiv::CHAIN_ID, crate::arkiv::REGISTRY)
        .map_err(invalid)?;
    if state.has(Fault::Unfunded) {
        return Err(error(-32003, "insufficient funds for gas * price + value"));
    }
    let hash = transaction.hash;
    state.chain.accept(transaction).map_err(|reason| error(-32000, reason))?;
    if !state.has(Fault::Stalled) {
        state.mine();
    }
    Ok(hash.to_string().into())
}

fn contract_call(chain: &Chain, call: &Value) -> Answer<Vec<u8>> {
    if let Some(owner) = calldata(call)?.strip_prefix(&keccak256("entityNonce(address)")[..4]) {
        let owner = Address::abi_decode(owner).map_err(|_| invalid("not an address"))?;
        return Ok(word(chain.account(owner).entity_nonce).to_vec());
    }
    let keys: Vec<B256> = simulate(chain, call)?.logs.iter().map(|log| log.topics[1]).collect();
    Ok(keys.abi_encode())
}

fn simulate<'a>(chain: &'a Chain, call: &Value) -> Answer<Batch<'a>> {
    chain.simulate(parse(&call["from"]).unwrap_or_default(), &calldata(call)?).map_err(|revert| {
        json!({ "code": 3, "message": "execution reverted", "data": hex::encode_prefixed(revert) })
    })
}

fn calldata(call: &Value) -> Answer<Vec<u8>> {
    if parse::<Address>(&call["to"])? != REGISTRY {
        return Err(invalid("nothing lives at this address"));
    }
    Ok(parse::<Bytes>(call.get("input").unwrap_or(&call["data"]))?.into())
}

fn query(chain: &Chain, text: &Value, options: &Value) -> Answer {
    let query = Query::parse(text.as_str().ok_or_else(|| invalid("the query is not text"))?)?;
    let mut select = options["select"].as_object().cloned().unwrap_or_default();
    let mut names = options.as_object().into_iter().flat_map(Map::keys);
    if names.any(|name| !["select", "limit", "offset"].contains(&name.as_str()))
        || select.keys().any(|name| name != "count" && !FIELDS.contains(&name.as_str()))
    {
        return Err(invalid("unknown option"));
    }
    let option = |name, default| match options.get(name) {
        Some(given) => given.as_u64().map_or_else(|| number(given), Ok),
        None => Ok(default),
    };
    let limit = option("limit", MAX_PAGE)?;
    if !(1..=MAX_PAGE).contains(&limit) {
        return Err(invalid("limit must be from 1 to 100"));
    }
    let (offset, limit) = (option("offset", 0)? as usize, limit as usize);

    select.retain(|_, wanted| wanted != false);
    let mut reply = json!({ "data": [], "blockNumber": quantity(chain.head()) });
    if select.is_empty() {
        select.insert("key".into(), true.into());
    } else if select.remove("count").is_some() {
        reply["count"] = quantity(query.matches(chain).count());
    }
    if !select.is_empty() {
        let mut page: Vec<_> = query.matches(chain).skip(offset).take(limit).collect();
        // No order is promised unless one is asked for.
        if !query.ordered_by_key {
            page.reverse();
        }
        reply["data"] = page.into_iter().map(|entity| project(entity, &select)).collect();
    }
    Ok(reply)
}

fn project(entity: &Entity, select: &Map<String, Value>) -> Value {
    select.iter().filter_map(|(name, which)| Some((name, entity.field(name, which)?))).collect()
}

fn logs(chain: &Chain, filter: &Value) -> Answer {
    let from = block_number(chain, &filter["fromBlock"])?;
    let to = block_number(chain, &filter["toBlock"])?;
    if from > to || to > chain.head() {
        return Err(invalid("invalid block range params"));
    } else if to - from > MAX_LOG_RANGE {
        return Err(invalid("query exceeds max block range 2000"));
    }
    let allows = |wanted: &Value, actual: &Value| match wanted {
        Value::Array(any) => any.is_empty() || any.contains(actual),
        one => one.is_null() || one == actual,
    };
    let mut found = Vec::new();
    for number in from..=to {
        let logs = logs_of(&chain.blocks[number as usize], number as usize);
        if !logs.is_empty() && number + LOG_HISTORY < chain.head() {
            return Err(logs_gone());
        }
        found.extend(logs.into_iter().filter(|log| {
            allows(&filter["address"], &log["address"])
                && (0..4).all(|at| allows(&filter["topics"][at], &log["topics"][at]))
        }));
    }
    Ok(found.into())
}

fn logs_gone() -> Value {
    error(-32603, "failed to read receipts: NotImplemented")
}

fn logs_of(block: &Block, number: usize) -> Vec<Value> {
    let receipts = block.receipts.iter().enumerate();
    let logs = receipts.flat_map(|(at, it)| it.logs.iter().map(move |log| (at, it, log)));
    let described = logs.enumerate().map(|(index, (at, receipt, log))| {
        json!({
            "address": hex::encode_prefixed(REGISTRY),
            "topics": log.topics.iter().map(B256::to_string).collect::<Value>(),
            "data": hex::encode_prefixed(&log.data),
            "blockNumber": quantity(number),
            "blockHash": block.hash.to_string(),
            "transactionHash": receipt.transaction.hash.to_string(),
            "transactionIndex": quantity(at),
            "logIndex": quantity(index),
            "removed": false,
        })
    });
    described.collect()
}

fn receipt(chain: &Chain, number: usize, at: usize) -> Value {
    let block = &chain.blocks[number];
    let (receipt, mut logs) = (&block.receipts[at], logs_of(block, number));
    let sent = &receipt.transaction;
    logs.retain(|log| log["transactionIndex"] == quantity(at));
    json!({
        "type": "0x2",
        "status": quantity(u8::from(receipt.succeeded)),
        "transactionHash": sent.hash.to_string(),
        "transactionIndex": quantity(at),
        "blockNumber": quantity(number),
        "blockHash": block.hash.to_string(),
        "from": hex::encode_prefixed(sent.sender),
        "to": hex::encode_prefixed(REGISTRY),
        "gasUsed": quantity(receipt.gas_used),
        "effectiveGasPrice": quantity(sent.max_fee.min(block.base_fee + sent.tip)),
        "logs": logs,
    })
}

fn header(chain: &Chain, number: u64) -> Value {
    let Some(block) = chain.blocks.get(number as usize) else { return Value::Null };
    let hashes = block.receipts.iter().map(|receipt| receipt.transaction.hash.to_string());
    json!({
        "number": quantity(number),
        "hash": block.hash.to_string(),
        "parentHash": block.parent.to_string(),
        "timestamp": quantity(time_of(number)),
        "baseFeePerGas": quantity(block.base_fee),
        "transactions": hashes.collect::<Value>(),
    })
}

fn fee_history(chain: &Chain, params: &Value) -> Answer {
    let oldest = chain.blocks.len().saturating_sub(number(&params[0])? as usize);
    let blocks = &chain.blocks[oldest..];
    let fees = blocks.iter().map(|block| block.base_fee).chain([chain.base_fee]);
    let tips = vec![quantity(TIP); params[2].as_array().map_or(0, Vec::len)];
    Ok(json!({
        "oldestBlock": quantity(oldest),
        "baseFeePerGas": fees.map(quantity).collect::<Value>(),
        "gasUsedRatio": vec![0.5; blocks.len()],
        "reward": vec![tips; blocks.len()],
    }))
}

fn block_number(chain: &Chain, tag: &Value) -> Answer<u64> {
    match tag.as_str() {
        Some("earliest") => Ok(0),
        Some("latest" | "pending") => Ok(chain.head()),
        _ if tag.is_null() => Ok(chain.head()),
        _ => number(tag),
    }
}

fn time_of(block: u64) -> u64 {
    GENESIS_TIME + 2 * block
}

fn number(quantity: &Value) -> Answer<u64> {
    let digits = quantity.as_str().and_then(|text| text.strip_prefix("0x"));
    let number = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
    number.ok_or_else(|| invalid(&format!("{quantity} is not a hex quantity")))
}

fn parse<T: FromStr>(value: &Value) -> Answer<T> {
    value.as_str().and_then(|text| text.parse().ok()).ok_or_else(|| invalid("Invalid params"))
}

fn quantity(number: impl LowerHex) -> Value {
    format!("{number:#x}").into()
}

fn invalid(message: &str) -> Value {
    error(-32602, message)
}

fn error(code: i32, message: &str) -> Value {
    json!({ "code": code, "message": message })
}
