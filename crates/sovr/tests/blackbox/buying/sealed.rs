//! A purchase's query is on no disk in the clear, and is still known to those who need it.

use std::fs;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use sovr_testkit::Form;
use sovr_testkit::evm::{PRICE, SELLER, SellerMode};

use super::{Buyer, FETCH, buyer, last_purchase};
use crate::support::chains::StandIn;
use crate::support::owner::owner;
use crate::support::secrets::{MARK, PARTS, assert_nowhere};
use crate::support::{assert_mentions, edit_json, id_in, on_screen, text, with};

impl Buyer {
    fn marked_order(&self, path: &str) -> Value {
        json!({
            "url": format!("{}{path}{}", self.node.url(), PARTS[0]),
            "method": "POST",
            "headers": { "X-Team": PARTS[1] },
            "body": PARTS[2],
            "maxPrice": "0.1",
        })
    }

    fn ask_much(&self) {
        self.node.chain().offer.insert("amount".into(), json!("50000"));
    }
}

/// As earlier releases wrote it.
fn put_in_the_clear(record: &mut Value, url: &Value) {
    if let Some(Value::Object(purchase)) = record.pointer_mut("/transfer/purchase") {
        purchase.shift_remove("sealed").unwrap();
        purchase.insert("url".to_owned(), url.clone());
    }
}

#[test]
fn no_record_of_a_purchase_has_its_query_headers_or_body() {
    let (alice, _) = buyer();
    let mut client = alice.home.mcp().env("SOVR_LOG", "trace").forms().start();
    client.call(FETCH, alice.marked_order("/other")).refused("POLICY_DENIED");
    let order = with(alice.marked_order("/shop/data"), "idempotencyKey", MARK);
    for seller_mode in [SellerMode::Unsettled, SellerMode::Fair, SellerMode::Fair] {
        alice.node.chain().seller_mode = seller_mode;
        assert_eq!(client.call(FETCH, order.clone()).ok()["payment"]["url"], order["url"]);
    }
    assert_eq!(last_purchase(&mut client)["url"], order["url"]);

    alice.ask_much();
    let form = client.ask(FETCH, alice.marked_order("/shop/dear"));
    assert_mentions(&form.message, PARTS[0]);
    client.answer(&form, Form::accept(true)).ok();
    assert_eq!(alice.node.paid_to(SELLER), PRICE + 50_000);

    assert_mentions(&alice.home.ok(&["audit", "alice", "--unseal"]), PARTS[0]);
    let mut written = vec![client.close().stderr, alice.home.ok(&["statement", "alice"])];
    assert_mentions(&written[1], "/shop/data?…");
    written.push(alice.home.ok(&["audit", "alice"]));
    assert_nowhere(&alice.home, MARK, &written);

    let archive = alice.home.scratch("archive");
    alice.home.ok(&["backup", "alice", "--out", archive.to_str().unwrap()]);
    fs::remove_dir_all(alice.home.path()).unwrap();
    alice.home.ok(&["restore", "--from", archive.to_str().unwrap()]);
    assert_mentions(&last_purchase(&mut alice.client())["url"], PARTS[0]);
    assert_nowhere(&alice.home, MARK, &[]);
}

#[test]
fn a_long_url_pushes_no_other_fact_off_the_form() {
    let (alice, _) = buyer();
    alice.ask_much();
    let order = alice.marked_order(&format!("/shop/{}", "x".repeat(80)));
    let screen = on_screen(&alice.home.mcp().forms().start().ask(FETCH, order));
    for fact in ["0.05 USDC", "base-sepolia", "\"alice\"", SELLER, "NEW", "fee 0", "May not fit"] {
        assert_mentions(&screen, fact);
    }
}

#[test]
fn the_owner_key_alone_opens_a_purchase_and_nothing_else_approves_it() {
    let (mut alice, mut client) = buyer();
    owner(&alice.home, &["owner", "init"]);
    alice.ask_much();
    let order = alice.marked_order("/shop/data");
    let id = id_in(&client.call(FETCH, order.clone()).refused("APPROVAL_REQUIRED"));
    alice.home.unset_env("SOVR_PASSPHRASE");
    assert_mentions(&alice.home.run(&["approve", &id]).stderr, "--owner-passphrase-file");
    assert_mentions(&owner(&alice.home, &["approve", &id]), text(&order["url"]));
    let other = with(order.clone(), "url", text(&order["url"]).replace(MARK, "other"));
    client.call(FETCH, with(other, "approvalId", id.as_str())).refused("APPROVAL_INVALID");
    assert_eq!(client.call(FETCH, with(order, "approvalId", id)).ok()["body"], "the goods");
}

#[test]
fn what_an_earlier_release_left_open_is_the_same_purchase() {
    let (alice, mut client) = buyer();
    alice.ask_much();
    alice.node.chain().seller_mode = SellerMode::Failing;
    let order = alice.marked_order("/shop/data");
    let id = id_in(&client.call(FETCH, order.clone()).refused("APPROVAL_REQUIRED"));
    let file = |name: &str| alice.home.file(&alice.address, name);
    edit_json(&file(&format!("pending-approvals/{id}.json")), |it| {
        put_in_the_clear(it, &order["url"])
    });
    alice.home.ok(&["approve", &id]);
    let first = client.call(FETCH, with(order.clone(), "approvalId", id)).ok();
    assert_eq!(first["payment"]["delivered"], false);
    client.close();

    let (mut ledger, mut previous) = (String::new(), "0".repeat(64));
    for line in fs::read_to_string(file("spend-ledger.jsonl")).unwrap().lines() {
        let mut line: Value = serde_json::from_str(line).unwrap();
        put_in_the_clear(&mut line, &order["url"]);
        line.as_object_mut().unwrap().shift_remove("hash");
        line["prevHash"] = json!(previous);
        previous = hex::encode(Sha256::digest(line.to_string()));
        ledger += &format!("{}\n", with(line, "hash", previous.as_str()));
    }
    fs::write(file("spend-ledger.jsonl"), &ledger).unwrap();
    fs::remove_file(file("spend-ledger.mark")).unwrap();

    alice.node.chain().seller_mode = SellerMode::Fair;
    let again = alice.client().call(FETCH, order).ok();
    assert_eq!(again["payment"]["paymentId"], first["payment"]["paymentId"]);
    assert_eq!((text(&again["body"]), alice.authorizations().len()), ("the goods", 1));
    assert!(fs::read_to_string(file("spend-ledger.jsonl")).unwrap().starts_with(&ledger));
    assert!(!fs::read_to_string(file("audit.jsonl")).unwrap().contains(MARK));
}
