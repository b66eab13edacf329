//! One intent is one payment, through crashes, failed writes, lost replies and retries.

use serde_json::{Value, json};
use sovr_testkit::Client;
use sovr_testkit::esplora::Fault;

use crate::world::{PAYEE, POLICY, SEND, SMALL, World, budget, eventually, payment, text, with};

/// Every step from the draft to the last write, in order.
const STEPS: [&str; 9] = [
    "send.drafted",
    "audit.payment.authorized",
    "ledger.reserved",
    "send.reserved",
    "ledger.signed",
    "send.stored",
    "send.broadcast",
    "audit.payment.submitted",
    "ledger.submitted",
];
/// From this step on, the signed bytes are on disk.
const FIRST_STORED: usize = 5;

fn keyed(key: &str) -> Value {
    with(payment(SMALL), "idempotencyKey", key)
}

fn faulty(world: &World, fault: &str) -> Client {
    world.home.mcp().env("SOVR_TEST_FAULT", fault).start()
}

#[test]
fn a_kill_at_any_step_then_a_retry_pays_once() {
    for (index, step) in STEPS.iter().enumerate() {
        let world = World::new(POLICY);
        let mut doomed = faulty(&world, &format!("crash:{step}"));
        let call = doomed.begin(SEND, keyed("rent"));
        assert!(doomed.try_finish(call).is_none(), "{step} was never reached");

        let mut client = world.client();
        let stored = index >= FIRST_STORED;
        assert_eq!(budget(&mut client)["spent"], if stored { SMALL } else { "0" }, "{step}");
        if stored {
            eventually("recovery sends the stored bytes", || world.payments() == 1);
        }
        assert_eq!(client.call(SEND, keyed("rent")).ok()["duplicate"], stored, "{step}");
        assert_eq!(world.node.paid_to(PAYEE), 10_000, "{step}");
        assert_eq!(budget(&mut client)["spent"], SMALL, "{step}");
        world.home.ok(&["audit", "verify"]);
    }
}

#[test]
fn a_failed_write_is_an_error_only_while_nothing_has_been_signed() {
    for (index, step) in STEPS.iter().enumerate() {
        let world = World::new(POLICY);
        let outcome = faulty(&world, &format!("fail:{step}")).call(SEND, keyed("rent"));
        if index >= FIRST_STORED {
            assert_eq!(outcome.ok()["state"], "unknown", "{step}");
        } else {
            outcome.refused("UNAVAILABLE");
            assert_eq!(world.payments(), 0, "{step}");
        }
        assert_eq!(world.client().call(SEND, keyed("rent")).ok()["state"], "submitted", "{step}");
        assert_eq!(world.node.paid_to(PAYEE), 10_000, "{step}");
    }
}

#[test]
fn a_lost_or_false_reply_never_leads_to_a_second_payment() {
    for fault in [Fault::DropBroadcastReply, Fault::RejectButKeep, Fault::RejectBroadcast] {
        let world = World::new(POLICY);
        let mut client = world.client();
        world.node.inject(fault);
        let first = client.call(SEND, keyed("first")).ok();
        assert_eq!(first["state"], "unknown", "{fault:?}");
        assert_eq!(budget(&mut client)["spent"], SMALL);

        let mut retry = |arguments| {
            let again = client.call(SEND, arguments).ok();
            assert_eq!((&again["txid"], &again["duplicate"]), (&first["txid"], &json!(true)));
            again
        };
        retry(keyed("a key the model made up"));
        retry(payment(SMALL));
        world.node.heal();
        retry(keyed("first"));
        world.node.mine();
        assert_eq!(retry(keyed("a key the model made up"))["state"], "confirmed", "{fault:?}");
        assert_eq!(world.node.paid_to(PAYEE), 10_000, "{fault:?}");
    }
}

#[test]
fn one_key_pays_once_in_parallel_and_across_restarts() {
    let world = World::new(POLICY);
    let mut clients = [world.client(), world.client()];
    let calls: Vec<_> = (0..10).map(|n| clients[n % 2].begin(SEND, keyed("rent"))).collect();
    let mut results: Vec<_> =
        calls.into_iter().enumerate().map(|(n, call)| clients[n % 2].finish(call).ok()).collect();
    drop(clients);
    world.node.mine();
    world.home.shift_clocks(23 * 3_600_000, 23 * 3_600_000);
    results.push(world.client().call(SEND, keyed("rent")).ok());

    assert!(results.iter().all(|result| result["txid"] == results[0]["txid"]));
    assert_eq!(results.iter().filter(|result| result["duplicate"] == false).count(), 1);
    assert_eq!(world.payments(), 1);
    world
        .client()
        .call(SEND, with(keyed("rent"), "amount", "0.0002"))
        .refused("IDEMPOTENCY_CONFLICT");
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
fn a_cancelled_call_still_finishes_its_payment() {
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
