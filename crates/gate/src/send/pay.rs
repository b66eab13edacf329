//! A new payment as an action: its rules, its reservation, and its signing.

use sovr_core::{Amount, Error, Id, Result};
use sovr_home::hooks;
use sovr_keys::Signer;

use super::PaymentAttempt;
use super::versions::seal;
use crate::approval::{Approval, ApprovalRequest, Subject};
use crate::audit::Event;
use crate::ledger::{Payer, Payment, Step};
use crate::permits::Spend;
use crate::policy::Verdict;
use crate::{Action, Commit, DenialKind, Draft, Rail, Signed, SpendPermit, Transfer};

pub(super) struct Pay<'a> {
    id: Id,
    transfer: &'a Transfer,
    /// Zero until the transaction is drafted.
    fee: Amount,
    signer: Signer,
    by: Payer,
    /// The highest fee that the owner has agreed to, or is to be asked about.
    ceiling: Option<Amount>,
    /// The agent's call. The owner's payments have none, and are outside the policy.
    call: Option<&'a PaymentAttempt>,
}

impl<'a> Pay<'a> {
    pub fn by_agent(call: &'a PaymentAttempt, fee: Amount) -> Result<Self> {
        let signer = call.keys.signer(&*call.rail);
        let pay = Self::by_owner(&call.transfer, fee, signer, Payer::Agent, None)?;
        Ok(Self { call: Some(call), ..pay })
    }

    pub fn by_owner(
        transfer: &'a Transfer,
        fee: Amount,
        signer: Signer,
        by: Payer,
        ceiling: Option<Amount>,
    ) -> Result<Self> {
        Ok(Self { id: sovr_keys::random_id()?, transfer, fee, signer, by, ceiling, call: None })
    }
}

impl Action for Pay<'_> {
    type Permitted = Spend;
    type First = Box<Payment>;

    fn first(&mut self, commit: &mut Commit) -> Result<Option<Box<Payment>>> {
        Ok(self.call.map_or(Ok(None), |call| call.first_payment(commit))?.map(Box::new))
    }

    fn judge(&mut self, commit: &mut Commit) -> Result<Verdict> {
        let Some(call) = self.call else { return Ok(Verdict::Allow) };
        let verdict = commit.judge_payment(&*call.rail, self.transfer, self.fee, None)?;
        if verdict == Verdict::AskOwner {
            // Fees move while the owner thinks, so the approval covers twice the quote.
            let fee_max = commit.policy()?.caps(self.transfer.network.asset).fee_max;
            self.ceiling = Some(self.fee.plus(self.fee).min(fee_max));
        }
        Ok(verdict)
    }

    fn approval_request(&self) -> Option<ApprovalRequest> {
        let (transfer, fee, call) = (self.transfer.clone(), self.fee, self.call?);
        let subject = Subject::Payment { transfer, fee, fee_ceiling: self.ceiling.unwrap_or(fee) };
        Some(ApprovalRequest { subject, named: call.approval_id, key: call.key.clone() })
    }

    fn denials(&self) -> Option<DenialKind> {
        self.call.map(|_| DenialKind::Spending)
    }

    fn denial_event(&self) -> Option<Event> {
        Some(self.transfer.event("payment.denied"))
    }

    fn events(&self) -> Result<Vec<Event>> {
        let Self { id, transfer, fee, signer, by, .. } = self;
        let memo = transfer.memo.as_ref().map(|memo| signer.keys().digest(memo.as_bytes()));
        let event = transfer
            .event("payment.authorized")
            .with("fee", transfer.network.asset.fee_unit.format(*fee))
            .with("paymentId", id.to_string())
            .with("reference", transfer.reference.clone())
            .with("memoDigest", memo.transpose()?)
            .with("by", (!by.is_agent()).then_some("owner"));
        Ok(vec![event])
    }

    fn reserve(self, commit: &mut Commit, approval: Option<Approval>) -> Result<Spend> {
        let Self { id, transfer, fee, signer, by, ceiling, call } = self;
        let (now, key) = (commit.now, call.and_then(|call| call.key.clone()));
        let ceiling = match call {
            Some(_) => approval.as_ref().and_then(|it| it.subject.ceiling_for(transfer)),
            None => ceiling,
        };
        // The call that asked for the approval and the one that uses it are one intent.
        let asked_with = approval.as_ref().and_then(|approval| approval.key.clone());
        let further_key = asked_with.filter(|other| key.as_ref() != Some(other));
        let (approval, transfer) = (approval.map(|it| it.id), transfer.clone());
        let stored = transfer.clone().into();

        let ledger = commit.ledger()?;
        let step = Step::Reserved { id, transfer: stored, fee, key, approval, ceiling, by };
        ledger.append(now, step)?;
        if let Some(key) = further_key {
            ledger.append(now, Step::Repeated { id, key })?;
        }
        hooks::point("send.reserved")?;
        Ok(Spend { payment: id, transfer, fee, cancels: false, signer })
    }
}

impl Commit<'_> {
    /// Signs a reserved payment and stores its bytes. If this fails, the next commit frees the
    /// reservation.
    pub(super) fn sign_new(
        &mut self,
        permit: SpendPermit,
        draft: Draft,
    ) -> Result<(Payment, Signed)> {
        let (id, now, keys) = (permit.payment, self.now, permit.signer.keys().clone());
        let signed = draft.complete(permit)?;
        let step =
            Step::Signed { id, txid: signed.txid.clone(), sealed: seal(id, &signed, &keys)? };
        let ledger = self.ledger_as_read();
        ledger.append(now, step)?;
        let payment = ledger.get(id).cloned().ok_or_else(|| Error::internal("payment not held"))?;
        if let Some(Err(error)) = payment.approval.map(|id| self.note_used(id)) {
            tracing::warn!("{error}");
        }
        Ok((payment, signed))
    }

    /// The policy's verdict, with the day's spending counted apart from the payment `except`.
    pub(super) fn judge_payment(
        &mut self,
        rail: &dyn Rail,
        transfer: &Transfer,
        fee: Amount,
        except: Option<Id>,
    ) -> Result<Verdict> {
        let (policy, now) = (self.policy()?, self.now);
        let used = self.ledger()?.usage_without(except, &transfer.network, now);
        // Each invoice may have a new address, so a list of payees can name its issuer instead.
        Ok(policy.judge(transfer, fee, used, |payee| {
            rail.recipient(payee).is_ok_and(|to| to == transfer.to)
                || transfer.invoice().is_some_and(|(issuer, _)| issuer.eq_ignore_ascii_case(payee))
        }))
    }
}
