//! A USDC payment's state rests on what the chain proves, whatever the node has forgotten.

use serde_json::{Value, json};
use sovr_testkit::evm::Fault;
use sovr_testkit::{Client, MockEvm};

use super::{Alice, Seller, back_up, pay};
use crate::support::chains::StandIn;
use crate::support::{SEND, assert_mentions, text, with};

fn state(payment: &Value) -> &str {
    text(&payment["state"])
}

fn send(client: &mut Client, alice: &Alice, key: &str) -> Value {
    client.call(SEND, alice.keyed(key)).ok()
}

#[test]
fn a_payment_without_a_receipt_is_found_in_its_block_or_the_logs_and_never_paid_again() {
    // Whether the node has old states, and whether it has the block's content.
    for (kept_states, is_pruned) in [(u64::MAX, false), (10, false), (u64::MAX, true), (10, true)] {
        let alice = Alice::new();
        let mut bob = Seller::on(&alice.node);
        let invoice = bob.bill("2");
        let first = pay(&mut alice.client(), &invoice);
        alice.node.finalise();
        alice.node.chain().limits.unindexed = u64::MAX;
        alice.node.chain().limits.kept_states = kept_states;
        if is_pruned {
            alice.node.prune();
        }
        let again = pay(&mut alice.client(), &invoice);
        assert_eq!((&again["duplicate"], &again["txid"]), (&json!(true), &first["txid"]));
        assert!(
            if is_pruned { state(&again) != "failed" } else { state(&again) == "confirmed" },
            "{again}"
        );
        assert_eq!(alice.node.paid_to(&bob.address), 2_000_000);
    }
}

#[test]
fn a_revert_fails_a_payment_once_it_is_final_and_only_then_is_its_invoice_paid_again() {
    let alice = Alice::new();
    let (mut buyer, mut bob) = (alice.client(), Seller::on(&alice.node));
    let invoice = bob.bill("2");
    let first = pay(&mut buyer, &invoice);
    alice.node.chain().fault = Some(Fault::Revert);
    alice.node.confirm();
    alice.node.heal();
    assert_eq!(pay(&mut buyer, &invoice)["txid"], first["txid"]);
    alice.node.finalise();
    pay(&mut buyer, &invoice);
    assert_ne!(pay(&mut buyer, &invoice)["txid"], first["txid"]);
    alice.node.confirm();
    assert_eq!(
        (bob.state(&invoice).as_str(), alice.node.paid_to(&bob.address)),
        ("settled", 2_000_000)
    );
}

#[test]
fn the_transaction_that_took_its_nonce_decides_a_payment_from_an_older_archive() {
    for (amount, expected) in [(MockEvm::SMALL, "confirmed"), (2 * MockEvm::SMALL, "failed")] {
        let mut alice = Alice::new();
        let unpaid = alice.home.files();
        send(&mut alice.client(), &alice, "lost");
        let restore = back_up(&mut alice.home);

        // A version, or another payment, of which the archive knows nothing.
        alice.node.evict();
        alice.node.set_fees(3);
        alice.home.restore(&unpaid);
        let rival = alice.client().call(SEND, alice.payment(amount)).ok();
        alice.node.finalise();

        restore(&alice.home);
        let payment = send(&mut alice.client(), &alice, "lost");
        assert_eq!(state(&payment), expected, "{payment}");
        assert_eq!(payment["txid"] == rival["txid"], expected == "confirmed");
        assert_eq!(alice.node.paid_to(MockEvm::PAYEE), amount);
    }
}

#[test]
fn no_payment_is_signed_behind_one_that_cannot_be_mined() {
    let alice = Alice::new();
    alice.set_caps(&[("fee_max", MockEvm::FEE)]);
    let unpaid = alice.home.files();
    let mut client = alice.client();
    let first = send(&mut client, &alice, "first");
    alice.node.set_fees(3);
    let refusal = client.call(SEND, alice.keyed("second"));
    assert!(refusal.is_error);
    assert_mentions(&refusal.body, text(&first["txid"]));
    client.close();

    alice.home.restore(&unpaid);
    alice.set_caps(&[]);
    let refusal = alice.client().call(SEND, alice.keyed("third")).refused("UNAVAILABLE");
    assert_mentions(&refusal, "that the ledger lacks");
    assert_eq!(alice.node.payments().len(), 1);
}

