//! The buyer's calls, and what cuts them short.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use sovr_core::Amount;
use sovr_home::FileLock;
use sovr_testkit::evm::{PRICE, SellerMode};
use sovr_testkit::{Outcome, Ticket};
use sovr_wallet::{SCRT, XMR};

use super::order::{Kind, Purchase};
use super::run::Run;
use super::setup::{BUYER, SELLER};
use crate::simulation::Node;
use crate::support::{SEND, text, with};

pub const GOODS: &str = "the goods";

struct Call {
    order: usize,
    slot: usize,
    ticket: Ticket,
}

impl<N: Node> Run<'_, N> {
    /// One call, or two at once.
    pub fn buyer_pays(&mut self) {
        // There, a payment is refused until the last one has its block.
        if N::CHAIN == SCRT && !self.scenario.one_in(3) {
            self.node.confirm();
        }
        let count = 1 + usize::from(self.scenario.one_in(5));
        let orders = Vec::from_iter((0..count).map(|_| self.pick_order()));
        let calls = Vec::from_iter(orders.into_iter().map(|order| self.place(order)));
        calls.iter().for_each(|call| drop(self.hear(call)));
    }

    pub fn pay(&mut self, order: usize) -> Option<Outcome> {
        let call = self.place(order);
        self.hear(&call)
    }

    /// The wallet's lock keeps the call from its commit until the server has read the cancellation.
    pub fn call_is_cancelled_in_time(&mut self) {
        let order = self.new_order();
        let wallet = FileLock::acquire(&self.parties[BUYER].file(&format!("{}.lock", N::CHAIN)));
        let Call { slot, ticket, .. } = self.place(order);
        self.server(slot).client.cancel(ticket);
        drop(wallet.unwrap());
        self.scenario.note(format!("{} is cancelled in time", self.orders[order].name));
        (self.orders[order].permitted, self.orders[order].repeatable) = (false, false);
    }

    /// At any moment of it, by its client, by a kill or by a power cut.
    pub fn call_is_interrupted(&mut self) {
        self.server(0).await_round();
        let order = self.pick_order();
        let Call { slot, ticket, .. } = self.place(order);
        thread::sleep(Duration::from_micros(self.scenario.rng.u64(..40_000)));
        match self.scenario.rng.u8(..4) {
            0 => self.stop(slot),
            1 => self.cut_power(BUYER),
            _ => self.server(slot).client.cancel(ticket),
        }
        self.scenario.count("calls interrupted");
        self.scenario.note(format!("{} is interrupted", self.orders[order].name));
    }

    pub fn power_fails(&mut self) {
        let party = if self.scenario.one_in(3) { SELLER } else { BUYER };
        self.cut_power(party);
    }

    fn cut_power(&mut self, party: usize) {
        self.stop_all(party);
        self.scenario.cut_power(&self.parties[party].home);
    }

    fn pick_order(&mut self) -> usize {
        let open = (0..self.orders.len()).filter(|at| {
            self.orders[*at].repeatable && !matches!(self.orders[*at].kind, Kind::ByOwner)
        });
        let recent = Vec::from_iter(open.rev().take(4));
        match self.scenario.rng.choice(recent) {
            Some(order) if self.scenario.rng.u8(..5) < 2 => order,
            _ => self.new_order(),
        }
    }

    pub fn new_purchase(&mut self) -> usize {
        self.add_order(Kind::Purchase(Purchase::default()), PRICE)
    }

    fn new_order(&mut self) -> usize {
        if self.node.evm().is_some() && self.scenario.one_in(3) {
            return self.new_purchase();
        }
        let invoice = if self.scenario.one_in(3) { None } else { self.seller_invoices() };
        invoice.unwrap_or_else(|| {
            let (keyed, amount) = (!self.scenario.one_in(4), self.new_amount());
            self.add_order(Kind::Send { keyed }, amount)
        })
    }

    fn place(&mut self, order: usize) -> Call {
        let slot = usize::from(self.servers[0].is_some() && self.scenario.one_in(12));
        let (tool, arguments) = self.request(order);
        let has_bad_disk =
            self.server(slot).disk_fault.is_some_and(|disk_fault| disk_fault.is_error());
        let keeps =
            self.node.evm().is_some_and(|evm| evm.chain().seller_mode == SellerMode::Keeping);
        self.orders[order].permitted |= !self.is_frozen;
        if let Some(purchase) = self.orders[order].purchase() {
            purchase.under_way.insert(slot);
            let excuse = has_bad_disk.then_some("its disk failed");
            purchase.excuse = purchase.excuse.or(excuse).or(keeps.then_some("the seller kept it"));
        }
        Call { order, slot, ticket: self.begin(slot, tool, arguments) }
    }

    fn request(&mut self, order: usize) -> (&'static str, Value) {
        let order = &self.orders[order];
        let (key, amount) = (&order.name, N::CHAIN.unit.format(Amount::from(order.amount)));
        let send = json!({ "chain": N::CHAIN, "to": N::PAYEE, "amount": amount });
        match &order.kind {
            Kind::Send { keyed: false } | Kind::ByOwner => (SEND, send),
            Kind::Send { keyed: true } => (SEND, with(send, "idempotencyKey", &**key)),
            Kind::Purchase(_) => {
                let url = format!("{}/shop/{key}", self.node.evm().unwrap().url());
                ("sovr_fetch", json!({ "url": url, "maxPrice": "1", "idempotencyKey": key }))
            }
            Kind::Invoice(invoice) => {
                // Monero takes no memo, so only the ledger can tell that a transfer is a repeat.
                let has_memo = N::CHAIN != XMR;
                let may_pay_by_hand = !self.is_ending && (has_memo || self.lost.is_empty());
                if !may_pay_by_hand || !self.scenario.one_in(3) {
                    return ("sovr_invoice_pay", json!({ "invoice": invoice.issued["invoice"] }));
                }
                let send = with(send, "to", text(&invoice.issued["address"]));
                let memo = has_memo.then(|| text(&invoice.issued["invoiceId"]));
                (SEND, with(with(send, "memo", memo), "idempotencyKey", &**key))
            }
        }
    }

    fn hear(&mut self, &Call { order, slot, ticket }: &Call) -> Option<Outcome> {
        let outcome = self.finish(slot, ticket)?;
        let (order, body) = (&mut self.orders[order], &outcome.body);
        if let Some(purchase) = order.purchase() {
            purchase.received |= body["body"] == GOODS;
            if body["payment"]["underWay"] == true {
                self.scenario.count("deliveries under way");
            } else if !outcome.is_error && body.get("status").is_some() {
                purchase.under_way.remove(&slot);
            }
            order.told.extend(body["payment"]["paymentId"].as_str().map(str::to_owned));
        } else if outcome.is_error {
            let lacks_gas = body["code"] == "INSUFFICIENT_FUNDS" && self.node.evm().is_some();
            self.scenario.count(if lacks_gas { "refusals for want of gas" } else { "refusals" });
        } else if body["note"].as_str().is_some_and(|it| it.contains("before it was restored")) {
            self.scenario.count("invoices found paid after a restore");
        } else {
            order.told.insert(text(&body["paymentId"]).to_owned());
            order.told_final |= body["state"] == "confirmed" && body["final"] == true;
            self.scenario.add("duplicates", usize::from(body["duplicate"] == true));
        }
        Some(outcome)
    }
}
