//! What happens to one payment after signing: asking the chain, sending it again, and finding out
//! that it is stuck. No failure here is an error to the payer.

use std::sync::Arc;
use std::time::Duration;

use sovr_core::{Code, MINUTE_MS, Result};
use sovr_home::{clock, hooks};
use sovr_keys::Keys;
use tokio::time::{Instant, timeout};

use super::versions::{in_flight, unseal, unseal_all};
use super::{in_time, receipt};
use crate::audit::Event;
use crate::ledger::{Cause, InBlock, Obstacle, Payment, Receipt, State, Step};
use crate::{Commit, Gate, Outcome, Rail, Signed, SpendingKeys, Urgency};

/// How long a call waits for news of earlier payments before it goes on without.
pub(super) const REFRESH_LIMIT: Duration = Duration::from_secs(10);
/// How long a node that is behind may refuse or overlook a new transaction, before it is stuck.
const GRACE_MS: i64 = 10 * MINUTE_MS;

/// Follows the payments of one network.
#[derive(Clone, Copy)]
pub(super) struct Follower<'a> {
    pub gate: &'a Gate,
    pub rail: &'a Arc<dyn Rail>,
    pub keys: &'a Keys,
    pub mode: FollowMode<'a>,
}

/// How much a follower may do about a payment.
#[derive(Clone, Copy)]
pub(super) enum FollowMode<'a> {
    Look,
    Resend,
    /// Raise fees too, taking the wallet's lock for that.
    Raise(&'a SpendingKeys),
    RaiseUnderLock(&'a SpendingKeys),
}

/// What came of trying to raise a payment's fee.
pub(super) enum Raised {
    /// There is no need, or this is not the time.
    No,
    /// It needs a higher fee, and this is why it gets none.
    Blocked(String),
    Signed(Box<Payment>),
}

impl Follower<'_> {
    /// The latest that can be learned of a payment quickly.
    pub async fn refresh(self, payment: Payment) -> Payment {
        if payment.is_final() || payment.transfer.network != *self.rail.network() {
            return payment;
        }
        match timeout(REFRESH_LIMIT, self.follow(&payment)).await {
            Ok(Ok(updated)) => updated,
            // It may have got part of the way.
            _ => self.gate.payment(payment.id).await.unwrap_or(payment),
        }
    }

    pub async fn follow(self, payment: &Payment) -> Result<Payment> {
        let (id, block) = (payment.id, payment.open.block);
        let step = match self.rail.outcome(&unseal_all(payment, self.keys)?).await? {
            Outcome::Unseen if block.is_some() => {
                let undone = self.record(payment, Step::Reorganised { id }).await?;
                return self.send_again(&undone).await;
            }
            Outcome::Unseen => return self.send_again(payment).await,
            Outcome::Pending => return self.wait(payment).await,
            Outcome::Mined { txid, is_final } if self.is_another(payment, &txid).await? => {
                failure(payment, is_final)
            }
            Outcome::Mined { txid, is_final } => mined(payment, txid, is_final),
            Outcome::Failed { is_final } => failure(payment, is_final),
            Outcome::Expired => Step::Expired { id },
            Outcome::Held if block.is_some() => Step::Submitted { id },
            Outcome::Held | Outcome::Forgotten { is_final: false } => return Ok(payment.clone()),
            // What the node showed before it forgot is the best proof that there is.
            Outcome::Forgotten { is_final: true } => match (block, payment.txid.clone()) {
                (Some(InBlock::Version), Some(txid)) => mined(payment, txid, true),
                // The node's index may only be behind.
                _ if is_young(payment) && payment.state != State::Stuck => {
                    return Ok(payment.clone());
                }
                _ => stuck(
                    payment,
                    Cause::Forgotten,
                    "It can no longer be mined and most likely was, but the node has forgotten \
                     the block that would prove it.",
                ),
            },
        };
        self.record(payment, step).await
    }

    /// Hands a version that was just signed to the network.
    pub async fn broadcast_new(
        self,
        payment: Payment,
        signed: Signed,
        deadline: Option<Instant>,
    ) -> Result<Receipt> {
        let submit = async {
            hooks::point("send.stored")?;
            let permit = self.gate.permit_broadcast(self.rail, &payment, signed).await?;
            match deadline {
                Some(deadline) => in_time(deadline, self.rail.broadcast(permit)).await?,
                None => self.rail.broadcast(permit).await?,
            }
            hooks::point("send.broadcast")?;
            self.record_waiting(&payment).await
        };
        let cause = match submit.await {
            Ok(submitted) => return receipt(&submitted),
            Err(cause) => cause,
        };
        tracing::warn!("Payment {} is unknown. {cause}", payment.id);
        let logged = self.gate.audit(event("payment.unknown", &payment).because(&cause)).await;
        logged.unwrap_or_else(|error| tracing::warn!("{error}"));
        Ok(receipt(&payment)?.noting(&format!("The cause: {}", cause.message)))
    }

    /// Records a step, unless it is no news or another process has had news since.
    pub async fn record(self, payment: &Payment, step: Step) -> Result<Payment> {
        let mut after = payment.clone();
        after.apply(payment.at, step.clone());
        let summary = |it: &Payment| {
            (it.state, it.open.block, it.txid.clone(), it.obstacle().map(|it| it.cause))
        };
        if summary(&after) == summary(payment) {
            return Ok(payment.clone());
        }
        let seen = payment.clone();
        let write = move |commit: &mut Commit| match commit.ledger()?.get(seen.id).cloned() {
            Some(current) if current.open.revision != seen.open.revision => Ok(current),
            Some(current) => commit.advance(&current, step),
            None => Ok(after),
        };
        self.gate.commit_async(write).await
    }

    /// The node has it.
    async fn wait(self, payment: &Payment) -> Result<Payment> {
        let signed_at = payment.open.versions.last().map_or(payment.at, |latest| latest.at);
        let waited = clock::now().wall.saturating_sub(signed_at.wall).max(0);
        match self.raise(payment, Urgency::Waited(waited)).await {
            Ok(Raised::Signed(raised)) => Ok(*raised),
            Ok(Raised::Blocked(why)) => self.record(payment, stuck(payment, Cause::Fee, why)).await,
            Ok(Raised::No) => self.record_waiting(payment).await,
            Err(error) if payment.state == State::Stuck => Err(error),
            Err(error) => self.record_waiting(payment).await.and(Err(error)),
        }
    }

    /// The node lacks it.
    async fn send_again(self, payment: &Payment) -> Result<Payment> {
        let signed = unseal(payment, self.keys)?;
        let permit = match self.gate.permit_broadcast(self.rail, payment, signed).await {
            Ok(permit) => permit,
            Err(held) if held.code == Code::Unavailable => return Err(held),
            Err(held) => {
                let why =
                    format!("The node lacks it, and it may not be sent again. {}", held.message);
                return self.record(payment, stuck(payment, Cause::Held, why)).await;
            }
        };
        if matches!(self.mode, FollowMode::Look) {
            return self.preview_unseen(payment).await;
        }
        let Err(refusal) = self.rail.broadcast(permit).await else {
            return self.wait(payment).await;
        };
        let step = match self.raise(payment, Urgency::Refused).await? {
            Raised::Signed(raised) => return Ok(*raised),
            Raised::Blocked(why) => stuck(payment, Cause::Fee, why),
            Raised::No => match self.behind(payment).await? {
                Some(step) => step,
                None if is_new(payment) => return Err(refusal),
                None => stuck(payment, Cause::Refused, refusal.message),
            },
        };
        self.record(payment, step).await
    }

    /// Nothing is recorded, since a server may be about to send it again.
    async fn preview_unseen(self, payment: &Payment) -> Result<Payment> {
        let mut shown = payment.clone();
        if payment.state != State::Stuck && !is_new(payment) {
            let step = match self.raise(payment, Urgency::Refused).await? {
                Raised::Blocked(why) => stuck(payment, Cause::Fee, why),
                _ => stuck(payment, Cause::Refused, "The node does not have it."),
            };
            shown.apply(payment.at, step);
        }
        Ok(shown)
    }

    async fn record_waiting(self, payment: &Payment) -> Result<Payment> {
        let step = self.behind(payment).await?.unwrap_or(Step::Submitted { id: payment.id });
        self.record(payment, step).await
    }

    /// The step that marks it stuck, if it cannot be mined before another that is.
    async fn behind(self, payment: &Payment) -> Result<Option<Step>> {
        let (id, network) = (payment.id, payment.transfer.network.clone());
        let others = self.gate.commit_async(move |commit| {
            let others = in_flight(commit.ledger()?, &network).filter(|other| other.id != id);
            Ok(Vec::from_iter(others.filter(|other| other.state == State::Stuck).cloned()))
        });
        for other in others.await? {
            if self.rail.waits_for(&unseal(payment, self.keys)?, &unseal(&other, self.keys)?) {
                let why =
                    format!("It cannot be mined before payment {}, which is stuck.", other.id);
                return Ok(Some(stuck(payment, Cause::Behind, why)));
            }
        }
        Ok(None)
    }

    /// Whether a transaction that looks like a version of this payment is a payment of its own.
    async fn is_another(self, payment: &Payment, txid: &str) -> Result<bool> {
        if payment.has_version(txid) || payment.transfer.purchase.is_some() {
            return Ok(false);
        }
        let (txid, transfer) = (txid.to_owned(), payment.transfer.clone());
        let check = move |commit: &mut Commit| {
            Ok(commit.ledger()?.resembling(&transfer)?.iter().any(|it| it.has_version(&txid)))
        };
        self.gate.commit_async(check).await
    }
}

