//! The seller's invoices, and what it is told of them.

use serde_json::json;
use sovr_core::{Amount, DAY_MS};
use sovr_wallet::{BTC, XMR};

use super::order::{Invoice, Kind, Order};
use super::run::{Run, SELLERS_SERVER};
use super::setup::SELLER;
use crate::simulation::Node;

impl<N: Node> Run<'_, N> {
    /// Gives the invoice to be paid. Something else of its amount often comes first.
    pub fn seller_invoices(&mut self) -> Option<usize> {
        let amount = self.new_amount();
        match self.scenario.rng.u8(..6) {
            0..2 => {
                let twin = self.issue(amount, true)?;
                self.orders[twin].repeatable = self.scenario.rng.bool();
                return self.issue(amount, true);
            }
            2 if N::CHAIN != XMR => {
                self.node.fund(&self.parties[SELLER].wallet, amount);
                self.gifts += amount;
                self.scenario.note(format!("a stranger sends {amount}"));
            }
            _ => {}
        }
        self.issue(amount, false)
    }

    pub fn seller_looks(&mut self) {
        let invoices = (0..self.orders.len()).filter(|at| self.orders[*at].invoice().is_some());
        if let Some(order) = self.scenario.rng.choice(Vec::from_iter(invoices.rev().take(4))) {
            self.check_invoice(order);
        }
    }

    /// Gives whether it is settled, which must be just what the chain says at this moment.
    pub fn check_invoice(&mut self, order: usize) -> bool {
        let Invoice { issued, is_lost, .. } = self.orders[order].invoice().unwrap();
        let (query, is_lost) = (json!({ "invoiceId": issued["invoiceId"] }), *is_lost);
        let Some(status) = self.call(SELLERS_SERVER, "sovr_invoice_status", query) else {
            return false;
        };
        let (paid, order) = (self.paid().remove(&order), &self.orders[order]);
        if status.is_error {
            assert!(is_lost || status.body["code"] != "NOT_FOUND", "the seller lost {order:?}");
            assert!(is_lost || !self.is_ending, "the seller cannot tell of {order:?}");
            return false;
        }
        let is_settled = status.body["settled"] == true;
        match paid {
            None => assert!(!is_settled, "settled and not paid: {order:?}"),
            Some((txid, _)) if is_settled => {
                assert_eq!(status.body["txid"], self.node.txid_for_payee(&txid), "{order:?}");
            }
            Some(_) => assert!(!self.is_node_sound, "paid and not settled: {order:?}"),
        }
        is_settled
    }

    fn issue(&mut self, amount: u64, has_twin: bool) -> Option<usize> {
        let request = json!({
            "chain": N::CHAIN, "amount": N::CHAIN.unit.format(Amount::from(amount)),
            "expiresIn": 9 * DAY_MS / 1000,
        });
        let issued = self.call(SELLERS_SERVER, "sovr_invoice_create", request)?;
        let issued = (!issued.is_error).then_some(issued.body)?;
        let is_taken =
            |it: &Order| it.invoice().is_some_and(|it| it.issued["address"] == issued["address"]);
        if [BTC, XMR].contains(&N::CHAIN) && self.orders.iter().any(is_taken) {
            // Two restores from one backup can only draw lots for what the other has not used.
            assert!(self.seller_restores > 1, "an address is given twice: {issued}");
            self.scenario.count("addresses given twice");
            return None;
        }
        let invoice = Invoice { issued, has_twin, is_backed_up: false, is_lost: false };
        Some(self.add_order(Kind::Invoice(invoice), amount))
    }
}
