//! An invoice is paid once, whether by its own tool or by hand, and whatever a restore forgot.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use sovr_core::{Amount, DAY_MS, Error, Id, Marking, Result};
use sovr_home::clock;

use super::follow::{FollowMode, Follower};
use super::repeat_of;
use crate::ledger::{Payment, Receipt, State};
use crate::{Commit, Found, Gate, Order, Rail, SpendingKeys, Transfer};

/// The longest life of an invoice. After that, its address may be another's.
const ADDRESS_KEPT_MS: i64 = 30 * DAY_MS;

impl Gate {
    /// The payment of an invoice that can no longer be paid, if there was one.
    pub async fn invoice_payment(
        &self,
        rail: &Arc<dyn Rail>,
        spending: &SpendingKeys,
        Order { transfer, invoiced_at, .. }: Order,
    ) -> Result<Option<Receipt>> {
        let asked = transfer.clone();
        let first = self.commit_async(move |commit| {
            commit.ensure_not_frozen()?;
            commit.first_for_invoice(&asked, invoiced_at)
        });
        match first.await? {
            Some(first) => {
                let (keys, mode) = (spending.keys(), FollowMode::Raise(spending));
                let first = Follower { gate: self, rail, keys, mode }.refresh(first).await;
                Ok(Some(explained(repeat_of(&first)?, &first, &transfer)))
            }
            None => self.paid_before_restore(&**rail, &transfer, invoiced_at).await,
        }
    }

    /// A restored ledger lacks what was paid after its backup, so the chain is asked.
    pub(super) async fn paid_before_restore(
        &self,
        rail: &dyn Rail,
        transfer: &Transfer,
        invoiced_at: Option<i64>,
    ) -> Result<Option<Receipt>> {
        if transfer.invoice_id().is_none() || !self.dir().profile()?.restored {
            return Ok(None);
        }
        let since = invoiced_at.unwrap_or_else(|| clock::now().wall - ADDRESS_KEPT_MS);
        let (found, transfer) = (rail.paid_before(transfer, since).await?, transfer.clone());
        self.commit_async(move |commit| {
            let known = commit.ledger()?.resembling(&transfer)?;
            let is_news = |found: &Found| !known.iter().any(|it| it.has_version(&found.txid));
            let Some(Found { txid, fee, is_mined }) = found.into_iter().find(is_news) else {
                return Ok(None);
            };
            commit.audit(transfer.event("payment.repeated").with("txid", txid.as_str()))?;
            let hash = Sha256::digest(&txid);
            let receipt = Receipt {
                state: if is_mined { State::Confirmed } else { State::Submitted },
                txid: Some(txid),
                duplicate: true,
                ..Receipt::of(
                    Id(std::array::from_fn(|at| hash[at])),
                    &transfer,
                    fee,
                    clock::now().wall,
                )
            };
            Ok(Some(receipt.noting(
                "The chain shows that this wallet paid the invoice before it was restored.",
            )))
        })
        .await
    }
}

impl Commit<'_> {
    /// The payment that has paid what this transfer is for, by either route.
    pub(super) fn first_for_invoice(
        &mut self,
        transfer: &Transfer,
        invoiced_at: Option<i64>,
    ) -> Result<Option<Payment>> {
        let Some(reference) = &transfer.reference else {
            return self.invoice_paid_already(transfer);
        };
        let (now, ledger) = (self.now, self.ledger()?);
        let first = ledger.payment_for(reference)?;
        if first.is_some() || transfer.invoice().is_none() {
            return Ok(first);
        }

        let (marking, by_hand) = (transfer.network.asset.marking, ledger.paid_by_hand(transfer)?);
        let names_it = |it: &&Payment| {
            it.transfer.invoice_id() == transfer.invoice_id()
                || (marking == Marking::Address
                    && it.attributed.is_none()
                    && !it.at.surely_passed(ADDRESS_KEPT_MS, now))
        };
        let mut parts = Vec::from_iter(by_hand.iter().filter(names_it));
        let paid: Amount = parts.iter().map(|part| part.transfer.amount).sum();
        if !parts.is_empty() && paid < transfer.amount {
            return Err(paid_in_part(transfer, paid));
        }

        // The issuer takes such a transfer for the invoice's, so a second payment would be lost.
        let is_named = |reference: &str| {
            let mut ids = by_hand.iter().filter_map(|it| it.transfer.invoice_id());
            ids.any(|id| reference.ends_with(&hex::encode(id)))
        };
        let can_mean_it = |it: &&Payment| {
            (marking, it.transfer.amount) == (Marking::Amount, transfer.amount)
                && it.transfer.invoice_id().is_none()
                && it.attributed.as_deref().is_none_or(is_named)
                && invoiced_at.is_some_and(|issued| it.at.wall >= issued)
        };
        if parts.is_empty() {
            parts.extend(by_hand.iter().find(can_mean_it));
        }
        // Parts are added up afresh each time, since one of them may yet fail.
        if let [whole] = parts[..] {
            ledger.attribute(now, whole.id, reference)?;
        }
        Ok(parts.pop().cloned())
    }

    /// The payment of the invoice that a transfer by hand names, by its address or its memo.
    pub(super) fn invoice_paid_already(&mut self, by_hand: &Transfer) -> Result<Option<Payment>> {
        let has_own_address = by_hand.network.asset.marking == Marking::Address;
        if by_hand.purchase.is_some() || !(has_own_address || by_hand.invoice_id().is_some()) {
            return Ok(None);
        }
        let now = self.now;
        let is_its_invoice = |it: &Payment| {
            let by_memo =
                by_hand.invoice_id().is_some_and(|id| Some(id) == it.transfer.invoice_id());
            let by_address = has_own_address
                && it.transfer.amount == by_hand.amount
                && !it.at.surely_passed(ADDRESS_KEPT_MS, now);
            it.reference().is_some_and(|it| it.starts_with("invoice:")) && (by_memo || by_address)
        };
        Ok(self.ledger()?.resembling(by_hand)?.into_iter().find(is_its_invoice))
    }
}

/// Says so where only its amount and time tie the first payment to the invoice.
pub(super) fn explained(receipt: Receipt, first: &Payment, asked: &Transfer) -> Receipt {
    match asked.invoice() {
        Some((_, id))
            if asked.network.asset.marking == Marking::Amount && first.transfer.invoice_id().is_none() =>
        {
            Receipt { is_guess: true, ..receipt }.noting(&format!(
                "This earlier payment of the invoice's amount names no invoice, and was taken for \
                 this one's. If it was for something else, pay the issuer by hand with the memo {id}."
            ))
        }
        _ => receipt,
    }
}

fn paid_in_part(invoice: &Transfer, paid: Amount) -> Error {
    let unit = invoice.network.asset.unit;
    let memo = invoice.invoice().filter(|_| invoice.network.asset.marking != Marking::Address);
    let memo = memo.map(|(_, id)| format!(", with the memo {id}")).unwrap_or_default();
    Error::invalid(
        format!(
            "{} of this invoice has been paid by hand, so nothing was paid now.",
            unit.label(paid)
        ),
        format!(
            "Send the missing {} to {} with sovr_payment_send{memo}.",
            unit.label(invoice.amount.minus(paid)),
            invoice.to
        ),
    )
}
