//! Like payments, forgetful nodes and cancelled calls. Crashes and lost replies are in `chains`.

use serde_json::{Value, json};
use sovr_testkit::esplora::Fault;
use sovr_testkit::{Client, MODERN};

use crate::support::{PAYEE, POLICY, SEND, SMALL, World, eventually, payment, text, with};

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

#[test]
fn a_signature_whose_writer_died_before_the_sync_survives_a_power_cut_once_it_is_sent() {
    let mut world = World::new(POLICY);
    world.home.set_env("SOVR_TEST_POWER_CUTS", "1");
    let (before, ledger) =
        (world.home.files(), world.home.file(&world.address, "spend-ledger.jsonl"));
    let is_signed = || std::fs::read_to_string(&ledger).unwrap().contains("\"step\":\"signed\"");
    for write in (0..100).take_while(|_| !is_signed()) {
        world.home.restore(&before);
        let launch = world.home.mcp().env("SOVR_TEST_DISK", format!("kill-after:{write}"));
        let mut doomed = launch.revision(MODERN).spawn();
        let call = doomed.begin(SEND, keyed("rent"));
        assert!(doomed.try_finish(call).is_none());
    }

    // Without a reply, the next server writes no line of its own.
    world.node.inject(Fault::DropBroadcastReply);
    let server = world.client();
    eventually("it is sent", || world.payments() == 1);
    drop(server);
    world.home.cut_power(|_| 0);
    world.node.heal();
    world.node.mine();
    assert_eq!(world.client().call(SEND, keyed("rent")).ok()["duplicate"], true);
    assert_eq!(world.payments(), 1);
}
