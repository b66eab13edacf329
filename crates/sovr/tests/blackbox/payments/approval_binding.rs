//! An approval permits one exact payment, once, and never stands in for the other checks.

use serde_json::json;
use sovr_testkit::{Client, Form, LEGACY, MODERN, Route};

use crate::support::{
    LARGE, OTHER_PAYEE, PAYEE, POLICY, SEND, World, approved_payment, payment, request_approval,
    text, with,
};

const MINUTE_MS: i64 = 60_000;

#[test]
fn a_cap_lowered_while_the_form_is_open_holds() {
    yes_comes_too_late("POLICY_DENIED", |world, _| {
        world.home.write_policy(&world.address, &POLICY.replace("0.001", "0.00055"));
    });
}

#[test]
fn a_budget_spent_while_the_form_is_open_holds() {
    yes_comes_too_late("POLICY_DENIED", |world, _| {
        let mut other = world.client();
        for amount in ["0.00049", "0.00048", "0.00047"] {
            other.call(SEND, with(payment(amount), "to", OTHER_PAYEE)).ok();
        }
    });
}

#[test]
fn a_denial_from_the_terminal_beats_the_open_form() {
    yes_comes_too_late("APPROVAL_DECLINED", |world, client| {
        world.home.ok(&["deny", &request_approval(client, payment(LARGE))]);
    });
}

#[test]
fn a_freeze_voids_the_open_form() {
    yes_comes_too_late("FROZEN", |world, _| drop(world.home.ok(&["freeze", "alice"])));
    yes_comes_too_late("APPROVAL_INVALID", |world, client| {
        world.home.ok(&["freeze", "alice"]);
        world.home.ok(&["unfreeze", "alice"]);
        client.call("sovr_identity_unlock", json!({})).ok();
    });
}

#[test]
fn a_form_does_not_outlive_its_identitys_session() {
    yes_comes_too_late("LOCKED", |_, client| {
        client.call("sovr_identity_lock", json!({})).ok();
    });
    yes_comes_too_late("APPROVAL_INVALID", |world, client| {
        world.home.write_policy(&world.home.init("bob"), POLICY);
        client.call("sovr_identity_unlock", json!({ "address": "bob" })).ok();
        let addresses = client.call("sovr_wallet_addresses", json!({})).ok();
        world.node.fund(text(&addresses["btc"]["address"]), 1_000_000);
    });
}

#[test]
fn a_form_expires() {
    yes_comes_too_late("APPROVAL_INVALID", |world, _| {
        world.home.shift_clocks(16 * MINUTE_MS, 16 * MINUTE_MS)
    });
}

#[test]
fn a_fee_far_above_the_one_shown_is_not_paid() {
    yes_comes_too_late("APPROVAL_INVALID", |world, _| world.node.set_fee_rate(60.0));
}

#[test]
fn turning_forms_off_voids_the_open_one() {
    yes_comes_too_late("APPROVAL_DECLINED", |world, _| {
        let policy = format!("{POLICY}approval: {{ prompt: false }}\n");
        world.home.write_policy(&world.address, &policy);
    });
}

#[test]
fn an_approval_fits_no_other_payment() {
    let changes = [("to", OTHER_PAYEE), ("amount", "0.00060001"), ("memo", "another")];
    let world = World::new(POLICY);
    let mut client = world.client_with_forms(MODERN);
    let form = client.ask(SEND, payment(LARGE));
    let id = request_approval(&mut client, payment(LARGE));
    for (name, value) in changes {
        let mut altered = form.clone();
        let Route::Retry { params, .. } = &mut altered.route else { panic!("not a retry") };
        params["arguments"][name] = value.into();
        client.answer(&altered, Form::accept(true)).refused("APPROVAL_INVALID");
        client.call(SEND, with(approved_payment(&id), name, value)).refused("APPROVAL_INVALID");
    }
    assert!(client.call(SEND, approved_payment("../keystore")).is_error);
    assert_eq!(world.payments(), 0);
    client.call(SEND, approved_payment(&id)).ok();
}

#[test]
fn twenty_parallel_uses_of_one_approval_make_one_payment() {
    let world = World::new(POLICY);
    let mut clients = [world.client(), world.client()];
    let id = request_approval(&mut clients[0], payment(LARGE));
    world.home.ok(&["approve", &id]);

    // Fresh keys, so that only the approval's single use can stop a second payment.
    let calls = (0..20).map(|n| {
        let arguments = with(approved_payment(&id), "idempotencyKey", format!("try-{n}"));
        (n % 2, clients[n % 2].begin(SEND, arguments))
    });
    let calls: Vec<_> = calls.collect();
    let receipts: Vec<_> =
        calls.into_iter().map(|(at, call)| clients[at].finish(call).ok()).collect();
    assert_eq!(receipts.iter().filter(|receipt| receipt["duplicate"] == false).count(), 1);
    assert!(receipts.iter().all(|receipt| receipt["txid"] == receipts[0]["txid"]));
    assert_eq!(world.payments(), 1);
}

/// By both form routes: opens a form, lets something change, says yes, and expects no payment.
#[track_caller]
fn yes_comes_too_late(code: &str, change: impl Fn(&World, &mut Client)) {
    for revision in [LEGACY, MODERN] {
        let world = World::new(POLICY);
        let mut client = world.client_with_forms(revision);
        let form = client.ask(SEND, payment(LARGE));
        change(&world, &mut client);
        client.answer(&form, Form::accept(true)).refused(code);
        assert_eq!(world.node.paid_to(PAYEE), 0);
    }
}
