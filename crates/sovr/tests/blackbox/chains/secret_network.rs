//! What is particular to Secret Network: sequences, timeout heights, memos and paging.

mod ending;
mod names;
mod receiving;

use serde_json::{Value, json};
use sovr_testkit::lcd::{Fault, MockLcd};
use sovr_testkit::{Client, TestHome};

use crate::support::{SEND, assert_mentions, empty_home, text, with};

const PAYEE: &str = "secret1ylgyslls3jur2d0d5vn9ul6cz2lu6z08pl9vqk";
const POLICY: &str = "\
spending:
  per_tx_max: { scrt: 10 }
  daily_max: { scrt: 20 }
  require_human_above: { scrt: 5 }
";

/// Alice holds 9 SCRT.
struct Alice {
    home: TestHome,
    node: MockLcd,
    address: String,
}

impl Alice {
    fn new() -> Self {
        let node = MockLcd::start();
        let (home, address) = agent_on(&node);
        node.fund(&address, 9_000_000);
        Self { home, node, address }
    }

    fn client(&self) -> Client {
        self.home.mcp().start()
    }
}

fn agent_on(node: &MockLcd) -> (TestHome, String) {
    let mut home = empty_home();
    home.set_env("SOVR_SCRT_LCD_URL", node.url());
    home.set_env("SOVR_TEST_SCRT_WAIT_MS", "0");
    let address = home.init("alice");
    home.write_policy(&address, POLICY);
    (home, address)
}

fn payment(amount: &str) -> Value {
    json!({"chain": "scrt", "to": PAYEE, "amount": amount})
}

fn keyed(amount: &str) -> Value {
    with(payment(amount), "idempotencyKey", amount)
}

fn state(client: &mut Client, amount: &str) -> Value {
    client.call(SEND, keyed(amount)).ok()["state"].take()
}

fn balance(client: &mut Client) -> Value {
    client.call("sovr_wallet_balance", json!({"chain": "scrt"})).ok()["confirmed"].take()
}

fn history(client: &mut Client, limit: usize) -> Value {
    client.call("sovr_payment_history", json!({"chain": "scrt", "limit": limit})).ok()["scrt"]
        .take()
}

#[test]
fn a_payment_is_counted_once_and_shown_with_its_fee_and_memo() {
    let world = Alice::new();
    let mut client = world.client();
    let paid = client.call(SEND, with(payment("1.5"), "memo", "für Tee")).ok();
    assert_eq!(balance(&mut client), "7.495");
    world.node.mine();
    assert_eq!(balance(&mut client), "7.495");

    let records = history(&mut client, 10)["records"].take();
    let fields = ["txid", "direction", "amount", "fee", "counterparty", "memo", "untrusted"];
    let shown = json!(fields.map(|key| &records[0][key]));
    assert_eq!(shown, json!([paid["txid"], "out", "1.5", "0.005", PAYEE, "für Tee", true]));
    assert_eq!((text(&records[1]["direction"]), records[1].get("memo")), ("in", None));
}

#[test]
fn what_cannot_be_paid_is_never_broadcast() {
    let world = Alice::new();
    let mut client = world.client();
    assert_mentions(&client.call(SEND, payment("8.996")).refused("INSUFFICIENT_FUNDS"), "0.005");
    client.call(SEND, payment("0.0000001")).refused("INVALID_INPUT");
    client.call(SEND, with(payment("1"), "memo", "é".repeat(129))).refused("INVALID_INPUT");
    client.call(SEND, with(payment("1"), "to", PAYEE.replace("qk", "qq"))).refused("INVALID_INPUT");
    world.node.inject(Fault::WrongChain);
    assert_mentions(&client.call(SEND, payment("1")).refused("UNAVAILABLE"), "secret-4");
    assert!(world.node.accepted().is_empty());
}

#[test]
fn only_the_node_can_say_that_an_account_is_empty() {
    let node = MockLcd::start();
    let (home, _) = agent_on(&node);
    let mut client = home.mcp().start();
    assert_eq!(balance(&mut client), "0");
    client.call(SEND, payment("1")).refused("INSUFFICIENT_FUNDS");
    node.inject(Fault::ProxyNotFound);
    client.call("sovr_wallet_balance", json!({"chain": "scrt"})).refused("UNAVAILABLE");
    client.call(SEND, payment("1")).refused("UNAVAILABLE");
}

