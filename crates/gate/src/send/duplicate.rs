//! One intent, one payment. Models forget idempotency keys and invent new ones, so a key is only
//! one of the ways in which a repeat is recognised.

use sovr_core::{DAY_MS, Id, MINUTE_MS, Marking, Moment, Result};

use super::PaymentAttempt;
use crate::ledger::{Ledger, Payment, Step};
use crate::{Commit, Transfer, approval, idempotency};

const KEYLESS_WINDOW_MS: i64 = 10 * MINUTE_MS;

impl Commit<'_> {
    /// The payment that a call to a name repeats, and logs that. `alike` accepts a payment to one of
    /// the name's former addresses. Once the name `has_moved`, any such payment that stands counts.
    pub fn repeat_at_former_address(
        &mut self,
        key: Option<String>,
        approval: Option<Id>,
        has_moved: bool,
        alike: impl Fn(&Payment) -> bool,
    ) -> Result<Option<Payment>> {
        let (now, ledger) = (self.now, &*self.ledger()?);
        let counts =
            |it: &Payment| it.answers(key.as_ref(), approval) || (has_moved && it.may_have_paid());
        let first = ledger.payments().rev().find(|it| alike(it) && counts(it)).cloned();
        let first = first.or_else(|| similar_in_doubt(ledger, key.is_none(), now, alike));
        Ok(first.inspect(|first| self.note_repeat(first, key)))
    }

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
        let event = first.transfer.event("payment.repeated");
        if let Err(error) = self.audit(event.with("paymentId", first.id.to_string())) {
            tracing::warn!("{error}");
        }
    }
}

impl PaymentAttempt {
    /// The payment that this call repeats, if any.
    pub(super) fn first_payment(&self, commit: &mut Commit) -> Result<Option<Payment>> {
        Ok(self.find_first(commit)?.inspect(|first| commit.note_repeat(first, self.key.clone())))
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
                None => {
                    first.amount == asked.amount && first.network.asset.marking != Marking::Memo
                }
            };
            *first == Transfer { network: first.network.clone(), ..asked.clone() }
                || (is_by_hand
                    && payment.reference().is_some_and(|it| it.starts_with("invoice:"))
                    && first.to == asked.to
                    && is_its_invoice)
        };

        // A retry may leave the network out, and the recipient's address is the same on each.
        let similar =
            |it: &Payment| it.transfer.network.shares_budget_with(&asked.network) && alike(it);
        // The key of such a retry goes on getting the first payment.
        let same = |it: &Payment| {
            let mut of_repeats = it.open.keys.iter().skip(it.open.was_keyed.into());
            let is_retry = of_repeats.any(|key| Some(key) == self.key.as_ref());
            similar(it) && (is_retry || it.transfer.network == asked.network)
        };
        if let Some(first) = by_key_or_approval(ledger, self.key.as_ref(), self.approval_id, same)?
        {
            return Ok(Some(first));
        }
        if let Some(first) = commit.first_for_invoice(&self.transfer, self.invoiced_at)? {
            return Ok(Some(first));
        }
        Ok(similar_in_doubt(commit.ledger()?, self.key.is_none(), now, similar))
    }
}

/// The payment that this key or approval has made.
pub(super) fn by_key_or_approval(
    ledger: &Ledger,
    key: Option<&String>,
    approval: Option<Id>,
    alike: impl Fn(&Payment) -> bool,
) -> Result<Option<Payment>> {
    if let Some(key) = key
        && let Some(first) = ledger.payments().find(|payment| payment.open.keys.contains(key))
    {
        let Transfer { network, amount, to, .. } = &first.transfer;
        let did = format!("has paid {} to {to}", network.asset.unit.label(*amount));
        let repeated = idempotency::repeat(alike(first), Some(first.clone()), &did);
        return repeated.map(Some).map_err(|error| error.with("paymentId", first.id.to_string()));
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
pub(super) fn similar_in_doubt(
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
                || (keyless && payment.may_have_paid() && is_recent(payment, now)))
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
