//! What the shared suite needs of a chain, and the setting that its tests start from.

mod bitcoin;
mod evm;
pub mod monero;
mod secret_network;
mod toy;

use serde_json::{Value, json};
use sovr_core::{Amount, Asset};
use sovr_testkit::{Client, TestHome};

use crate::support::{empty_home, text, with};

/// Amounts are in base units.
pub trait StandIn {
    const CHAIN: Asset;
    const PAYEE: &str;
    /// Well formed, for some other network.
    const FOREIGN_PAYEE: &str;
    /// An ordinary payment, well above dust.
    const SMALL: u64;
    /// Enough for one payment's fee, and not for two.
    const FEE: u64;

    fn start() -> Self;

    /// Points the programs that `home` starts from now on at this node.
    fn connect(&self, home: &mut TestHome);

    /// Does what an identity needs before it can use a node that is new to it.
    fn prepare(&self, _home: &TestHome, _name: &str) {}

    /// Connects, and makes an identity whose wallet works there.
    fn enrol(&self, home: &mut TestHome, name: &str) -> String {
        self.connect(home);
        home.init(name)
    }

    /// Spendable at once.
    fn fund(&self, address: &str, amount: u64);

    /// Takes everything that was accepted as deep as an invoice needs.
    fn confirm(&self);

    /// Lets payments follow each other, on a chain where each waits for the last one's block.
    fn keep_pace(&self) {}

    /// Mines what can be mined, and then blocks until all of that is final.
    fn finalise(&self) {
        self.confirm();
    }
    /// Forgets every transaction that is in no block.
    fn evict(&self);
    /// Undoes the latest block that has a payment, unless that is final, and forgets its payments.
    fn reorganise(&self) {}
    /// Sets the going fee to this many times the usual. What pays less is neither taken nor mined.
    fn set_fees(&self, times: u64);
    /// Forgets what a pruned node would, of the blocks so far. [`Self::heal`] brings it back.
    fn prune(&self) {}
    /// Those of [`Self::payments`] that are in a block now.
    fn mined(&self) -> Vec<String>;
    fn cause(&self, trouble: Trouble);

    fn heal(&self);

    /// The id of each transaction that it has accepted.
    fn payments(&self) -> Vec<String>;

    /// The id under which the payee's node lists one of [`Self::payments`].
    fn txid_for_payee(&self, txid: &str) -> String {
        txid.to_owned()
    }

    /// The most that one of [`Self::payments`] can be charged.
    fn fee_of(&self, txid: &str) -> u64;

    fn paid_to(&self, address: &str) -> u64;

    fn requests(&self) -> usize;
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trouble {
    /// Accepts a payment, then breaks the connection.
    LostReply,
    /// Rejects a payment, and mines it all the same.
    RejectedButKept,
    Rejected,
    Down,
    /// Answers for another network, or another wallet.
    Impostor,
}

/// Alice, who can pay [`StandIn::SMALL`] a thousand times. No server is running.
pub struct Payer<N> {
    pub home: TestHome,
    pub node: N,
    pub address: String,
}

impl<N: StandIn> Payer<N> {
    /// Under caps that are out of the way.
    pub fn new() -> Self {
        let (mut home, node) = (empty_home(), N::start());
        let address = node.enrol(&mut home, "alice");
        let payer = Self { home, node, address };
        payer.set_caps(&[]);
        let addresses = payer.client().call("sovr_wallet_addresses", json!({})).ok();
        payer.node.fund(text(&addresses[N::CHAIN.name]["address"]), 1000 * N::SMALL);
        payer
    }

    /// Replaces the policy. `per_tx_max` and `daily_max` are generous unless given.
    pub fn set_caps(&self, caps: &[(&str, u64)]) {
        let generous = [("per_tx_max", 100 * N::SMALL), ("daily_max", 100 * N::SMALL)];
        let mut spending = json!({});
        for (key, cap) in generous.iter().chain(caps) {
            let unit = if key.contains("fee") { N::CHAIN.fee_unit } else { N::CHAIN.unit };
            spending[key] = json!({ N::CHAIN.name: unit.format(Amount::from(*cap)) });
        }
        self.home.write_policy(&self.address, &json!({ "spending": spending }).to_string());
    }

    pub fn client(&self) -> Client {
        self.home.mcp().args(&["--identity", "alice"]).start()
    }

    /// One that follows its payments many times a second.
    pub fn busy_client(&self) -> Client {
        self.home.mcp().args(&["--identity", "alice"]).env("SOVR_TEST_RECONCILE_MS", "50").start()
    }

    pub fn ledger(&self) -> String {
        std::fs::read_to_string(self.home.file(&self.address, "spend-ledger.jsonl")).unwrap()
    }

    /// What `sovr payment list` says of the payment with this receipt.
    #[track_caller]
    pub fn listed(&self, receipt: &Value) -> Value {
        let all = self.home.json(&["payment", "list", "alice"]);
        let mut all = all["payments"].as_array().unwrap().iter();
        all.find(|listed| listed["paymentId"] == receipt["paymentId"]).unwrap().clone()
    }

    pub fn faulty_client(&self, fault: &str) -> Client {
        self.home.mcp().env("SOVR_TEST_FAULT", fault).start()
    }

    /// The arguments of a payment to [`StandIn::PAYEE`].
    pub fn payment(&self, amount: u64) -> Value {
        json!({ "chain": N::CHAIN, "to": N::PAYEE, "amount": self.decimal(amount) })
    }

    pub fn keyed(&self, key: &str) -> Value {
        with(self.payment(N::SMALL), "idempotencyKey", key)
    }

    pub fn decimal(&self, amount: u64) -> String {
        N::CHAIN.unit.format(Amount::from(amount))
    }

    /// What counts against the daily cap.
    #[track_caller]
    pub fn spent(&self, client: &mut Client) -> u64 {
        let status = client.call("sovr_policy_status", json!({})).ok();
        N::CHAIN
            .unit
            .parse(text(&status["spending"][N::CHAIN.name]["spent"]))
            .unwrap()
            .to_u64()
            .unwrap()
    }
}
