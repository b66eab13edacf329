//! A payment is followed for ten blocks, and ends only when a block has spent one of its coins.

use serde_json::Value;
use sovr_testkit::monero::{FEE, Fault};

use super::{Funded, PAYEE, XMR, payment};
use crate::support::owner::owner;
use crate::support::{SEND, assert_mentions, text, with};

impl Funded {
    /// Pays, or asks after the payment of this amount.
    fn pay(&mut self, amount: &str) -> Value {
        self.agent.call(SEND, with(payment(amount), "idempotencyKey", amount)).ok()
    }

    fn mine(&self, blocks: usize) {
        (0..blocks).for_each(|_| self.rpc.mine());
    }

    /// A payment that the network refuses for good, since the going fee has passed it.
    fn refused(&mut self, amount: &str) -> Value {
        self.rpc.inject(Fault::RejectBroadcast);
        let refused = self.pay(amount);
        self.rpc.heal();
        self.rpc.set_fee(2 * FEE);
        refused
    }
}

#[test]
fn a_payment_is_sent_again_after_an_eviction_or_a_reorganisation_nine_blocks_deep() {
    let mut it = Funded::new();
    let txid = it.pay("0.1")["txid"].take();
    it.rpc.evict();
    assert_eq!(it.pay("0.1")["state"], "submitted");
    it.mine(9);
    assert_eq!(it.pay("0.1")["state"], "confirmed");
    it.rpc.reorganise();
    assert_eq!(it.pay("0.1")["state"], "submitted");
    it.mine(10);
    let last = it.pay("0.1");
    assert_eq!((text(&last["state"]), &last["txid"]), ("confirmed", &txid));
    assert_eq!((it.rpc.paid_to(PAYEE), it.rpc.calls("transfer")), (XMR / 10, 1));

    let asked = it.rpc.calls("get_transfer_by_txid");
    it.pay("0.1");
    assert_eq!(it.rpc.calls("get_transfer_by_txid"), asked, "it is final");
}

#[test]
fn a_refused_payment_says_what_to_do_and_the_owner_cancels_it() {
    let mut it = Funded::new();
    it.rpc.fund(&it.address, XMR);
    let refused = it.refused("0.1");
    let id = text(&refused["paymentId"]);
    it.home.shift_clocks(3_600_000, 3_600_000);
    assert_eq!(it.pay("0.1")["state"], "stuck");
    let blocked = it.agent.call(SEND, payment("0.2")).refused("UNAVAILABLE");
    assert_mentions(&blocked, text(&refused["txid"]));
    assert_mentions(&blocked, "sovr payment cancel");
    assert_mentions(&it.home.run(&["payment", "bump", id, "--yes"]).stderr, "cannot be raised");

    it.rpc.inject(Fault::AlteredRecipient);
    assert_mentions(&it.home.run(&["payment", "cancel", id, "--yes"]).stderr, "something other");
    it.rpc.heal();
    it.home.ok(&["payment", "cancel", id, "--yes"]);
    assert_eq!(it.pay("0.2")["state"], "submitted");
    it.mine(9);
    assert_eq!(it.pay("0.1")["state"], "cancelling");
    it.mine(1);
    assert_eq!(it.pay("0.1")["state"], "cancelled");
    assert_eq!(it.rpc.paid_to(PAYEE), XMR / 5);
    assert_eq!(it.balance()["confirmedBase"], (2 * XMR - XMR / 5 - 4 * FEE).to_string());
}

#[test]
fn what_a_node_holds_cannot_be_cancelled() {
    let mut it = Funded::new();
    let paid = it.pay("0.1");
    let ran = it.home.run(&["payment", "cancel", text(&paid["paymentId"]), "--yes"]);
    assert_mentions(&ran.stderr, "replace no transaction");

    // Here the wallet does not know that the node has it, and the payment wins.
    let mut it = Funded::new();
    it.rpc.inject(Fault::RejectButKeep);
    let paid = it.pay("0.1");
    it.home.ok(&["payment", "cancel", text(&paid["paymentId"]), "--yes"]);
    it.mine(10);
    let last = it.pay("0.1");
    assert_eq!((text(&last["state"]), &last["txid"]), ("confirmed", &paid["txid"]));
}

#[test]
fn a_payment_fails_once_another_has_spent_its_coin_ten_blocks_deep() {
    let mut it = Funded::new();
    it.rpc.fund(&it.address, XMR);
    it.refused("0.1");
    it.rpc.pay_by_hand(&it.address, XMR / 2);
    assert_ne!(it.pay("0.1")["state"], "failed");
    it.mine(9);
    assert_ne!(it.pay("0.1")["state"], "failed");

    // A later payment is neither held up by it, nor holds it open.
    assert_eq!(it.pay("0.2")["state"], "submitted");
    it.mine(1);
    assert_eq!(it.pay("0.1")["state"], "failed");
}

#[test]
fn a_sweep_empties_every_subaddress() {
    let mut it = Funded::new();
    it.rpc.fund_subaddress(7, XMR);
    owner(&it.home, &["owner", "init"]);
    let send = ["send", "--chain", "xmr", "--to", PAYEE, "--amount", "all", "--yes"];
    owner(&it.home, &send);
    assert_eq!((it.rpc.paid_to(PAYEE), &it.balance()["confirmed"]), (2 * XMR - FEE, &"0".into()));
}
