//! The two commits that decide a payment: one before the fee is known, and one with it.

use sovr_core::{Amount, Error, Result};
use sovr_home::{Cancellation, hooks};

use sovr_keys::Keys;

use super::versions::seal;
use super::{Attempt, describe};
use crate::approval::{Approval, Consent, Pending, Status, Subject};
use crate::denials::Door;
use crate::ledger::{Payer, Payment, Step};
use crate::policy::{Usage, Verdict};
use crate::{Commit, Draft, Policy, Rail, Signed, SpendPermit, Transfer};

pub(super) enum Screened {
    Repeat(Box<Payment>),
    Waiting(Pending),
    New,
}

pub(super) enum Decision {
    Waiting(Pending),
    Signed(Box<Payment>, Signed),
}

/// A payment that has been judged.
pub(super) struct Reservation {
    pub transfer: Transfer,
    pub by: Payer,
    /// The idempotency key's digest.
    pub key: Option<String>,
    pub approval: Option<Approval>,
    /// The highest fee that the owner has agreed to.
    pub ceiling: Option<Amount>,
}

impl Attempt {
    pub(super) fn screen(&self, commit: &mut Commit) -> Result<Screened> {
        if let Some(first) = self.first_payment(commit)? {
            return Ok(Screened::Repeat(Box::new(first)));
        }
        let named = self.named_approval(commit)?;
        let needs_owner = self.needs_owner(commit, Amount::ZERO)?;
        Ok(match named {
            Some(approval) if needs_owner && approval.status == Status::Pending => {
                Screened::Waiting(commit.pending(&approval))
            }
            _ => Screened::New,
        })
    }

    /// The wallet lock has been held since [`Attempt::screen`], so no repeat can have appeared.
    /// Everything else may have changed.
    pub(super) fn authorize(&self, commit: &mut Commit, draft: Box<dyn Draft>) -> Result<Decision> {
        let fee = draft.fee();
        commit.ensure_not_frozen()?;
        Cancellation::ensure_wanted()?;
        let mut approval = self.named_approval(commit)?;
        if self.needs_owner(commit, fee)? {
            match commit.consent(&self.transfer, fee, self.key.as_deref(), approval)? {
                Consent::Given(given) => approval = Some(*given),
                Consent::Awaited(pending) => return Ok(Decision::Waiting(pending)),
            }
        }

        commit.clear_denials(Door::Spending)?;
        let (transfer, key) = (self.transfer.clone(), self.key.clone());
        let ceiling = approval.as_ref().and_then(|it| it.subject.ceiling_for(&transfer));
        let reservation = Reservation { transfer, by: Payer::Agent, key, approval, ceiling };
        let (payment, signed) = commit.reserve_and_sign(&self.keys, reservation, draft)?;
        Ok(Decision::Signed(Box::new(payment), signed))
    }

    fn named_approval(&self, commit: &mut Commit) -> Result<Option<Approval>> {
        let is_it = |subject: &Subject| subject.ceiling_for(&self.transfer).is_some();
        self.approval_id.map(|id| commit.named_approval(id, is_it)).transpose()
    }

    /// Applies the policy. A denial is logged, counted and returned as the error.
    fn needs_owner(&self, commit: &mut Commit, fee: Amount) -> Result<bool> {
        let (policy, now) = (commit.policy()?, commit.now);
        let used = commit.ledger()?.usage(&self.transfer.network, now);
        let denial = match judge(&policy, &*self.rail, &self.transfer, fee, used) {
            Verdict::Allow => return Ok(false),
            Verdict::AskOwner => return Ok(true),
            Verdict::Deny(denial) => denial,
        };
        commit.audit(describe("payment.denied", &self.transfer).because(&denial.error))?;
        if denial.agents_doing {
            commit.count_denial(Door::Spending)?;
        }
        Err(denial.error)
    }
}

impl Commit<'_> {
    pub(super) fn reserve_and_sign(
        &mut self,
        keys: &Keys,
        Reservation { transfer, by, key, approval, ceiling }: Reservation,
        draft: Box<dyn Draft>,
    ) -> Result<(Payment, Signed)> {
        let (id, fee, now) = (sovr_keys::random_id()?, draft.fee(), self.now);
        let approval_id = approval.as_ref().map(|approval| approval.id);
        let memo = transfer.memo.as_ref().map(|memo| keys.digest(memo.as_bytes()));
        self.audit(
            describe("payment.authorized", &transfer)
                .with("fee", transfer.network.chain.fee_unit().format(fee))
                .with("paymentId", id.to_string())
                .with("approvalId", approval_id.map(|id| id.to_string()))
                .with("reference", transfer.reference.clone())
                .with("memoDigest", memo.transpose()?)
                .with("by", (!by.is_agent()).then_some("owner")),
        )?;

        let ledger = self.ledger()?;
        // The call that asked for the approval and the one that uses it are one intent.
        let asked_with = approval.as_ref().and_then(|approval| approval.key.clone());
        let further_key = asked_with.filter(|other| key.as_ref() != Some(other));
        let permit = SpendPermit::new(transfer.clone(), fee);
        ledger.append(
            now,
            Step::Reserved {
                id,
                transfer: transfer.into(),
                fee,
                key,
                approval: approval_id,
                ceiling,
                by,
            },
        )?;
        if let Some(key) = further_key {
            ledger.append(now, Step::Repeated { id, key })?;
        }
        hooks::point("send.reserved")?;

        // A failure from here to the next append leaves a reservation that the next commit frees.
        let signed = draft.sign(permit)?;
        let sealed = seal(id, &signed, keys)?;
        ledger.append(now, Step::Signed { id, txid: signed.txid.clone(), sealed })?;
        let payment = ledger.get(id).cloned().ok_or_else(|| Error::internal("payment not held"))?;

        // Only for those who list approvals: the ledger's line is what uses one up.
        if let Some(mut used) = approval {
            used.status = Status::Used;
            self.save_approval(&used).unwrap_or_else(|error| tracing::warn!("{error}"));
        }
        Ok((payment, signed))
    }
}

pub(super) fn judge(
    policy: &Policy,
    rail: &dyn Rail,
    transfer: &Transfer,
    fee: Amount,
    used: Usage,
) -> Verdict {
    // Each invoice may have a new address, so a list of payees can name its issuer instead.
    policy.judge(transfer, fee, used, |payee| {
        rail.recipient(payee).is_ok_and(|to| to == transfer.to)
            || transfer.invoice().is_some_and(|(issuer, _)| issuer.eq_ignore_ascii_case(payee))
    })
}
