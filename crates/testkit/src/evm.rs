//! A loopback Base Sepolia node with USDC on it, and a seller that settles there.

mod blocks;
mod pool;
mod rpc;
mod seller;
mod token;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use alloy_primitives::{Address, B256, address};
use axum::routing::{any, post};
use tokio::sync::oneshot;

use self::blocks::{Blocks, Entry};
pub use self::seller::{PRICE, SELLER, SellerMode};
use crate::arkiv::Transaction;

pub const CHAIN_ID: u64 = 84532;
pub const TOKEN: Address = address!("0x036CbD53842c5426634e7929541eC2318f3dCF7e");
/// How far `finalized` is behind the latest block.
pub const FINAL_DEPTH: u64 = 64;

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
    /// The token refuses every transfer that is mined, as it does while it is paused.
    Revert,
    /// Every answer takes this long.
    Stall(Duration),
}

/// It starts 46 days old, with a block every two seconds. After that, blocks come when asked for.
#[derive(Default)]
pub struct Chain {
    /// In place of [`CHAIN_ID`].
    pub id: Option<u64>,
    pub fault: Option<Fault>,
    pub requests: usize,
    pub limits: Limits,
    /// What every wallet holds for gas, in wei, in place of 100 ETH. Gas is not taken from it.
    pub ether: Option<u128>,
    /// Every version that it ever took, oldest first.
    pub accepted: Vec<Transaction>,
    /// How far its blocks' clock is ahead.
    pub extra_seconds: u64,
    pub seller_mode: SellerMode,
    /// What the seller changes in its offer, by key.
    pub offer: serde_json::Map<String, serde_json::Value>,
    /// What the seller adds to the body of its demand.
    pub plea: String,
    /// The headers of each request to the seller.
    pub visits: Vec<axum::http::HeaderMap>,
    blocks: Blocks,
    pool: Vec<Entry>,
    /// Oldest first.
    mined: Vec<Entry>,
    balances: HashMap<Address, u64>,
    /// The transaction that used one has its nonce, inverted, as its hash.
    used_authorizations: HashSet<B256>,
}

/// What the node charges, keeps and gives.
pub struct Limits {
    /// The base fee and the going tip, as a multiple of the usual.
    pub fee_times: u128,
    /// The most blocks in one `eth_getLogs`.
    pub log_blocks: u64,
    /// It refuses to give logs that are more blocks old.
    pub kept_logs: u64,
    /// It refuses calls and nonces at blocks that are more blocks old.
    pub kept_states: u64,
    /// Blocks up to here are empty of transactions and logs, and it does not say so, like anvil.
    pub pruned: u64,
    /// Transactions up to this block cannot be found by their hash, as in geth.
    pub unindexed: u64,
    /// It gives no mined transaction, though it has their logs and receipts.
    pub lacks_transactions: bool,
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
    fn id(&self) -> u64 {
        self.id.unwrap_or(CHAIN_ID)
    }
}

impl Default for Limits {
    fn default() -> Self {
        let (kept_logs, kept_states) = (u64::MAX, u64::MAX);
        Self {
            fee_times: 1,
            log_blocks: 2000,
            kept_logs,
            kept_states,
            pruned: 0,
            unindexed: 0,
            lacks_transactions: false,
        }
    }
}