#[test]
fn one_transaction_is_in_flight_at_a_time() {
    let world = Alice::new();
    let mut client = world.client();
    let first = client.call(SEND, payment("1")).ok();
    assert_eq!(client.call(SEND, payment("2")).refused("UNAVAILABLE")["waitingFor"], first["txid"]);

    let mut patient = world.home.mcp().env("SOVR_TEST_SCRT_WAIT_MS", "60000").start();
    let second = patient.begin(SEND, payment("2"));
    world.node.mine();
    patient.finish(second).ok();
    assert_eq!(world.node.accepted().iter().map(|tx| tx.sequence).collect::<Vec<_>>(), [0, 1]);
}

#[test]
fn a_lagging_index_neither_fails_nor_expires_a_payment() {
    let world = Alice::new();
    let mut client = world.client();
    world.node.inject(Fault::RejectButKeep);
    world.node.inject(Fault::IndexLags);
    assert_eq!(state(&mut client, "1"), "unknown");
    world.node.mine();
    world.node.skip_blocks(1000);
    assert_eq!(state(&mut client, "1"), "unknown");
    world.node.heal();
    assert_eq!(state(&mut client, "1"), "confirmed");
    assert_eq!(world.node.paid_to(PAYEE), 1_000_000);
}

#[test]
fn a_payment_expires_after_its_height_and_frees_its_sequence() {
    let world = Alice::new();
    let mut client = world.client();
    world.node.inject(Fault::RejectBroadcast);
    assert_eq!(state(&mut client, "1"), "unknown");
    world.node.skip_blocks(110);
    assert_eq!(state(&mut client, "1"), "unknown");
    world.node.skip_blocks(1);
    assert_eq!(state(&mut client, "1"), "expired");

    // This one's sequence is used again before anyone asks what became of it.
    world.node.heal();
    assert_eq!(state(&mut client, "2"), "submitted");
    world.node.clear_mempool();
    world.node.skip_blocks(111);
    assert_eq!(state(&mut client, "3"), "submitted");
    world.node.mine();
    assert_eq!(state(&mut client, "2"), "expired");
    assert_eq!(world.node.paid_to(PAYEE), 3_000_000);
}

#[test]
fn a_transaction_that_fails_in_its_block_costs_only_the_fee() {
    let world = Alice::new();
    let mut client = world.client();
    assert_eq!(state(&mut client, "1"), "submitted");
    world.node.inject(Fault::FailInBlock);
    world.node.mine();
    assert_eq!(state(&mut client, "1"), "failed");
    assert_eq!(balance(&mut client), "8.995");
    assert_eq!(history(&mut client, 10)["records"].as_array().unwrap().len(), 1);
}

#[test]
fn history_pages_to_its_end_and_no_further() {
    let world = Alice::new();
    let mut client = world.client();
    for uscrt in 1..200 {
        world.node.fund(&world.address, uscrt);
    }
    let records = history(&mut client, 500)["records"].take();
    assert_eq!(records.as_array().unwrap().len(), 200);
    assert_eq!([&records[0]["amountBase"], &records[199]["amountBase"]], ["199", "9000000"]);
    world.node.inject(Fault::RepeatingPages);
    assert_mentions(&history(&mut client, 500)["error"], "repeats");
}

#[test]
fn an_invoice_is_settled_by_its_id_in_the_memo() {
    let world = Alice::new();
    let (home, payee) = agent_on(&world.node);
    let mut bob = home.mcp().start();
    let terms = json!({"chain": "scrt", "amount": "2", "memo": "a private matter"});
    let invoice = bob.call("sovr_invoice_create", terms.clone()).ok();
    let by_id = json!({"invoiceId": invoice["invoiceId"]});
    let mut settled = |query: &serde_json::Value| {
        bob.call("sovr_invoice_status", query.clone()).ok()["settled"] == true
    };
    world.node.fund_with_memo(&payee, 2_000_000, "something else");
    assert!(!settled(&terms) && !settled(&by_id));

    world.client().call("sovr_invoice_pay", json!({"invoice": invoice["invoice"]})).ok();
    world.node.mine();
    assert!(settled(&terms) && settled(&by_id));
    assert_eq!(world.node.accepted()[0].memo, invoice["invoiceId"]);
}

#[test]
fn a_stalled_node_gives_no_balance_and_an_expiry_gives_no_room() {
    let world = Alice::new();
    let mut client = world.client();
    world.node.inject(Fault::RejectBroadcast);
    assert_eq!(state(&mut client, "1"), "unknown");
    world.node.skip_blocks(1000);
    assert_eq!(state(&mut client, "1"), "expired");
    assert_eq!(client.call("sovr_policy_status", json!({})).ok()["spending"]["scrt"]["spent"], "1");

    world.node.inject(Fault::Stalled);
    let balance = client.call("sovr_wallet_balance", json!({ "chain": "scrt" }));
    assert_mentions(&balance.refused("UNAVAILABLE")["message"], "2021-11-10");
}
