//! Sending a payment's stored bytes is an action too, so a freeze or a tightened policy that comes
//! after the signature still holds them back.

use std::convert::Infallible;
use std::sync::Arc;

use sovr_core::{Amount, Result};

use crate::approval::Approval;
use crate::audit::Event;
use crate::ledger::Payment;
use crate::permits::Broadcast;
use crate::policy::Verdict;
use crate::{Action, BroadcastPermit, Commit, Gate, Principal, Rail, Signed};

struct SendStored {
    rail: Arc<dyn Rail>,
    payment: Payment,
    signed: Signed,
}

impl Gate {
    pub(super) async fn permit_broadcast(
        &self,
        rail: &Arc<dyn Rail>,
        payment: &Payment,
        signed: Signed,
    ) -> Result<BroadcastPermit> {
        let who = self.payer_of(payment);
        let action = SendStored { rail: rail.clone(), payment: payment.clone(), signed };
        self.commit_async(move |commit| commit.admit(&who, action)?.permit()).await
    }

    pub(super) fn payer_of(&self, payment: &Payment) -> Principal {
        if is_outside_policy(payment) { Principal::OWNER } else { self.principal() }
    }
}

impl Action for SendStored {
    type Permitted = Broadcast;
    type First = Infallible;

    fn is_cancellable(&self) -> bool {
        false
    }

    fn judge(&mut self, commit: &mut Commit) -> Result<Verdict> {
        let by_owner = self.payment.open.versions.last().is_some_and(|latest| latest.by_owner);
        let fee = if by_owner { Amount::ZERO } else { self.payment.fee };
        commit.judge_again(&*self.rail, &self.payment, fee)
    }

    /// The log has the payment, and gets the node's answer.
    fn events(&self) -> Result<Vec<Event>> {
        Ok(Vec::new())
    }

    fn reserve(self, _: &mut Commit, _: Option<Approval>) -> Result<Broadcast> {
        Ok(Broadcast::new(self.signed))
    }
}

impl Commit<'_> {
    /// Judges a signed payment afresh. The owner is not asked about it twice.
    pub(super) fn judge_again(
        &mut self,
        rail: &dyn Rail,
        payment: &Payment,
        fee: Amount,
    ) -> Result<Verdict> {
        if is_outside_policy(payment) {
            return Ok(Verdict::Allow);
        }
        Ok(match self.judge_payment(rail, &payment.transfer, fee, Some(payment.id))? {
            Verdict::AskOwner => Verdict::Allow,
            verdict => verdict,
        })
    }
}

fn is_outside_policy(payment: &Payment) -> bool {
    !payment.by.is_agent() || payment.is_cancellation()
}
