//! All USDC invoices share one address, so only a name or the lack of a rival settles one.

use std::time::Duration;

use serde_json::{Value, json};
use sovr_testkit::evm::Fault;
use sovr_testkit::{Client, MockEvm};

use super::{Alice, Seller, back_up, pay};
use crate::support::chains::StandIn;
use crate::support::{SEND, assert_mentions, text, with};

const TWO: u64 = 2_000_000;

fn by_hand(invoice: &Value, amount: &str, memo: &str) -> Value {
    json!({ "chain": "usdc", "to": invoice["address"], "amount": amount, "memo": memo })
}

fn outcome(status: &Value) -> (&str, &str) {
    (text(&status["state"]), text(&status["matchedBy"]))
}

#[test]
fn a_buyer_in_another_home_settles_the_second_of_two_equal_invoices_with_no_relay() {
    let alice = Alice::new();
    let mut bob = Seller::on(&alice.node);
    let (first, second) = (bob.bill("2"), bob.bill("2"));
    let paid = pay(&mut alice.client(), &second);
    assert_eq!(paid["note"], Value::Null);
    alice.node.confirm();
    // As after months on geth, which finds the transaction only in its block.
    alice.node.chain().limits.unindexed = u64::MAX;
    assert_eq!(bob.state(&first), "unpaid");
    let status = bob.status(&second);
    assert_eq!((outcome(&status), &status["txid"]), (("settled", "invoice"), &paid["txid"]));

    alice.node.reorganise();
    assert_eq!(bob.state(&second), "unpaid");
}

#[test]
fn parts_with_the_id_as_memo_add_up_and_no_other_memo_reaches_the_chain() {
    let alice = Alice::new();
    let (mut buyer, mut bob) = (alice.client(), Seller::on(&alice.node));
    let (invoice, _twin) = (bob.bill("2"), bob.bill("2"));
    let id = text(&invoice["invoiceId"]);
    for (amount, memo, state) in
        [("0.7", "for the okapis", "unpaid"), ("0.5", id, "underpaid"), ("1.5", id, "settled")]
    {
        buyer.call(SEND, by_hand(&invoice, amount, memo)).ok();
        alice.node.confirm();
        assert_eq!(bob.state(&invoice), state);
    }
    let lengths = Vec::from_iter(alice.node.chain().accepted.iter().map(|it| it.calldata.len()));
    assert_eq!(lengths, [68, 84, 84]);
}

#[test]
fn money_that_came_before_an_invoice_never_settles_it_though_the_node_was_away() {
    let node = MockEvm::start();
    let mut bob = Seller::on(&node);
    node.fund(&bob.address, TWO);
    let mut invoices = Vec::new();
    for fault in [None, Some(Fault::Down), Some(Fault::Stall(Duration::from_millis(3200)))] {
        node.chain().fault = fault;
        invoices.push(bob.bill("2"));
    }
    node.heal();
    assert_eq!(Vec::from_iter(invoices.iter().map(|it| bob.state(it))), ["unpaid"; 3]);

    node.chain().fault = Some(Fault::Down);
    let offline = bob.bill("3");
    node.heal();
    bob.wait(&node, 2);
    node.fund(&bob.address, 3_000_000);
    assert_eq!(outcome(&bob.status(&offline)), ("settled", "amount"));
}

#[test]
fn a_transfer_that_names_nothing_settles_only_the_one_invoice_that_it_can_mean() {
    let alice = Alice::new();
    let (node, mut bob) = (&alice.node, Seller::on(&alice.node));
    let lapsed = bob.bill("2");
    assert!(text(&lapsed["uri"]).ends_with(&format!("address={}&uint256={TWO}", bob.address)));
    bob.wait(node, 25 * 3600);
    let alone = bob.bill("2");
    node.fund(&bob.address, TWO);
    let (one, other) = (bob.bill("2"), bob.bill("2"));
    let txid = node.chain().fund(&bob.address, TWO);
    assert_eq!([&lapsed, &other].map(|it| bob.state(it)), ["expired", "ambiguous"]);
    assert_eq!(outcome(&bob.status(&alone)), ("settled", "amount"));
    let status = bob.status(&one);
    assert_eq!((&status["state"], &status["settled"]), (&json!("ambiguous"), &json!(false)));
    assert_eq!(status["candidates"].as_array().unwrap().len(), 1);
    assert_eq!((&status["candidates"][0]["txid"], &status["txid"]), (&json!(txid), &Value::Null));

    pay(&mut alice.client(), &one);
    node.confirm();
    assert_eq!(outcome(&bob.status(&one)), ("settled", "invoice"));
    assert_eq!(bob.status(&other)["txid"], txid);
}

#[test]
fn a_transaction_that_cannot_be_read_settles_nothing_until_its_payers_receipt_comes() {
    let mut alice = Alice::new();
    let mut buyer = alice.client();
    alice.node.enrol(&mut alice.home, "bob");
    let mut seller = alice.home.mcp().args(&["--identity", "bob"]).start();
    let request = json!({ "chain": "usdc", "amount": "2" });
    let invoice = seller.call("sovr_invoice_create", request).ok();
    let status = |seller: &mut Client| {
        seller.call("sovr_invoice_status", json!({ "invoiceId": invoice["invoiceId"] })).ok()
    };
    pay(&mut buyer, &invoice);
    alice.node.confirm();
    alice.node.chain().limits.lacks_transactions = true;
    let unread = status(&mut seller);
    assert_eq!(unread["state"], "ambiguous");
    assert_mentions(&unread["partial"], "unread");

    let card = seller.call("sovr_contact_card", json!({})).ok();
    buyer.call("sovr_contact_add", json!({ "card": card["card"] })).ok();
    assert_eq!(pay(&mut buyer, &invoice)["duplicate"], true);
    seller.call("sovr_message_wait", json!({ "types": ["receipt"], "cursor": "0" })).ok();
    assert_eq!(outcome(&status(&mut seller)), ("settled", "invoice"));
}

#[test]
fn a_search_without_an_id_skips_transfers_that_name_another_invoice() {
    let alice = Alice::new();
    let (mut buyer, mut bob) = (alice.client(), Seller::on(&alice.node));
    let described = |memo: &str| json!({ "chain": "usdc", "amount": "2", "memo": memo });
    let invoice = bob.client.call("sovr_invoice_create", described("okapis")).ok();
    buyer.call(SEND, by_hand(&invoice, "2", &"7".repeat(32))).ok();
    alice.node.confirm();
    let mut find = |query| bob.client.call("sovr_invoice_status", query).ok()["txid"].take();
    assert_eq!(find(with(described(""), "memo", Value::Null)), Value::Null);

    let paid = pay(&mut buyer, &invoice);
    alice.node.confirm();
    assert_eq!(find(described("zebras")), Value::Null);
    assert_eq!(find(described("okapis")), paid["txid"]);
}

#[test]
fn after_a_restore_the_payment_of_a_forgotten_invoice_does_not_settle_a_new_one() {
    let alice = Alice::new();
    let mut bob = Seller::on(&alice.node);
    let restore = back_up(&mut bob.home);
    let forgotten = bob.bill("2");
    bob.client.close();
    restore(&bob.home);
    bob.client = bob.home.mcp().start();

    let new = bob.bill("2");
    pay(&mut alice.client(), &forgotten);
    alice.node.confirm();
    assert_eq!(bob.state(&new), "unpaid");
    alice.node.fund(&bob.address, TWO);
    assert_eq!(bob.state(&new), "ambiguous");
}
