//! On chains where a waiting payment can be replaced.

use serde_json::{Value, json};
use sovr_core::MINUTE_MS;

use crate::support::chains::{Payer, StandIn};
use crate::support::{SEND, assert_mentions, eventually, request_approval, text, with};

pub fn a_payment_that_fees_overtake_is_replaced_and_counts_once<N: StandIn>() {
    for is_evicted in [true, false] {
        let alice = Payer::<N>::new();
        let first = alice.client().call(SEND, alice.keyed("rent")).ok();
        alice.node.set_fees(3);
        if is_evicted {
            alice.node.evict();
        } else {
            alice.home.shift_clocks(60 * MINUTE_MS, 60 * MINUTE_MS);
        }
        let mut client = alice.busy_client();
        eventually("it is replaced", || {
            alice.node.payments().iter().any(|it| first["txid"] != *it)
        });
        alice.node.finalise();
        eventually("it is final", || alice.ledger().contains("\"step\":\"confirmed\""));

        let paid = client.call(SEND, alice.keyed("rent")).ok();
        assert_eq!(
            (&paid["state"], &paid["paymentId"]),
            (&json!("confirmed"), &first["paymentId"])
        );
        assert_eq!(
            (alice.node.mined(), &paid["otherTxids"]),
            (vec![txid(&paid)], &json!([first["txid"]]))
        );
        assert_eq!((alice.node.paid_to(N::PAYEE), alice.spent(&mut client)), (N::SMALL, N::SMALL));
        let status = client.call("sovr_policy_status", json!({})).ok();
        assert_eq!(status["spending"][N::CHAIN.name]["feesSpent"], paid["fee"]);
    }
}

pub fn a_later_payment_clears_the_way_or_is_refused_with_the_cause<N: StandIn>() {
    let alice = Payer::<N>::new();
    alice.set_caps(&[("fee_max", N::FEE)]);
    let mut client = alice.client();
    let first = client.call(SEND, alice.keyed("first")).ok();
    alice.node.set_fees(3);
    alice.node.evict();

    let refusal = client.call(SEND, alice.payment(2 * N::SMALL));
    assert_eq!(refusal.body["stuckPaymentId"], first["paymentId"], "{refusal:?}");
    assert_mentions(&refusal.body["message"], "fee_max");

    alice.set_caps(&[]);
    assert_eq!(client.call(SEND, alice.payment(2 * N::SMALL)).ok()["state"], "submitted");
    alice.node.confirm();
    assert_eq!((alice.node.mined().len(), alice.node.paid_to(N::PAYEE)), (2, 3 * N::SMALL));
}

pub fn no_fee_is_raised_past_a_cap_or_an_approval_but_by_the_owner<N: StandIn>() {
    for (cap, named) in [
        (("fee_max", N::FEE), "fee_max"),
        (("daily_fee_max", N::FEE), "daily_fee_max"),
        (("require_human_above", N::SMALL), "approval"),
    ] {
        let alice = Payer::<N>::new();
        alice.set_caps(&[cap]);
        let (mut client, mut call) = (alice.client(), alice.keyed("rent"));
        if named == "approval" {
            let id = request_approval(&mut client, call.clone());
            alice.home.ok(&["approve", &id]);
            call = with(call, "approvalId", id);
        }
        let first = client.call(SEND, call.clone()).ok();
        alice.node.set_fees(9);
        alice.node.evict();

        let stuck = client.call(SEND, call.clone()).ok();
        assert_eq!((&stuck["state"], &stuck["txid"]), (&json!("stuck"), &first["txid"]), "{stuck}");
        assert_mentions(&stuck["note"], named);
        let invented_key = client.call(SEND, alice.keyed("another")).ok();
        assert_eq!(invented_key["paymentId"], first["paymentId"]);

        let bump = ["payment", "bump", text(&first["paymentId"])];
        assert_mentions(&alice.home.run(&bump).stderr, "--yes");
        assert_eq!(alice.node.payments().len(), 0);
        let bumped = alice.home.json(&[&bump[..], &["--yes"]].concat());
        alice.node.finalise();
        assert_eq!(alice.node.mined(), [txid(&bumped)]);
        assert_eq!(client.call(SEND, call).ok()["state"], "confirmed");
    }
}

pub fn a_freeze_stops_every_new_version_but_a_cancellation<N: StandIn>() {
    let alice = Payer::<N>::new();
    let mut client = alice.busy_client();
    let first = client.call(SEND, alice.keyed("rent")).ok();
    alice.home.ok(&["freeze"]);
    alice.node.set_fees(3);
    alice.node.evict();

    assert_mentions(&alice.listed(&first)["note"], "frozen");
    let bump = alice.home.run(&["payment", "bump", &txid(&first), "--yes"]);
    assert_mentions(&bump.stderr, "frozen");
    assert!(!alice.ledger().contains("replaced") && alice.node.payments().is_empty());
    assert_eq!(
        alice.home.json(&["payment", "cancel", &txid(&first), "--yes"])["state"],
        "cancelling"
    );
    alice.node.finalise();
    assert_eq!(
        (&alice.listed(&first)["state"], alice.node.paid_to(N::PAYEE)),
        (&json!("cancelled"), 0)
    );
}

pub fn an_old_version_that_is_mined_after_a_kill_is_the_payment<N: StandIn>() {
    for cancels in [false, true] {
        let alice = Payer::<N>::new();
        let first = alice.client().call(SEND, alice.keyed("rent")).ok();
        let (mut command, verb) =
            (alice.home.command("sovr"), if cancels { "cancel" } else { "bump" });
        command
            .args(["payment", verb, &txid(&first), "--yes"])
            .env("SOVR_TEST_FAULT", "crash:send.stored");
        assert_eq!(sovr_testkit::Ran::of(&mut command, "").code, None);
        alice.node.finalise();

        let mut client = alice.client();
        let paid = client.call(SEND, alice.keyed("rent")).ok();
        assert_eq!(paid["otherTxids"].as_array().map(Vec::len), Some(1));
        assert_eq!(
            (&paid["state"], &paid["txid"], &paid["fee"]),
            (&json!("confirmed"), &first["txid"], &first["fee"])
        );
        assert_eq!((alice.node.paid_to(N::PAYEE), alice.spent(&mut client)), (N::SMALL, N::SMALL));
    }
}

fn txid(receipt: &Value) -> String {
    text(&receipt["txid"]).to_owned()
}
