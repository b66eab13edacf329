//! One payment settles one invoice, and one invoice is paid once.

use serde_json::{Value, json};
use sovr_core::{DAY_MS, MINUTE_MS};
use sovr_testkit::Client;
use sovr_testkit::esplora::Fault;

use crate::support::{
    LARGE, PAYEE, POLICY, SEND, SMALL, World, assert_mentions, payment, text, with,
};

const CREATE: &str = "sovr_invoice_create";
const PAY: &str = "sovr_invoice_pay";
const CHECK: &str = "sovr_invoice_status";
/// [`SMALL`] in satoshis.
const SATS: u64 = 10_000;
const NOTE: &str = "seven okapis";

/// Alice has the money, and Bob sends the bills.
struct Parties {
    alice: Client,
    bob: Client,
    bobs_address: String,
    world: World,
}

impl Parties {
    fn open() -> Self {
        let world = World::new(POLICY);
        let bobs_address = world.home.init("bob");
        world.home.write_policy(&bobs_address, POLICY);
        let start = |name| world.home.mcp().args(&["--identity", name]).start();
        Self { alice: start("alice"), bob: start("bob"), bobs_address, world }
    }

    fn introduce(&mut self) {
        let card = |agent: &mut Client| json!({"card": agent.call("sovr_contact_card", json!({})).ok()["card"]});
        self.alice.call("sovr_contact_add", card(&mut self.bob)).ok();
        self.bob.call("sovr_contact_add", card(&mut self.alice)).ok();
    }

    fn bill(&mut self, amount: &str) -> Value {
        self.bob.call(CREATE, request(amount)).ok()
    }

    fn status(&mut self, invoice: &Value) -> Value {
        self.bob.call(CHECK, by_id(invoice)).ok()
    }

    fn state(&mut self, invoice: &Value) -> String {
        let status = self.status(invoice);
        assert_eq!(status["settled"], status["state"] == "settled");
        text(&status["state"]).to_owned()
    }

    fn pass(&self, ms: i64) {
        self.world.home.shift_clocks(ms, ms);
    }
}

fn request(amount: &str) -> Value {
    json!({"chain": "btc", "amount": amount, "memo": NOTE})
}

fn by_id(invoice: &Value) -> Value {
    json!({"invoiceId": invoice["invoiceId"]})
}

fn whole(invoice: &Value) -> Value {
    json!({"invoice": invoice["invoice"]})
}

fn address(invoice: &Value) -> &str {
    text(&invoice["address"])
}

fn balance(agent: &mut Client) -> Value {
    agent.call("sovr_wallet_balance", json!({"chain": "btc"})).ok()["confirmed"].take()
}

#[test]
fn an_invoice_travels_by_message_and_its_note_is_in_no_file_or_transaction() {
    let mut parties = Parties::open();
    parties.introduce();
    let invoice = parties.bob.call(CREATE, with(request(LARGE), "to", "alice")).ok();
    assert_eq!(invoice["uri"], format!("bitcoin:{}?amount={LARGE}", address(&invoice)));
    let inbox = parties.alice.call("sovr_message_wait", json!({})).ok();
    let shown = &inbox["messages"][0]["invoice"];
    assert_eq!((&shown["amount"], &shown["memo"]), (&json!(LARGE), &json!(NOTE)));

    let held = parties.alice.call(PAY, by_id(shown)).refused("APPROVAL_REQUIRED");
    let asked = parties.world.home.ok(&["approvals"]);
    assert_mentions(&asked, &format!("Signed by:  {}", parties.bobs_address));
    parties.world.home.ok(&["approve", text(&held["approvalId"])]);
    let paid = parties.alice.call(PAY, with(by_id(shown), "approvalId", text(&held["approvalId"])));
    assert_eq!(parties.state(&invoice), "confirming");
    parties.world.node.mine();
    let status = parties.status(&invoice);
    assert_eq!((&status["settled"], &status["matchedBy"]), (&json!(true), &json!("invoice")));
    assert_eq!(status["txid"], paid.ok()["txid"]);

    for (path, bytes) in parties.world.home.files() {
        let content = String::from_utf8_lossy(&bytes);
        assert!(!content.contains(NOTE) && !content.contains("sovr-invoice."), "{path:?}");
    }
    assert_eq!(parties.world.node.accepted()[0].output.len(), 2);

    let forwarded = json!({"to": "bob", "type": "invoice", "text": invoice["invoice"]});
    let refusal = parties.alice.call("sovr_message_send", forwarded).refused("INVALID_INPUT");
    assert_mentions(&refusal, "not by its sender");
}