impl Commit<'_> {
    /// Logs and writes a step of a payment, and tells the owner of one that got stuck.
    pub(super) fn advance(&mut self, before: &Payment, step: Step) -> Result<Payment> {
        let (now, mut after) = (self.now, before.clone());
        after.apply(now, step.clone());
        let action = match (&step, after.state) {
            (Step::Mined { .. }, State::Cancelling) => "payment.cancelling",
            (Step::Confirmed { .. }, _) if before.state == State::Confirmed => "payment.final",
            (Step::Mined { .. } | Step::Confirmed { .. }, _) => "payment.confirmed",
            (Step::Failing { .. }, _) => "payment.failing",
            (_, State::Cancelled) => "payment.cancelled",
            (_, State::Failed) => "payment.failed",
            (_, State::Expired) => "payment.expired",
            (_, State::Stuck) => "payment.stuck",
            _ if before.open.block.is_some() => "payment.reorganised",
            _ => "payment.submitted",
        };
        self.audit(event(action, &after).with("reason", after.obstacle().map(|it| &*it.why)))?;
        self.ledger()?.append(now, step)?;

        if let Some((obstacle, remedy)) = after.obstacle().zip(after.remedy())
            && before.state != State::Stuck
        {
            let what = after.transfer.summary();
            let text = format!("has a stuck payment of {what}. {} {remedy}", obstacle.why);
            self.notify("Payment stuck", text.trim_end_matches('.'), None);
        }
        Ok(after)
    }
}

