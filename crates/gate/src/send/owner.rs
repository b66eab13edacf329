//! The owner's own payments, and the owner's word on the agent's. They are in the ledger and the
//! log like any other, and outside the agent's caps. Callers have checked that it is the owner.

use std::sync::Arc;

use sovr_core::{Amount, Code, Error, Id, MINUTE_MS, Result};

use super::follow::{FollowMode, Follower, event};
use super::pay::Pay;
use super::replace::Replace;
use super::{receipt, repeat_of};
use crate::ledger::{Payer, Payment, Receipt, Step};
use crate::{Commit, Gate, Principal, Rail, SpendingKeys, Transfer, Urgency};

const REPEAT_WINDOW_MS: i64 = 10 * MINUTE_MS;

#[derive(Debug, Clone)]
pub struct Withdrawal {
    /// As [`Rail::recipient`] spells it.
    pub to: String,
    /// `None` for all that can be spent.
    pub amount: Option<Amount>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Amendment {
    Bump,
    Cancel,
}

/// What the owner has agreed to. No lock is held while they think, so they are shown a quote first.
#[derive(Debug, Clone, Copy)]
pub enum Assent {
    NotYet,
    FeeUpTo(Amount),
    AnyFee,
}

#[must_use]
pub enum Quoted {
    /// Nothing is signed.
    Quote(Quote),
    Done(Receipt),
}

#[derive(Debug, Clone)]
pub struct Quote {
    pub transfer: Transfer,
    pub fee: Amount,
}

impl Gate {
    /// Pays as the owner, frozen or not.
    pub async fn withdraw(
        &self,
        rail: &Arc<dyn Rail>,
        keys: &SpendingKeys,
        Withdrawal { to, amount }: Withdrawal,
        assent: Assent,
    ) -> Result<Quoted> {
        let plain = |amount| Transfer::plain(rail.network().clone(), to.clone(), amount);
        amount.into_iter().try_for_each(|amount| rail.check(&plain(amount)))?;
        let by = if amount.is_some() { Payer::Owner } else { Payer::OwnerSweep };
        let _wallet = self.lock_wallet(rail.network()).await?;
        let follower = Follower {
            gate: self,
            rail,
            keys: keys.keys(),
            mode: FollowMode::RaiseUnderLock(keys),
        };

        let asked = plain(amount.unwrap_or_default());
        let first = self.commit_async(move |commit| commit.first_withdrawal(&asked, by));
        if let Some(first) = first.await? {
            return repeat_of(&follower.refresh(first).await).map(Quoted::Done);
        }

        let (plain, to) = (&plain, &to);
        let draft = |in_flight: Vec<_>| async move {
            match amount {
                Some(amount) => Ok((amount, rail.draft(&plain(amount), &in_flight).await?)),
                None => rail.draft_all(to, &in_flight).await,
            }
        };
        let (amount, draft) = follower.drafted(draft).await?;
        let transfer = plain(amount);
        if !assent.covers(draft.fee()) {
            return Ok(Quoted::Quote(Quote { transfer, fee: draft.fee() }));
        }
        let (signer, ceiling) = (keys.signer(&**rail), assent.ceiling());
        let sign = self.commit_async(move |commit| {
            let pay = Pay::by_owner(&transfer, draft.fee(), signer, by, ceiling)?;
            let permit = commit.admit(&Principal::OWNER, pay)?.permit()?;
            commit.sign_new(permit, draft)
        });
        let (payment, signed) = sign.await?;
        follower.broadcast_new(payment, signed, None).await.map(Quoted::Done)
    }

