//! An x402 seller with moods. It checks no signature; the interop suite's official one does.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use alloy_primitives::B256;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{Chain, MockEvm, TOKEN};

pub const SELLER: &str = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8";
pub const PRICE: u64 = 10_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SellerMode {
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
    /// Works on a paid request until its mode changes, and then answers in the new one.
    Slow,
    /// Does the work, and then cannot settle.
    Unsettled,
}

impl MockEvm {
    /// The type and bytes of `/shop/ITEM`. With `free-` before it, an item has no price.
    ///
    /// - `picture?N`: N bytes with the header of a PNG; `noise?N`: N bytes of no known kind
    /// - `prose?N`: N lines of text, with characters of several bytes and some that JSON escapes
    /// - `moved`: a 303 to `/done`
    /// - any other: "the goods"
    ///
    /// A request's `Authorization` is said back in the middle of `noise` and `prose`.
    pub fn goods(item: &str, echoed: &str) -> (&'static str, Vec<u8>) {
        let (name, count) = item.split_once('?').unwrap_or((item, ""));
        let count: usize = count.parse().unwrap_or(0);
        let noise = |seed, count| {
            let mut bytes = vec![0; count];
            fastrand::Rng::with_seed(seed).fill(&mut bytes);
            bytes
        };
        match name.trim_start_matches("free-") {
            "picture" => {
                let header = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR\0\0\x01\0\0\0\x01\0";
                ("image/png", [&header[..], &noise(1, count - header.len())].concat())
            }
            "noise" => {
                let halves = [noise(2, count / 2), noise(3, count - count / 2)];
                ("../../evil.sh", halves.join(echoed.as_bytes()))
            }
            "prose" => {
                let half = "Zoë said \"日本\"\n".repeat(count / 2);
                ("text/plain", format!("{half}{echoed}{half}").into_bytes())
            }
            "pass" => ("application/json", br#"{"access_token":"bought"}"#.into()),
            _ => ("text/plain", b"the goods".into()),
        }
    }
}

pub(super) async fn answer(
    State(chain): State<Arc<Mutex<Chain>>>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    chain.lock().unwrap().visits.push(headers.clone());
    let payment = headers.get("payment-signature").map(|header| {
        serde_json::from_slice::<Value>(&BASE64_STANDARD.decode(header).unwrap()).unwrap()
    });
    while payment.is_some() && chain.lock().unwrap().seller_mode == SellerMode::Slow {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let item = uri.path_and_query().unwrap().as_str().trim_start_matches("/shop/");
    let deliver = || {
        let echoed = headers.get("authorization").map_or("", |value| value.to_str().unwrap());
        let (label, bytes) = MockEvm::goods(item, echoed);
        match item {
            "moved" => Redirect::to("/done").into_response(),
            _ => ([("content-type", label)], bytes).into_response(),
        }
    };
    let settlement = |said: Value| [("payment-response", BASE64_STANDARD.encode(said.to_string()))];
    let mut chain = chain.lock().unwrap();
    match (chain.seller_mode, payment) {
        _ if item.starts_with("free-") => deliver(),
        (SellerMode::Redirecting, _) => Redirect::temporary("/shop/elsewhere").into_response(),
        (SellerMode::Garbling, _) => {
            (StatusCode::PAYMENT_REQUIRED, [("payment-required", "%%")]).into_response()
        }
        (_, None) => chain.demand(PRICE),
        (SellerMode::Greedy, _) => chain.demand(2 * PRICE),
        (SellerMode::Failing, _) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        (SellerMode::Unsettled, _) => {
            let said = json!({ "success": false, "errorReason": "out_of_gas", "transaction": "" });
            (StatusCode::PAYMENT_REQUIRED, settlement(said), "{}").into_response()
        }
        (seller_mode, Some(payment)) => match chain.settle(&payment["payload"]["authorization"]) {
            None => chain.demand(PRICE),
            Some(_) if seller_mode == SellerMode::Keeping => {
                StatusCode::INTERNAL_SERVER_ERROR.into_response()
            }
            Some(txid) => (settlement(json!({ "success": true, "transaction": txid })), deliver())
                .into_response(),
        },
    }
}

impl Chain {
    fn demand(&self, price: u64) -> Response {
        let mut offer = json!({
            "scheme": "exact", "network": format!("eip155:{}", self.id()), "amount": price.to_string(),
            "asset": TOKEN, "payTo": SELLER, "maxTimeoutSeconds": 300,
            "extra": { "name": "USDC", "version": "2" },
        });
        offer.as_object_mut().unwrap().extend(self.offer.clone());
        let input = json!({ "properties": { "queryParams": { "required": ["city"] } } });
        let demand = json!({
            "x402Version": 2, "error": "Payment required", "accepts": [offer],
            "resource": { "description": "Today's weather" },
            "extensions": { "bazaar": { "schema": { "properties": { "input": input } } } },
        });
        let header = [("payment-required", BASE64_STANDARD.encode(demand.to_string()))];
        (StatusCode::PAYMENT_REQUIRED, header, format!("{{}}{}", self.plea)).into_response()
    }

    fn settle(&mut self, authorization: &Value) -> Option<B256> {
        let text = |key: &str| authorization[key].as_str().unwrap();
        let nonce: B256 = text("nonce").parse().unwrap();
        let [from, to] = ["from", "to"].map(|key| text(key).parse().unwrap());
        let [value, valid_before]: [u64; 2] =
            ["value", "validBefore"].map(|key| text(key).parse().unwrap());
        let now = jiff::Timestamp::now().as_second().unsigned_abs() + self.extra_seconds;
        let is_covered = self.balances.get(&from).is_some_and(|held| *held >= value);
        (now < valid_before && is_covered && self.used_authorizations.insert(nonce)).then(|| {
            self.transfer(!nonce, from, to, value);
            !nonce
        })
    }
}
