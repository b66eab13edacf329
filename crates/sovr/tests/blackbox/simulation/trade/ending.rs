//! The faults end, and then every payment must.

use sovr_core::MINUTE_MS;
use sovr_testkit::evm::SellerMode;
use sovr_wallet::{BTC, XMR};

use super::buyer::GOODS;
use super::order::Kind;
use super::owner::Caps;
use super::run::Run;
use super::setup::BUYER;
use crate::simulation::Node;
use crate::support::{eventually, text};

/// Each may end one of several payments that wait for each other.
const ROUNDS: usize = 12;

impl<N: Node> Run<'_, N> {
    pub fn end(&mut self) {
        self.is_ending = true;
        self.heal();
        // Where sovr can follow them, fees stay as high as they are.
        if !N::REPLACES {
            self.node.set_fees(1);
        }
        if let Some(evm) = self.node.evm() {
            let mut chain = evm.chain();
            (chain.seller_mode, chain.ether) = (SellerMode::Fair, None);
        }
        if self.is_frozen {
            self.unfreeze();
        }
        self.set_caps(Caps::generous::<N>());
        self.await_deliveries();
        for slot in 0..self.servers.len() {
            if self.servers[slot].as_ref().is_some_and(|it| it.disk_fault.is_some()) {
                self.stop(slot);
            }
        }
        // Only a new server asks again about what the node had forgotten an hour ago.
        if self.ledger().iter().any(|payment| payment.stuck_by.as_deref() == Some("forgotten")) {
            self.stop_all(BUYER);
        }
        self.end_payments();

        let (paid, mut wanted) = (self.paid(), Vec::from_iter(0..self.orders.len()));
        wanted.retain(|at| self.orders[*at].repeatable && self.orders[*at].permitted);
        // Of the invoices that are paid, only a restore can have made the buyer forget one.
        wanted.retain(|at| {
            self.orders[*at].invoice().is_none() || !paid.contains_key(at) || !self.lost.is_empty()
        });
        wanted.into_iter().for_each(|order| self.ask_once_more(order));
        if self.scenario.one_in(8) {
            self.end_payments();
            self.sweep();
        }
        self.end_payments();
        self.check();
    }

    fn await_deliveries(&mut self) {
        for order in 0..self.orders.len() {
            let is_awaited =
                self.orders[order].purchase().is_some_and(|it| !it.under_way.is_empty());
            if is_awaited && self.orders[order].repeatable {
                eventually("a delivery ends", || {
                    self.pay(order).is_none_or(|it| it.body["payment"]["underWay"] != true)
                });
            }
        }
    }

    fn end_payments(&mut self) {
        for round in 0..ROUNDS {
            self.node.finalise();
            if self.ledger().iter().any(|payment| payment.end.is_none()) {
                self.round();
            }
            if self.ledger().iter().all(|payment| payment.end.is_some())
                && self.node.payments().len() == self.node.mined().len()
            {
                return;
            }
            if round > 0 {
                self.pass_time(70 * MINUTE_MS);
            }
            if round == 3 {
                self.cancel_long_chain();
            }
            // What only a lost ledger knew leaves the pool at last.
            if round == 2 && !self.lost.is_empty() {
                self.evict();
            }
        }
        let open = Vec::from_iter(self.ledger().into_iter().filter(|it| it.end.is_none()));
        panic!("never ended: {open:?} {}", self.parties[BUYER].home.ok(&["payment", "list"]));
    }

    /// A Bitcoin node takes a cheap parent with its child, and never with its grandchild. So sovr
    /// tells the owner to cancel such a chain from its end.
    fn cancel_long_chain(&mut self) {
        let open = Vec::from_iter(self.ledger().into_iter().filter(|it| it.end.is_none()));
        let behind = open.iter().filter(|payment| payment.stuck_by.as_deref() == Some("behind"));
        if N::CHAIN == BTC && behind.count() > 1 {
            for payment in open.iter().rev() {
                self.command(&["payment", "cancel", &payment.id, "--yes"]);
            }
            self.scenario.count("long chains cancelled");
        }
    }

    /// An invoice that is wanted can still be paid, and goods that have come are still there.
    fn ask_once_more(&mut self, order: usize) {
        if self.orders[order].invoice().is_some() {
            let mut answer = self.pay(order).unwrap();
            // What was read while the node was pruned is read again by the next call.
            if answer.body["message"].to_string().contains("has not yet shown") {
                answer = self.pay(order).unwrap();
            }
            // Monero hides recipients, and a transaction that was dropped has no deadline.
            let is_doubted =
                answer.body["message"].to_string().contains("may have paid this invoice");
            if N::CHAIN == XMR && is_doubted && !self.lost.is_empty() {
                return self.scenario.count("invoices left to the payee's word");
            }
            let paid = answer.ok();
            self.orders[order].told_final = true;
            if paid["duplicate"] == false {
                self.node.finalise();
            }
        } else if self.is_recorded_as_delivered(order) {
            let is_kept = self.pay(order).unwrap().body["body"] == GOODS;
            let purchase = self.orders[order].purchase().unwrap();
            assert!(is_kept || purchase.excuse.is_some(), "delivered and not kept: {purchase:?}");
        }
    }

    fn sweep(&mut self) {
        let ran = self.send("all");
        assert_eq!(ran.code, Some(0), "the owner cannot empty the wallet: {ran:?}");
        let sent: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
        let order = self.add_order(Kind::ByOwner, text(&sent["amountBase"]).parse().unwrap());
        (self.orders[order].permitted, self.orders[order].told_final) = (true, true);
        self.scenario.count("sweeps");
    }
}
