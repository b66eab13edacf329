//! A purchase signs once, and only for what the owner and the agent both allow.

mod goods;
#[cfg(target_os = "linux")]
mod jail;
mod sealed;
mod waiting;

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use sovr_testkit::evm::{PRICE, SELLER, SellerMode};
use sovr_testkit::{Client, MockEvm, Ran};

use crate::support::chains::{Payer, StandIn};
use crate::support::{assert_mentions, text, with};

const FETCH: &str = "sovr_fetch";

type Buyer = Payer<MockEvm>;

/// One who is asked about from 0.05 on.
fn buyer() -> (Buyer, Client) {
    let alice = Buyer::new();
    let spending = json!({
        "daily_max": { "usdc": "1" }, "require_human_above": { "usdc": "0.05" },
        "sellers": [format!("{}/shop", alice.node.url())],
    });
    alice.home.write_policy(&alice.address, &json!({ "spending": spending }).to_string());
    let client = alice.client();
    (alice, client)
}

impl Buyer {
    fn order(&self) -> Value {
        json!({ "url": format!("{}/shop/data", self.node.url()), "maxPrice": "0.1" })
    }

    /// The different ones that the seller has seen.
    fn authorizations(&self) -> Vec<Value> {
        let visits = self.node.chain().visits.clone();
        let headers =
            BTreeSet::from_iter(visits.iter().filter_map(|it| it.get("payment-signature")));
        let read =
            |header| serde_json::from_slice(&BASE64_STANDARD.decode(header).unwrap()).unwrap();
        headers.into_iter().map(read).collect()
    }
}

fn last_purchase(client: &mut Client) -> Value {
    client.call("sovr_payment_history", json!({ "chain": "usdc" })).ok()["usdc"]["purchases"][0]
        .take()
}

#[test]
fn a_price_is_reported_then_paid_once_and_logged() {
    let (alice, mut client) = buyer();
    for order in
        [json!({ "url": alice.order()["url"] }), with(alice.order(), "maxPrice", "0.009999")]
    {
        let payment = client.call(FETCH, order).ok()["payment"].take();
        assert_eq!((text(&payment["state"]), text(&payment["amount"])), ("unpaid", "0.01"));
    }
    let exact = with(alice.order(), "maxPrice", "0.01");
    let [first, again] = [(); 2].map(|()| client.call(FETCH, exact.clone()).ok());
    assert_eq!((text(&first["body"]), &first["payment"]["delivered"]), ("the goods", &json!(true)));
    assert_eq!((&again["body"], &again["duplicate"]), (&first["body"], &json!(true)));
    assert_eq!(alice.node.paid_to(SELLER), PRICE);

    let keyed = with(exact, "idempotencyKey", "afresh");
    client.call(FETCH, keyed.clone()).ok();
    client.call(FETCH, with(keyed, "method", "POST")).refused("IDEMPOTENCY_CONFLICT");
    assert_eq!((alice.node.paid_to(SELLER), alice.spent(&mut client)), (2 * PRICE, 2 * PRICE));
    let log = std::fs::read_to_string(alice.home.file(&alice.address, "audit.jsonl")).unwrap();
    assert_mentions(
        &log.lines().find(|line| line.contains("payment.authorized")).unwrap(),
        "/shop/data",
    );
}

#[test]
fn a_bad_offer_or_an_unlisted_seller_gets_nothing() {
    let (alice, mut client) = buyer();
    let elsewhere = with(alice.order(), "url", format!("{}/shop/../other", alice.node.url()));
    assert_eq!(client.call(FETCH, elsewhere).refused("POLICY_DENIED")["rule"], "sellers");
    alice
        .home
        .mcp()
        .args(&["--tools", "secrets"])
        .start()
        .call(FETCH, alice.order())
        .refused("POLICY_DENIED");
    assert!(alice.node.chain().visits.is_empty());

    for (key, value, named) in [
        ("asset", SELLER, "token"),
        ("network", "eip155:8453", "network"),
        ("amount", "-5", "price"),
    ] {
        alice.node.chain().offer = [(key.to_owned(), json!(value))].into_iter().collect();
        assert_mentions(&client.call(FETCH, alice.order()).ok()["payment"]["note"], named);
    }
    for (seller_mode, named) in
        [(SellerMode::Redirecting, "redirects"), (SellerMode::Garbling, "broken")]
    {
        alice.node.chain().seller_mode = seller_mode;
        assert_mentions(&client.call(FETCH, alice.order()).ok()["payment"]["note"], named);
    }
    assert_eq!((alice.authorizations().len(), alice.spent(&mut client)), (0, 0));
}

