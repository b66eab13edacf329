//! Once paid, an answer is awaited, whatever becomes of the call that asked for it.

use serde_json::{Value, json};
use sovr_home::FileLock;
use sovr_testkit::Client;
use sovr_testkit::evm::{PRICE, SELLER, SellerMode};

use super::{Buyer, FETCH, buyer, last_purchase};
use crate::support::chains::StandIn;
use crate::support::{assert_mentions, eventually, with};

impl Buyer {
    /// Its calls hardly wait for a delivery.
    fn hasty_client(&self) -> Client {
        self.home.mcp().env("SOVR_TEST_DELIVERY_MS", "50").start()
    }

    /// Leaves a paid request running in the server that it gives.
    fn begin_slow_purchase(&self, order: Value) -> Client {
        self.node.chain().seller_mode = SellerMode::Slow;
        let mut client = self.hasty_client();
        let result = client.call(FETCH, order).ok();
        assert_eq!((&result["payment"]["underWay"], result.get("status")), (&json!(true), None));
        eventually("the seller has the payment", || self.paid_requests() == 1);
        client
    }

    fn paid_requests(&self) -> usize {
        self.node.chain().visits.iter().filter(|it| it.contains_key("payment-signature")).count()
    }

    fn await_log(&self, action: &str) {
        let log = self.home.file(&self.address, "audit.jsonl");
        eventually(action, || std::fs::read_to_string(&log).unwrap().contains(action));
    }
}

#[test]
fn a_slow_purchase_is_under_way_and_any_process_picks_it_up() {
    let (alice, mut patient) = buyer();
    let mut first = alice.begin_slow_purchase(alice.order());
    for client in [&mut first, &mut alice.hasty_client()] {
        assert_eq!(client.call(FETCH, alice.order()).ok()["payment"]["underWay"], true);
    }
    assert_mentions(
        &first.call(FETCH, with(alice.order(), "offset", 1)).refused("NOT_FOUND"),
        "no answer yet",
    );
    let waiting = patient.begin(FETCH, alice.order());
    alice.node.chain().seller_mode = SellerMode::Fair;
    let result = patient.finish(waiting).ok();
    assert_eq!(
        (&result["body"], &result["payment"]["delivered"]),
        (&json!("the goods"), &json!(true))
    );
    assert_eq!((alice.paid_requests(), alice.node.paid_to(SELLER)), (1, PRICE));
}

#[test]
fn a_long_download_is_not_bought_again_under_a_new_key() {
    let (alice, mut client) = buyer();
    alice.node.chain().seller_mode = SellerMode::Keeping;
    let keyed = |key| with(alice.order(), "idempotencyKey", key);
    let first = client.call(FETCH, keyed("a")).ok();
    assert_eq!(last_purchase(&mut client)["state"], "paid, not delivered");
    alice.home.shift_clocks(1_200_000, 1_200_000);

    let lock = format!("purchases/{}.lock", crate::support::text(&first["payment"]["paymentId"]));
    let _still_reading = FileLock::acquire(&alice.home.file(&alice.address, &lock)).unwrap();
    assert_eq!(alice.hasty_client().call(FETCH, keyed("b")).ok()["payment"]["underWay"], true);
    assert_eq!(alice.node.paid_to(SELLER), PRICE);
}

#[test]
fn goods_that_nobody_has_seen_go_to_a_late_call_with_another_key() {
    let (alice, mut client) = buyer();
    let keyed = |key| with(alice.order(), "idempotencyKey", key);
    let _server = alice.begin_slow_purchase(keyed("a"));
    alice.node.chain().seller_mode = SellerMode::Fair;
    alice.await_log("payment.delivered");
    alice.home.shift_clocks(3_600_000, 3_600_000);
    for order in [keyed("b"), keyed("b"), alice.order()] {
        let result = client.call(FETCH, order).ok();
        assert_eq!((&result["body"], &result["duplicate"]), (&json!("the goods"), &json!(true)));
    }
    assert_eq!(alice.node.paid_to(SELLER), PRICE);
    client.call(FETCH, keyed("c")).ok();
    assert_eq!(alice.node.paid_to(SELLER), 2 * PRICE);
}

