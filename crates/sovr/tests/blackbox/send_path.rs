//! Like payments, forgetful nodes and cancelled calls. Crashes and lost replies are in `chains`.

use serde_json::{Value, json};
use sovr_testkit::Client;

use crate::world::{PAYEE, POLICY, SEND, SMALL, World, eventually, payment, text, with};

fn keyed(key: &str) -> Value {
    with(payment(SMALL), "idempotencyKey", key)
}

fn faulty(world: &World, fault: &str) -> Client {
    world.home.mcp().env("SOVR_TEST_FAULT", fault).start()
}

#[test]
fn a_like_payment_needs_a_new_key_or_ten_minutes() {
    let world = World::new(POLICY);
    let mut client = world.client();
    let mut is_duplicate = |arguments| client.call(SEND, arguments).ok()["duplicate"] == true;
    assert!(!is_duplicate(payment(SMALL)));
    assert!(is_duplicate(with(payment("0.00010"), "to", PAYEE.to_uppercase())));
    assert!(!is_duplicate(with(payment(SMALL), "memo", "another thing")));
    assert!(!is_duplicate(keyed("on purpose")));
    world.home.shift_clocks(600_000, 600_000);
    assert!(!is_duplicate(payment(SMALL)));
    assert_eq!(world.payments(), 4);
}

#[test]
fn a_payment_that_the_node_forgot_is_sent_again_as_it_was() {
    let world = World::new(POLICY);
    let paid = world.client().call(SEND, payment(SMALL)).ok();
    world.node.clear_mempool();
    let _restarted = world.client();
    eventually("the payment is sent again", || world.payments() == 1);
    assert_eq!(world.node.accepted()[0].compute_txid().to_string(), text(&paid["txid"]));
}

#[test]
fn a_call_that_is_cancelled_after_its_commit_still_finishes_its_payment() {
    let world = World::new(POLICY);
    let paused = world.home.scratch("paused");
    let mut client = faulty(&world, &format!("pause:send.reserved:{}", paused.display()));
    let call = client.begin(SEND, keyed("rent"));
    eventually("the payment is reserved", || paused.exists());
    client.notify("notifications/cancelled", json!({ "requestId": call.0 }));
    client.tools();
    std::fs::remove_file(paused).unwrap();
    assert_eq!(client.call(SEND, keyed("rent")).ok()["duplicate"], true);
    assert_eq!(world.payments(), 1);
}
