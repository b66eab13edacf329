//! Which payments belong to an invoice, and what they add up to. There is no I/O here.

use serde::{Deserialize, Serialize};
use sovr_core::{Amount, Asset, MINUTE_MS};

use super::{Filter, Inbound, Invoice, InvoiceId, Marking, Received, Terms};

/// A reorganisation this deep can move a payment to either side of an invoice's creation.
const UNSTEADY_BLOCKS: u64 = 6;
/// How far behind a mined block's clock may be.
const BLOCK_TIME_SLACK_MS: i64 = 120 * MINUTE_MS;
/// Where blocks keep good time, one this much older than an invoice suggests a node that lagged.
const LAG_MS: i64 = 15_000;
const SHOWN_CANDIDATES: usize = 10;
const AMBIGUOUS: &str = "A candidate may be for this invoice, or for something else. Ask the payer \
    for its txid, and count each txid for one invoice only.";

/// One of our own invoices.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Issued {
    pub invoice: Invoice,
    pub(super) position: u32,
    /// `None` if the node did not answer when it was made.
    pub(super) start: Option<Baseline>,
    /// Whether another invoice may have had the same address.
    #[serde(default)]
    pub(super) reused: bool,
}

/// What an address had received when an invoice was made.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Baseline {
    /// Everything up to this block is older than the invoice.
    height: u64,
    /// So are these, wherever they end up.
    outputs: Vec<String>,
}

/// Whether a payment came after an invoice was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Timing {
    Earlier,
    Unsure,
    Later,
}

/// A payment that counts for an invoice, and that the chain shows now.
pub(super) struct Claim {
    pub payment: Inbound,
    pub first_seen: i64,
}

/// A payment described without an invoice's id.
#[derive(Debug, Clone)]
pub struct Search {
    pub amount: Amount,
    pub memo: Option<String>,
    pub from: Option<String>,
    pub since: Option<i64>,
    pub depth: u32,
}

/// Amounts are in whole units.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Settlement {
    pub settled: bool,
    state: State,
    matched_by: MatchedBy,
    #[serde(skip_serializing_if = "Option::is_none")]
    invoice_id: Option<InvoiceId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<i64>,
    chain: Asset,
    amount: String,
    /// At the required depth.
    received: String,
    /// Seen, and not yet at that depth.
    pending: String,
    /// Still to be sent.
    missing: String,
    /// The payment that completes the amount, or else the latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub txid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    confirmed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    confirmations: Option<u32>,
    /// Whether the amount was completed only after the invoice expired.
    late: bool,
    /// The latest payments that may be for it, when it is ambiguous.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    candidates: Vec<Candidate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'static str>,
    /// Why a payment may have been missed, and what to do.
    #[serde(skip_serializing_if = "Option::is_none")]
    partial: Option<String>,
}

#[derive(Debug, Serialize)]
struct Candidate {
    txid: String,
    amount: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<String>,
    confirmations: u32,
    ts: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Unpaid,
    Underpaid,
    Confirming,
    Settled,
    Expired,
    Ambiguous,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum MatchedBy {
    Invoice,
    Memo,
    Amount,
}

impl Issued {
    pub(super) fn filter(&self) -> Filter {
        let (terms, height) = (&self.invoice.terms, self.start.as_ref().map(|it| it.height));
        match terms.network.asset.marking {
            Marking::Amount => {
                Filter::After { height, time: terms.created_at, amount: terms.amount }
            }
            Marking::Address | Marking::Memo => Filter::At(self.position),
        }
    }

    /// By block, or by time if the node was away when the invoice was made.
    pub(super) fn timing(&self, payment: &Inbound, marking: Marking) -> Timing {
        let early_by = payment.ts.map(|ts| self.invoice.terms.created_at.saturating_sub(ts));
        match (&self.start, marking, early_by) {
            (Some(start), ..) if start.has(payment) => Timing::Earlier,
            (Some(_), Marking::Amount, Some(LAG_MS..)) | (None, Marking::Amount, None) => {
                Timing::Unsure
            }
            (None, Marking::Amount, Some(1..)) | (None, _, Some(BLOCK_TIME_SLACK_MS..)) => {
                Timing::Earlier
            }
            // Block times are in whole seconds.
            (None, _, Some(1000..)) => Timing::Unsure,
            _ => Timing::Later,
        }
    }
}

impl Baseline {
    pub fn after(received: &Received) -> Self {
        let height = received.tip.saturating_sub(UNSTEADY_BLOCKS);
        let recent = received.payments.iter().filter(|p| p.height.is_none_or(|at| at > height));
        Self { height, outputs: recent.map(Inbound::name).collect() }
    }

    fn has(&self, payment: &Inbound) -> bool {
        payment.height.is_some_and(|mined| mined <= self.height)
            || (!self.outputs.is_empty() && self.outputs.contains(&payment.name()))
    }
}

impl Search {
    pub(super) fn describes(&self, terms: &Terms) -> bool {
        terms.amount == self.amount && (self.memo.is_none() || self.memo == terms.memo)
    }

