//! An x402 seller with moods. It checks no signature; the interop suite's official one does.

use std::sync::{Arc, Mutex};

use alloy_primitives::B256;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{CHAIN_ID, Chain, TOKEN};

pub const SELLER: &str = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8";
pub const PRICE: u64 = 10_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Temper {
    #[default]
    Fair,
    /// Answers a payment with 500, and does not settle it.
    Failing,
    /// Settles a payment, and answers 500.
    Keeping,
    /// Answers a payment by asking for twice the price.
    Greedy,
    Redirecting,
    Garbling,
}

pub(super) async fn answer(State(chain): State<Arc<Mutex<Chain>>>, headers: HeaderMap) -> Response {
    let mut chain = chain.lock().unwrap();
    chain.visits.push(headers.clone());
    let payment = headers.get("payment-signature").map(|header| {
        serde_json::from_slice::<Value>(&BASE64_STANDARD.decode(header).unwrap()).unwrap()
    });
    match (chain.temper, payment) {
        (Temper::Redirecting, _) => Redirect::temporary("/shop/elsewhere").into_response(),
        (Temper::Garbling, _) => {
            (StatusCode::PAYMENT_REQUIRED, [("payment-required", "%%")]).into_response()
        }
        (_, None) => chain.demand(PRICE),
        (Temper::Greedy, _) => chain.demand(2 * PRICE),
        (Temper::Failing, _) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        (temper, Some(payment)) => match chain.settle(&payment["payload"]["authorization"]) {
            None => chain.demand(PRICE),
            Some(_) if temper == Temper::Keeping => {
                StatusCode::INTERNAL_SERVER_ERROR.into_response()
            }
            Some(txid) => {
                let settled = json!({ "success": true, "transaction": txid }).to_string();
                ([("payment-response", BASE64_STANDARD.encode(settled))], "the goods")
                    .into_response()
            }
        },
    }
}

impl Chain {
    fn demand(&self, price: u64) -> Response {
        let mut offer = json!({
            "scheme": "exact", "network": format!("eip155:{CHAIN_ID}"), "amount": price.to_string(),
            "asset": TOKEN, "payTo": SELLER, "maxTimeoutSeconds": 300,
            "extra": { "name": "USDC", "version": "2" },
        });
        offer.as_object_mut().unwrap().extend(self.offer.clone());
        let demand = json!({ "x402Version": 2, "error": "Payment required", "accepts": [offer] });
        let header = [("payment-required", BASE64_STANDARD.encode(demand.to_string()))];
        (StatusCode::PAYMENT_REQUIRED, header, "{}").into_response()
    }

    fn settle(&mut self, authorization: &Value) -> Option<B256> {
        let text = |key: &str| authorization[key].as_str().unwrap();
        let nonce: B256 = text("nonce").parse().unwrap();
        self.used_authorizations.insert(nonce).then(|| {
            let [from, to] = ["from", "to"].map(|key| text(key).parse().unwrap());
            self.transfer(!nonce, from, to, text("value").parse().unwrap());
            !nonce
        })
    }
}
