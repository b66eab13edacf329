//! USDC on the EVM stand-in, and what only that chain does.

mod invoices;
mod logs;
mod payments;

use serde_json::{Value, json};
use sovr_core::Chain;
use sovr_testkit::evm::{FINAL_DEPTH, Fault};
use sovr_testkit::{Client, MockEvm, TestHome};

use super::stand_in::{Payer, StandIn, Trouble};
use crate::world::{empty_home, text};

impl StandIn for MockEvm {
    const CHAIN: Chain = Chain::Usdc;
    const PAYEE: &str = "0xF278cF59F82eDcf871d630F28EcC8056f25C1cdb";
    /// Every EVM network spells addresses alike.
    const FOREIGN_PAYEE: &str = crate::world::PAYEE;
    const SMALL: u64 = 100_000;
    const FEE: u64 = 800_000_000_000;

    fn start() -> Self {
        Self::start()
    }

    fn connect(&self, home: &mut TestHome) {
        home.set_env("SOVR_USDC_RPC_URL", self.url());
    }

    fn fund(&self, address: &str, amount: u64) {
        self.chain().fund(address, amount);
    }

    fn confirm(&self) {
        self.chain().mine();
    }

    fn finalise(&self) {
        let mut chain = self.chain();
        chain.mine();
        chain.pass(FINAL_DEPTH);
    }

    fn evict(&self) {
        self.chain().evict();
    }

    fn reorganise(&self) {
        self.chain().reorganise();
    }

    fn set_fees(&self, times: u64) {
        self.chain().limits.fee_times = times.into();
    }

    fn prune(&self) {
        let mut chain = self.chain();
        chain.limits.pruned = chain.height();
    }

    fn mined(&self) -> Vec<String> {
        self.chain().in_blocks()
    }

    fn cause(&self, trouble: Trouble) {
        self.chain().fault = Some(match trouble {
            Trouble::LostReply => Fault::DropBroadcastReply,
            Trouble::RejectedButKept => Fault::RejectButKeep,
            Trouble::Rejected => Fault::RejectBroadcast,
            Trouble::Down => Fault::Down,
            Trouble::Impostor => Fault::WrongChain,
        });
    }

    fn heal(&self) {
        let mut chain = self.chain();
        (chain.fault, chain.limits.pruned) = (None, 0);
    }

    fn payments(&self) -> Vec<String> {
        let chain = self.chain();
        [chain.in_blocks(), chain.in_pool()].concat()
    }

    fn fee_of(&self, txid: &str) -> u64 {
        let chain = self.chain();
        let sent = chain.accepted.iter().find(|it| it.hash.to_string() == txid).unwrap();
        u64::try_from(sent.max_fee).unwrap() * sent.gas
    }

    fn paid_to(&self, address: &str) -> u64 {
        self.chain().paid_to(address)
    }

    fn requests(&self) -> usize {
        self.chain().requests
    }
}

type Alice = Payer<MockEvm>;

/// Bob, in a home of his own that shares only the node.
struct Seller {
    client: Client,
    home: TestHome,
    address: String,
}

impl Seller {
    fn on(node: &MockEvm) -> Self {
        let mut home = empty_home();
        node.enrol(&mut home, "bob");
        let mut client = home.mcp().start();
        let addresses = client.call("sovr_wallet_addresses", json!({})).ok();
        Self { client, home, address: text(&addresses["usdc"]["address"]).to_owned() }
    }

    fn bill(&mut self, amount: &str) -> Value {
        self.client.call("sovr_invoice_create", json!({ "chain": "usdc", "amount": amount })).ok()
    }

    fn status(&mut self, invoice: &Value) -> Value {
        self.client.call("sovr_invoice_status", json!({ "invoiceId": invoice["invoiceId"] })).ok()
    }

    fn state(&mut self, invoice: &Value) -> String {
        text(&self.status(invoice)["state"]).to_owned()
    }

    fn history(&mut self) -> Value {
        self.client.call("sovr_payment_history", json!({ "chain": "usdc" })).ok()["usdc"].take()
    }

    /// Time passes for him and the chain alike.
    fn wait(&self, node: &MockEvm, seconds: u64) {
        node.chain().age(seconds);
        let ms = node.chain().extra_seconds.cast_signed() * 1000;
        self.home.shift_clocks(ms, ms);
    }
}

fn pay(buyer: &mut Client, invoice: &Value) -> Value {
    buyer.call("sovr_invoice_pay", json!({ "invoice": invoice["invoice"] })).ok()
}

/// Gives what replaces the identity with an archive of its present state. Stop its servers first.
fn back_up(home: &mut TestHome) -> impl Fn(&TestHome) + use<> {
    home.set_env("SOVR_BACKUP_PASSPHRASE", "an archive's own passphrase");
    let file = home.scratch("archive").to_string_lossy().into_owned();
    home.ok(&["backup", "--out", &file]);
    move |home| {
        std::fs::remove_dir_all(home.path().join("identities")).unwrap();
        home.ok(&["restore", "--from", &file]);
    }
}