#[test]
fn an_invoice_that_cannot_be_sent_is_kept_and_says_so() {
    let mut parties = Parties::open();
    parties.introduce();
    let policy = format!("{POLICY}messaging:\n  allowlist_only: true\n");
    parties.world.home.write_policy(&parties.bobs_address, &policy);
    let invoice = parties.bob.call(CREATE, with(request(SMALL), "to", "alice")).ok();
    assert_eq!(invoice["notSent"]["code"], "POLICY_DENIED");
    parties.alice.call(PAY, whole(&invoice)).ok();
    assert_eq!(parties.state(&invoice), "confirming");
}

#[test]
fn one_payment_settles_one_of_two_equal_invoices_and_is_made_once() {
    let mut parties = Parties::open();
    let (paid, other) = (parties.bill(SMALL), parties.bill(SMALL));
    let first = parties.alice.call(PAY, whole(&paid)).ok();
    parties.world.node.mine();
    let by_amount = parties.bob.call(CHECK, request(SMALL)).ok();
    assert_eq!((&by_amount["txid"], &by_amount["matchedBy"]), (&first["txid"], &json!("amount")));
    assert_eq!([parties.state(&other), parties.state(&paid)], ["unpaid", "settled"]);
    assert_eq!(parties.bob.call(CHECK, request(SMALL)).ok()["settled"], false);

    for elapsed in [0, 20 * MINUTE_MS, 3 * DAY_MS] {
        parties.pass(elapsed);
        let again = parties.alice.call(PAY, whole(&paid)).ok();
        assert_eq!((&again["txid"], &again["duplicate"]), (&first["txid"], &json!(true)));
    }
    assert_mentions(&parties.alice.call(PAY, whole(&other)).refused("INVALID_INPUT"), "expired");
    assert_eq!((parties.state(&other).as_str(), parties.world.payments()), ("expired", 1));

    parties.world.node.fund_unconfirmed(address(&other), SATS);
    assert_eq!(parties.status(&other)["late"], true);
}

#[test]
fn bad_invoices_and_bad_requests_are_refused_with_their_cause() {
    let mut parties = Parties::open();
    let (invoice, second) = (parties.bill(SMALL), parties.bill(LARGE));
    let (terms, _) = text(&second["invoice"]).rsplit_once('.').unwrap();
    let (_, signature) = text(&invoice["invoice"]).rsplit_once('.').unwrap();
    let sandbox = parties.world.home.mcp().args(&["--identity", "bob"]);
    let mut sandbox =
        sandbox.env("SOVR_BTC_NETWORK", "sandbox").env("SOVR_BTC_ESPLORA_URL", "").start();
    let own = parties.alice.call(CREATE, request(SMALL)).ok();
    for (tool, arguments, cause) in [
        (PAY, json!({"invoice": format!("{terms}.{signature}")}), "altered"),
        (PAY, whole(&sandbox.call(CREATE, request(SMALL)).ok()), "is for btc sandbox"),
        (PAY, whole(&own), "own"),
        (PAY, with(by_id(&second), "invoice", text(&invoice["invoice"])), "beside it"),
        (PAY, json!({}), "which invoice"),
        (CHECK, json!({"chain": "btc"}), "which invoice"),
        (CREATE, request("0.000001"), "dust"),
        (CREATE, with(request(SMALL), "expiresIn", 0), "30 days"),
        (CREATE, with(request(SMALL), "memo", "x".repeat(257)), "256"),
    ] {
        assert_mentions(&parties.alice.call(tool, arguments).refused("INVALID_INPUT"), cause);
    }
    parties.alice.call(PAY, by_id(&invoice)).refused("NOT_FOUND");
    parties.alice.call(CHECK, by_id(&invoice)).refused("NOT_FOUND");
    let too_much = parties.bill("0.5");
    parties.alice.call(PAY, whole(&too_much)).refused("POLICY_DENIED");
    assert_eq!(parties.world.payments(), 0);
}

