//! A loopback Secret Network LCD. It verifies real transactions, runs a names contract, and has the
//! documented quirks of a node and faults that a test can switch on.

mod chain;
mod contract;
mod proto;
mod routes;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::oneshot;

use self::chain::Chain;
pub use self::chain::Tx;
pub use self::contract::{CODE_HASH, NAMES_CONTRACT, NETWORK_KEY};

pub const CHAIN_ID: &str = "pulsar-3";

/// Serves from a thread of its own until it is dropped, so it suits sync and async tests alike.
pub struct MockLcd {
    url: String,
    state: Shared,
    _stop: oneshot::Sender<()>,
}

/// A way to misbehave. Faults add up until [`MockLcd::heal`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Reports the chain id of some other network.
    WrongChain,
    /// Accepts a broadcast, then breaks the connection.
    DropBroadcastReply,
    /// Rejects a broadcast with a sequence mismatch, yet includes it in the next block.
    RejectButKeep,
    /// Rejects a broadcast and forgets it.
    RejectBroadcast,
    /// Includes transactions in blocks, where they run out of gas.
    FailInBlock,
    /// Finds no transaction by hash or by search, though accounts are up to date.
    IndexLags,
    /// Keeps no index of transactions, and says so.
    NoIndex,
    /// Keeps its index of the blocks that it has pruned, and so fails on what it finds there.
    IndexOutlivesBlocks,
    /// Answers every page of history with the first, and claims that there are more.
    RepeatingPages,
    /// Answers for accounts and balances with the 404 page of a proxy.
    ProxyNotFound,
    /// Offers a key of its own as the network's, and answers queries made with it.
    ForeignKey,
    /// Says that its latest block is years old, as a node that is syncing does.
    Stalled,
    /// Answers everything with 503.
    Down,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    chain: Chain,
    faults: Vec<Fault>,
    mines_at_once: bool,
    /// Earlier blocks are pruned.
    lowest_height: u64,
    requests: usize,
}

impl MockLcd {
    /// An empty chain with the id [`CHAIN_ID`].
    pub fn start() -> Self {
        let state = Shared::default();
        let (url, stop) = crate::loopback::serve(
            axum::Router::new().fallback(routes::answer).with_state(state.clone()),
        );
        Self { url, state, _stop: stop }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Pays an address in a block of its own, and gives the txid.
    pub fn fund(&self, address: &str, uscrt: u64) -> String {
        self.fund_with_memo(address, uscrt, "")
    }

    pub fn fund_with_memo(&self, address: &str, uscrt: u64, memo: &str) -> String {
        self.state.lock().chain.fund(address, uscrt, memo)
    }

    /// Includes everything that was accepted, in one block.
    pub fn mine(&self) {
        self.state.lock().mine();
    }

    /// From now on, each accepted transaction gets a block at once.
    pub fn mine_at_once(&self) {
        self.state.lock().mines_at_once = true;
    }

    /// Moves its clock on.
    pub fn age(&self, seconds: u64) {
        self.state.lock().chain.ahead += std::time::Duration::from_secs(seconds);
    }

    /// Adds empty blocks.
    pub fn skip_blocks(&self, count: u64) {
        self.state.lock().chain.height += count;
    }

    /// Forgets every transaction that is not in a block, as a restarted node may.
    pub fn clear_mempool(&self) {
        self.state.lock().chain.mempool.clear();
    }

    /// Forgets the blocks so far, and their transactions. Accounts stay.
    pub fn prune(&self) {
        let mut state = self.state.lock();
        state.chain.height += 1;
        state.lowest_height = state.chain.height;
    }

    /// What pays less for each unit of gas, in thousandths of a uscrt, is neither taken nor mined.
    pub fn set_gas_price(&self, thousandths: u64) {
        self.state.lock().chain.gas_price = thousandths;
    }

    /// The fee of any transaction that it has ever accepted.
    pub fn fee_of(&self, txid: &str) -> u64 {
        self.state.lock().chain.fees[txid]
    }

    /// The broadcast transactions that it holds, oldest first, each once.
    pub fn accepted(&self) -> Vec<Tx> {
        self.state.lock().chain.accepted().cloned().collect()
    }

    /// The uscrt that [`Self::accepted`] transactions pay to an address, unless they failed.
    pub fn paid_to(&self, address: &str) -> u64 {
        let paying = self.accepted().into_iter().filter(|tx| tx.to == address && tx.code == 0);
        paying.map(|tx| tx.amount).sum()
    }

    /// Points a name at an address, whoever held it.
    pub fn set_name(&self, name: &str, address: &str) {
        self.state.lock().chain.registry.names.insert(name.to_owned(), address.to_owned());
    }

    /// Names are free until this is called.
    pub fn set_name_price(&self, uscrt: u64) {
        self.state.lock().chain.registry.price = uscrt;
    }

    /// How many requests have arrived, answered or not.
    pub fn requests(&self) -> usize {
        self.state.lock().requests
    }

    pub fn inject(&self, fault: Fault) {
        self.state.lock().faults.push(fault);
    }

    /// Switches every fault off, and brings back what was pruned.
    pub fn heal(&self) {
        let mut state = self.state.lock();
        state.faults.clear();
        state.lowest_height = 0;
    }
}

impl State {
    fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    fn mine(&mut self) {
        self.chain.mine(self.has(Fault::FailInBlock));
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
