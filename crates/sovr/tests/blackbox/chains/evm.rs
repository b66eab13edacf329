use serde_json::json;
use sovr_core::Chain;
use sovr_testkit::evm::{FINAL_DEPTH, Fault};
use sovr_testkit::{MockEvm, TestHome};

use super::stand_in::{Payer, StandIn, Trouble};
use crate::world::text;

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

#[test]
fn without_a_receipt_one_invoice_matches_by_amount_however_many_pages_back() {
    let alice = Payer::<MockEvm>::new();
    let mut client = alice.client();
    let request = json!({ "chain": "usdc", "amount": "0.25" });
    let invoices = [(); 2].map(|()| client.call("sovr_invoice_create", request.clone()).ok());
    assert!(text(&invoices[0]["uri"]).ends_with(&format!(
        "@84532/transfer?address={}&uint256=250000",
        text(&invoices[0]["address"])
    )));
    alice.node.fund(text(&invoices[0]["address"]), 250_000);
    alice.node.chain().pass(25_000);

    let [first, second] = invoices
        .map(|it| client.call("sovr_invoice_status", json!({ "invoiceId": it["invoiceId"] })).ok());
    assert_eq!((&first["settled"], &first["matchedBy"]), (&json!(true), &json!("amount")));
    assert_eq!(second["settled"], false);
    let history = client.call("sovr_payment_history", json!({ "chain": "usdc" })).ok();
    let records = history["usdc"]["records"].as_array().unwrap();
    assert_eq!(Vec::from_iter(records.iter().map(|it| text(&it["amount"]))), ["0.25", "100"]);
    assert_eq!(client.call("sovr_wallet_balance", json!({ "chain": "usdc" })).ok()["gas"], "100");
}
