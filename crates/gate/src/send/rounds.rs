//! Which payments are followed when. Nodes have quotas, so a round asks only where there may be news.

use std::sync::Arc;

use sovr_core::{Code, DAY_MS, Error, MINUTE_MS, Moment, Result};
use sovr_home::clock;
use sovr_keys::Keys;
use tokio::time::{Instant, timeout};

use super::follow::{FollowMode, Follower, REFRESH_LIMIT};
use crate::ledger::{Payment, State};
use crate::{Gate, Rail, Signed, SpendingKeys};

/// Every draft looks at each unresolved payment, so a burst must not let them pile up.
const BACKLOG: usize = 16;
/// How many earlier payments a new one asks about, unless it cannot be drafted.
const REFRESHED_PER_SEND: usize = 3;
/// How many of the latest mined payments a round checks for a reorganisation. The rest are checked
/// as they become final.
const WATCHED: usize = 8;

impl Gate {
    /// Asks the chain about the payments that are not final, sends again those that it lacks, and
    /// raises fees that have fallen behind. This is also the recovery after a crash.
    pub async fn reconcile(&self, rail: &Arc<dyn Rail>, spending: &SpendingKeys) -> Result<()> {
        let (keys, mode) = (spending.keys(), FollowMode::Raise(spending));
        Follower { gate: self, rail, keys, mode }.round(false).await.map(drop)
    }

    /// The payments that are not final, as the chain has them now. It signs and sends nothing.
    pub async fn inspect(&self, rail: &Arc<dyn Rail>, keys: &Keys) -> Result<Vec<Payment>> {
        Follower { gate: self, rail, keys, mode: FollowMode::Look }.round(true).await
    }

    /// Brings the purchases that are unresolved up to date.
    pub async fn follow_purchases(&self, rail: &Arc<dyn Rail>, keys: &Keys) -> Result<()> {
        let follower = Follower { gate: self, rail, keys, mode: FollowMode::Look };
        let mut open = follower.not_final().await?;
        open.retain(|payment| payment.transfer.purchase.is_some() && payment.is_unresolved());
        follower.follow_each(&mut open).await
    }
}