#[test]
fn every_retry_sends_the_same_authorization() {
    let (alice, mut client) = buyer();
    for (seller_mode, key, named) in
        [(SellerMode::Failing, "a", "500"), (SellerMode::Greedy, "b", "rose to 0.02")]
    {
        alice.node.chain().seller_mode = seller_mode;
        assert_mentions(
            &client.call(FETCH, with(alice.order(), "idempotencyKey", key)).ok()["payment"]["note"],
            named,
        );
    }
    alice.node.chain().seller_mode = SellerMode::Fair;
    assert_eq!(alice.client().call(FETCH, alice.order()).ok()["body"], "the goods");
    assert_eq!((alice.authorizations().len(), alice.spent(&mut client)), (1, PRICE));
}

#[test]
fn a_kill_at_any_step_then_a_retry_pays_once() {
    for step in ["ledger.reserved", "ledger.signed", "send.stored", "ledger.delivered"] {
        let (alice, mut client) = buyer();
        let mut doomed = alice.faulty_client(&format!("crash:{step}"));
        let call = doomed.begin(FETCH, alice.order());
        assert!(doomed.try_finish(call).is_none(), "{step} was never reached");
        assert_eq!(client.call(FETCH, alice.order()).ok()["body"], "the goods", "{step}");
        assert_eq!(
            (alice.node.paid_to(SELLER), alice.spent(&mut client)),
            (PRICE, PRICE),
            "{step}"
        );
    }
}

#[test]
fn an_unused_authorization_frees_its_budget_once_both_clocks_say_so() {
    let (alice, mut client) = buyer();
    alice.node.chain().seller_mode = SellerMode::Failing;
    alice.node.chain().offer.insert("maxTimeoutSeconds".into(), json!(u64::MAX));
    client.call(FETCH, alice.order()).ok();
    alice.node.chain().extra_seconds = 700;
    assert_eq!(last_purchase(&mut client)["state"], "authorized, not delivered");
    assert_eq!(alice.spent(&mut client), PRICE);
    alice.home.shift_clocks(700_000, 700_000);
    assert_eq!(last_purchase(&mut client)["state"], "expired");
    assert_eq!(alice.spent(&mut client), 0);
}

#[test]
fn a_seller_that_keeps_the_money_is_not_paid_again() {
    let (alice, mut client) = buyer();
    alice.node.chain().seller_mode = SellerMode::Keeping;
    for key in ["first", "made up"] {
        client.call(FETCH, with(alice.order(), "idempotencyKey", key)).ok();
        assert_eq!(last_purchase(&mut client)["state"], "paid, not delivered");
    }
    alice.home.shift_clocks(3_600_000, 3_600_000);
    client.call(FETCH, alice.order()).ok();
    assert_eq!(alice.node.paid_to(SELLER), PRICE);
    assert_mentions(&alice.home.ok(&["statement", "alice"]), "paid, not delivered");
}

#[test]
fn a_freeze_keeps_a_signed_authorization_at_home() {
    let (alice, mut client) = buyer();
    alice.faulty_client("fail:send.stored").call(FETCH, alice.order()).refused("UNAVAILABLE");
    alice.home.ok(&["freeze", "alice"]);
    client.call(FETCH, alice.order()).refused("FROZEN");
    assert!(alice.authorizations().is_empty());
}

#[test]
fn an_approval_covers_one_price_and_a_secret_goes_along() {
    let (alice, mut client) = buyer();
    let url = text(&alice.order()["url"]).to_owned();
    Ran::of(alice.home.command("sovr").args(["secret", "add", "token"]), "planted-secret");
    alice.home.ok(&["secret", "grant", "token", "--url", &url]);
    let ask = |price: &str| alice.node.chain().offer.insert("amount".into(), json!(price));
    ask("50000");
    let id = client.call(FETCH, alice.order()).refused("APPROVAL_REQUIRED")["approvalId"].take();
    assert_mentions(&alice.home.ok(&["approvals"]), &format!("GET {url}"));
    alice.home.ok(&["approve", text(&id)]);

    let approved = with(alice.order(), "approvalId", id);
    ask("60000");
    client.call(FETCH, approved.clone()).refused("APPROVAL_INVALID");
    ask("50000");
    assert_eq!(client.call(FETCH, approved).ok()["body"], "the goods");
    assert_eq!(alice.node.paid_to(SELLER), 50_000);
    assert!(
        alice.node.chain().visits.iter().all(|it| it["authorization"] == "Bearer planted-secret")
    );
}

#[test]
fn a_keyed_request_that_costs_nothing_is_sent_once() {
    let (alice, mut client) = buyer();
    alice.node.chain().seller_mode = SellerMode::Redirecting;
    let post = json!({ "url": alice.order()["url"], "method": "POST", "idempotencyKey": "once" });
    client.call(FETCH, post.clone()).ok();
    assert_eq!(client.call(FETCH, post.clone()).ok()["duplicate"], true);
    client.call(FETCH, with(post, "body", "other")).refused("IDEMPOTENCY_CONFLICT");
    assert_eq!(alice.node.chain().visits.len(), 1);
}
