//! The owner takes money out, and ends the agent's payments.

use serde_json::json;
use sovr_core::MINUTE_MS;
use sovr_testkit::MockEsplora;

use crate::support::chains::monero::WalletRpcs;
use crate::support::chains::{Payer, StandIn, Trouble};
use crate::support::owner::{guarded, owner};
use crate::support::terminal::Terminal;
use crate::support::{PAYEE, POLICY, SEND, assert_mentions, empty_home, text};

fn send<'a, N: StandIn>(amount: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&["send", "--chain", N::CHAIN.name, "--to", N::PAYEE, "--amount", amount], more].concat()
}

pub fn the_owner_pays_outside_the_caps_and_through_a_freeze<N: StandIn>() {
    let alice = Payer::<N>::new();
    alice.home.ok(&["freeze"]);
    let amount = alice.decimal(200 * N::SMALL);
    assert_mentions(&alice.home.run(&send::<N>(&amount, &[])).stderr, "--yes");
    assert_eq!(alice.node.payments().len(), 0);

    let pay = || alice.home.json(&send::<N>(&amount, &["--yes"]));
    let (first, again) = (pay(), pay());
    assert_eq!((&first["state"], &first["duplicate"]), (&json!("submitted"), &json!(false)));
    assert_eq!((&again["txid"], &again["duplicate"]), (&first["txid"], &json!(true)));
    alice.node.finalise();
    alice.home.shift_clocks(10 * MINUTE_MS, 10 * MINUTE_MS);
    assert_eq!(pay()["duplicate"], false);
    assert_eq!(alice.node.paid_to(N::PAYEE), 400 * N::SMALL);

    assert_eq!(alice.listed(&first)["by"], "owner");
    assert_mentions(&alice.home.ok(&["statement"]), text(&first["txid"]));
    assert_mentions(&alice.home.ok(&["--json", "audit"]), text(&first["paymentId"]));
    alice.node.finalise();
    alice.home.ok(&["unfreeze"]);
    let mut client = alice.client();
    assert_eq!(alice.spent(&mut client), 0);
    assert_eq!(client.call(SEND, alice.payment(N::SMALL)).ok()["duplicate"], false);
}

pub fn the_owner_empties_the_wallet_once<N: StandIn>() {
    let alice = Payer::<N>::new();
    // Nor does a policy that cannot be read lock money in.
    alice.home.write_policy(&alice.address, "spending: [");
    let sweep = || alice.home.json(&send::<N>("ALL", &["--yes"]));
    let (first, again) = (sweep(), sweep());
    assert_eq!((&again["txid"], &again["duplicate"]), (&first["txid"], &json!(true)));
    alice.node.finalise();

    let paid = alice.node.paid_to(N::PAYEE);
    assert_eq!(first["amountBase"], paid.to_string());
    let is_paid_in_kind = N::CHAIN.unit == N::CHAIN.fee_unit;
    let fee = if is_paid_in_kind { text(&first["feeBase"]).parse().unwrap() } else { 0 };
    assert_eq!(paid + fee, 1000 * N::SMALL);
    alice.set_caps(&[]);
    let balance = alice.client().call("sovr_wallet_balance", json!({ "chain": N::CHAIN })).ok();
    assert_eq!(
        (&balance["confirmedBase"], &balance["unconfirmedBase"]),
        (&json!("0"), &json!("0"))
    );
}

pub fn the_owner_ends_a_refused_payment_and_the_wallet_goes_on<N: StandIn>() {
    let alice = Payer::<N>::new();
    let mut client = alice.client();
    alice.node.cause(Trouble::Rejected);
    let first = client.call(SEND, alice.payment(2 * N::SMALL)).ok();
    alice.set_caps(&[("per_tx_max", N::SMALL)]);
    alice.node.heal();

    let cancel = ["payment", "cancel", text(&first["paymentId"]), "--yes"];
    assert_eq!(alice.home.json(&cancel)["state"], "cancelling");
    alice.node.confirm();
    assert_eq!(alice.listed(&first)["state"], "cancelling");
    alice.node.finalise();
    assert_eq!(alice.listed(&first)["state"], "cancelled");
    assert_mentions(&alice.home.run(&cancel).stderr, "cancelled already");

    assert_eq!(client.call(SEND, alice.payment(N::SMALL)).ok()["state"], "submitted");
    assert_eq!(alice.node.paid_to(N::PAYEE), N::SMALL);
}