#[test]
fn a_late_failure_is_reported_before_it_is_tried_again() {
    let (alice, mut client) = buyer();
    let _server = alice.begin_slow_purchase(alice.order());
    alice.node.chain().seller_mode = SellerMode::Unsettled;
    alice.await_log("payment.undelivered");
    alice.node.chain().seller_mode = SellerMode::Fair;
    let payment = client.call(FETCH, alice.order()).ok()["payment"].take();
    assert_eq!(
        (&payment["errorReason"], &payment["delivered"]),
        (&json!("out_of_gas"), &json!(false))
    );
    assert_eq!(client.call(FETCH, alice.order()).ok()["body"], "the goods");
    assert_eq!((alice.paid_requests(), alice.authorizations().len()), (2, 1));
}

#[test]
fn a_seller_that_never_answers_gives_a_result_and_the_same_payment_goes_again() {
    let (alice, mut client) = buyer();
    alice.node.chain().seller_mode = SellerMode::Slow;
    let mut hasty = alice.home.mcp().env("SOVR_TEST_SELLER_MS", "200").start();
    let payment = hasty.call(FETCH, alice.order()).ok()["payment"].take();
    assert_eq!(payment["state"], "authorized, not delivered");
    assert_mentions(&payment["note"], "no answer");
    alice.node.chain().seller_mode = SellerMode::Failing;
    assert_eq!(client.call(FETCH, alice.order()).ok()["status"], 500);
    assert_eq!(alice.authorizations().len(), 1);
}

#[test]
fn a_call_that_is_cancelled_before_it_signs_buys_nothing() {
    let (alice, mut client) = buyer();
    let wallet = FileLock::acquire(&alice.home.file(&alice.address, "usdc.lock")).unwrap();
    let call = client.begin(FETCH, alice.order());
    eventually("it has asked the price", || !alice.node.chain().visits.is_empty());
    client.cancel(call);
    drop(wallet);
    alice.await_log("payment.refused");
    assert_eq!((alice.authorizations().len(), alice.spent(&mut client)), (0, 0));
}

#[test]
fn a_delivery_outlives_its_call_a_lock_the_end_of_input_and_sigterm() {
    let (alice, mut client) = buyer();
    alice.node.chain().seller_mode = SellerMode::Slow;
    let mut leaving = alice.client();
    let call = leaving.begin(FETCH, alice.order());
    eventually("the seller has the payment", || alice.paid_requests() == 1);
    leaving.cancel(call);
    leaving.call("sovr_identity_lock", json!({})).ok();
    leaving.close_input();
    eventually("it waits", || leaving.log().contains("Waiting for a purchase"));
    leaving.terminate();
    alice.node.chain().seller_mode = SellerMode::Fair;
    assert_eq!(leaving.close().code, Some(0));

    assert_eq!(last_purchase(&mut client)["delivered"], true);
    assert_eq!(client.call(FETCH, alice.order()).ok()["body"], "the goods");
    assert_eq!(alice.paid_requests(), 1);
}

#[test]
fn a_delivery_outlives_sigint() {
    let (alice, mut client) = buyer();
    let leaving = alice.begin_slow_purchase(alice.order());
    leaving.signal("INT");
    eventually("it waits", || leaving.log().contains("Waiting for a purchase"));
    alice.node.chain().seller_mode = SellerMode::Fair;
    assert_eq!(leaving.close().code, Some(0));

    assert_eq!(client.call(FETCH, alice.order()).ok()["body"], "the goods");
    assert_eq!(alice.paid_requests(), 1);
}

#[test]
fn with_a_holder_a_delivery_outlives_a_client_that_is_killed() {
    let (alice, _) = buyer();
    alice.home.ok(&["unlock"]);
    alice.node.chain().seller_mode = SellerMode::Slow;
    let mut killed = alice.client();
    let call = killed.begin(FETCH, alice.order());
    eventually("the seller has the payment", || alice.paid_requests() == 1);
    killed.signal("KILL");
    assert!(killed.try_finish(call).is_none());
    alice.node.chain().seller_mode = SellerMode::Fair;
    alice.await_log("payment.delivered");

    assert_eq!(alice.client().call(FETCH, alice.order()).ok()["body"], "the goods");
    assert_eq!(alice.paid_requests(), 1);
}

#[test]
fn what_was_delivered_survives_a_power_cut() {
    let (mut alice, _) = buyer();
    alice.home.set_env("SOVR_TEST_POWER_CUTS", "1");
    assert_eq!(alice.client().call(FETCH, alice.order()).ok()["payment"]["delivered"], true);
    alice.home.cut_power(|_| 0);
    assert_eq!(alice.client().call(FETCH, alice.order()).ok()["body"], "the goods");
    assert_eq!(alice.paid_requests(), 1);
}
