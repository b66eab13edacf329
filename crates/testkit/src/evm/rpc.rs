//! The node's JSON-RPC.

use std::sync::{Arc, Mutex};

use alloy_primitives::{B256, Bytes, U64, U128, U256};
use alloy_sol_types::{SolCall, SolEvent};
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, from_value, json};

use super::blocks::{Entry, Move};
use super::token::{Transfer, authorizationStateCall, balanceOfCall, decimalsCall};
use super::{Chain, FINAL_DEPTH, Fault, TOKEN};

pub(super) async fn answer(State(chain): State<Arc<Mutex<Chain>>>, body: String) -> Response {
    let fault = chain.lock().unwrap().fault;
    if let Some(Fault::Stall(pause)) = fault {
        tokio::time::sleep(pause).await;
    }
    let (mut chain, call) = (chain.lock().unwrap(), serde_json::from_str::<Value>(&body).unwrap());
    chain.requests += 1;
    if chain.fault == Some(Fault::Down) {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    if chain.blocks.extra_seconds != chain.extra_seconds {
        chain.pass(1);
    }
    let method = call["method"].as_str().unwrap();
    let reply = match chain.call(method, &call["params"]) {
        _ if method == "eth_sendRawTransaction"
            && chain.fault == Some(Fault::DropBroadcastReply) =>
        {
            return StatusCode::GATEWAY_TIMEOUT.into_response();
        }
        Ok(result) => json!({ "jsonrpc": "2.0", "id": call["id"], "result": result }),
        // As Base's own node does.
        Err(words) if method == "eth_getLogs" => {
            let error = json!({ "jsonrpc": "2.0", "id": call["id"], "error": { "code": -32614, "message": words } });
            return (StatusCode::PAYLOAD_TOO_LARGE, error.to_string()).into_response();
        }
        Err(words) => {
            json!({ "jsonrpc": "2.0", "id": call["id"], "error": { "code": -32000, "message": words } })
        }
    };
    reply.to_string().into_response()
}

impl Chain {
    fn call(&mut self, method: &str, params: &Value) -> Result<Value, &'static str> {
        let (first, number) = (|| params[0].clone(), |n: u64| json!(U64::from(n)));
        Ok(match method {
            "eth_chainId" => {
                number(if self.fault == Some(Fault::WrongChain) { 8453 } else { self.id() })
            }
            "eth_blockNumber" => number(self.height()),
            "eth_getBlockByNumber" => self.block(&params[0], params[1] == true),
            "eth_getBalance" => json!(U128::from(self.ether.unwrap_or(10u128.pow(20)))),
            "eth_estimateGas" => number(if params[0]["data"] == "0x" { 21_000 } else { 45_000 }),
            "eth_feeHistory" => {
                let (base, tip) = self.fees();
                json!({ "baseFeePerGas": [U128::from(base)], "reward": [[U128::from(tip)]] })
            }
            "eth_getTransactionCount" if params[1] == "pending" => {
                number(self.pending_nonce(from_value(first()).unwrap()))
            }
            "eth_getTransactionCount" => {
                number(self.nonce_at(from_value(first()).unwrap(), self.state(&params[1])?))
            }
            "eth_call" => {
                let data = from_value(first()["data"].take()).unwrap();
                json!(B256::from(U256::from(self.view(&data, self.state(&params[1])?))))
            }
            "eth_sendRawTransaction" => json!(self.accept(&from_value(first()).unwrap())?),
            "eth_getTransactionByHash" => {
                let waiting = || self.pool.iter().find(|it| json!(it.hash) == first());
                json!(
                    self.indexed(&params[0])
                        .filter(|_| !self.limits.lacks_transactions)
                        .or_else(waiting)
                        .map(transaction)
                )
            }
            "eth_getTransactionReceipt" => json!(self.indexed(&params[0]).map(|it| json!({
                "blockNumber": number(it.block), "status": number((!it.reverted).into()),
                "logs": Vec::from_iter(self.log(it)),
            }))),
            "eth_getLogs" => self.logs(&params[0])?,
            _ => return Err("the method does not exist"),
        })
    }

    fn number(&self, tag: &Value) -> u64 {
        match tag.as_str().unwrap() {
            "latest" => self.height(),
            "finalized" => self.height() - FINAL_DEPTH,
            number => number.parse::<U64>().unwrap().to(),
        }
    }

    fn state(&self, tag: &Value) -> Result<u64, &'static str> {
        let age = self.height().checked_sub(self.number(tag)).ok_or("header not found")?;
        if age > self.limits.kept_states { Err("missing trie node") } else { Ok(self.number(tag)) }
    }

    fn block(&self, tag: &Value, is_full: bool) -> Value {
        let show = |it: &Entry| if is_full { transaction(it) } else { json!(it.hash) };
        if tag == "pending" {
            return json!({ "transactions": Vec::from_iter(self.minable().iter().map(show)) });
        }
        let number = self.number(tag);
        if number > self.height() {
            return Value::Null;
        }
        json!({
            "number": U64::from(number), "hash": self.blocks.hash(number),
            "parentHash": self.blocks.hash(number.saturating_sub(1)),
            "timestamp": U64::from(self.blocks.seconds(number)),
            "transactions": Vec::from_iter(self.kept().filter(|it| it.block == number && !self.limits.lacks_transactions).map(show)),
        })
    }

    fn kept(&self) -> impl Iterator<Item = &Entry> {
        self.mined.iter().filter(|it| it.block > self.limits.pruned)
    }

    fn indexed(&self, hash: &Value) -> Option<&Entry> {
        let hash: B256 = from_value(hash.clone()).unwrap();
        self.kept().find(|it| it.hash == hash && it.block > self.limits.unindexed)
    }

    fn view(&self, data: &Bytes, block: u64) -> u64 {
        if let Ok(call) = balanceOfCall::abi_decode(data) {
            return self.balance_at(call.holder, block);
        }
        let Ok(call) = authorizationStateCall::abi_decode(data) else {
            return decimalsCall::abi_decode(data).map(|_| 6).unwrap();
        };
        let came_later = self.mined.iter().any(|it| it.hash == !call.nonce && it.block > block);
        (self.used_authorizations.contains(&call.nonce) && !came_later).into()
    }

    fn logs(&self, filter: &Value) -> Result<Value, &'static str> {
        let [first, last] = ["fromBlock", "toBlock"].map(|key| self.number(&filter[key]));
        if last - first >= self.limits.log_blocks {
            return Err("block range is too wide");
        }
        if self.height().saturating_sub(first) > self.limits.kept_logs {
            return Err("pruned history unavailable");
        }
        let is_wanted = |log: &Value| {
            (0..3).all(|at| {
                filter["topics"][at].is_null() || filter["topics"][at] == log["topics"][at]
            })
        };
        let within = self.kept().filter(|it| (first..=last).contains(&it.block));
        Ok(within.filter_map(|it| self.log(it)).filter(is_wanted).collect())
    }

    /// Without `blockTimestamp`, which not every node gives.
    fn log(&self, entry: &Entry) -> Option<Value> {
        let Move { from, to, amount } = entry.moved?;
        let block = &self.mined[self.mined.partition_point(|it| it.block < entry.block)..];
        let index = block.iter().position(|it| it.hash == entry.hash)?;
        Some(json!({
            "address": TOKEN,
            "topics": [Transfer::SIGNATURE_HASH, from.into_word(), to.into_word()],
            "data": B256::from(U256::from(amount)),
            "blockNumber": U64::from(entry.block), "blockHash": self.blocks.hash(entry.block),
            "transactionHash": entry.hash, "logIndex": U64::from(index),
        }))
    }
}

fn transaction(entry: &Entry) -> Value {
    json!({
        "hash": entry.hash, "from": entry.sender, "nonce": U64::from(entry.nonce),
        "to": entry.called, "input": entry.input, "gas": U64::from(entry.gas),
        "maxFeePerGas": U128::from(entry.max_fee),
    })
}
