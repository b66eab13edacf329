//! A loopback Esplora server with the real one's quirks, and faults that a test can switch on.
#![allow(clippy::expect_used, reason = "a stand-in that is misused should fail its test")]

mod chain;
mod relay;
mod routes;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bitcoin::{Address, Network, ScriptBuf, Transaction};
use tokio::sync::oneshot;

use self::chain::{Chain, FINAL_DEPTH};

/// Serves from a thread of its own until it is dropped, so it suits sync and async tests alike.
pub struct MockEsplora {
    url: String,
    state: Shared,
    _stop: oneshot::Sender<()>,
}

/// The software that answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Server {
    Blockstream,
    /// As mempool.space has announced it: with `/v1/fees`, and without `/fee-estimates`.
    MempoolSpace,
    /// A self-hosted mempool on an Electrum server. It has no `txs/chain`, `txs/mempool`,
    /// `outspend/N` or `/fee-estimates`, and ten transactions to a page.
    MempoolOnElectrum,
    /// A self-hosted mempool on bitcoind alone, which can tell nothing of an address.
    MempoolOnBitcoind,
}

/// A way to misbehave. Faults add up until [`MockEsplora::heal`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Reports the genesis block of some other network.
    WrongGenesis,
    /// Lists every coin at half its value, which would turn the rest into a fee.
    AlteredValue,
    /// Gives another transaction under every txid, and answers a broadcast with that one's txid.
    ForeignTxid,
    /// Never finishes the body of any reply about an address.
    EndlessBody,
    /// Answers every request for the next page of history with the first page.
    RepeatingPages,
    /// Accepts a broadcast, then breaks the connection.
    DropBroadcastReply,
    /// Rejects a broadcast and denies knowing it, yet includes it in the next block.
    RejectButKeep,
    /// Rejects a broadcast and forgets it.
    RejectBroadcast,
    /// Claims that every coin was spent by a confirmed transaction that nobody signed.
    ForgedConflict,
    /// Answers every other request with 429.
    RateLimited,
    /// Answers everything with a redirect to its own root.
    Redirect,
    /// Answers everything with 503.
    Down,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<State>>);

struct State {
    network: Network,
    server: Server,
    chain: Chain,
    faults: Vec<Fault>,
    fee_rate: f64,
    fee_estimates: String,
    requests: usize,
}

impl MockEsplora {
    /// A regtest chain, whose addresses start with `bcrt1`.
    pub fn start() -> Self {
        Self::start_on(Network::Regtest)
    }

    /// An empty chain with this network's genesis block, estimating 2 sat/vB.
    pub fn start_on(network: Network) -> Self {
        let state = Shared(Arc::new(Mutex::new(State {
            network,
            server: Server::Blockstream,
            fee_rate: 0.0,
            chain: Chain::default(),
            faults: Vec::new(),
            fee_estimates: String::new(),
            requests: 0,
        })));
        let (url, stop) = crate::loopback::serve(
            axum::Router::new().fallback(routes::answer).with_state(state.clone()),
        );
        let mock = Self { url, state, _stop: stop };
        mock.set_fee_rate(2.0);
        mock
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn serve_as(&self, server: Server) {
        self.state.lock().server = server;
    }

    /// Pays an address in a block of its own, and gives the txid.
    pub fn fund(&self, address: &str, sats: u64) -> String {
        self.state.lock().chain.fund(script_of(address), sats, true).to_string()
    }

    /// Pays an address from a stranger's transaction that stays in the mempool.
    pub fn fund_unconfirmed(&self, address: &str, sats: u64) -> String {
        self.state.lock().chain.fund(script_of(address), sats, false).to_string()
    }

    /// Confirms everything that was accepted and pays the going rate, in one block.
    pub fn mine(&self) {
        self.state.lock().chain.mine();
    }

    /// Mines until all that can be mined is final.
    pub fn finalise(&self) {
        (0..FINAL_DEPTH).for_each(|_| self.mine());
    }

    /// Mines a transaction that was replaced or evicted, as a miner that still has it may.
    pub fn mine_old(&self, txid: &str) {
        self.state.lock().chain.mine_old(txid.parse().unwrap());
    }

    /// Replaces the latest block that has a broadcast transaction, unless it is final, and
    /// forgets those transactions.
    pub fn reorganise(&self) {
        self.state.lock().chain.reorganise();
    }

    /// Moves its clock on. Blocks have that clock's time from now on, and not one of long ago.
    pub fn age(&self, seconds: u64) {
        *self.state.lock().chain.ahead.get_or_insert(0) += seconds;
    }

    /// Undoes the latest block, whose transactions return to the mempool.
    pub fn undo_block(&self) {
        self.state.lock().chain.undo_block();
    }

    /// Forgets every unconfirmed transaction, as a restarted node may.
    pub fn clear_mempool(&self) {
        self.state.lock().chain.clear_mempool();
    }

    /// The broadcast transactions that it holds, oldest first, each once.
    pub fn accepted(&self) -> Vec<Transaction> {
        self.state.lock().chain.accepted().map(|entry| entry.tx.clone()).collect()
    }

    /// The txids of the [`Self::accepted`] transactions that are in a block.
    pub fn mined(&self) -> Vec<String> {
        let chain = &self.state.lock().chain;
        chain.accepted().filter(|it| it.height.is_some()).map(|it| it.txid.to_string()).collect()
    }

    /// The satoshis that [`Self::accepted`] transactions pay to an address.
    pub fn paid_to(&self, address: &str) -> u64 {
        let script = script_of(address);
        let outputs = self.accepted().into_iter().flat_map(|tx| tx.output);
        outputs.filter(|out| out.script_pubkey == script).map(|out| out.value.to_sat()).sum()
    }

    /// What a transaction that was ever accepted leaves to the miner, in satoshis.
    pub fn fee_of(&self, txid: &str) -> u64 {
        self.state.lock().chain.fee(txid.parse().unwrap())
    }

    /// How many requests have arrived, answered or not.
    pub fn requests(&self) -> usize {
        self.state.lock().requests
    }

    pub fn inject(&self, fault: Fault) {
        self.state.lock().faults.push(fault);
    }

    /// Switches every fault off.
    pub fn heal(&self) {
        self.state.lock().faults.clear();
    }

    /// Estimates this many sat/vB, and neither takes nor mines what pays less.
    pub fn set_going_rate(&self, rate: u32) {
        self.set_fee_rate(rate.into());
        self.state.lock().chain.floor = rate.into();
    }

    /// Estimates this many sat/vB for every target.
    pub fn set_fee_rate(&self, rate: f64) {
        self.state.lock().fee_rate = rate;
        let targets = (1..=25).chain([144, 504, 1008]);
        let estimates = targets.map(|target: u32| (target.to_string(), rate.into())).collect();
        self.set_fee_estimates(&serde_json::Value::Object(estimates).to_string());
    }

    /// Sets the whole body of `/fee-estimates`. A real server may answer `{}`.
    pub fn set_fee_estimates(&self, body: &str) {
        body.clone_into(&mut self.state.lock().fee_estimates);
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn script_of(address: &str) -> ScriptBuf {
    address.parse::<Address<_>>().expect("a Bitcoin address").assume_checked().script_pubkey()
}
