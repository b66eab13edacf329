//! Esplora's HTTP routes, in the shapes of Blockstream's and mempool's servers.

use std::io;

use axum::body::{Body, Bytes};
use axum::extract;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use bitcoin::consensus::encode::{deserialize_hex, serialize_hex};
use bitcoin::constants::genesis_block;
use bitcoin::{Address, BlockHash, Network, OutPoint, ScriptBuf, Transaction, TxOut, Txid};
use futures_util::stream;
use serde_json::{Value, json};

use super::chain::{Entry, UNDERPRICED, transaction};
use super::{Fault, Server, Shared, State};

const CHAIN_PAGE: usize = 25;
const MEMPOOL_PAGE: usize = 50;
const ELECTRUM_PAGE: usize = 10;
const UTXO_LIMIT: usize = 500;
const FIRST_BLOCK_TIME: u32 = 1_700_000_000;

pub async fn answer(
    extract::State(shared): extract::State<Shared>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let mut state = shared.lock();
    state.requests += 1;
    if state.has(Fault::Down) {
        return (StatusCode::SERVICE_UNAVAILABLE, "Service Unavailable").into_response();
    }
    if state.has(Fault::Redirect) {
        return Redirect::temporary("/").into_response();
    }
    if state.has(Fault::RateLimited) && state.requests % 2 == 1 {
        return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "0")]).into_response();
    }
    let path: Vec<_> = uri.path().split('/').skip(1).collect();
    let after = uri.query().and_then(|query| query.strip_prefix("after_txid="));
    let found = match (method, &path[..]) {
        (Method::POST, _)
            if state.is_self_hosted() && !headers.contains_key(header::CONTENT_TYPE) =>
        {
            Some((StatusCode::BAD_REQUEST, "Non-string request body").into_response())
        }
        (Method::POST, ["txs", "package"]) => state.broadcast_package(&body),
        (Method::GET, ["address", address, rest @ ..]) => state.about_address(address, rest, after),
        (Method::POST, ["tx"]) => Some(state.broadcast(&body)),
        (Method::GET, path) => state.get(path),
        _ => None,
    };
    found.unwrap_or_else(|| (StatusCode::NOT_FOUND, "Transaction not found").into_response())
}

impl State {
    fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    fn is_self_hosted(&self) -> bool {
        matches!(self.server, Server::MempoolOnElectrum | Server::MempoolOnBitcoind)
    }

    fn get(&self, path: &[&str]) -> Option<Response> {
        let text = match path {
            ["block-height", height] => self.block(height.parse().ok()?)?.to_string(),
            ["blocks", "tip", "height"] => self.chain.tip().to_string(),
            ["blocks", "tip", "hash"] => self.block(self.chain.tip())?.to_string(),
            ["fee-estimates"] if self.server == Server::Blockstream => self.fee_estimates.clone(),
            ["v1", "fees", "recommended"] if self.server != Server::Blockstream => {
                let rate = self.fee_rate;
                json!({
                    "fastestFee": 3.0 * rate, "halfHourFee": 2.0 * rate, "hourFee": rate,
                    "economyFee": 1, "minimumFee": 1,
                })
                .to_string()
            }
            ["tx", txid, rest @ ..] => self.about_transaction(txid.parse().ok()?, rest)?,
            _ => return None,
        };
        Some(text.into_response())
    }

    fn block(&self, height: u32) -> Option<BlockHash> {
        if height == 0 { Some(self.genesis()) } else { self.chain.block(height) }
    }

    fn genesis(&self) -> BlockHash {
        let network = match (self.has(Fault::WrongGenesis), self.network) {
            (false, network) => network,
            (true, Network::Signet) => Network::Testnet,
            (true, _) => Network::Signet,
        };
        genesis_block(network).block_hash()
    }

    fn broadcast(&mut self, hex: &str) -> Response {
        let keep = self.has(Fault::RejectButKeep);
        let verdict = match deserialize_hex(hex.trim()) {
            Err(_) => Err((-22, "TX decode failed")),
            Ok(_) if self.has(Fault::RejectBroadcast) => Err(UNDERPRICED),
            Ok(tx) => self.chain.submit(tx, keep),
        };
        let (code, message) = match verdict {
            Err(rejection) => rejection,
            Ok(_) if keep => (-25, "bad-txns-inputs-missingorspent"),
            Ok(_) if self.has(Fault::DropBroadcastReply) => {
                let broken = stream::iter([Err::<Bytes, _>(io::Error::other("dropped"))]);
                return Body::from_stream(broken).into_response();
            }
            Ok(_) if self.has(Fault::ForeignTxid) => {
                return foreign().compute_txid().to_string().into_response();
            }
            Ok(txid) => return txid.to_string().into_response(),
        };
        let error = json!({"code": code, "message": message});
        (StatusCode::BAD_REQUEST, format!("sendrawtransaction RPC error: {error}")).into_response()
    }