pub(super) fn event(action: &'static str, payment: &Payment) -> Event {
    payment
        .transfer
        .event(action)
        .with("paymentId", payment.id.to_string())
        .with("txid", payment.chain_txid())
}

fn mined(payment: &Payment, txid: String, is_final: bool) -> Step {
    let id = payment.id;
    match payment.version(&txid) {
        _ if !is_final => Step::Mined { id, txid },
        Some(version) if version.cancels => Step::Cancelled { id, txid },
        _ => Step::Confirmed { id, txid: Some(txid) },
    }
}

fn failure(&Payment { id, .. }: &Payment, is_final: bool) -> Step {
    if is_final { Step::Failed { id } } else { Step::Failing { id } }
}

fn stuck(payment: &Payment, cause: Cause, why: impl Into<String>) -> Step {
    Step::Stuck { id: payment.id, obstacle: Obstacle { cause, why: why.into() } }
}

/// Whether its latest version was signed a moment ago, and no node has taken it yet.
fn is_new(payment: &Payment) -> bool {
    payment.state == State::Unknown && is_young(payment)
}

fn is_young(payment: &Payment) -> bool {
    let latest = payment.open.versions.last();
    latest.is_some_and(|latest| !latest.at.possibly_passed(GRACE_MS, clock::now()))
}
