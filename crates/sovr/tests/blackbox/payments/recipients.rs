//! How a payee is named: by a payment link, and in the policy's lists.

use serde_json::json;
use sovr_testkit::{MockEsplora, MockEvm, MockLcd};

use crate::support::chains::monero::WalletRpcs;
use crate::support::chains::{Payer, StandIn};
use crate::support::{
    PAYEE, POLICY, SEND, SMALL, STATUS, World, assert_mentions, payment, text, with,
};

#[test]
fn a_bitcoin_link_is_paid_if_the_amounts_agree_and_nothing_unknown_is_required() {
    let world = World::new(&format!("{POLICY}  payees: {{ btc: [{PAYEE}] }}"));
    let mut client = world.client();
    let mut pay = |query: &str| {
        client.call(SEND, with(payment(SMALL), "to", format!("bitcoin:{PAYEE}?{query}")))
    };
    assert_mentions(&pay("amount=0.0002").refused("INVALID_INPUT"), "0.0002 BTC");
    assert_mentions(&pay("amount=0.0001&req-x=1").refused("INVALID_INPUT"), "req-x");
    let paid = pay("amount=0.0001&label=shop.sovr").ok();
    assert_eq!(client.call(SEND, payment(SMALL)).ok()["txid"], paid["txid"]);
    assert_eq!((world.payments(), world.node.paid_to(PAYEE)), (1, 10_000));
}

#[test]
fn the_links_of_our_own_invoices_are_paid() {
    fn check<N: StandIn>() {
        let alice = Payer::<N>::new();
        let mut client = alice.client();
        let bill = json!({ "chain": N::CHAIN, "amount": alice.decimal(N::SMALL) });
        let invoice = client.call("sovr_invoice_create", bill.clone()).ok();
        let link = text(&invoice["uri"]).replace(text(&invoice["address"]), N::PAYEE);
        client.call(SEND, with(bill, "to", link)).ok();
        assert_eq!(alice.node.paid_to(N::PAYEE), N::SMALL);
    }
    check::<MockEsplora>();
    check::<MockEvm>();
    check::<WalletRpcs>();
}

#[test]
fn a_payee_that_can_never_match_is_named_on_every_chain() {
    fn check<N: StandIn>() {
        let alice = Payer::<N>::new();
        let (chain, issuer, good, foreign) = (N::CHAIN, &alice.address, N::PAYEE, N::FOREIGN_PAYEE);
        let list = format!("[alice, '{good}', '{foreign}', '{issuer}', bob.sovr]");
        alice.home.write_policy(issuer, &format!("spending:\n  payees:\n    {chain}: {list}"));
        let mut client = alice.client();
        let checked = alice.home.ok(&["policy", "check"]);
        assert!(!checked.contains("is valid"), "{checked}");
        for report in [
            checked,
            alice.home.run(&["doctor", "--json"]).stdout,
            alice.home.json(&["status"])["identities"][0]["warnings"].to_string(),
            client.call(STATUS, json!({})).ok()["warnings"].to_string(),
            client.call("sovr_policy_status", json!({})).ok()["warnings"].to_string(),
        ] {
            let report = report.replace('\\', "");
            let start = format!("spending.payees.{chain} has \"");
            let named = Vec::from_iter(report.split(&start).skip(1).map(|rest| &rest[..5]));
            assert_eq!(named, ["alice", &foreign[..5], "bob.s"], "{report}");
        }
    }
    check::<MockEsplora>();
    check::<MockLcd>();
    check::<MockEvm>();
    check::<WalletRpcs>();
}
