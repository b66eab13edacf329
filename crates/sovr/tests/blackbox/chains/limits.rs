//! Caps hold at their edges and across processes, and bad input reaches no node.

use crate::support::chains::{Payer, StandIn};
use crate::support::{SEND, assert_mentions, text, with};

pub fn fifty_parallel_sends_from_two_processes_stop_at_the_cap<N: StandIn>() {
    let alice = Payer::<N>::new();
    alice.set_caps(&[("per_tx_max", N::SMALL), ("daily_max", 3 * N::SMALL)]);
    alice.node.keep_pace();
    let mut clients = [alice.client(), alice.client()];
    let send = |n: usize| alice.keyed(&n.to_string());
    let calls: Vec<_> = (0..50).map(|n| clients[n % 2].begin(SEND, send(n))).collect();
    let outcomes = calls.into_iter().enumerate().map(|(n, call)| clients[n % 2].finish(call));
    let denied = outcomes.filter(|outcome| outcome.body["code"] == "POLICY_DENIED").count();
    assert_eq!((alice.node.payments().len(), denied), (3, 47));
    assert_eq!(alice.node.paid_to(N::PAYEE), 3 * N::SMALL);
    alice.home.ok(&["audit", "verify"]);
}

pub fn each_cap_holds_to_one_base_unit<N: StandIn>() {
    let (alice, cap) = (Payer::<N>::new(), 2 * N::SMALL);
    let rest = N::SMALL;
    alice.set_caps(&[("per_tx_max", cap), ("daily_max", (cap - 1) + cap + rest)]);
    alice.node.keep_pace();
    let mut client = alice.client();
    let mut send = |amount| client.call(SEND, alice.payment(amount));
    let ticker = N::CHAIN.unit.ticker;

    let over = send(cap + 1).refused("POLICY_DENIED");
    assert_mentions(&over["message"], &format!("{} {ticker}", alice.decimal(cap)));
    assert_mentions(&over["hint"], "--raise-cap");
    send(cap - 1).ok();
    send(cap).ok();

    let over = send(rest + 1).refused("POLICY_DENIED");
    assert_mentions(&over["message"], &format!("leaves {} {ticker}", alice.decimal(rest)));
    send(rest).ok();
    assert_eq!(alice.node.paid_to(N::PAYEE), (cap - 1) + cap + rest);
    assert_eq!(alice.spent(&mut client), (cap - 1) + cap + rest);
}

pub fn each_fee_cap_holds_to_one_base_unit<N: StandIn>() {
    let alice = Payer::<N>::new();
    let mut client = alice.client();
    let mut keys = 0..;
    let mut send_under = |caps: &[(&str, u64)]| {
        alice.set_caps(caps);
        alice.node.confirm();
        client.call(SEND, alice.keyed(&keys.next().unwrap().to_string()))
    };
    let fee: u64 = text(&send_under(&[]).ok()["feeBase"]).parse().unwrap();

    assert_mentions(&send_under(&[("fee_max", fee - 1)]).refused("POLICY_DENIED"), "fee_max");
    send_under(&[("fee_max", fee)]).ok();
    send_under(&[("fee_max", fee + 1)]).ok();

    let over = send_under(&[("daily_fee_max", 4 * fee - 1)]).refused("POLICY_DENIED");
    assert_mentions(&over, "daily_fee_max");
    send_under(&[("daily_fee_max", 4 * fee)]).ok();
    send_under(&[("daily_fee_max", 5 * fee + 1)]).ok();
    assert_eq!(alice.node.payments().len(), 5);
}

pub fn bad_input_is_named_and_logged_before_any_request<N: StandIn>() {
    let alice = Payer::<N>::new();
    let (mut client, before) = (alice.client(), alice.node.requests());
    let mut refuse = |name, value: &str| {
        client.call(SEND, with(alice.payment(N::SMALL), name, value)).refused("INVALID_INPUT")
    };
    let too_fine = format!("{}1", alice.decimal(1));
    let amounts = ["-1", "0", "1e-7", "NaN", &too_fine, "0,001", "99999999999999999999"];
    for amount in amounts {
        assert_mentions(&refuse("amount", amount), amount);
    }
    // Both letters are in every chain's alphabet, so only the checksum is wrong.
    let (body, last) = N::PAYEE.split_at(N::PAYEE.len() - 1);
    refuse("to", &format!("{body}{}", if last == "a" { 'c' } else { 'a' }));
    refuse("to", N::FOREIGN_PAYEE);
    refuse("memo", &"é".repeat(129));

    assert_eq!(alice.node.requests(), before);
    let log = std::fs::read_to_string(alice.home.file(&alice.address, "audit.jsonl")).unwrap();
    assert_eq!(log.matches("\"payment.refused\"").count(), amounts.len() + 3);
}
