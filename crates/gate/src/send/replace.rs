//! A further version of a payment: the same at a higher fee, or one that cancels it.

use std::convert::Infallible;
use std::sync::Arc;

use sovr_core::{Amount, Code, Error, Result};
use sovr_home::hooks;
use sovr_keys::Signer;

use super::follow::{FollowMode, Follower, Raised, event};
use super::versions::{in_flight, seal, unseal_all};
use crate::approval::Approval;
use crate::audit::Event;
use crate::ledger::{Payment, Step};
use crate::policy::Verdict;
use crate::{Action, Commit, Draft, Principal, Rail, Replacement, Signed, Spend, Urgency};

/// A version that is drafted, and what it was drafted beside.
pub(super) struct Redraft {
    pub draft: Draft,
    others: Vec<String>,
}

/// Signing a further version, as an action.
pub(super) struct Replace {
    pub rail: Arc<dyn Rail>,
    /// As it was when the version was drafted.
    pub payment: Payment,
    pub fee: Amount,
    pub cancels: bool,
    /// The owner's fee is outside the caps.
    pub by_owner: bool,
    /// `None` for a caller that only looks whether it would be allowed.
    pub signer: Option<Signer>,
}

impl Follower<'_> {
    /// Raises a payment's fee if it has fallen behind, within the caps and never while frozen.
    pub async fn raise(self, payment: &Payment, urgency: Urgency) -> Result<Raised> {
        if payment.transfer.purchase.is_some() {
            return Ok(Raised::No);
        }
        let seen = payment.clone();
        let limit = self.gate.commit_async(move |commit| commit.fee_limit(&seen)).await;
        let limit = limit.map_or(Amount::ZERO, |(limit, _)| limit);
        let redraft = match self.redraft(payment, payment.is_cancellation(), urgency, limit).await {
            Ok(Some(redraft)) => redraft,
            Ok(None) => return Ok(Raised::No),
            Err(error) if error.code == Code::Unavailable => return Err(error),
            Err(error) => return Ok(blocked(&error)),
        };

        // Under the lock, no payment is being drafted that could spend this one's change.
        let wallet = match self.mode {
            FollowMode::Raise(_) => Some(self.gate.lock_wallet(self.rail.network()).await?),
            _ => None,
        };
        let signer = match self.mode {
            FollowMode::Raise(keys) | FollowMode::RaiseUnderLock(keys) => {
                Some(keys.signer(&**self.rail))
            }
            FollowMode::Look | FollowMode::Resend => None,
        };
        let (who, rail, fee) = (self.gate.principal(), self.rail.clone(), redraft.draft.fee());
        let (seen, cancels) = (payment.clone(), payment.is_cancellation());
        let mut replace = Replace { rail, payment: seen, fee, cancels, by_owner: false, signer };
        let decided = self.gate.commit_async(move |commit| {
            let _wallet = wallet;
            Ok(match commit.screen(&who, &mut replace) {
                Err(denial) if denial.code == Code::Unavailable => return Err(denial),
                Err(denial) => Err(blocked(&denial)),
                Ok(_) if replace.signer.is_none() => Err(Raised::No),
                Ok(_) => commit.sign_version(&who, replace, redraft)?.ok_or(Raised::No),
            })
        });
        let (raised, signed) = match decided.await? {
            Ok(new) => new,
            Err(unsigned) => return Ok(unsigned),
        };
        self.broadcast_new(raised, signed, None).await?;
        Ok(Raised::Signed(Box::new(self.gate.payment(payment.id).await?)))
    }

    pub async fn redraft(
        self,
        payment: &Payment,
        cancels: bool,
        urgency: Urgency,
        fee_limit: Amount,
    ) -> Result<Option<Redraft>> {
        let Self { gate, rail, keys, .. } = self;
        let in_flight = &gate.others_in_flight(Some(payment.id), rail.network(), keys).await?;
        let (transfer, versions) = (&payment.transfer, &unseal_all(payment, keys)?);
        let wanted = Replacement { transfer, versions, in_flight, cancels, urgency, fee_limit };
        let others = in_flight.iter().map(|other| other.txid.clone()).collect();
        Ok(rail.redraft(wanted).await?.map(|draft| Redraft { draft, others }))
    }
}

impl Action for Replace {
    type Permitted = Spend;
    type First = Infallible;

