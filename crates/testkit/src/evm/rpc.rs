//! The node's JSON-RPC.

use std::sync::{Arc, Mutex};

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use alloy_sol_types::{SolCall, SolEvent, sol};
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, from_value, json};

use super::{CHAIN_ID, Chain, Fault, Move, TOKEN};
use crate::arkiv::Transaction;

/// As some providers have it.
const MAX_LOG_BLOCKS: u64 = 2000;

sol! {
    function decimals();
    function balanceOf(address holder);
    function transfer(address to, uint256 value);
    function authorizationState(address authorizer, bytes32 nonce);
    event Transfer(address indexed from, address indexed to, uint256 value);
}

pub(super) async fn answer(State(chain): State<Arc<Mutex<Chain>>>, body: String) -> Response {
    let (mut chain, call) = (chain.lock().unwrap(), serde_json::from_str::<Value>(&body).unwrap());
    chain.requests += 1;
    if chain.fault == Some(Fault::Down) {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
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

pub(super) fn transfer_in(transaction: &Transaction) -> (Address, u64) {
    let call = transferCall::abi_decode(&transaction.calldata).unwrap();
    (call.to, call.value.to())
}

impl Chain {
    fn call(&mut self, method: &str, params: &Value) -> Result<Value, &'static str> {
        let (first, number) = (|| params[0].clone(), |n: u64| json!(U64::from(n)));
        Ok(match method {
            "eth_chainId" => {
                number(if self.fault == Some(Fault::WrongChain) { 8453 } else { CHAIN_ID })
            }
            "eth_blockNumber" => number(self.height),
            "eth_getBlockByNumber" => {
                let seconds =
                    jiff::Timestamp::now().as_second().unsigned_abs() + self.extra_seconds;
                json!({ "number": number(self.height), "timestamp": number(seconds) })
            }
            "eth_getBalance" => json!(U256::from(10).pow(U256::from(20))),
            "eth_estimateGas" => number(45_000),
            "eth_feeHistory" => {
                json!({ "baseFeePerGas": [number(5_000_000)], "reward": [[number(1000)]] })
            }
            "eth_getTransactionCount" => {
                let known = if params[1] == "pending" { self.accepted.len() } else { self.mined };
                number(self.sent_by(from_value(first()).unwrap(), known))
            }
            "eth_call" => json!(B256::from(U256::from(
                self.view(&from_value(first()["data"].take()).unwrap())
            ))),
            "eth_sendRawTransaction" => json!(self.accept(&from_value(first()).unwrap())?),
            "eth_getTransactionByHash" => {
                json!(
                    self.accepted
                        .iter()
                        .find(|it| json!(it.hash) == first())
                        .map(|it| json!({ "hash": it.hash }))
                )
            }
            "eth_getTransactionReceipt" => {
                json!(self.moves.iter().find(|it| json!(it.txid) == first()).map(
                |it| json!({ "blockNumber": number(it.block), "status": "0x1", "logs": [it.log()] })
            ))
            }
            "eth_getLogs" => self.logs(&params[0])?,
            _ => return Err("the method does not exist"),
        })
    }

    fn sent_by(&self, sender: Address, known: usize) -> u64 {
        self.accepted[..known].iter().filter(|it| it.sender == sender).count() as u64
    }

    fn view(&self, data: &Bytes) -> u64 {
        if let Ok(call) = balanceOfCall::abi_decode(data) {
            return self.balances.get(&call.holder).copied().unwrap_or(0);
        }
        match authorizationStateCall::abi_decode(data) {
            Ok(call) => self.used_authorizations.contains(&call.nonce).into(),
            Err(_) => decimalsCall::abi_decode(data).map(|_| 6).unwrap(),
        }
    }

    fn accept(&mut self, raw: &Bytes) -> Result<B256, &'static str> {
        let transaction = Transaction::decode(raw, CHAIN_ID, TOKEN)?;
        if self.accepted.contains(&transaction) {
            return Err("already known");
        }
        if self.fault == Some(Fault::RejectBroadcast) {
            return Err("txpool is full");
        }
        if transaction.nonce != self.sent_by(transaction.sender, self.accepted.len()) {
            return Err("nonce too low");
        }
        let hash = transaction.hash;
        self.accepted.push(transaction);
        if self.fault == Some(Fault::RejectButKeep) { Err("nonce too low") } else { Ok(hash) }
    }

    fn logs(&self, filter: &Value) -> Result<Value, &'static str> {
        let [first, last] = ["fromBlock", "toBlock"]
            .map(|key| from_value::<U64>(filter[key].clone()).unwrap().to::<u64>());
        if last - first >= MAX_LOG_BLOCKS {
            return Err("block range is too wide");
        }
        let is_wanted = |log: &Value| {
            (0..3).all(|at| {
                filter["topics"][at].is_null() || filter["topics"][at] == log["topics"][at]
            })
        };
        let within = self.moves.iter().filter(|it| (first..=last).contains(&it.block));
        Ok(within.map(Move::log).filter(is_wanted).collect())
    }
}

impl Move {
    fn log(&self) -> Value {
        json!({
            "address": TOKEN,
            "topics": [Transfer::SIGNATURE_HASH, self.from.into_word(), self.to.into_word()],
            "data": B256::from(U256::from(self.amount)),
            "blockNumber": U64::from(self.block), "transactionHash": self.txid, "logIndex": "0x0",
        })
    }
}
