//! Whom an agent may write to, how often, and what only the owner can change about that.

use serde_json::json;

use crate::support::messaging::{ADD, Pair, WAIT, WRITE, card, column, next_texts, states, to};
use crate::support::{
    POLICY, SEND, STATUS, assert_mentions, await_and_resume, eventually, payment, text, with,
};

const ALLOWLIST: &str = "messaging: { allowlist_only: true }";

#[test]
fn a_model_cannot_widen_the_allowlist() {
    let pair = Pair::new();
    pair.home.write_policy(&pair.alice, ALLOWLIST);
    let (mut alice, mut bob) = (pair.start("alice"), pair.start("bob"));
    assert_mentions(&alice.call(ADD, card(&mut bob)).ok()["warnings"], "contact trust");
    assert_mentions(&alice.call(WRITE, to("bob", "hi")).refused("POLICY_DENIED")["hint"], "trust");

    bob.call(WRITE, to("alice", "let me in")).ok();
    eventually("it is stored", || states(&mut bob, "alice") == ["delivered"]);
    assert_eq!(alice.call(WAIT, json!({ "timeoutMs": 0 })).ok()["messages"], json!([]));
    let held = alice.call("sovr_message_inbox", json!({ "types": "[\"request\"]" })).ok();
    assert_eq!(column(&held, "text"), ["let me in"]);

    pair.home.ok(&["contact", "trust", "bob", "--identity", "alice"]);
    assert_eq!(pair.home.json(&["contact", "list", "alice"])["contacts"][0]["trusted"], true);
    assert_eq!(next_texts(&mut alice, 1), ["let me in"]);
    alice.call(WRITE, to("bob", "hi")).ok();
    pair.home.ok(&["contact", "remove", &pair.bob, "--identity", "alice"]);
    alice.call(ADD, card(&mut bob)).ok();
    alice.call(WRITE, to("bob", "again")).refused("POLICY_DENIED");
}

#[test]
fn a_key_must_be_its_addresss_and_a_name_is_taken_once() {
    let pair = Pair::new();
    let carol_address = pair.home.init("carol");
    let (mut alice, mut carol) = (pair.start("alice"), pair.start("carol"));
    let bobs_key = alice.call("sovr_contact_list", json!({})).ok()["contacts"][0]["pubkey"].take();
    alice.call(ADD, json!({ "address": carol_address, "pubkey": bobs_key })).refused("NOT_FOUND");
    let carols = carol.call("sovr_contact_card", json!({})).ok();
    alice
        .call(ADD, json!({ "address": pair.bob, "pubkey": carols["pubkey"] }))
        .refused("POLICY_DENIED");

    let (bobs_card, carols_card) = (card(&mut pair.start("bob")), text(&carols["card"]));
    let signature = text(&bobs_card["card"]).rsplit_once('.').unwrap().1;
    let forged = format!("{}.{signature}", carols_card.rsplit_once('.').unwrap().0);
    alice.call(ADD, json!({ "card": forged })).refused("INVALID_INPUT");
    for name in ["BOB", &pair.bob, "carol\u{202e}"] {
        alice.call(ADD, with(card(&mut carol), "name", name)).refused("INVALID_INPUT");
    }
    assert_eq!(
        alice.call("sovr_contact_list", json!({})).ok()["contacts"].as_array().unwrap().len(),
        1
    );
}

#[test]
fn a_stranger_is_added_before_a_reply_unless_the_policy_says_anyone() {
    let pair = Pair::new();
    let carol_address = pair.home.init("carol");
    let (mut alice, mut carol) = (pair.start("alice"), pair.start("carol"));
    let pubkey = alice.call("sovr_contact_card", json!({})).ok()["pubkey"].take();
    carol.call(WRITE, with(to(&pair.alice, "hello"), "pubkey", pubkey)).ok();
    assert_eq!(alice.call(WAIT, json!({})).ok()["messages"][0]["contact"], false);

    alice.call(WRITE, to(&carol_address, "who?")).refused("POLICY_DENIED");
    pair.home.write_policy(&pair.alice, "messaging: { auto_reply_requires: anyone }");
    alice.call(WRITE, to(&carol_address, "one")).ok();
    pair.home.write_policy(&pair.alice, "");
    alice.call(ADD, json!({ "address": carol_address })).ok();
    alice.call(WRITE, to("carol", "two")).ok();
    assert_eq!(next_texts(&mut carol, 2), ["one", "two"]);
}

#[test]
fn a_group_has_a_result_for_each_member() {
    let pair = Pair::new();
    pair.home.init("carol");
    pair.home.write_policy(&pair.alice, ALLOWLIST);
    pair.home.ok(&["contact", "trust", "bob", "--identity", "alice"]);
    let mut alice = pair.start("alice");
    alice.call(ADD, card(&mut pair.start("carol"))).ok();

    let group = json!({ "members": ["carol", "bob", "dave", pair.bob], "text": "all" });
    let results = alice.call("sovr_group_send", group).ok()["results"].take();
    assert_eq!(
        [&results[0]["error"]["code"], &results[2]["error"]["code"]],
        ["POLICY_DENIED", "NOT_FOUND"]
    );
    assert_eq!((&results[1]["state"], &results[3]["duplicate"]), (&json!("sent"), &json!(true)));
    assert_eq!(states(&mut alice, "bob").len(), 1);
}

