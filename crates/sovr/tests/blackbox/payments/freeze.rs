//! A freeze or a tightening holds from the moment that it returns.

use std::fs;

use serde_json::json;
use sovr_testkit::esplora::Fault;
use sovr_testkit::{Form, MODERN};

use crate::support::{
    LARGE, POLICY, SEND, SMALL, STATUS, World, approved_payment, assert_mentions, eventually,
    payment, request_approval, text, with,
};

const OVER_THE_CAP: &str = "0.01";

#[test]
fn a_freeze_at_any_step_stops_the_payment_or_lists_it() {
    for (step, signed, sent) in [
        ("send.drafted", false, false),
        ("ledger.signed", true, false),
        ("send.stored", true, false),
        ("send.broadcast", true, true),
    ] {
        let world = World::new(POLICY);
        let paused = world.home.scratch("paused");
        let fault = format!("pause:{step}:{}", paused.display());
        let mut client = world.home.mcp().env("SOVR_TEST_FAULT", fault).start();
        let call = client.begin(SEND, payment(SMALL));
        eventually("the step is reached", || paused.exists());

        let listing = std::thread::scope(|scope| {
            let freezing = scope.spawn(|| world.home.ok(&["freeze", "alice"]));
            let sentinel = world.home.file(&world.address, "FREEZE.json");
            eventually("the sentinel is written", || sentinel.exists());
            fs::remove_file(&paused).unwrap();
            freezing.join().unwrap()
        });
        let outcome = client.finish(call);
        if signed {
            assert_mentions(&listing, text(&outcome.ok()["txid"]));
        } else {
            assert!(outcome.is_error, "{step}");
        }
        assert_eq!(world.payments(), usize::from(sent), "{step}");
    }
}

#[test]
fn an_approval_from_before_a_freeze_is_void_after_it() {
    let world = World::new(POLICY);
    let id = request_approval(&mut world.client(), payment(LARGE));
    world.home.ok(&["approve", &id]);
    world.home.ok(&["freeze", "alice"]);
    world.home.ok(&["unfreeze", "alice"]);
    world.client().call(SEND, approved_payment(&id)).refused("APPROVAL_INVALID");
}

#[test]
fn a_sentinel_that_cannot_be_read_is_a_freeze() {
    let world = World::new(POLICY);
    let sentinel = world.home.file(&world.address, "FREEZE.json");
    let garbled = || fs::write(&sentinel, b"\xff{").unwrap();
    let looping = || std::os::unix::fs::symlink("FREEZE.json", &sentinel).unwrap();
    let dangling = || std::os::unix::fs::symlink("nowhere", &sentinel).unwrap();
    for make in [&garbled as &dyn Fn(), &looping, &dangling] {
        let mut client = world.client();
        assert_eq!(client.call(STATUS, json!({})).ok()["unlocked"], true);
        make();
        client.call(SEND, payment(SMALL)).refused("FROZEN");
        fs::remove_file(&sentinel).unwrap();
        // The keys went with the freeze.
        client.call(SEND, payment(SMALL)).refused("LOCKED");
    }
}

#[test]
fn a_lowered_cap_holds_from_the_next_call_and_stops_a_resend() {
    let world = World::new(POLICY);
    let mut client = world.client();
    world.node.inject(Fault::RejectBroadcast);
    assert_eq!(client.call(SEND, payment("0.0004")).ok()["state"], "unknown");
    world.home.write_policy(&world.address, &POLICY.replace("0.001", "0.0002"));
    world.node.heal();

    client.call(SEND, payment("0.0003")).refused("POLICY_DENIED");
    assert_eq!(client.call(SEND, payment("0.0004")).ok()["state"], "stuck");
    assert_eq!(world.payments(), 0);
    world.home.write_policy(&world.address, POLICY);
    assert_eq!(client.call(SEND, payment("0.0004")).ok()["state"], "submitted");
}

#[test]
fn denials_in_a_row_freeze_across_restarts_and_other_successes() {
    let world = World::new(&format!("{POLICY}autonomy: {{ auto_freeze_denials: 3 }}"));
    let deny = || {
        let mut restarted = world.client();
        restarted.call("sovr_wallet_balance", json!({ "chain": "btc" })).ok();
        restarted.call(SEND, payment(OVER_THE_CAP)).refused("POLICY_DENIED");
    };
    deny();
    deny();
    world.client().call(SEND, payment(SMALL)).ok();

    deny();
    let mut client = world.client_with_forms(MODERN);
    assert_eq!(client.call(SEND, payment(SMALL)).ok()["duplicate"], true);
    world.node.inject(Fault::Down);
    client.call(SEND, with(payment(SMALL), "memo", "again")).refused("UNAVAILABLE");
    world.node.heal();
    let form = client.ask(SEND, payment(LARGE));
    client.answer(&form, Form::accept(false)).refused("APPROVAL_DECLINED");
    deny();

    let status = client.call(STATUS, json!({})).ok();
    assert_eq!((&status["frozen"], &status["unlocked"]), (&json!(true), &json!(false)));
    assert_eq!(world.audited("freeze.auto"), 1);
    world.home.ok(&["unfreeze", "alice"]);
    deny();
    deny();
}

#[test]
fn a_restart_does_not_trade_a_frozen_identity_for_another() {
    let world = World::new(POLICY);
    world.home.init("bob");
    world.home.ok(&["freeze", "bob"]);
    let mut restarted = world.client();
    restarted.call(SEND, payment(SMALL)).refused("FROZEN");
    restarted.call("sovr_identity_unlock", json!({ "address": world.address })).refused("FROZEN");
    world.home.mcp().env("SOVR_IDENTITY", "alice").start().call(SEND, payment(SMALL)).ok();
}
