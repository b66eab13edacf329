//! A purchase passes the gate like any payment, but its signature goes to a seller, not a node.

use std::sync::Arc;

use sovr_core::{Error, Id, Result};
use sovr_home::{Cancellation, hooks};
use sovr_keys::Keys;

use super::duplicate::{named, resembled};
use super::follow::{Follower, May, event};
use super::versions::unseal;
use super::{MAX_KEY_BYTES, within};
use crate::audit::Event;
use crate::denials::Door;
use crate::ledger::{Payment, Step};
use crate::{Gate, Purchase, Rail, Signed, without_query};

/// Leave to send one request, without a secret, to a listed seller.
#[must_use]
pub struct SellerPermit(String);

impl SellerPermit {
    pub fn ensure_covers(self, url: &str) -> Result<()> {
        if self.0 == url { Ok(()) } else { Err(Error::internal("a permit is for another URL")) }
    }
}

impl Purchase {
    pub(super) fn event(&self, action: &'static str) -> Event {
        Event::new(action)
            .with("method", self.method.as_str())
            .with("url", without_query(&self.url))
            .with_sealed("url", self.sealed.as_deref())
    }
}

impl Gate {
    pub async fn permit_seller(&self, purchase: &Purchase) -> Result<SellerPermit> {
        let (url, event) = (purchase.known_url().to_owned(), purchase.event("seller.request"));
        self.commit_async(move |commit| {
            commit.ensure_not_frozen()?;
            Cancellation::ensure_wanted()?;
            commit.policy()?.judge_seller(&url)?;
            commit.audit(event.unsynced()).map(|()| SellerPermit(url))
        })
        .await
    }

    /// The payment that this request repeats, whatever the seller asks by now. Without one, the
    /// seller must be listed.
    pub async fn earlier_purchase(
        &self,
        rail: &Arc<dyn Rail>,
        keys: &Keys,
        purchase: Purchase,
        idempotency_key: Option<&str>,
        approval: Option<Id>,
    ) -> Result<Option<Payment>> {
        within("idempotencyKey", idempotency_key, MAX_KEY_BYTES)?;
        let key = idempotency_key.map(|key| keys.digest(key.as_bytes())).transpose()?;
        let network = rail.network().clone();
        let first = self.commit_async(move |commit| {
            commit.ensure_not_frozen()?;
            let (now, ledger) = (commit.now, &*commit.ledger()?);
            let alike = |Payment { transfer, .. }: &Payment| {
                transfer.network == network && transfer.purchase.as_ref() == Some(&purchase)
            };
            let first = named(ledger, key.as_ref(), approval, alike)?
                .or_else(|| resembled(ledger, key.is_none(), now, alike));
            if let Some(first) = &first {
                commit.note_repeat(first, key);
            } else if let Err(denial) = commit.policy()?.judge_seller(&purchase.url) {
                commit.audit(purchase.event("payment.denied").because(&denial))?;
                commit.count_denial(Door::Spending)?;
                return Err(denial);
            }
            Ok(first)
        });
        Ok(match first.await? {
            Some(first) => {
                Some(Follower { gate: self, rail, keys, may: May::Look }.chase(first).await)
            }
            None => None,
        })
    }

    /// A purchase's one authorization, each time that it is about to be sent.
    pub async fn authorization(
        &self,
        rail: &Arc<dyn Rail>,
        keys: &Keys,
        payment: &Payment,
    ) -> Result<Signed> {
        hooks::point("send.stored")?;
        self.ensure_still_allowed(rail, payment).await?;
        unseal(payment, keys)
    }

    pub async fn payment(&self, id: Id) -> Result<Payment> {
        let found = self.commit_async(move |commit| Ok(commit.ledger()?.get(id).cloned())).await?;
        found.ok_or_else(|| Error::internal("a recent payment is not in the ledger"))
    }

    /// A failure to record it must not keep the answer from the buyer.
    pub async fn note_delivery(&self, payment: Payment, settlement: Option<String>) -> Payment {
        let (id, logged) = (payment.id, event("payment.delivered", &payment));
        let noted = self.commit_async(move |commit| {
            let now = commit.now;
            commit.audit(logged.with("settlement", settlement.clone()).unsynced())?;
            let ledger = commit.ledger()?;
            ledger.append(now, Step::Delivered { id, settlement })?;
            Ok(ledger.get(id).cloned())
        });
        let noted = noted.await.inspect_err(|error| tracing::warn!("{error}"));
        noted.ok().flatten().unwrap_or(Payment { delivered: true, ..payment })
    }

    pub async fn note_no_delivery(&self, payment: &Payment, cause: &str) {
        if let Err(error) =
            self.audit(event("payment.undelivered", payment).with("cause", cause)).await
        {
            tracing::warn!("{error}");
        }
    }
}