#[test]
fn a_payment_that_outruns_its_cancellation_is_not_made_again() {
    let alice = Payer::<MockEsplora>::new();
    let (withdrawal, mut client) = (send::<MockEsplora>("0.01", &["--yes"]), alice.client());
    let cancel = |payment: &serde_json::Value| {
        alice.home.ok(&["payment", "cancel", text(&payment["paymentId"]), "--yes"])
    };
    let first = alice.home.json(&withdrawal);
    cancel(&first);
    assert_eq!(alice.home.json(&withdrawal)["duplicate"], true);
    alice.node.mine_old(text(&first["txid"]));
    let again = alice.home.json(&withdrawal);
    assert_eq!((&again["duplicate"], &again["state"]), (&json!(true), &json!("confirmed")));

    cancel(&client.call(SEND, alice.keyed("first")).ok());
    assert_eq!(client.call(SEND, alice.keyed("invented")).ok()["state"], "cancelling");
}

#[test]
fn without_an_owner_key_no_bump_of_real_money_passes_the_fee_cap() {
    let alice = Payer::<WalletRpcs>::new();
    let mut client = alice.client();
    alice.node.cause(Trouble::Rejected);
    let first = client.call(SEND, alice.keyed("rent")).ok();
    alice.set_caps(&[("fee_max", 1)]);
    alice.node.heal();
    let ran = alice.home.run(&["payment", "cancel", text(&first["paymentId"]), "--yes"]);
    assert_mentions(&ran.stderr, "over fee_max");
}

#[test]
fn at_a_terminal_the_owner_sees_the_fee_and_is_asked() {
    let alice = Payer::<MockEsplora>::new();
    for (answer, code, payments) in [("", 1, 0), ("y", 0, 1)] {
        let mut terminal = Terminal::run(&alice.home, &send::<MockEsplora>("0.01", &[]));
        terminal.answer("[y/N]", answer);
        let shown = terminal.finish(code);
        assert_mentions(&shown, &format!("0.01 BTC to {PAYEE} on btc regtest"));
        assert_mentions(&shown, "for a fee of 0.00000");
        assert_eq!(alice.node.payments().len(), payments);
    }
}

#[test]
fn moving_money_takes_the_owner_key_where_there_is_one() {
    let world = guarded(POLICY);
    let withdrawal = send::<MockEsplora>("0.01", &["--yes"]);
    assert_mentions(&world.home.run(&withdrawal).stderr, "passphrase");
    assert_eq!(world.payments(), 0);
    owner(&world.home, &withdrawal);

    let txid = world.node.accepted()[0].compute_txid().to_string();
    for command in [&["bump"][..], &["cancel"], &["close", "--unpaid"]] {
        let ran = world.home.run(&[&["payment"], command, &[&txid, "--yes"]].concat());
        assert_mentions(&ran.stderr, "passphrase");
    }
    assert_eq!(world.node.accepted()[0].compute_txid().to_string(), txid);
}

#[test]
fn real_money_leaves_no_home_that_lacks_an_owner_key() {
    let mut home = empty_home();
    home.set_env("SOVR_BTC_NETWORK", "mainnet");
    home.init("alice");
    let to = <MockEsplora as StandIn>::FOREIGN_PAYEE;
    let ran = home.run(&["send", "--chain", "btc", "--to", to, "--amount", "all", "--yes"]);
    assert_mentions(&ran.stderr, "sovr owner init");
    assert_eq!((ran.code, home.dead_end_visits()), (Some(1), 0));
}