    fn is_cancellable(&self) -> bool {
        false
    }

    fn judge(&mut self, commit: &mut Commit) -> Result<Verdict> {
        let Self { rail, payment, fee, .. } = &*self;
        match (self.by_owner, self.cancels) {
            (true, true) => return Ok(Verdict::Allow),
            (true, false) => return commit.judge_again(&**rail, payment, Amount::ZERO),
            (false, _) => {}
        }
        let (limit, rule) = commit.fee_limit(payment)?;
        if *fee <= limit {
            return commit.judge_again(&**rail, payment, *fee);
        }
        let [fee, limit] = [*fee, limit].map(|it| rail.network().asset.fee_unit.label(it));
        let message = format!("That would be {fee}, and {rule} {limit}.");
        Ok(Verdict::deny(Error::new(Code::PolicyDenied, message, "")))
    }

    fn events(&self) -> Result<Vec<Event>> {
        let action = if self.cancels { "payment.cancel" } else { "payment.replaced" };
        let fee = self.rail.network().asset.fee_unit.format(self.fee);
        let by = if self.by_owner { "owner" } else { "sovr" };
        Ok(vec![event(action, &self.payment).with("fee", fee).with("by", by)])
    }

    fn reserve(self, _: &mut Commit, _: Option<Approval>) -> Result<Spend> {
        let Self { payment: Payment { id, transfer, .. }, fee, cancels, signer, .. } = self;
        let signer = signer.ok_or_else(|| Error::internal("a replacement has no key"))?;
        Ok(Spend { payment: id, transfer, fee, cancels, signer })
    }
}

impl Commit<'_> {
    /// Admits, signs and stores a version. `None` if the payment has changed since it was drafted,
    /// or another was signed.
    pub(super) fn sign_version(
        &mut self,
        who: &Principal,
        replace: Replace,
        Redraft { draft, others }: Redraft,
    ) -> Result<Option<(Payment, Signed)>> {
        let Replace { payment: ref seen, fee, cancels, by_owner, .. } = replace;
        let (id, now, network) = (seen.id, self.now, &seen.transfer.network);
        let ledger = &*self.ledger()?;
        let was_known = |other: &Payment| {
            let mut versions = other.open.versions.iter();
            other.id == id
                || versions.next_back().is_some_and(|it| others.contains(&it.txid))
                || (other.open.block.is_some() && versions.any(|it| others.contains(&it.txid)))
        };
        let is_as_seen = |current: &Payment| {
            current.is_unresolved()
                && current.open.block.is_none()
                && current.open.versions.len() == seen.open.versions.len()
        };
        if !ledger.get(id).is_some_and(is_as_seen) || !in_flight(ledger, network).all(was_known) {
            return Ok(None);
        }

        let permit = self.admit(who, replace)?.permit()?;
        hooks::point("send.redrafted")?;
        let keys = &permit.signer.keys().clone();
        let signed = draft.complete(permit)?;
        let (txid, sealed) = (signed.txid.clone(), seal(id, &signed, keys)?);
        let ledger = self.ledger()?;
        ledger.append(now, Step::Replaced { id, txid, sealed, fee, cancels, by_owner })?;
        Ok(ledger.get(id).cloned().map(|replaced| (replaced, signed)))
    }

    /// The most that sovr may pay for this payment unasked, and the words that introduce it.
    fn fee_limit(&mut self, payment: &Payment) -> Result<(Amount, &'static str)> {
        let (network, now) = (&payment.transfer.network, self.now);
        let caps = self.policy()?.caps(network.asset);
        let by_others = self.ledger()?.usage_without(Some(payment.id), network, now).fees;
        let daily = (caps.daily_fee_max.minus(by_others), "daily_fee_max leaves");
        let others = [
            Some(daily).filter(|_| payment.by.is_agent()),
            payment.open.ceiling.map(|ceiling| (ceiling, "its approval covers")),
        ];
        let lower = |a: (Amount, &'static str), b: (Amount, _)| if b.0 < a.0 { b } else { a };
        Ok(others.into_iter().flatten().fold((caps.fee_max, "fee_max is"), lower))
    }
}

fn blocked(cause: &Error) -> Raised {
    Raised::Blocked(format!("It needs a higher fee. {}", cause.message))
}
