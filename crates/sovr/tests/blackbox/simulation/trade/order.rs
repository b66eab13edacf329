//! One thing that is to be paid once, however often it is asked for.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::simulation::ledger::Payment;

#[derive(Debug)]
pub struct Order {
    pub kind: Kind,
    /// Its idempotency key, and the end of a purchase's URL.
    pub name: String,
    /// Only an invoice's twin has the same, and all purchases.
    pub amount: u64,
    /// Whether a repeat must still be recognised.
    pub repeatable: bool,
    /// Whether any call for it was neither frozen nor cancelled in time.
    pub permitted: bool,
    /// The payments that its answers named.
    pub told: BTreeSet<String>,
    /// Whether an answer said that it is paid for good.
    pub told_final: bool,
}

#[derive(Debug)]
pub enum Kind {
    Send { keyed: bool },
    ByOwner,
    Invoice(Invoice),
    Purchase(Purchase),
}

#[derive(Debug)]
pub struct Invoice {
    /// The result of `sovr_invoice_create`.
    pub issued: Value,
    pub has_twin: bool,
    pub is_backed_up: bool,
    /// Whether the seller has lost it with its home.
    pub is_lost: bool,
}

#[derive(Debug, Default)]
pub struct Purchase {
    pub received: bool,
    /// The servers that may still be waiting for the seller.
    pub under_way: BTreeSet<usize>,
    /// Why its goods may be lost through no fault of sovr's.
    pub excuse: Option<&'static str>,
}

impl Order {
    pub fn new(kind: Kind, name: String, amount: u64) -> Self {
        let (repeatable, permitted, told_final) = (true, false, false);
        Self { kind, name, amount, repeatable, permitted, told: BTreeSet::new(), told_final }
    }

    pub fn invoice(&self) -> Option<&Invoice> {
        if let Kind::Invoice(invoice) = &self.kind { Some(invoice) } else { None }
    }

    pub fn purchase(&mut self) -> Option<&mut Purchase> {
        if let Kind::Purchase(purchase) = &mut self.kind { Some(purchase) } else { None }
    }

    pub fn is_paid_by(&self, Payment { transfer, amount, .. }: &Payment) -> bool {
        let ends_with =
            |value: &Value, end: &str| value.as_str().is_some_and(|it| it.ends_with(end));
        match &self.kind {
            Kind::Send { .. } | Kind::ByOwner => *amount == self.amount,
            Kind::Purchase(_) => ends_with(&transfer["purchase"]["url"], &self.name),
            Kind::Invoice(Invoice { issued, .. }) => {
                match transfer.get("reference").or(transfer.get("memo")) {
                    Some(named) => ends_with(named, issued["invoiceId"].as_str().unwrap()),
                    None => transfer["to"] == issued["address"] && *amount == self.amount,
                }
            }
        }
    }
}
