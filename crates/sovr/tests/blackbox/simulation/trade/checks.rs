//! Buyer, seller and chain agree. Each check starts from what is in blocks.

use std::collections::BTreeMap;
use std::fs;

use serde_json::json;
use sovr_gate::audit;
use sovr_home::Home;
use sovr_testkit::evm;

use super::order::Kind;
use super::run::{Run, SELLERS_SERVER};
use super::setup::{BUYER, SELLER};
use crate::simulation::Node;
use crate::simulation::ledger::Payment;
use crate::support::text;

/// For each order that blocks have paid, the transaction or authorization, and its payment.
type Paid = BTreeMap<usize, (String, Payment)>;

impl<N: Node> Run<'_, N> {
    pub fn check(&mut self) {
        self.check_signatures();
        let paid = self.paid();
        self.ledger().iter().for_each(|payment| self.check_state(payment, &paid));
        self.check_orders(&paid);
        for party in [BUYER, SELLER] {
            assert!(self.check_balance(party), "{} has no balance", self.parties[party].name);
            self.stop_all(party);
            for dir in Home::at(self.parties[party].home.path()).identities().unwrap() {
                assert_eq!(audit::verify(&dir, None).unwrap().problem, None);
            }
        }
        if self.scenario.has_had("sweeps") {
            assert_eq!(self.holdings(BUYER), 0, "the sweep left something");
        }
        self.tally();
    }

    /// Holds what was signed since the last time against the rules, which have not changed since.
    pub fn check_signatures(&mut self) {
        for payment in self.ledger() {
            let order = &self.orders[self.order_of(&payment)];
            assert!(order.permitted, "signed for a frozen or cancelled call: {order:?}");
            for version in payment.versions.iter().filter(|it| !it.by_owner) {
                if self.judged.insert(version.txid.clone()) {
                    assert!(!self.is_frozen, "signed while frozen: {payment:?}");
                    assert!(version.fee <= self.caps.fee_max, "beyond fee_max: {payment:?}");
                }
            }
        }
    }

    pub fn paid(&self) -> Paid {
        let mut in_blocks = self.node.mined();
        let mut known = self.ledger();
        known.extend(self.lost.iter().cloned());
        if let Some(evm) = self.node.evm() {
            let nonces = known.iter().filter(|it| it.is_purchase()).map(|it| &it.versions[0].txid);
            in_blocks.extend(nonces.filter(|nonce| evm.chain().has_used(nonce)).cloned());
            in_blocks.sort();
            in_blocks.dedup();
        }
        let mut paid = Paid::new();
        for txid in in_blocks {
            let payment = known.iter().find(|payment| payment.version(&txid).is_some());
            let payment = payment.unwrap_or_else(|| panic!("{txid} has no ledger line"));
            assert!(payment.is_audited, "{txid} is not audited");
            if !payment.version(&txid).unwrap().cancels {
                let order = self.order_of(payment);
                let first = paid.insert(order, (txid, payment.clone()));
                assert!(
                    first.is_none(),
                    "paid twice: {:?} by {first:?} and {payment:?}",
                    self.orders[order]
                );
            }
        }
        paid
    }

    pub fn check_first_balance(&mut self, party: usize) {
        // A seller may be settling right now.
        let is_buying = self.orders.iter().any(|it| matches!(it.kind, Kind::Purchase(_)));
        if self.is_node_sound && !(party == BUYER && is_buying) && self.check_balance(party) {
            self.scenario.count("balances after a restore");
        }
    }

    /// False if there was no answer.
    fn check_balance(&mut self, party: usize) -> bool {
        let slot = if party == BUYER { 0 } else { SELLERS_SERVER };
        let answer = self.call(slot, "sovr_wallet_balance", json!({ "chain": N::CHAIN }));
        let Some(balance) = answer.filter(|answer| !answer.is_error) else { return false };
        let (name, held) = (self.parties[party].name, self.holdings(party).to_string());
        assert_eq!(balance.body["confirmedBase"], held, "the balance of {name} is not whole");
        true
    }

    fn holdings(&self, party: usize) -> u64 {
        let orders = self.paid().into_keys().map(|order| &self.orders[order]);
        if party == SELLER {
            let invoices = orders.filter(|order| order.invoice().is_some());
            return self.gifts + invoices.map(|order| order.amount).sum::<u64>();
        }
        let fees: u64 = self.node.mined().iter().map(|txid| self.node.fee_of(txid)).sum();
        let in_kind = if N::CHAIN.unit == N::CHAIN.fee_unit { fees } else { 0 };
        Self::FUNDS - orders.map(|order| order.amount).sum::<u64>() - in_kind
    }

    fn check_state(&self, payment: &Payment, paid: &Paid) {
        let (end, paid) = (payment.end.as_ref().unwrap(), paid.get(&self.order_of(payment)));
        let is_mined = |txid: &str| self.node.mined().iter().any(|it| it == txid);
        let named = end["txid"].as_str().filter(|_| !payment.is_purchase());
        let txid = named.unwrap_or(&payment.versions.last().unwrap().txid);
        match text(&end["step"]) {
            "confirmed" => {
                assert!(paid.is_some_and(|it| it.0 == txid), "confirmed and not mined: {payment:?}")
            }
            "cancelled" => assert!(
                is_mined(txid) && payment.version(txid).is_some_and(|it| it.cancels),
                "cancelled by no block: {payment:?}"
            ),
            state => {
                assert!(
                    paid.is_none_or(|it| it.1.id != payment.id),
                    "{state} and mined: {payment:?}"
                )
            }
        }
        for version in payment.versions.iter().filter(|version| is_mined(&version.txid)) {
            let charged = self.node.fee_of(&version.txid);
            assert!(charged <= version.fee, "a fee of {charged} for {payment:?}");
        }
    }

    fn check_orders(&mut self, paid: &Paid) {
        let known = [self.ledger(), self.lost.clone()].concat();
        let (mut to_payee, mut to_shop) = (0, 0);
        for at in 0..self.orders.len() {
            let is_settled = self.orders[at].invoice().is_some() && self.check_invoice(at);
            let (order, payment) = (&self.orders[at], paid.get(&at).map(|it| &it.1));
            for id in &order.told {
                let is_its = |it: &Payment| it.id == *id && order.is_paid_by(it);
                assert!(known.iter().any(is_its), "answered with another's payment: {order:?}");
            }
            let Some(payment) = payment else {
                assert!(!order.told_final, "acknowledged and not paid: {order:?}");
                continue;
            };
            assert_eq!(payment.amount, order.amount, "{order:?}");
            match &order.kind {
                Kind::Send { .. } | Kind::ByOwner => to_payee += order.amount,
                Kind::Invoice(invoice) => {
                    let by_hand = payment.transfer.get("reference").is_none();
                    self.scenario.add("invoices paid by hand", usize::from(by_hand));
                    self.scenario.add("invoices settled", usize::from(is_settled));
                    let beside_twin = is_settled && invoice.has_twin;
                    self.scenario.add("invoices settled beside a twin", usize::from(beside_twin));
                }
                Kind::Purchase(purchase) => {
                    to_shop += order.amount;
                    let is_lost = !purchase.received;
                    assert!(
                        !is_lost || purchase.excuse.is_some(),
                        "paid and not delivered: {order:?}"
                    );
                    self.scenario.count(if is_lost {
                        "purchases lost"
                    } else {
                        "purchases delivered"
                    });
                }
            }
            self.scenario.count("payments");
            self.scenario.add("owner's payments", usize::from(matches!(order.kind, Kind::ByOwner)));
        }
        assert_eq!(self.node.paid_to(N::PAYEE), to_payee, "the ledger and the chain differ");
        if self.node.evm().is_some() {
            assert_eq!(self.node.paid_to(evm::SELLER), to_shop, "the ledger and the shop differ");
        }
    }

    fn order_of(&self, payment: &Payment) -> usize {
        let order = self.orders.iter().position(|order| order.is_paid_by(payment));
        order.unwrap_or_else(|| panic!("nobody asked for {payment:?}"))
    }

    fn tally(&mut self) {
        for payment in self.ledger() {
            for (step, what) in [
                ("stuck", "stuck payments"),
                ("reorganised", "payments seen undone"),
                ("cancelled", "payments cancelled"),
                ("expired", "payments expired"),
                ("failed", "payments failed"),
            ] {
                self.scenario.add(what, usize::from(payment.has(step)));
            }
            for version in payment.versions[1..].iter().filter(|version| !version.cancels) {
                self.scenario.count(if version.by_owner { "bumps" } else { "fees raised" });
            }
        }
        let audit = fs::read_to_string(self.parties[BUYER].file("audit.jsonl")).unwrap();
        self.scenario.add("calls cancelled in time", audit.matches("call was cancelled").count());
    }
}
