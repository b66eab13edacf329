//! A loopback monero-wallet-rpc with the real one's quirks, and faults that a test can switch on.
#![allow(clippy::expect_used, reason = "a stand-in that is misused should fail its test")]

mod connection;
mod methods;
mod spending;
mod wallet;

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use self::wallet::Wallet;
pub use self::wallet::{FEE, Spend};

pub const USER: &str = "sovr";
pub const PASSWORD: &str = "planted-rpc-password";

/// Starts with no wallet: set `SOVR_XMR_WALLET_RPC_URL` to [`MockWalletRpc::url`] and
/// run `sovr xmr setup`. Amounts are piconero. As in Monero, change is locked for ten blocks, so
/// fund it once for each payment that a test makes.
pub struct MockWalletRpc {
    address: SocketAddr,
    url: String,
    state: Shared,
}

/// A way to misbehave. Faults add up until [`MockWalletRpc::heal`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Has somebody else's wallet open.
    OtherWallet,
    /// Gives somebody else's subaddresses.
    OtherSubaddress,
    /// Prepares twice the amount.
    AlteredAmount,
    /// Prepares a payment to somebody else.
    AlteredRecipient,
    /// Relays a transaction, then breaks the connection.
    DropBroadcastReply,
    /// Fails to relay and keeps no record, yet the transaction is in the next block.
    RejectButKeep,
    /// Fails to relay, and the transaction goes nowhere.
    RejectBroadcast,
    /// Calls every unmined payment failed, and frees its inputs.
    PendingFailed,
    /// Cannot reach its monerod.
    NoDaemon,
    /// Serves anybody, as with `--disable-rpc-login`.
    NoLogin,
    /// Answers everything with 503.
    Down,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    wallet: Wallet,
    /// The parameters of `generate_from_keys`.
    file: Option<serde_json::Value>,
    attributes: serde_json::Map<String, serde_json::Value>,
    open: bool,
    faults: Vec<Fault>,
    calls: Vec<String>,
    connections: usize,
    stopped: bool,
}

impl MockWalletRpc {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let (address, state) = (listener.local_addr().expect("an address"), Shared::default());
        let shared = state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !shared.lock().stopped) {
                let state = shared.clone();
                std::thread::spawn(move || connection::serve(stream, &state));
            }
        });
        Self { address, url: format!("http://{USER}:{PASSWORD}@{address}/json_rpc"), state }
    }

    /// With the login in it.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn url_without_login(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Pays one of the wallet's addresses a coin that can be spent at once, and gives the txid.
    /// Ten blocks pass, which confirm nothing else.
    pub fn fund(&self, address: &str, amount: u64) -> String {
        self.fund_subaddress(self.index_of(address).expect("our address"), amount)
    }

    pub fn fund_subaddress(&self, index: usize, amount: u64) -> String {
        self.state.lock().wallet.fund(index, amount)
    }

    /// Pays from a stranger's transaction that stays in the pool. `unlock_time` is 0 or a height.
    pub fn fund_unconfirmed(&self, address: &str, amount: u64, unlock_time: u64) -> String {
        let index = self.index_of(address).expect("our address");
        self.state.lock().wallet.receive(index, amount, unlock_time)
    }

    /// Takes a stranger's payment off the chain.
    pub fn undo_funding(&self, txid: &str) {
        self.state.lock().wallet.coins.retain(|coin| coin.txid != txid);
    }

    /// `None` for somebody else's address.
    pub fn index_of(&self, address: &str) -> Option<usize> {
        self.state.lock().wallet.index_of(address)
    }

    /// Pays as the owner would with the wallet itself, from its oldest coins.
    pub fn pay_by_hand(&self, to: &str, amount: u64) {
        let params = serde_json::json!({"destinations": [{"address": to, "amount": amount}]});
        methods::answer(&mut self.state.lock(), "transfer", &params).expect("a payment");
    }

    /// Confirms everything in the pool that pays the going fee, in one block.
    pub fn mine(&self) {
        self.state.lock().wallet.mine();
    }

    /// Drops the wallet's unmined payments, and lets the 500 s pass after which it calls them failed.
    pub fn evict(&self) {
        self.state.lock().wallet.evict();
    }

    /// Drops the payments of the last block that has any, unless that is ten deep.
    pub fn reorganise(&self) {
        self.state.lock().wallet.reorganise();
    }

    /// Leaves only the chain, so that `sovr xmr setup` has to create the wallet again.
    pub fn lose_wallet(&self) {
        let mut state = self.state.lock();
        (state.file, state.open, state.wallet.last_subaddress) = (None, false, 0);
        state.attributes.clear();
    }

    /// The transactions in the pool or in blocks, oldest first, each once.
    pub fn accepted(&self) -> Vec<Spend> {
        self.state.lock().wallet.spends.iter().filter(|spend| !spend.dropped).cloned().collect()
    }

    /// The fee of any transaction that the network ever took.
    pub fn fee_of(&self, txid: &str) -> u64 {
        let state = self.state.lock();
        state.wallet.spends.iter().find(|spend| spend.txid == txid).expect("a payment").fee
    }

    /// What [`Self::accepted`] transactions pay to an address.
    pub fn paid_to(&self, address: &str) -> u64 {
        self.accepted().iter().filter(|spend| spend.to == address).map(|spend| spend.amount).sum()
    }

    /// How often a method was called with a valid login.
    pub fn calls(&self, method: &str) -> usize {
        self.state.lock().calls.iter().filter(|call| *call == method).count()
    }

    pub fn connections(&self) -> usize {
        self.state.lock().connections
    }

    /// A parameter with which the wallet was created, such as `spendkey`.
    pub fn created_with(&self, name: &str) -> serde_json::Value {
        self.state.lock().file.as_ref().expect("a wallet")[name].clone()
    }

    /// Leaves no wallet open, as a restart does.
    pub fn close_wallet(&self) {
        self.state.lock().open = false;
    }

    /// What the wallet offers from now on. The network neither takes nor mines less.
    /// Moves its clock on.
    pub fn age(&self, seconds: u64) {
        self.state.lock().wallet.ahead += seconds;
    }

    pub fn set_fee(&self, fee: u64) {
        self.state.lock().wallet.fee = Some(fee);
    }

    pub fn inject(&self, fault: Fault) {
        self.state.lock().faults.push(fault);
    }

    /// Switches every fault off.
    pub fn heal(&self) {
        self.state.lock().faults.clear();
    }
}

impl Drop for MockWalletRpc {
    fn drop(&mut self) {
        self.state.lock().stopped = true;
        // Wakes the listener, so that it sees the flag.
        TcpStream::connect(self.address).ok();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }
}