    /// Signs a further version at whatever fee it takes. A freeze or a tighter cap on the amount
    /// still holds the agent's payment back, but never a cancellation.
    pub async fn amend(
        &self,
        rail: &Arc<dyn Rail>,
        keys: &SpendingKeys,
        id: Id,
        amendment: Amendment,
        assent: Assent,
    ) -> Result<Quoted> {
        let cancels = amendment == Amendment::Cancel;
        let _wallet = self.lock_wallet(rail.network()).await?;
        let mode = if cancels { FollowMode::Look } else { FollowMode::Resend };
        let follower = Follower { gate: self, rail, keys: keys.keys(), mode };
        let payment = follower.refresh(self.payment(id).await?).await;
        ensure_amendable(&payment, &**rail, cancels)?;
        let who = if cancels { Principal::OWNER } else { self.payer_of(&payment) };
        let signer = Some(keys.signer(&**rail));
        let (rail, fee) = (rail.clone(), Amount::ZERO);
        let mut replace =
            Replace { rail, payment: payment.clone(), fee, cancels, by_owner: true, signer };
        let screened = self
            .commit_async(move |commit| commit.screen(&who, &mut replace).map(|_| (who, replace)));
        let (who, replace) = screened.await?;

        let redraft = follower.redraft(&payment, cancels, Urgency::Owner, Amount::MAX).await?;
        let redraft =
            redraft.ok_or_else(|| refusal(id, "cannot be replaced", "Wait for it to end."))?;
        let fee = redraft.draft.fee();
        if !assent.covers(fee) {
            return Ok(Quoted::Quote(Quote { transfer: payment.transfer, fee }));
        }
        let sign = self.commit_async(move |commit| {
            commit.sign_version(&who, Replace { fee, ..replace }, redraft)
        });
        let changed = || refusal(id, "has just changed", "Look at `sovr payment list` again.");
        let (payment, signed) = sign.await?.ok_or_else(changed)?;
        follower.broadcast_new(payment, signed, None).await.map(Quoted::Done)
    }
}

impl Commit<'_> {
    /// Takes the owner's word on a payment whose block the node has forgotten.
    pub fn close_forgotten(&mut self, id: Id, was_paid: bool) -> Result<Receipt> {
        let payment = self.ledger()?.get(id).filter(|it| it.is_forgotten()).cloned();
        let payment = payment.ok_or_else(|| {
            let hint = "The chain decides it. To stop it, use `sovr payment cancel`.";
            refusal(id, "is not one that the node has forgotten", hint)
        })?;
        self.audit(event("owner.payment_closed", &payment).with("paid", was_paid))?;
        let paying = payment.open.versions.iter().rfind(|version| !version.cancels);
        let txid = paying.map(|version| version.txid.clone());
        let step = if was_paid { Step::Confirmed { id, txid } } else { Step::Failed { id } };
        receipt(&self.advance(&payment, step)?)
    }

    fn first_withdrawal(&mut self, asked: &Transfer, by: Payer) -> Result<Option<Payment>> {
        let now = self.now;
        let is_repeated = |payment: &&Payment| {
            let amount =
                if by == Payer::OwnerSweep { asked.amount } else { payment.transfer.amount };
            let is_recent =
                payment.may_have_paid() && !payment.at.surely_passed(REPEAT_WINDOW_MS, now);
            payment.by == by
                && (is_recent || payment.is_in_doubt())
                && *asked == Transfer { amount, ..payment.transfer.clone() }
        };
        let repeated = self.ledger()?.payments().rfind(is_repeated).cloned();
        let first = match repeated {
            None if by == Payer::Owner => self.invoice_paid_already(asked)?,
            first => first,
        };
        Ok(first.inspect(|first| self.note_repeat(first, None)))
    }
}

impl Quote {
    /// Fees move, so the owner's yes covers twice the quote, as an approval does.
    pub fn ceiling(&self) -> Amount {
        self.fee.plus(self.fee)
    }
}

impl Assent {
    fn ceiling(self) -> Option<Amount> {
        match self {
            Self::NotYet => Some(Amount::ZERO),
            Self::FeeUpTo(most) => Some(most),
            Self::AnyFee => None,
        }
    }

    fn covers(self, fee: Amount) -> bool {
        !matches!(self, Self::NotYet) && self.ceiling().is_none_or(|most| fee <= most)
    }
}

fn ensure_amendable(payment: &Payment, rail: &dyn Rail, cancels: bool) -> Result<()> {
    let (id, network) = (payment.id, &payment.transfer.network);
    let remedy = payment.remedy().unwrap_or_default();
    let (fault, hint) = if !payment.is_unresolved() {
        (format!("is {} already", payment.state.name()), "Nothing is left to do.")
    } else if payment.transfer.purchase.is_some() {
        ("is a purchase, which only its seller takes to the chain".into(), "It lapses by itself.")
    } else if network != rail.network() {
        (format!("is on {network}"), "Run this with the identity set to that network.")
    } else if payment.open.block.is_some() {
        ("is decided by a block already".into(), "Wait until that block is final.")
    } else if payment.is_forgotten() {
        ("can no longer be mined".into(), remedy.as_str())
    } else if payment.is_cancellation() && !cancels {
        ("is being cancelled".into(), "To speed that up, run `sovr payment cancel` again.")
    } else {
        return Ok(());
    };
    Err(refusal(id, &fault, hint))
}

fn refusal(id: Id, fault: &str, hint: &str) -> Error {
    Error::new(Code::InvalidInput, format!("Payment {id} {fault}, so nothing was changed."), hint)
}
