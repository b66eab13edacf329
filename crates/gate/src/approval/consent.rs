//! Finding the owner's consent to an action, or asking for it.

use sovr_core::{Code, Error, Id, Result};

use super::{Approval, Gated, Status, Subject, invalid};
use crate::Commit;

const MAX_PENDING: usize = 20;

/// An action as its approval must name it.
pub struct ApprovalRequest {
    pub subject: Subject,
    /// The approval that the call presents.
    pub named: Option<Id>,
    /// The digest of the call's idempotency key.
    pub key: Option<String>,
}

impl Commit<'_> {
    /// The open record that a call names, if it is for this very action.
    pub(crate) fn named_approval(
        &mut self,
        request: &ApprovalRequest,
        needs_owner: bool,
    ) -> Result<Option<Approval>> {
        if needs_owner && matches!(request.subject, Subject::Secret { .. }) {
            self.void_approvals_frozen_elsewhere()?;
        }
        let Some(id) = request.named else { return Ok(None) };
        let approval = self.approval(id)?.ok_or_else(|| invalid(id, "does not exist"))?;
        match approval.subject {
            _ if request.is_recorded_in(&approval) => {
                approval.ensure_open().map(|()| Some(approval))
            }
            Subject::Payment { .. } => {
                Err(invalid(id, "is for another network, recipient, amount or memo"))
            }
            Subject::Secret { .. } => Err(invalid(id, "is for another use of a secret")),
        }
    }

    /// The approval that the owner has given, or else the request that waits for it.
    pub(crate) fn consent(
        &mut self,
        request: ApprovalRequest,
        named: Option<Approval>,
    ) -> Result<Gated<Approval>> {
        let approval = match named {
            Some(named) => request.ensure_fee_is_covered(&named).map(|()| named)?,
            None => self.reuse_or_request(&request)?,
        };
        if approval.status == Status::Approved {
            return Ok(Gated::Done(approval));
        }
        let mut pending = self.pending(&approval);
        pending.sealed = request.subject.sealed().cloned();
        Ok(Gated::NeedsApproval(pending))
    }

    /// A payment's approval is used up by its line in the ledger, so that a crash before the
    /// signature leaves it good.
    pub(crate) fn use_up(&mut self, approval: &Approval) -> Result<()> {
        match approval.subject {
            Subject::Payment { .. } => Ok(()),
            Subject::Secret { .. } => self.note_used(approval.id),
        }
    }

    pub(crate) fn note_used(&mut self, id: Id) -> Result<()> {
        let mut used = self.approval(id)?.ok_or_else(|| invalid(id, "does not exist"))?;
        used.status = Status::Used;
        self.save_approval(&used)
    }

    fn reuse_or_request(&mut self, request: &ApprovalRequest) -> Result<Approval> {
        let mut known = self.approvals()?;
        let waiting = known.iter().filter(|approval| approval.status == Status::Pending).count();
        known.retain(|approval| request.is_recorded_in(approval));
        let is_retried =
            |approval: &&Approval| request.key.is_some() && approval.key == request.key;
        if let Some(refused) =
            known.iter().filter(is_retried).find(|it| it.status == Status::Denied)
        {
            refused.ensure_open()?;
        }
        known.retain(|it| it.is_open() && request.ensure_fee_is_covered(it).is_ok());
        if let Some(same) = known.into_iter().find(|it| self.true_status(it) != Status::Used) {
            return Ok(same);
        }
        if waiting >= MAX_PENDING {
            return Err(Error::new(
                Code::RateLimited,
                format!("{MAX_PENDING} approvals already wait for the owner, which is the limit."),
                "Wait until the owner answers some (`sovr approvals`), or they expire.",
            ));
        }
        let approval = Approval::new(self, request.subject.clone(), request.key.as_deref())?;
        self.audit(approval.event("approval.requested"))?;
        self.save_approval(&approval)?;
        let summary = self.pending(&approval).summary;
        let what = format!("waits for your approval of {summary}");
        self.notify("Approval needed", &what, Some(approval.id));
        Ok(approval)
    }
}

impl ApprovalRequest {
    fn is_recorded_in(&self, approval: &Approval) -> bool {
        match (&self.subject, &approval.subject) {
            (Subject::Payment { transfer, .. }, recorded) => {
                recorded.ceiling_for(transfer).is_some()
            }
            (Subject::Secret { secret }, Subject::Secret { secret: recorded }) => {
                secret.is_recorded_as(recorded)
            }
            (Subject::Secret { .. }, Subject::Payment { .. }) => false,
        }
    }

    fn ensure_fee_is_covered(&self, approval: &Approval) -> Result<()> {
        let Subject::Payment { transfer, fee, .. } = &self.subject else { return Ok(()) };
        let ceiling = approval.subject.ceiling_for(transfer).unwrap_or_default();
        if *fee <= ceiling {
            return Ok(());
        }
        let [ceiling, fee] = [ceiling, *fee].map(|it| transfer.network.asset.fee_unit.label(it));
        Err(invalid(approval.id, &format!("covers a fee of {ceiling}, not {fee}")))
    }
}