#[test]
fn parts_add_up_and_replaced_or_reorganised_payments_stop_counting() {
    let mut parties = Parties::open();
    let invoice = parties.bill(SMALL);
    parties.world.node.fund(address(&invoice), 4_000);
    let status = parties.status(&invoice);
    assert_eq!((&status["state"], &status["missing"]), (&json!("underpaid"), &json!("0.00006")));

    parties.world.node.fund_unconfirmed(address(&invoice), 6_000);
    assert_eq!(parties.state(&invoice), "confirming");
    parties.world.node.clear_mempool();
    assert_eq!(parties.state(&invoice), "underpaid");

    parties.world.node.fund(address(&invoice), 6_000);
    assert_eq!(parties.state(&invoice), "settled");
    let deeper = parties.bob.call(CHECK, with(by_id(&invoice), "minConfirmations", 2)).ok();
    assert_eq!((&deeper["settled"], &deeper["received"]), (&json!(false), &json!("0.00004")));
    parties.world.node.undo_block();
    assert_eq!(parties.state(&invoice), "confirming");
    parties.world.node.inject(Fault::Down);
    parties.bob.call(CHECK, by_id(&invoice)).refused("UNAVAILABLE");
    parties.bill(SMALL);
}

#[test]
fn neither_change_nor_a_payment_to_oneself_settles_anything() {
    let mut parties = Parties::open();
    let invoice = parties.alice.call(CREATE, request(SMALL)).ok();
    parties.alice.call(SEND, with(payment(SMALL), "to", address(&invoice))).ok();
    parties.world.node.mine();
    let change = format!("0.{:08}", parties.world.node.accepted()[0].output[1].value.to_sat());
    for query in [by_id(&invoice), request(SMALL), request(&change)] {
        assert_eq!(parties.alice.call(CHECK, query).ok()["state"], "unpaid");
    }
}

#[test]
fn a_search_by_amount_reaches_the_third_page_and_heeds_its_filters() {
    let mut parties = Parties::open();
    let addresses = |agent: &mut Client| agent.call("sovr_wallet_addresses", json!({})).ok();
    let (to, from) = (addresses(&mut parties.bob), addresses(&mut parties.alice));
    let paid = parties.alice.call(SEND, with(payment(SMALL), "to", address(&to["btc"]))).ok();
    parties.world.node.mine();
    for _ in 0..60 {
        parties.world.node.fund(address(&to["btc"]), SATS + 1);
    }
    let mut find = |name, value: Value| {
        parties.bob.call(CHECK, with(request(SMALL), name, value)).ok()["txid"].take()
    };
    assert_eq!(find("from", address(&from["btc"]).into()), paid["txid"]);
    assert_eq!(find("from", PAYEE.into()), Value::Null);
    assert_eq!(find("since", paid["ts"].clone()), Value::Null);
}

#[test]
fn past_200_unpaid_the_longest_expired_address_is_used_again_and_balances_stay_cheap() {
    let mut parties = Parties::open();
    let lasting = |seconds: u32| with(request(SMALL), "expiresIn", seconds);
    let all: Vec<_> =
        (0..200).map(|n| parties.bob.call(CREATE, lasting(5_000 - n * 10)).ok()).collect();
    assert_mentions(&parties.bob.call(CREATE, request(SMALL)).refused("RATE_LIMITED"), "200");

    parties.pass(DAY_MS);
    let reused = parties.bill(SMALL);
    assert_eq!(reused["address"], all[199]["address"]);
    parties.world.node.fund(address(&reused), SATS);
    assert_eq!([&all[199], &reused].map(|i| parties.state(i)), ["ambiguous", "ambiguous"]);

    // That payment has moved the end of the gap, so the other 199 are not in the way.
    for fresh in [parties.bill(SMALL), parties.bill(SMALL)] {
        assert!(all.iter().all(|old| old["address"] != fresh["address"]));
        parties.world.node.fund(address(&fresh), SATS / 2);
    }
    balance(&mut parties.bob);
    let before = parties.world.node.requests();
    assert_eq!(balance(&mut parties.bob), "0.0002");
    assert!(parties.world.node.requests() - before <= 15);

    parties.world.node.fund(address(&all[100]), SATS);
    assert!((0..60).any(|_| balance(&mut parties.bob) == "0.0003"), "resting addresses take turns");
}
