//! What happens after signing: broadcasting, asking the chain, and sending the same bytes again.
//! Nothing here can sign, and no failure here is an error to the payer.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sovr_core::{DAY_MS, Error, Network, Result};
use sovr_home::{clock, hooks};
use sovr_keys::Keys;
use tokio::time::timeout;

use super::authorize::{judge, sealed_place};
use super::{describe, receipt};
use crate::ledger::{Payment, Receipt, State, Step};
use crate::policy::{Usage, Verdict};
use crate::{Gate, Outcome, Rail, Signed};

/// How long a call waits for news of earlier payments before it goes on without.
const CHASE_LIMIT: Duration = Duration::from_secs(10);
/// Every draft looks at each unresolved payment, so a burst must not let them pile up.
const BACKLOG: usize = 16;

impl Gate {
    /// This network's signed, unconfirmed transactions, oldest first. A seller that has delivered
    /// has been paid, or soon will be.
    pub async fn in_flight(&self, network: &Network, keys: &Keys) -> Result<Vec<Signed>> {
        let unresolved = self.unresolved(network).await?;
        unresolved.iter().filter(|it| !it.delivered).map(|payment| unseal(payment, keys)).collect()
    }

    /// Asks the chain about every unresolved payment, and sends again those that it lacks. This is
    /// also the recovery after a crash.
    pub async fn reconcile(&self, rail: &Arc<dyn Rail>, keys: &Keys) -> Result<()> {
        self.follow_all(rail, keys, &self.unresolved(rail.network()).await?).await
    }

    /// Settles what would otherwise hold coins or room that the next payment needs.
    pub(super) async fn chase_overdue(&self, rail: &Arc<dyn Rail>, keys: &Keys) {
        let now = clock::now();
        // A purchase holds up no other payment, and its seller may be settling it right now.
        let mut ours = self.unresolved(rail.network()).await.unwrap_or_default();
        ours.retain(|payment| payment.transfer.purchase.is_none());
        let crowded = ours.len() >= BACKLOG;
        ours.retain(|payment| {
            crowded || payment.state == State::Unknown || payment.at.surely_passed(DAY_MS, now)
        });
        if let Ok(Err(error)) = timeout(CHASE_LIMIT, self.follow_all(rail, keys, &ours)).await {
            tracing::warn!("An earlier payment is still unresolved. {error}");
        }
    }

    /// The latest that can be learned of a payment quickly.
    pub(super) async fn chase(
        &self,
        rail: &Arc<dyn Rail>,
        keys: &Keys,
        payment: Payment,
    ) -> Payment {
        if !payment.is_unresolved() || payment.transfer.network != *rail.network() {
            return payment;
        }
        match timeout(CHASE_LIMIT, self.follow(rail, keys, &payment)).await {
            Ok(Ok(updated)) => updated,
            _ => payment,
        }
    }

    pub(super) async fn broadcast_first(
        &self,
        rail: &Arc<dyn Rail>,
        payment: Payment,
        signed: &Signed,
    ) -> Result<Receipt> {
        let submit = async {
            hooks::point("send.stored")?;
            self.ensure_still_allowed(rail, &payment).await?;
            rail.broadcast(signed).await?;
            hooks::point("send.broadcast")?;
            self.advance(&payment, State::Submitted).await
        };
        let cause = match submit.await {
            Ok(submitted) => return receipt(&submitted),
            Err(cause) => cause,
        };
        tracing::warn!("Payment {} is unknown. {cause}", payment.id);
        if let Err(error) = self.audit(event("payment.unknown", &payment).because(&cause)).await {
            tracing::warn!("{error}");
        }
        let unknown = receipt(&payment)?;
        let note = unknown.note.as_ref().map(|note| format!("{note} The cause: {}", cause.message));
        Ok(Receipt { note, ..unknown })
    }

    async fn follow_all(
        &self,
        rail: &Arc<dyn Rail>,
        keys: &Keys,
        payments: &[Payment],
    ) -> Result<()> {
        let mut outcome = Ok(());
        for payment in payments {
            // One that the node keeps refusing must not hold up those after it.
            outcome = outcome.and(self.follow(rail, keys, payment).await.map(drop));
        }
        outcome
    }

