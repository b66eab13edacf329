//! A damaged file is named, before any request, and never adds room.

use std::fs;

use serde_json::json;

use crate::support::{POLICY, SEND, SMALL, STATUS, World, assert_mentions, budget, payment, with};

#[test]
fn a_missing_emptied_or_edited_ledger_stops_spending() {
    let world = World::new(POLICY);
    let mut running = world.client();
    running.call(SEND, payment(SMALL)).ok();
    let path = world.home.file(&world.address, "spend-ledger.jsonl");
    let whole = fs::read_to_string(&path).unwrap();
    let first_line = whole.split_inclusive('\n').next().unwrap();
    let edited = whole.replace("\"10000\"", "\"1\"");
    for contents in [Some(edited.as_str()), Some(first_line), Some(""), None] {
        contents.map_or_else(|| fs::remove_file(&path), |text| fs::write(&path, text)).unwrap();
        for client in [&mut running, &mut world.client()] {
            let refusal = client.call(SEND, payment("0.0002")).refused("CORRUPT");
            assert_mentions(&refusal["message"], "spend-ledger.jsonl");
        }
    }
    assert_eq!(world.payments(), 1);
}

#[test]
fn a_torn_last_line_is_cut_and_the_payment_still_counts() {
    let world = World::new(POLICY);
    world.client().call(SEND, payment(SMALL)).ok();
    let path = world.home.file(&world.address, "spend-ledger.jsonl");
    let whole = fs::read(&path).unwrap();
    fs::write(&path, &whole[..whole.len() - 30]).unwrap();
    world.client().call(SEND, payment("0.0002")).ok();
    assert_eq!(budget(&mut world.client())["spent"], "0.0003");
}

#[test]
fn a_mistyped_policy_stops_a_running_server_and_fails_an_unlock() {
    let world = World::new(POLICY);
    let mut running = world.client();
    budget(&mut running);
    let before = world.node.requests();
    world.home.write_policy(&world.address, &POLICY.replace("daily_max", "daily_mx"));
    assert_mentions(&running.call(SEND, payment(SMALL)).refused("CORRUPT"), "daily_mx");

    let mut restarted = world.client();
    assert_mentions(&restarted.call(STATUS, json!({})).ok()["warnings"], "daily_mx");
    assert_mentions(&restarted.call(SEND, payment(SMALL)).refused("LOCKED"), "daily_mx");
    assert_mentions(
        &restarted.call("sovr_identity_unlock", json!({})).refused("CORRUPT"),
        "daily_mx",
    );
    assert_eq!(world.node.requests(), before);
}

#[test]
fn an_audit_log_that_cannot_be_written_stops_the_payment() {
    let world = World::new(POLICY);
    let mut client = world.client();
    budget(&mut client);
    let path = world.home.file(&world.address, "audit.jsonl");
    fs::remove_file(&path).unwrap();
    fs::create_dir(&path).unwrap();
    assert_mentions(&client.call(SEND, payment(SMALL)).refused("UNAVAILABLE"), "audit.jsonl");
    assert_eq!(world.payments(), 0);
}

#[test]
fn payments_are_logged_with_the_audit_off_and_without_their_memo() {
    let world = World::new(&format!("{POLICY}audit: {{ enabled: false }}"));
    let mut client = world.client();
    client.call("sovr_wallet_balance", json!({ "chain": "btc" })).ok();
    client.call(SEND, with(payment(SMALL), "memo", "planted memo")).ok();
    assert_eq!((world.audited("payment.authorized"), world.audited("wallet.balance")), (1, 0));
    let log = fs::read_to_string(world.home.file(&world.address, "audit.jsonl")).unwrap();
    assert!(log.contains("memoDigest") && !log.contains("planted memo"));
}