impl Follower<'_> {
    /// Runs `draft` on the payments in flight, under the wallet's lock. An earlier payment may hold
    /// the coins or the place that it needs, so a refusal leads to a round and a second try.
    pub async fn drafted<T, F: Future<Output = Result<T>>>(
        self,
        draft: impl Fn(Vec<Signed>) -> F,
    ) -> Result<T> {
        let attempt =
            || async { draft(self.gate.in_flight(self.rail.network(), self.keys).await?).await };
        // A purchase holds up no other payment, and its seller may be settling it right now.
        let mut before = self.not_final().await?;
        before.retain(|payment| payment.transfer.purchase.is_none());
        self.refresh_overdue(&before).await;

        let may_be_blocked = |refusal: &Error| {
            !before.is_empty()
                && matches!(refusal.code, Code::InsufficientFunds | Code::Unavailable)
        };
        let began = Instant::now();
        let refusal = match attempt().await {
            // A slow node leaves no time for a second try.
            Err(refusal) if began.elapsed() > 2 * REFRESH_LIMIT => {
                return Err(with_cause(refusal, &before));
            }
            Err(refusal) if may_be_blocked(&refusal) => refusal,
            drafted => return drafted,
        };
        let Ok(Ok(after)) = timeout(REFRESH_LIMIT, self.round(true)).await else {
            return Err(with_cause(refusal, &self.not_final().await?));
        };
        if began.elapsed() > REFRESH_LIMIT {
            return Err(with_cause(refusal, &after));
        }
        attempt().await.map_err(|refusal| with_cause(refusal, &after))
    }

    /// Gives the payments that were not final. Unless it is `thorough`, those in a block wait for
    /// the next block.
    async fn round(self, thorough: bool) -> Result<Vec<Payment>> {
        let network = self.rail.network();
        let last_tip = self.gate.tips().get(network).cloned().filter(|_| !thorough);
        let (mut mined, mut waiting): (Vec<_>, Vec<_>) =
            self.not_final().await?.into_iter().partition(|it| it.open.block.is_some());
        // An index may lag. After that only another node could know more, which takes a restart.
        let is_past_asking = |it: &Payment| {
            let is_old = |at: Moment| at.surely_passed(60 * MINUTE_MS, clock::now());
            it.is_forgotten() && it.open.last_step.is_some_and(is_old)
        };
        waiting.retain(|payment| last_tip.is_none() || !is_past_asking(payment));

        // Those in blocks come first: if one was undone, the later ones wait for it.
        let tip = if mined.is_empty() { None } else { self.rail.tip().await? };
        let mut outcome = Ok(());
        if tip.is_none() || last_tip != Some(tip.clone()) {
            outcome = self.follow_mined(&mut mined).await;
        }
        self.gate.tips().insert(network.clone(), tip.filter(|_| outcome.is_ok()));
        outcome = outcome.and(self.follow_each(&mut waiting).await);

        mined.append(&mut waiting);
        outcome.map(|()| mined)
    }

    async fn follow_mined(self, mined: &mut [Payment]) -> Result<()> {
        let mut rest = mined.iter_mut();
        let mut is_undone = false;
        for payment in rest.by_ref() {
            *payment = self.follow(payment).await?;
            if !payment.is_final() {
                is_undone = payment.open.block.is_none();
                break;
            }
        }
        let rest = rest.into_slice();
        let (older, latest) = rest.split_at_mut(rest.len().saturating_sub(WATCHED));
        let outcome = self.follow_each(latest).await;
        if is_undone || latest.iter().any(|it| it.is_unresolved() && it.open.block.is_none()) {
            return self.follow_each(older).await.and(outcome);
        }
        outcome
    }

    async fn follow_each(self, payments: &mut [Payment]) -> Result<()> {
        let mut outcome = Ok(());
        for payment in payments {
            // One that the node keeps refusing must not hold up those after it.
            outcome = outcome.and(self.follow(payment).await.map(|updated| *payment = updated));
        }
        outcome
    }

    /// Settles what would otherwise hold coins or room that the next payment needs.
    async fn refresh_overdue(self, open: &[Payment]) {
        let now = clock::now();
        let waiting = || open.iter().filter(|it| it.is_unresolved() && it.open.block.is_none());
        let crowded = waiting().count() >= BACKLOG;
        let overdue = waiting().filter(|payment| {
            payment.state != State::Stuck
                && (crowded
                    || payment.state == State::Unknown
                    || payment.at.surely_passed(DAY_MS, now))
        });
        let mut overdue = Vec::from_iter(overdue.take(REFRESHED_PER_SEND).cloned());
        if let Ok(Err(error)) = timeout(REFRESH_LIMIT, self.follow_each(&mut overdue)).await {
            tracing::warn!("An earlier payment is still unresolved. {error}");
        }
    }

    async fn not_final(self) -> Result<Vec<Payment>> {
        let network = self.rail.network().clone();
        let read = self.gate.commit_async(move |commit| {
            let open = commit.ledger()?.payments().filter(|payment| !payment.is_final());
            Ok(open.filter(|payment| payment.transfer.network == network).cloned().collect())
        });
        read.await
    }
}

/// Adds the first stuck payment to a refusal, since that is what the owner must see to.
fn with_cause(refusal: Error, payments: &[Payment]) -> Error {
    let stuck = payments.iter().filter(|payment| !payment.is_forgotten());
    let mut described = stuck.filter_map(|it| Some((it.id, it.obstacle()?, it.remedy()?)));
    let Some((id, obstacle, remedy)) = described.next() else { return refusal };
    let message =
        format!("{} The earlier payment {id} is stuck. {}", refusal.message, obstacle.why);
    let hint = format!("Nothing new was paid. Tell the owner about the stuck payment. {remedy}");
    Error { message, hint, ..refusal }.with("stuckPaymentId", id.to_string())
}
