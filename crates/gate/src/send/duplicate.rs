//! One intent, one payment. Models forget idempotency keys and invent new ones, so a key is only
//! one of the ways in which a repeat is recognised.

use sovr_core::{Chain, Code, DAY_MS, Error, Id, MINUTE_MS, Moment, Result};

use super::{Attempt, describe};
use crate::ledger::{Ledger, Payment, Step};
use crate::{Commit, approval};

const KEYLESS_WINDOW_MS: i64 = 10 * MINUTE_MS;

impl Commit<'_> {
    /// Logs that a call was answered with an earlier payment. A failure must not hide that payment.
    pub fn note_repeat(&mut self, first: &Payment, key: Option<String>) {
        let now = self.now;
        // Without this, the same call would pay once the first payment stopped being `unknown`.
        if let Some(key) = key.filter(|key| !first.open.keys.contains(key))
            && let Err(error) = self
                .ledger()
                .and_then(|ledger| ledger.append(now, Step::Repeated { id: first.id, key }))
        {
            tracing::warn!("{error}");
        }
        let event = describe("payment.repeated", &first.transfer);
        if let Err(error) = self.audit(event.with("paymentId", first.id.to_string())) {
            tracing::warn!("{error}");
        }
    }
}

impl Attempt {
    /// The payment that this call repeats, if any.
    pub(super) fn first_payment(&self, commit: &mut Commit) -> Result<Option<Payment>> {
        commit.ensure_not_frozen()?;
        let Some(first) = self.find_first(commit)? else { return Ok(None) };
        commit.note_repeat(&first, self.key.clone());
        Ok(Some(first))
    }

    fn find_first(&self, commit: &mut Commit) -> Result<Option<Payment>> {
        let now = commit.now;
        let ledger = &*commit.ledger()?;
        let asked = &self.transfer;
        // Paying an invoice again by hand looks like any other repeat, unless it names another.
        let alike = |payment: &Payment| {
            let first = &payment.transfer;
            let is_by_hand = asked.reference.is_none() && asked.purchase.is_none();
            let is_its_invoice = match asked.invoice_id() {
                Some(id) => first.invoice_id() == Some(id),
                None => first.amount == asked.amount && first.network.chain != Chain::Scrt,
            };
            first == asked
                || (is_by_hand
                    && payment.reference().is_some_and(|it| it.starts_with("invoice:"))
                    && (&first.network, &first.to) == (&asked.network, &asked.to)
                    && is_its_invoice)
        };

        if let Some(first) = named(ledger, self.key.as_ref(), self.approval_id, alike)? {
            return Ok(Some(first));
        }
        if let Some(first) = commit.first_for_invoice(&self.transfer, self.invoiced_at)? {
            return Ok(Some(first));
        }
        Ok(resembled(commit.ledger()?, self.key.is_none(), now, alike))
    }
}

/// The payment that this key or approval has made.
pub(super) fn named(
    ledger: &Ledger,
    key: Option<&String>,
    approval: Option<Id>,
    alike: impl Fn(&Payment) -> bool,
) -> Result<Option<Payment>> {
    if let Some(key) = key
        && let Some(first) = ledger.payments().find(|payment| payment.open.keys.contains(key))
    {
        return if alike(first) { Ok(Some(first.clone())) } else { Err(key_conflict(first)) };
    }
    if let Some(id) = approval
        && let Some(first) = ledger.payments().find(|payment| payment.approval == Some(id))
    {
        let other = || approval::invalid(id, "was used for another payment");
        return if alike(first) { Ok(Some(first.clone())) } else { Err(other()) };
    }
    Ok(None)
}

/// An alike payment whose caller may not know that it was made.
pub(super) fn resembled(
    ledger: &Ledger,
    keyless: bool,
    now: Moment,
    alike: impl Fn(&Payment) -> bool,
) -> Option<Payment> {
    let patience = if keyless { DAY_MS } else { KEYLESS_WINDOW_MS };
    let repeated = |payment: &&Payment| {
        alike(payment)
            && payment.by.is_agent()
            && (payment.is_in_doubt()
                || (payment.awaits_delivery() && !payment.at.surely_passed(patience, now))
                || (keyless && payment.stands() && is_recent(payment, now)))
    };
    ledger.payments().rev().find(repeated).cloned()
}

/// A payment that went through only after its call had ended left the caller in doubt, and that
/// caller may come back much later.
fn is_recent(payment: &Payment, now: Moment) -> bool {
    let Some(acknowledged) = payment.open.acknowledged else {
        return !payment.open.last_step.unwrap_or(payment.at).surely_passed(DAY_MS, now);
    };
    let left_in_doubt = payment.at.possibly_passed(MINUTE_MS, acknowledged);
    !acknowledged.surely_passed(if left_in_doubt { DAY_MS } else { KEYLESS_WINDOW_MS }, now)
}

fn key_conflict(first: &Payment) -> Error {
    let transfer = &first.transfer;
    Error::new(
        Code::IdempotencyConflict,
        format!(
            "This idempotencyKey has paid {} to {}, and these arguments differ.",
            transfer.network.chain.unit().label(transfer.amount),
            transfer.to
        ),
        "Repeat the first call exactly, or use a new key for a new payment.",
    )
    .with("paymentId", first.id.to_string())
}
