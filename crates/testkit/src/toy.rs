//! The node of the toy chain in `crates/sovr/tests/toy`. It checks signatures, nonces and funds.

use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use ed25519_dalek::{Signature, VerifyingKey};
use hex::FromHex;
use serde_json::{Value, json};
use tokio::sync::oneshot;

pub const FEE: u64 = 10;

pub struct MockToy {
    url: String,
    state: Shared,
    _stop: oneshot::Sender<()>,
}

type Shared = Arc<Mutex<Chain>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// It takes a transaction, and answers with this status.
    KeepAndAnswer(u16),
    RejectBroadcast,
    Down,
    WrongNetwork,
}

#[derive(Default)]
pub struct Chain {
    pub fault: Option<Fault>,
    pub requests: usize,
    /// Oldest first. A gift is from nobody.
    pub transactions: Vec<Transaction>,
    tip: u64,
}

pub struct Transaction {
    pub txid: String,
    pub height: Option<u64>,
    body: Value,
}

impl MockToy {
    pub fn start() -> Self {
        let state = Shared::default();
        let app = axum::Router::new().route("/state", get(list)).route("/transactions", post(take));
        let (url, stop) = crate::loopback::serve(app.with_state(state.clone()));
        Self { url, state, _stop: stop }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn chain(&self) -> MutexGuard<'_, Chain> {
        self.state.lock().unwrap()
    }
}

impl Chain {
    pub fn fund(&mut self, to: &str, amount: u64) {
        let body = json!({ "from": "", "to": to, "amount": amount.to_string(), "nonce": 0 });
        let txid = format!("gift {}", self.transactions.len());
        self.transactions.push(Transaction { txid, height: Some(self.tip), body });
    }

    pub fn mine(&mut self) {
        self.tip += 1;
        for transaction in &mut self.transactions {
            transaction.height.get_or_insert(self.tip);
        }
    }

    /// Without the gifts.
    pub fn payments(&self) -> impl Iterator<Item = &Transaction> {
        self.transactions.iter().filter(|it| it.body["from"] != "")
    }

    pub fn paid_to(&self, address: &str) -> u64 {
        self.payments().filter(|it| it.body["to"] == address).map(Transaction::amount).sum()
    }

    fn accept(&mut self, envelope: &Value) -> Option<()> {
        let (text, signature) = (envelope["body"].as_str()?, envelope["signature"].as_str()?);
        let body: Value = serde_json::from_str(text).ok()?;
        let from = body["from"].as_str()?.to_owned();
        let key = VerifyingKey::from_bytes(&FromHex::from_hex(from.get(3..67)?).ok()?).ok()?;
        let parsed = Signature::from_bytes(&FromHex::from_hex(signature).ok()?);
        key.verify_strict(text.as_bytes(), &parsed).ok()?;

        let new = Transaction { txid: signature[..64].to_owned(), height: None, body };
        if self.transactions.iter().any(|known| known.txid == new.txid) {
            return Some(());
        }
        let sent = Vec::from_iter(self.payments().filter(|it| it.body["from"] == from));
        let got = self.transactions.iter().filter(|it| it.body["to"] == from);
        let got: u64 = got.map(Transaction::amount).sum();
        let needed: u64 = sent.iter().chain([&&new]).map(|it| it.amount() + FEE).sum();
        let is_valid = new.body["nonce"] == sent.len() && needed <= got;
        is_valid.then(|| self.transactions.push(new))
    }
}

impl Transaction {
    fn amount(&self) -> u64 {
        self.body["amount"].as_str().unwrap().parse().unwrap()
    }
}

async fn list(State(chain): State<Shared>) -> Result<String, StatusCode> {
    let mut chain = chain.lock().unwrap();
    chain.requests += 1;
    let network = match chain.fault {
        Some(Fault::Down) => return Err(StatusCode::SERVICE_UNAVAILABLE),
        Some(Fault::WrongNetwork) => "elsewhere",
        _ => "playground",
    };
    let listed =
        |it: &Transaction| json!({ "txid": it.txid, "height": it.height, "body": it.body });
    let transactions = Vec::from_iter(chain.transactions.iter().map(listed));
    Ok(json!({ "network": network, "tip": chain.tip, "transactions": transactions }).to_string())
}

async fn take(State(chain): State<Shared>, envelope: String) -> StatusCode {
    let mut chain = chain.lock().unwrap();
    chain.requests += 1;
    let fault = chain.fault;
    let is_taken = !matches!(fault, Some(Fault::Down | Fault::RejectBroadcast))
        && chain.accept(&serde_json::from_str(&envelope).unwrap()).is_some();
    match fault {
        Some(Fault::KeepAndAnswer(status)) => StatusCode::from_u16(status).unwrap(),
        _ if is_taken => StatusCode::OK,
        _ => StatusCode::BAD_REQUEST,
    }
}