    fn broadcast_package(&mut self, body: &str) -> Option<Response> {
        let both: [String; 2] = serde_json::from_str(body).ok()?;
        let [parent, child] = both.map(|hex| deserialize_hex(&hex).ok());
        let refused = self.has(Fault::RejectBroadcast) || self.has(Fault::RejectButKeep);
        let taken = !refused && self.chain.submit_package(parent?, child?).is_ok();
        let message = if taken { "success" } else { "transaction failed" };
        Some(axum::Json(json!({"package_msg": message})).into_response())
    }

    fn about_transaction(&self, txid: Txid, rest: &[&str]) -> Option<String> {
        let entry = self.chain.get(txid);
        Some(match rest {
            [] if entry.is_none() => {
                self.describe(&self.forgery_named(txid)?, Some(self.chain.tip())).to_string()
            }
            [] => self.describe(&entry?.tx, entry?.height).to_string(),
            ["hex"] if self.has(Fault::ForeignTxid) => serialize_hex(&foreign()),
            ["hex"] if entry.is_none() => serialize_hex(&self.forgery_named(txid)?),
            ["hex"] => serialize_hex(&entry?.tx),
            // The real server, too, answers this for a txid that it has never seen.
            ["status"] => self.status(entry.and_then(|entry| entry.height)).to_string(),
            ["outspends"] => {
                let spent = |coin| json!({"spent": self.chain.spender(coin).is_some()});
                entry?.outpoints().map(spent).collect::<Value>().to_string()
            }
            ["outspend", vout] if !self.is_self_hosted() => {
                self.outspend(OutPoint::new(txid, vout.parse().ok()?)).to_string()
            }
            _ => return None,
        })
    }

    fn outspend(&self, coin: OutPoint) -> Value {
        let (txid, height) = match self.chain.spender(coin) {
            _ if self.has(Fault::ForgedConflict) => (forgery(coin).compute_txid(), Some(1)),
            Some(spender) => (spender.txid, spender.height),
            None => return json!({"spent": false}),
        };
        json!({"spent": true, "txid": txid, "vin": 0, "status": self.status(height)})
    }

    fn forgery_named(&self, txid: Txid) -> Option<Transaction> {
        let mut forgeries = self.chain.outpoints().map(forgery);
        forgeries.find(|tx| self.has(Fault::ForgedConflict) && tx.compute_txid() == txid)
    }

    fn about_address(&self, address: &str, rest: &[&str], after: Option<&str>) -> Option<Response> {
        if self.server == Server::MempoolOnBitcoind {
            let refusal = "Address lookups cannot be used with bitcoind as backend.";
            return Some((StatusCode::METHOD_NOT_ALLOWED, refusal).into_response());
        }
        let parsed = address.parse::<Address<_>>().and_then(|a| a.require_network(self.network));
        let Ok(script) = parsed.map(|address| address.script_pubkey()) else {
            return Some((StatusCode::BAD_REQUEST, "Address on invalid network").into_response());
        };
        if self.has(Fault::EndlessBody) {
            let blank = Bytes::from(vec![b' '; 1 << 16]);
            let blanks = stream::repeat_with(move || Ok::<_, io::Error>(blank.clone()));
            return Some(Body::from_stream(blanks).into_response());
        }
        let history = self.chain.history(&script);
        let (mempool, mined) = history.split_at(history.partition_point(|e| e.height.is_none()));
        let page = |entries: &[&Entry], size| -> Vec<Value> {
            entries.iter().take(size).map(|entry| self.describe(&entry.tx, entry.height)).collect()
        };
        let reply = match rest {
            ["txs"] if self.is_self_hosted() => {
                // An unknown txid starts the list again.
                let after = after.filter(|_| !self.has(Fault::RepeatingPages));
                let seen = history.iter().position(|it| Some(&*it.txid.to_string()) == after);
                page(&history[seen.map_or(0, |at| at + 1)..], ELECTRUM_PAGE).into()
            }
            ["txs", ..] if self.is_self_hosted() => return None,
            ["txs"] if self.has(Fault::ForgedConflict) => {
                let coins = history.iter().flat_map(|entry| entry.outpoints());
                let forged = coins.map(|it| self.describe(&forgery(it), Some(self.chain.tip())));
                forged.chain(page(mined, CHAIN_PAGE)).collect()
            }
            [] => json!({
                "address": address,
                "chain_stats": self.stats(mined, &script),
                "mempool_stats": self.stats(mempool, &script),
            }),
            ["utxo"] => match self.unspent(&history, &script) {
                coins if coins.len() <= UTXO_LIMIT => coins.into(),
                _ => {
                    return Some(
                        (StatusCode::BAD_REQUEST, "Too many history entries").into_response(),
                    );
                }
            },
            ["txs"] => [page(mempool, MEMPOOL_PAGE), page(mined, CHAIN_PAGE)].concat().into(),
            ["txs", "mempool"] => page(mempool, MEMPOOL_PAGE).into(),
            ["txs", "chain"] => page(mined, CHAIN_PAGE).into(),
            ["txs", "chain", _] if self.has(Fault::RepeatingPages) => {
                page(mined, CHAIN_PAGE).into()
            }
            ["txs", "chain", last] => {
                let seen = mined.iter().position(|entry| entry.txid.to_string() == *last);
                page(seen.map_or(&[], |at| &mined[at + 1..]), CHAIN_PAGE).into()
            }
            _ => return None,
        };
        Some(axum::Json::<Value>(reply).into_response())
    }