    async fn follow(
        &self,
        rail: &Arc<dyn Rail>,
        keys: &Keys,
        payment: &Payment,
    ) -> Result<Payment> {
        let signed = unseal(payment, keys)?;
        let state = match rail.outcome(std::slice::from_ref(&signed)).await? {
            Outcome::Unseen => {
                self.ensure_still_allowed(rail, payment).await?;
                rail.broadcast(&signed).await?;
                State::Submitted
            }
            Outcome::Pending => State::Submitted,
            Outcome::Held | Outcome::Forgotten { .. } | Outcome::Failed { is_final: false } => {
                payment.state
            }
            Outcome::Mined { .. } => State::Confirmed,
            Outcome::Failed { .. } => State::Failed,
            Outcome::Expired => State::Expired,
        };
        if state == payment.state {
            Ok(payment.clone())
        } else {
            self.advance(payment, state).await
        }
    }

    /// Bytes stay in the ledger while a freeze or a tightened policy speaks against them.
    pub(super) async fn ensure_still_allowed(
        &self,
        rail: &Arc<dyn Rail>,
        payment: &Payment,
    ) -> Result<()> {
        let (rail, Payment { transfer, fee, .. }) = (rail.clone(), payment.clone());
        self.commit_async(move |commit| {
            commit.ensure_not_frozen()?;
            let (policy, now) = (commit.policy()?, commit.now);
            let used = commit.ledger()?.usage(&transfer.network, now);
            let by_others =
                Usage { amounts: used.amounts.minus(transfer.amount), fees: used.fees.minus(fee) };
            match judge(&policy, &*rail, &transfer, fee, by_others) {
                Verdict::Deny(denial) => Err(denial.error),
                Verdict::Allow | Verdict::AskOwner => Ok(()),
            }
        })
        .await
    }

    /// Records a later state, unless another process got there first.
    async fn advance(&self, payment: &Payment, state: State) -> Result<Payment> {
        let (id, stale) = (payment.id, payment.clone());
        let (step, action) = match state {
            State::Submitted => (Step::Submitted { id }, "payment.submitted"),
            State::Confirmed => (Step::Confirmed { id }, "payment.confirmed"),
            State::Failed => (Step::Failed { id }, "payment.failed"),
            State::Expired => (Step::Expired { id }, "payment.expired"),
            State::Reserved | State::Unknown => return Ok(stale),
        };
        self.commit_async(move |commit| {
            let now = commit.now;
            let current = commit.ledger()?.get(id).cloned().unwrap_or(Payment { state, ..stale });
            if !current.is_unresolved() || current.state == state {
                return Ok(current);
            }
            commit.audit(event(action, &current))?;
            commit.ledger()?.append(now, step)?;
            Ok(Payment { state, ..current })
        })
        .await
    }

    async fn unresolved(&self, network: &Network) -> Result<Vec<Payment>> {
        let network = network.clone();
        self.commit_async(move |commit| {
            let unresolved = commit.ledger()?.unresolved();
            Ok(unresolved.filter(|payment| payment.transfer.network == network).cloned().collect())
        })
        .await
    }
}

pub(super) fn event(action: &'static str, payment: &Payment) -> crate::audit::Event {
    describe(action, &payment.transfer)
        .with("paymentId", payment.id.to_string())
        .with("txid", payment.txid.clone())
}

pub(super) fn unseal(payment: &Payment, keys: &Keys) -> Result<Signed> {
    let (Some(txid), Some(sealed)) = (&payment.txid, &payment.sealed) else {
        return Err(Error::internal("an unresolved payment has no transaction"));
    };
    let sealed = BASE64_STANDARD.decode(sealed).map_err(Error::internal)?;
    Ok(Signed {
        txid: txid.clone(),
        bytes: keys.open(&sealed_place(payment.id), &sealed)?.to_vec(),
    })
}