    /// A memo counts on a chain that has memos, so a payment without one cannot pass for it.
    pub(super) fn best_match(&self, payments: &[Inbound], chain: Asset) -> Settlement {
        let memo = self.memo.as_ref().filter(|_| chain.marking == Marking::Memo);
        let fits = |payment: &&Inbound| {
            payment.amount == self.amount
                && memo.is_none_or(|memo| payment.memo.as_ref() == Some(memo))
                && self.from.as_ref().is_none_or(|from| payment.from.contains(from))
                && self.since.zip(payment.ts).is_none_or(|(since, ts)| ts >= since - since % 1000)
        };
        let newest_settled = payments.iter().filter(fits).max_by_key(|p| p.counts_at(self.depth));
        let matched_by = if memo.is_some() { MatchedBy::Memo } else { MatchedBy::Amount };
        let found = newest_settled.into_iter().collect();
        Settlement { matched_by, ..Settlement::sum(chain, self.amount, found, self.depth) }
    }
}

impl Settlement {
    /// Parts add up, and money that came late still settles.
    pub(super) fn of(invoice: &Invoice, claims: &[Claim], depth: u32, now: i64) -> Self {
        let terms = &invoice.terms;
        let payments = Vec::from_iter(claims.iter().map(|claim| &claim.payment));
        let is_guess = terms.network.asset.marking == Marking::Amount
            && !payments.iter().any(|it| it.names(invoice.id));
        let sum = Self::sum(terms.network.asset, terms.amount, payments, depth);
        let in_time = claims.iter().filter(|claim| !invoice.is_expired(claim.arrival()));
        let in_time: Amount = in_time.map(|claim| claim.payment.amount).sum();
        let lapsed = sum.state == State::Unpaid && invoice.is_expired(now);
        Self {
            state: if lapsed { State::Expired } else { sum.state },
            matched_by: if is_guess { MatchedBy::Amount } else { sum.matched_by },
            invoice_id: Some(invoice.id),
            expires_at: Some(terms.expires_at),
            late: matches!(sum.state, State::Settled | State::Confirming) && in_time < terms.amount,
            ..sum
        }
    }

    /// While the amount is not covered, payments that may be for it leave the question open.
    pub(super) fn with_candidates(self, candidates: &[Inbound]) -> Self {
        if candidates.is_empty() || matches!(self.state, State::Settled | State::Confirming) {
            return self;
        }
        let show = |payment: &Inbound| Candidate {
            txid: payment.txid.clone(),
            amount: self.chain.unit.format(payment.amount),
            from: payment.from.first().cloned(),
            confirmations: payment.confirmations,
            ts: payment.ts,
        };
        let candidates = candidates.iter().rev().take(SHOWN_CANDIDATES).map(show).collect();
        Self { state: State::Ambiguous, candidates, note: Some(AMBIGUOUS), ..self }
    }

    /// What has not been read cannot unsettle an invoice, but it may settle one.
    pub(super) fn with_partial(self, partial: Option<String>) -> Self {
        match (self.state, partial) {
            (State::Settled, _) | (_, None) => self,
            (State::Expired, partial) => Self { state: State::Unpaid, partial, ..self },
            (_, partial) => Self { partial, ..self },
        }
    }

    fn sum(chain: Asset, asked: Amount, mut payments: Vec<&Inbound>, depth: u32) -> Self {
        payments.sort_by_key(|payment| (payment.locked, std::cmp::Reverse(payment.confirmations)));
        let seen: Amount = payments.iter().map(|payment| payment.amount).sum();
        let deep = payments.iter().filter(|payment| payment.counts_at(depth));
        let received: Amount = deep.map(|payment| payment.amount).sum();
        let mut so_far = Amount::ZERO;
        let completing = payments.iter().find(|payment| {
            so_far = so_far.plus(payment.amount);
            so_far >= asked
        });
        let last = completing.or(payments.last());
        let state = match last {
            None => State::Unpaid,
            Some(_) if received >= asked => State::Settled,
            Some(_) if seen >= asked => State::Confirming,
            Some(_) => State::Underpaid,
        };
        let unit = chain.unit;
        Self {
            settled: state == State::Settled,
            state,
            matched_by: MatchedBy::Invoice,
            invoice_id: None,
            expires_at: None,
            chain,
            amount: unit.format(asked),
            received: unit.format(received),
            pending: unit.format(seen.minus(received)),
            missing: unit.format(asked.minus(seen)),
            txid: last.map(|payment| payment.txid.clone()),
            confirmed: last.map(|payment| payment.confirmations > 0),
            confirmations: last.map(|payment| payment.confirmations),
            late: false,
            candidates: Vec::new(),
            note: None,
            partial: None,
        }
    }
}

impl Claim {
    /// The earliest time by which it is known to have been sent.
    fn arrival(&self) -> i64 {
        self.payment.ts.map_or(self.first_seen, |mined| mined.min(self.first_seen))
    }
}

#[cfg(test)]
mod tests;