#[test]
fn the_rate_limit_outlives_restarts_and_a_changed_clock() {
    let pair = Pair::new();
    pair.home.write_policy(&pair.alice, "messaging: { rate_limit: 2/hour }");
    let write = || pair.start("alice").call(WRITE, to("bob", "hi"));
    write().ok();
    write().ok();
    write().refused("RATE_LIMITED");
    pair.home.shift_clocks(7_200_000, 0);
    write().refused("RATE_LIMITED");
    let status = pair.start("alice").call("sovr_policy_status", json!({})).ok();
    assert_eq!(status["messaging"]["usedThisWindow"], 2);
    pair.home.shift_clocks(3_600_000, 3_600_000);
    write().ok();
}

#[test]
fn messages_do_not_excuse_denied_payments_and_their_own_denials_freeze() {
    let pair = Pair::new();
    let policy = format!("{POLICY}autonomy: {{ auto_freeze_denials: 2 }}\n");
    pair.home.write_policy(&pair.alice, &policy);
    pair.home.write_policy(&pair.bob, &(policy + ALLOWLIST));
    for _ in 0..2 {
        let mut alice = pair.start("alice");
        alice.call(WRITE, to("bob", "all is well")).ok();
        alice.call(SEND, payment("1")).refused("POLICY_DENIED");
        pair.start("bob").call(WRITE, to("alice", "hi")).refused("POLICY_DENIED");
    }
    for name in ["alice", "bob"] {
        assert_eq!(pair.start(name).call(STATUS, json!({})).ok()["frozen"], true);
    }
}

#[test]
fn a_freeze_ends_a_wait_and_keeps_a_queued_message_at_home() {
    let pair = Pair::new();
    let paused = pair.home.scratch("paused");
    let fault = format!("pause:message.queued:{}", paused.display());
    let mut alice = pair.launch("alice").env("SOVR_TEST_FAULT", fault).start();
    let listening = pair.home.scratch("listening");
    let fault = format!("pause:message.waiting:{}", listening.display());
    let mut listener = pair.launch("alice").env("SOVR_TEST_FAULT", fault).start();
    let (waiting, sending) = (listener.begin(WAIT, json!({})), alice.begin(WRITE, to("bob", "hi")));
    await_and_resume(&listening);
    eventually("it is queued", || paused.exists());
    pair.home.ok(&["freeze", "alice"]);
    std::fs::remove_file(paused).unwrap();

    listener.finish(waiting).refused("FROZEN");
    assert_eq!(alice.finish(sending).ok()["state"], "queued");
    assert_eq!(
        pair.start("bob").call(WAIT, json!({ "timeoutMs": 300 })).ok()["messages"],
        json!([])
    );
}

#[test]
fn a_retried_invoice_is_sent_once_and_a_payee_list_can_name_its_issuer() {
    let pair = Pair::new();
    pair.home.ok(&["faucet", "alice", "0.01"]);
    let (mut alice, mut bob) = (pair.start("alice"), pair.start("bob"));
    let bill = json!({ "chain": "btc", "amount": "0.0001", "to": "alice", "idempotencyKey": "k" });
    let [first, again] = [(); 2].map(|()| bob.call("sovr_invoice_create", bill.clone()).ok());
    assert_eq!(
        (&again["invoice"], &again["message"]["duplicate"]),
        (&first["invoice"], &json!(true))
    );
    bob.call("sovr_invoice_create", with(bill, "amount", "0.0002")).refused("IDEMPOTENCY_CONFLICT");

    for (payee, is_refused) in [(&pair.alice, true), (&pair.bob, false)] {
        pair.home.write_policy(&pair.alice, &format!("{POLICY}  payees: {{ btc: [{payee}] }}"));
        let paid = alice.call("sovr_invoice_pay", json!({ "invoice": first["invoice"] }));
        assert_eq!(paid.is_error, is_refused);
    }
    let by_hand = json!({ "chain": "btc", "to": first["address"], "amount": "0.0001" });
    assert_eq!(alice.call(SEND, by_hand).ok()["duplicate"], true);
}

#[test]
fn a_group_that_meets_the_rate_limit_is_one_denial() {
    let pair = Pair::new();
    let policy = "messaging: { rate_limit: 0/hour }\nautonomy: { auto_freeze_denials: 2 }";
    pair.home.write_policy(&pair.alice, policy);
    let mut alice = pair.start("alice");
    let sent =
        alice.call("sovr_group_send", json!({ "members": vec!["bob"; 3], "text": "all" })).ok();
    assert_eq!(sent["results"][2]["error"]["code"], "RATE_LIMITED");
    assert_eq!(alice.call(STATUS, json!({})).ok()["frozen"], false);
}
