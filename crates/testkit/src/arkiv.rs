//! A loopback Arkiv node with the documented limits and errors, and faults that a test can switch
//! on. It shares no code with the product: it decodes transactions, calldata and queries itself.
#![allow(clippy::expect_used, reason = "a stand-in that is misused should fail its test")]

mod chain;
mod entity;
mod execute;
mod operation;
mod query;
mod rpc;
mod transaction;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use alloy_primitives::{Address, B256};
use serde_json::Value;
use tokio::sync::oneshot;

use self::chain::Chain;
pub use self::entity::{Attribute, Entity, vector_bytes};
pub use self::operation::Operation;
pub use self::transaction::{Signer, Transaction};
use crate::TestHome;

pub const CHAIN_ID: u64 = 7_794_095;
/// How many blocks back `eth_getLogs` reaches.
pub const LOG_HISTORY: u64 = 1_000;

const REGISTRY: Address = alloy_primitives::address!("4400000000000000000000000000000000000044");

/// Mines a block for each transaction, and otherwise only when told to. Serves from a thread of
/// its own until it is dropped.
pub struct MockArkiv {
    url: String,
    state: Shared,
    _stop: oneshot::Sender<()>,
}

/// A way to misbehave. Faults add up until [`MockArkiv::heal`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Answers everything with 503.
    Down,
    /// Answers everything with 429.
    RateLimited,
    /// Reports another chain's id.
    WrongChain,
    /// Keeps what it is sent in the pool, and out of every block.
    Stalled,
    /// Accepts a transaction, then answers 504.
    LostReply,
    /// Refuses transactions for want of funds.
    Unfunded,
    /// Gives the block before the head as its number, and no entities as of that block.
    Lagging,
    /// Leaves every event out of `eth_getLogs`.
    MissingLogs,
    /// Answers `eth_getLogs` as it does for blocks that are too old.
    LostLogs,
    /// Refuses to give more than 16 KiB in one answer.
    SmallReplies,
    /// Lets the methods that start with this text wait until the fault is gone.
    Holds(&'static str),
}

/// What becomes of the transactions in the blocks that a reorg undoes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Orphans {
    Dropped,
    MinedAgain,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<State>>);

struct State {
    chain: Chain,
    faults: Vec<Fault>,
    access_key: Option<String>,
    calls: HashMap<String, usize>,
    heard: Vec<u8>,
}

impl MockArkiv {
    /// An empty chain that is a few blocks old.
    pub fn start() -> Self {
        let state = Shared(Arc::new(Mutex::new(State {
            chain: Chain::new(B256::ZERO),
            faults: Vec::new(),
            access_key: None,
            calls: HashMap::new(),
            heard: Vec::new(),
        })));
        let (url, stop) = crate::loopback::serve(
            axum::Router::new().fallback(rpc::answer).with_state(state.clone()),
        );
        let node = Self { url, state, _stop: stop };
        node.mine(10);
        node
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn head(&self) -> u64 {
        self.state.lock().chain.head()
    }

    /// Adds blocks, and gives the new head.
    pub fn mine(&self, blocks: u64) -> u64 {
        let mut state = self.state.lock();
        (0..blocks).for_each(|_| state.mine());
        state.chain.head()
    }

    /// Mines another program's transaction, and gives the key of each operation.
    #[track_caller]
    pub fn write(&self, sender: Signer, operations: &[Operation]) -> Vec<B256> {
        let keys = self.state.lock().chain.write(sender.address(), operations);
        keys.expect("a write that does not revert")
    }

    /// Replaces the newest `depth` blocks with `depth + 1` others, in one step.
    pub fn reorg(&self, depth: u64, orphans: Orphans) {
        let mut state = self.state.lock();
        state.chain.rewind(depth, orphans);
        (0..=depth).for_each(|_| state.mine());
    }

    /// Takes the newest blocks off the chain, and their transactions with them.
    pub fn rewind(&self, depth: u64) {
        self.state.lock().chain.rewind(depth, Orphans::Dropped);
    }

    /// Starts again from another genesis block, as a testnet may.
    pub fn reset(&self) {
        let mut state = self.state.lock();
        state.chain = Chain::new(state.chain.blocks[0].hash);
    }

    /// Forgets the transactions that are not yet mined, as a restarted node may.
    pub fn clear_pool(&self) {
        self.state.lock().chain.pool.clear();
    }

    /// The live entities, in key order.
    pub fn entities(&self) -> Vec<Entity> {
        self.state.lock().chain.live(B256::ZERO).cloned().collect()
    }

    /// The mined transactions, oldest first.
    pub fn mined(&self) -> Vec<Transaction> {
        let state = self.state.lock();
        let receipts = state.chain.blocks.iter().flat_map(|block| &block.receipts);
        receipts.map(|receipt| receipt.transaction.clone()).collect()
    }

    /// The transactions that wait for a block.
    pub fn pooled(&self) -> Vec<Transaction> {
        self.state.lock().chain.pool.clone()
    }

    /// In wei per gas, for the blocks to come.
    pub fn set_base_fee(&self, wei: u128) {
        self.state.lock().chain.base_fee = wei;
    }

    /// Answers 401 unless the key is in `X-API-KEY` or ends the path.
    pub fn require_access_key(&self, key: &str) {
        self.state.lock().access_key = Some(key.to_owned());
    }

    /// How many calls have been answered, of the methods that start with this text.
    pub fn calls(&self, method: &str) -> usize {
        let state = self.state.lock();
        state.calls.iter().filter(|(name, _)| name.starts_with(method)).map(|call| call.1).sum()
    }

    /// Whether any request has held this text, plainly or in hex.
    pub fn has_heard(&self, text: &str) -> bool {
        let state = self.state.lock();
        let heard = String::from_utf8_lossy(&state.heard);
        heard.contains(text) || heard.contains(&hex::encode(text))
    }

    /// Answers one JSON-RPC call without HTTP, with its result or its error object.
    pub fn call(&self, method: &str, params: &Value) -> Result<Value, Value> {
        rpc::call(&mut self.state.lock(), method, params)
    }

    pub fn inject(&self, fault: Fault) {
        self.state.lock().faults.push(fault);
    }

    pub fn lift(&self, fault: Fault) {
        self.state.lock().faults.retain(|other| *other != fault);
    }

    /// Switches every fault off, and mines what waits in the pool.
    pub fn heal(&self) {
        let mut state = self.state.lock();
        state.faults.clear();
        if !state.chain.pool.is_empty() {
            state.mine();
        }
    }
}

impl TestHome {
    /// Points sovr at this node, which it polls often and without a rate limit to speak of.
    pub fn use_arkiv(&mut self, node: &MockArkiv) {
        self.set_env("ARKIVECTOR_ARKIV_RPC_URLS", node.url());
        self.set_env("ARKIVECTOR_ARKIV_WS_URL", "");
        self.set_env("ARKIVECTOR_ARKIV_RPC_BUDGET_PER_SEC", "10000");
        self.set_env("ARKIVECTOR_SYNC_POLL_INTERVAL_MS", "20");
    }

    pub fn use_arkiv_signer(&mut self, signer: Signer) {
        self.set_env("ARKIV_PRIVATE_KEY", signer.private_key());
    }
}

impl State {
    fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    fn holds(&self, method: &str) -> bool {
        self.faults.iter().any(|it| matches!(it, Fault::Holds(start) if method.starts_with(start)))
    }

    fn mine(&mut self) {
        let ready = if self.has(Fault::Stalled) { Vec::new() } else { self.chain.take_ready() };
        self.chain.mine(ready);
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