#[test]
fn after_a_restore_an_invoice_that_waits_or_is_mined_is_not_paid_again() {
    let mut alice = Alice::new();
    let mut bob = Seller::on(&alice.node);
    let long = with(json!({ "chain": "usdc", "amount": "2" }), "expiresIn", 30 * 86_400);
    let [paid, open] = [(); 2].map(|()| bob.client.call("sovr_invoice_create", long.clone()).ok());
    let restore = back_up(&mut alice.home);
    let first = pay(&mut alice.client(), &paid);
    for _ in ["waiting", "mined"] {
        restore(&alice.home);
        let again = pay(&mut alice.client(), &paid);
        assert_eq!((&again["duplicate"], &again["txid"]), (&json!(true), &first["txid"]));
        alice.node.finalise();
    }

    restore(&alice.home);
    alice.node.chain().limits.kept_logs = 10;
    let mut buyer = alice.client();
    let refusal = buyer.call("sovr_invoice_pay", json!({ "invoice": paid["invoice"] }));
    assert_mentions(&refusal.refused("UNAVAILABLE"), "keeps older logs");
    alice.node.chain().limits.kept_logs = u64::MAX;
    assert_eq!(pay(&mut buyer, &open)["duplicate"], false);

    // One that was made well after the restore needs no search.
    alice.node.finalise();
    alice.node.chain().limits.kept_logs = 10;
    bob.wait(&alice.node, 2 * 3600);
    let later = bob.bill("2");
    alice.node.chain().limits.kept_states = 10;
    assert_eq!(pay(&mut buyer, &later)["duplicate"], false);
    assert_eq!(alice.node.paid_to(&bob.address), 6_000_000);
}

#[test]
fn after_a_restore_logs_that_were_pruned_in_silence_do_not_pass_for_no_payment() {
    let mut alice = Alice::new();
    let mut bob = Seller::on(&alice.node);
    // So many blocks are unread that not all logs can be held against the balance yet.
    bob.wait(&alice.node, 20 * 86_400);
    let (restore, invoice) = (back_up(&mut alice.home), bob.bill("2"));
    alice.home.shift_clocks(20 * 86_400_000, 20 * 86_400_000);
    let first = pay(&mut alice.client(), &invoice);
    alice.node.finalise();
    alice.node.prune();
    restore(&alice.home);

    let mut buyer = alice.client();
    for (kept_states, cause) in [(10, "keeps no balances"), (u64::MAX, "has not yet shown")] {
        alice.node.chain().limits.kept_states = kept_states;
        let refusal = buyer.call("sovr_invoice_pay", json!({ "invoice": invoice["invoice"] }));
        assert_mentions(&refusal.refused("UNAVAILABLE"), cause);
    }
    alice.node.heal();
    assert_eq!(pay(&mut buyer, &invoice)["txid"], first["txid"]);
    assert_eq!(alice.node.paid_to(&bob.address), 2_000_000);
}

#[test]
fn after_a_restore_a_transfer_that_names_nothing_keeps_its_invoice_from_being_paid_blindly() {
    let mut alice = Alice::new();
    let mut bob = Seller::on(&alice.node);
    let invoice = bob.bill("2");
    let restore = back_up(&mut alice.home);
    let plain = json!({ "chain": "usdc", "amount": "2", "to": bob.address });
    let first = alice.client().call(SEND, plain).ok();
    alice.node.finalise();
    alice.home.shift_clocks(3_600_000, 3_600_000);
    restore(&alice.home);
    let refusal = alice.client().call("sovr_invoice_pay", json!({ "invoice": invoice["invoice"] }));
    assert_mentions(&refusal.refused("UNAVAILABLE"), text(&first["txid"]));
    assert_eq!(alice.node.paid_to(&bob.address), 2_000_000);
}
