//! A further version of a payment: the same at a higher fee, or one that cancels it.

use sovr_core::{Amount, Code, Error, Result};
use sovr_home::hooks;
use sovr_keys::Keys;

use super::follow::{Follower, May, event};
use super::versions::{in_flight, seal, unseal_all};
use crate::ledger::{Payment, Step};
use crate::{Commit, Draft, Replacement, Signed, SpendPermit, Urgency};

pub(super) enum Raised {
    /// There is no need, or this is not the time.
    No,
    /// It needs a higher fee, and this is why it gets none.
    Blocked(String),
    Signed(Box<Payment>),
}

/// A version that is drafted, and what it was drafted beside.
pub(super) struct Redraft {
    pub draft: Box<dyn Draft>,
    pub cancels: bool,
    others: Vec<String>,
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
        let wallet = match self.may {
            May::Raise => Some(self.gate.lock_wallet(self.rail.network()).await?),
            _ => None,
        };
        let may_sign = matches!(self.may, May::Raise | May::RaiseUnderLock);
        let (rail, keys, seen) = (self.rail.clone(), self.keys.clone(), payment.clone());
        let decided = self.gate.commit_async(move |commit| {
            let fee = redraft.draft.fee();
            let allowed = (commit.ensure_not_frozen())
                .and_then(|()| commit.ensure_within_limit(&seen, fee))
                .and_then(|()| commit.ensure_allowed(&*rail, &seen, fee));
            let _wallet = wallet;
            Ok(match allowed {
                Err(denial) if denial.code == Code::Unavailable => return Err(denial),
                Err(denial) => Err(blocked(&denial)),
                Ok(()) if !may_sign => Err(Raised::No),
                Ok(()) => commit.sign_version(&keys, &seen, redraft, false)?.ok_or(Raised::No),
            })
        });
        let (raised, signed) = match decided.await? {
            Ok(new) => new,
            Err(unsigned) => return Ok(unsigned),
        };
        self.broadcast_new(raised, &signed, None).await?;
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
        Ok(rail.redraft(wanted).await?.map(|draft| Redraft { draft, cancels, others }))
    }
}

impl Commit<'_> {
    /// Logs, signs and stores a version that has been judged. `None` if the payment has changed
    /// since it was drafted, or another was signed.
    pub(super) fn sign_version(
        &mut self,
        keys: &Keys,
        seen: &Payment,
        Redraft { draft, cancels, others }: Redraft,
        by_owner: bool,
    ) -> Result<Option<(Payment, Signed)>> {
        let (id, fee, now, network) = (seen.id, draft.fee(), self.now, &seen.transfer.network);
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

        let action = if cancels { "payment.cancel" } else { "payment.replaced" };
        let logged = event(action, seen).with("fee", network.chain.fee_unit().format(fee));
        self.audit(logged.with("by", if by_owner { "owner" } else { "sovr" }))?;
        hooks::point("send.redrafted")?;
        let signed = draft.sign(SpendPermit::to_replace(seen.transfer.clone(), fee, cancels))?;
        let (txid, sealed) = (signed.txid.clone(), seal(id, &signed, keys)?);
        let ledger = self.ledger()?;
        ledger.append(now, Step::Replaced { id, txid, sealed, fee, cancels, by_owner })?;
        Ok(ledger.get(id).cloned().map(|replaced| (replaced, signed)))
    }

    fn ensure_within_limit(&mut self, payment: &Payment, fee: Amount) -> Result<()> {
        let (limit, rule) = self.fee_limit(payment)?;
        if fee <= limit {
            return Ok(());
        }
        let [fee, limit] =
            [fee, limit].map(|it| payment.transfer.network.chain.fee_unit().label(it));
        let message = format!("That would be {fee}, and {rule} {limit}.");
        Err(Error::new(Code::PolicyDenied, message, ""))
    }

    /// The most that sovr may pay for this payment unasked, and the words that introduce it.
    fn fee_limit(&mut self, payment: &Payment) -> Result<(Amount, &'static str)> {
        let (network, now) = (&payment.transfer.network, self.now);
        let caps = self.policy()?.caps(network.chain);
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
