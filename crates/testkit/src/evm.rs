//! A loopback Base Sepolia node with USDC on it, and a seller that settles there.

mod rpc;
mod seller;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};

use alloy_primitives::{Address, B256, address};
use axum::routing::{any, post};
use tokio::sync::oneshot;

pub use self::seller::{PRICE, SELLER, Temper};
use crate::arkiv::Transaction;

pub const CHAIN_ID: u64 = 84532;
pub const TOKEN: Address = address!("0x036CbD53842c5426634e7929541eC2318f3dCF7e");

/// The node is at its URL, and the seller below `/shop/`.
pub struct MockEvm {
    url: String,
    state: Arc<Mutex<Chain>>,
    _stop: oneshot::Sender<()>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    WrongChain,
    DropBroadcastReply,
    RejectButKeep,
    RejectBroadcast,
    Down,
}

#[derive(Default)]
pub struct Chain {
    pub fault: Option<Fault>,
    pub requests: usize,
    /// Oldest first.
    pub accepted: Vec<Transaction>,
    /// How far its blocks' clock is ahead.
    pub extra_seconds: u64,
    pub height: u64,
    pub temper: Temper,
    /// What the seller changes in its offer, by key.
    pub offer: serde_json::Map<String, serde_json::Value>,
    /// The headers of each request to the seller.
    pub visits: Vec<axum::http::HeaderMap>,
    mined: usize,
    moves: Vec<Move>,
    balances: HashMap<Address, u64>,
    used_authorizations: HashSet<B256>,
}

struct Move {
    txid: B256,
    block: u64,
    from: Address,
    to: Address,
    amount: u64,
}

impl MockEvm {
    pub fn start() -> Self {
        let state = Arc::<Mutex<Chain>>::default();
        let app = axum::Router::new().route("/", post(rpc::answer));
        let app = app.route("/shop/{item}", any(seller::answer)).with_state(state.clone());
        let (url, stop) = crate::loopback::serve(app);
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
    /// From a stranger, in a block of its own.
    pub fn fund(&mut self, to: &str, amount: u64) {
        let stranger = Address::repeat_byte(0xf0);
        self.balances.insert(stranger, amount);
        self.transfer(
            B256::left_padding_from(&fastrand::u128(..).to_be_bytes()),
            stranger,
            to.parse().unwrap(),
            amount,
        );
    }

    /// Includes everything that was accepted.
    pub fn mine(&mut self) {
        while let Some(next) = self.accepted.get(self.mined).cloned() {
            let (to, amount) = rpc::transfer_in(&next);
            self.transfer(next.hash, next.sender, to, amount);
            self.mined += 1;
        }
    }

    /// Mined or not.
    pub fn paid_to(&self, payee: &str) -> u64 {
        let payee: Address = payee.parse().unwrap();
        let waiting = self.accepted[self.mined..].iter().map(rpc::transfer_in);
        let all = self.moves.iter().map(|it| (it.to, it.amount)).chain(waiting);
        all.filter(|(to, _)| *to == payee).map(|(_, amount)| amount).sum()
    }

    fn transfer(&mut self, txid: B256, from: Address, to: Address, amount: u64) {
        self.height += 1;
        *self.balances.entry(from).or_default() -= amount;
        *self.balances.entry(to).or_default() += amount;
        self.moves.push(Move { txid, block: self.height, from, to, amount });
    }
}
