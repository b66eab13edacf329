//! A purchase passes the gate like any payment, but its signature goes to a seller, not a node.

use std::sync::Arc;

use sovr_core::{Error, Id, Network, Result};
use sovr_home::hooks;
use sovr_keys::Keys;

use super::duplicate::{by_key_or_approval, similar_in_doubt};
use super::follow::{FollowMode, Follower, event};
use super::versions::unseal;
use crate::admit::Screened;
use crate::approval::Approval;
use crate::audit::Event;
use crate::ledger::{Payment, Step};
use crate::policy::Verdict;
use crate::{
    Action, BroadcastPermit, Commit, DenialKind, Gate, Permit, Purchase, Rail, idempotency,
};

/// One request, without a secret, to a listed seller.
pub struct SellerRequest(WholeRequest);

/// The method, the URL, and the headers with the body.
type WholeRequest = (String, String, Vec<u8>);

struct AskSeller {
    purchase: Purchase,
    request: WholeRequest,
    /// For a call that may pay.
    order: Option<PurchaseOrder>,
}

struct PurchaseOrder {
    networks: Vec<Network>,
    /// The idempotency key's digest.
    key: Option<String>,
    approval: Option<Id>,
}

impl Action for AskSeller {
    type Permitted = SellerRequest;
    type First = Box<Payment>;

    fn first(&mut self, commit: &mut Commit) -> Result<Option<Box<Payment>>> {
        let Some(PurchaseOrder { networks, key, approval }) = &self.order else { return Ok(None) };
        let (now, ledger) = (commit.now, &*commit.ledger()?);
        let alike = |Payment { transfer, .. }: &Payment| {
            networks.contains(&transfer.network)
                && transfer.purchase.as_ref() == Some(&self.purchase)
        };
        let first = by_key_or_approval(ledger, key.as_ref(), *approval, alike)?
            .or_else(|| similar_in_doubt(ledger, key.is_none(), now, alike));
        Ok(first.inspect(|first| commit.note_repeat(first, key.clone())).map(Box::new))
    }

    fn judge(&mut self, commit: &mut Commit) -> Result<Verdict> {
        let listed = commit.policy()?.judge_seller(self.purchase.known_url());
        Ok(listed.map_or_else(Verdict::deny, |()| Verdict::Allow))
    }

    /// A mere request must not clear the count of denied payments.
    fn denials(&self) -> Option<DenialKind> {
        self.order.as_ref().map(|_| DenialKind::Spending)
    }

    fn denial_event(&self) -> Option<Event> {
        self.order.as_ref().map(|_| self.purchase.event("payment.denied"))
    }

    fn events(&self) -> Result<Vec<Event>> {
        Ok(vec![self.purchase.event("seller.request").unsynced()])
    }

    fn reserve(self, _: &mut Commit, _: Option<Approval>) -> Result<SellerRequest> {
        let (method, url, _) = &self.request;
        if (method.as_str(), url.as_str()) != (&*self.purchase.method, self.purchase.known_url()) {
            return Err(Error::internal("a request is not that of its purchase"));
        }
        Ok(SellerRequest(self.request))
    }
}

impl Permit<SellerRequest> {
    pub fn ensure_covers(self, request: &WholeRequest) -> Result<()> {
        if self.into_inner().0 != *request {
            return Err(Error::internal("a permit is for another request"));
        }
        Ok(())
    }
}

impl Gate {
    pub async fn permit_seller(
        &self,
        purchase: &Purchase,
        request: WholeRequest,
    ) -> Result<Permit<SellerRequest>> {
        let (who, purchase) = (self.principal(), purchase.clone());
        let ask = AskSeller { purchase, request, order: None };
        self.commit_async(move |commit| commit.admit(&who, ask)?.permit()).await
    }

    /// The payment that this request repeats, whatever the seller asks by now. Without one, the
    /// seller must be listed.
    pub async fn earlier_purchase(
        &self,
        rails: &[Arc<dyn Rail>],
        keys: &Keys,
        purchase: Purchase,
        idempotency_key: Option<&str>,
        approval: Option<Id>,
    ) -> Result<Option<Payment>> {
        idempotency::check_key(idempotency_key)?;
        let key = idempotency_key.map(|key| keys.digest(key.as_bytes())).transpose()?;
        let networks = rails.iter().map(|rail| rail.network().clone()).collect();
        let order = Some(PurchaseOrder { networks, key, approval });
        let (who, mut ask) =
            (self.principal(), AskSeller { purchase, request: Default::default(), order });
        let screened = self.commit_async(move |commit| commit.screen(&who, &mut ask));
        let Screened::Repeat(first) = screened.await? else { return Ok(None) };
        let mut first = *first;
        // Only the rail of its own network does anything.
        for rail in rails {
            first =
                Follower { gate: self, rail, keys, mode: FollowMode::Look }.refresh(first).await;
        }
        Ok(Some(first))
    }

    /// Permission to send a purchase's one authorization, asked for each time that it is to go.
    pub async fn authorization(
        &self,
        rail: &Arc<dyn Rail>,
        keys: &Keys,
        payment: &Payment,
    ) -> Result<BroadcastPermit> {
        hooks::point("send.stored")?;
        self.permit_broadcast(rail, payment, unseal(payment, keys)?).await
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