    fn unspent(&self, history: &[&Entry], script: &ScriptBuf) -> Vec<Value> {
        let divisor = if self.has(Fault::AlteredValue) { 2 } else { 1 };
        let mut coins = Vec::new();
        for Entry { txid, tx, height, .. } in history {
            for (vout, output) in (0..).zip(&tx.output) {
                let spent = self.chain.spender(OutPoint::new(*txid, vout)).is_some();
                if output.script_pubkey == *script && !spent {
                    let (value, status) = (output.value.to_sat() / divisor, self.status(*height));
                    coins.push(
                        json!({"txid": txid, "vout": vout, "value": value, "status": status}),
                    );
                }
            }
        }
        coins
    }

    fn stats(&self, entries: &[&Entry], script: &ScriptBuf) -> Value {
        let value = |out: &TxOut| (out.script_pubkey == *script).then_some(out.value.to_sat());
        let funded: Vec<_> = entries.iter().flat_map(|e| &e.tx.output).filter_map(value).collect();
        let inputs = entries.iter().flat_map(|entry| &entry.tx.input);
        let spent: Vec<_> =
            inputs.filter_map(|input| value(self.chain.output(input.previous_output)?)).collect();
        json!({
            "tx_count": entries.len(),
            "funded_txo_count": funded.len(),
            "funded_txo_sum": funded.iter().sum::<u64>(),
            "spent_txo_count": spent.len(),
            "spent_txo_sum": spent.iter().sum::<u64>(),
        })
    }

    fn describe(&self, tx: &Transaction, height: Option<u32>) -> Value {
        let divisor = if self.has(Fault::AlteredValue) { 2 } else { 1 };
        let output = |out: &TxOut| {
            let address = Address::from_script(&out.script_pubkey, self.network).ok();
            json!({
                "scriptpubkey": out.script_pubkey,
                "scriptpubkey_address": address,
                "value": out.value.to_sat() / divisor,
            })
        };
        let shown = if self.has(Fault::ForeignTxid) { &foreign() } else { tx };
        let inputs = shown.input.iter().map(|input| {
            let coin = input.previous_output;
            json!({
                "txid": coin.txid,
                "vout": coin.vout,
                "prevout": self.chain.output(coin).map(output),
                "scriptsig": input.script_sig,
                "is_coinbase": coin.is_null(),
                "sequence": input.sequence.0,
            })
        });
        json!({
            "txid": tx.compute_txid(),
            "version": shown.version.0,
            "locktime": shown.lock_time.to_consensus_u32(),
            "vin": inputs.collect::<Value>(),
            "vout": shown.output.iter().map(output).collect::<Value>(),
            "status": self.status(height),
        })
    }

    fn status(&self, height: Option<u32>) -> Value {
        let Some(height) = height else { return json!({"confirmed": false}) };
        json!({
            "confirmed": true,
            "block_height": height,
            "block_hash": self.block(height),
            "block_time": self.chain.times.get(&height).copied().unwrap_or((FIRST_BLOCK_TIME + height * 600).into()),
        })
    }
}

fn forgery(coin: OutPoint) -> Transaction {
    transaction(coin, TxOut::minimal_non_dust(ScriptBuf::new()))
}

fn foreign() -> Transaction {
    forgery(OutPoint::null())
}
