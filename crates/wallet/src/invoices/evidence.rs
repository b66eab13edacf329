//! How strongly each payment points to one invoice. There is no I/O here.

use std::collections::{HashMap, HashSet};

use sovr_core::Amount;

use super::matching::Timing;
use super::{Inbound, InvoiceId, Issued, Marking};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Evidence {
    /// It is this invoice's, whichever has claimed it before.
    Decisive,
    /// It is this invoice's, unless another has claimed it.
    Sole,
    /// It may be another's. A claim made while it could not be still stands.
    Shared,
    /// It may be another's, whichever has claimed it before.
    Open,
}

pub(super) fn by_name(invoice: InvoiceId, payments: &[Inbound]) -> Vec<(Inbound, Evidence)> {
    let naming = payments.iter().filter(|payment| payment.names(invoice));
    naming.map(|payment| (payment.clone(), Evidence::Decisive)).collect()
}

/// `sharing` are the invoices that have had its address.
pub(super) fn by_address(
    issued: &Issued,
    sharing: &[Issued],
    payments: Vec<Inbound>,
) -> Vec<(Inbound, Evidence)> {
    let weigh = |payment: Inbound| {
        let timing = |invoice: &Issued| invoice.timing(&payment, Marking::Address);
        let is_rival =
            |it: &Issued| it.invoice.id != issued.invoice.id && timing(it) != Timing::Earlier;
        let evidence = match timing(issued) {
            Timing::Earlier => return None,
            Timing::Later if !issued.reused && !sharing.iter().any(is_rival) => Evidence::Sole,
            Timing::Later | Timing::Unsure => Evidence::Shared,
        };
        Some((payment, evidence))
    };
    payments.into_iter().filter_map(weigh).collect()
}

/// Names count first. Then each payment that names nothing, oldest first, goes to the one invoice
/// that it can mean, if there is just one. `alike` are all invoices of the same amount, and
/// `doubtful` the payments that may be for something that they do not show.
pub(super) fn by_amount(
    issued: &Issued,
    alike: &[Issued],
    payments: &[Inbound],
    doubtful: &HashSet<String>,
) -> Vec<(Inbound, Evidence)> {
    let (id, amount) = (issued.invoice.id, issued.invoice.terms.amount);
    let mut named = HashMap::<InvoiceId, Amount>::new();
    for (invoice, payment) in payments.iter().filter_map(|it| Some((it.invoice()?, it))) {
        let sum = named.entry(invoice).or_default();
        *sum = sum.plus(payment.amount);
    }
    let is_unpaid = |it: &&Issued| named.get(&it.invoice.id).is_none_or(|sum| *sum < amount);
    let (mut unpaid, mut found) =
        (Vec::from_iter(alike.iter().filter(is_unpaid)), by_name(id, payments));
    for payment in payments.iter().filter(|it| it.memo.is_none() && it.amount == amount) {
        let timing = |invoice: &Issued| invoice.timing(payment, Marking::Amount);
        let is_open = |it: &&Issued| payment.ts.is_none_or(|ts| !it.invoice.is_expired(ts));
        let mut meant = unpaid.clone();
        meant.retain(|invoice| timing(invoice) != Timing::Earlier);
        // It is taken for a late payment only if it can be in time for none.
        if meant.iter().any(is_open) {
            meant.retain(is_open);
        }
        match meant[..] {
            [only] if timing(only) == Timing::Later && !doubtful.contains(&payment.name()) => {
                if only.invoice.id == id {
                    return vec![(payment.clone(), Evidence::Decisive)];
                }
                unpaid.retain(|other| other.invoice.id != only.invoice.id);
            }
            _ if meant.iter().any(|it| it.invoice.id == id) => {
                found.push((payment.clone(), Evidence::Open));
            }
            _ => {}
        }
    }
    found
}
