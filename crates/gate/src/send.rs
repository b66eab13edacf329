//! The send path, written once for every chain.

mod broadcast;
mod duplicate;
mod follow;
mod invoice;
mod owner;
mod pay;
mod purchase;
mod replace;
mod rounds;
mod versions;

use std::sync::Arc;
use std::time::Duration;

use sovr_core::text::within;
use sovr_core::{Amount, Code, Error, Id, Network, Result};
use sovr_home::{Cancellation, FileLock, hooks};
use tokio::time::{Instant, timeout, timeout_at};

use self::follow::{FollowMode, Follower};
pub use self::owner::{Amendment, Assent, Quote, Quoted, Withdrawal};
use self::pay::Pay;
pub use self::purchase::SellerRequest;
use crate::admit::Screened;
use crate::approval::Gated;
use crate::ledger::{Payment, Receipt};
use crate::transfer::MAX_MEMO_BYTES;
use crate::{Admitted, Commit, Gate, Rail, SpendingKeys, Transfer, idempotency};

/// A call answers within 50 seconds. By these times it has the wallet, a draft, and the node's word.
const WALLET_WAIT: Duration = Duration::from_secs(40);
const DRAFT_WAIT: Duration = Duration::from_secs(44);
const BROADCAST_WAIT: Duration = Duration::from_secs(49);

/// A call to pay.
#[derive(Debug, Clone)]
pub struct Order {
    pub transfer: Transfer,
    pub idempotency_key: Option<String>,
    pub approval_id: Option<Id>,
    /// When the invoice that it pays was issued.
    pub invoiced_at: Option<i64>,
}

/// One order on its way through the gate.
struct PaymentAttempt {
    gate: Gate,
    rail: Arc<dyn Rail>,
    keys: SpendingKeys,
    transfer: Transfer,
    /// The idempotency key's digest.
    key: Option<String>,
    approval_id: Option<Id>,
    invoiced_at: Option<i64>,
}

impl Order {
    pub fn new(
        transfer: Transfer,
        idempotency_key: Option<String>,
        approval_id: Option<Id>,
    ) -> Self {
        Self { transfer, idempotency_key, approval_id, invoiced_at: None }
    }
}

impl Gate {
    /// Pays, or says why not. Once signed bytes may have left, the answer is never an error. The
    /// work runs in a task of its own, so a caller that goes away after the commit cannot stop it.
    pub async fn send(
        &self,
        rail: Arc<dyn Rail>,
        keys: &SpendingKeys,
        order: Order,
    ) -> Result<Gated<Receipt>> {
        let Order { transfer, idempotency_key, approval_id, invoiced_at } = order;
        within("memo", transfer.memo.as_deref(), MAX_MEMO_BYTES)?;
        idempotency::check_key(idempotency_key.as_deref())?;
        if transfer.network != *rail.network() || rail.recipient(&transfer.to)? != transfer.to {
            return Err(Error::internal("a transfer was not made for its network"));
        }
        rail.check(&transfer)?;
        let key = idempotency_key.map(|key| keys.keys().digest(key.as_bytes())).transpose()?;
        let (gate, keys) = (self.clone(), keys.clone());
        let attempt =
            Arc::new(PaymentAttempt { gate, rail, keys, transfer, key, approval_id, invoiced_at });
        Cancellation::spawn(attempt.run()).await.map_err(Error::internal)?
    }

    /// One transaction of an asset is drafted and signed at a time, across processes and across
    /// its networks, so that a repeat on another network finds the first payment.
    async fn lock_wallet(&self, network: &Network) -> Result<FileLock> {
        let lock = self.dir().file(&format!("{}.lock", network.asset));
        timeout(WALLET_WAIT, FileLock::wait(&lock)).await.map_err(|_| wallet_busy())?
    }
}

impl PaymentAttempt {
    async fn run(self: Arc<Self>) -> Result<Gated<Receipt>> {
        let Self { gate, rail, keys, transfer, .. } = &*self;
        let (_sending, began) = (gate.begin_send().await, Instant::now());

        let repeated = |first: &Payment| {
            Ok(Gated::Done(invoice::explained(repeat_of(first)?, first, transfer)))
        };
        let _wallet = match gate.lock_wallet(&transfer.network).await {
            Ok(wallet) => wallet,
            Err(busy) => {
                let first = self.commit(|call, commit| {
                    commit.ensure_not_frozen().and_then(|()| call.first_payment(commit))
                });
                return repeated(&first.await?.ok_or(busy)?);
            }
        };
        let follower =
            Follower { gate, rail, keys: keys.keys(), mode: FollowMode::RaiseUnderLock(keys) };

        // Whatever can be decided without a node is decided before asking one.
        let screen = self.commit(|call, commit| {
            commit.screen(&call.gate.principal(), &mut Pay::by_agent(call, Amount::ZERO)?)
        });
        match screen.await? {
            Screened::Repeat(first) => {
                let latest = timeout_at(began + DRAFT_WAIT, follower.refresh((*first).clone()));
                return repeated(&latest.await.unwrap_or(*first));
            }
            Screened::Waiting(pending) => return Ok(Gated::NeedsApproval(pending)),
            Screened::New { .. } => {}
        }
        let before_restore = gate.paid_before_restore(&**rail, transfer, self.invoiced_at);
        if let Some(first) = in_time(began + DRAFT_WAIT, before_restore).await? {
            return Ok(Gated::Done(first));
        }

        let draft = |in_flight: Vec<_>| async move { rail.draft(transfer, &in_flight).await };
        let draft = in_time(began + DRAFT_WAIT, follower.drafted(draft)).await?;
        hooks::point("send.drafted")?;

        // One commit checks everything again with the fee, reserves, signs and stores the bytes.
        let decide = self.commit(move |call, commit| {
            Ok(match commit.admit(&call.gate.principal(), Pay::by_agent(call, draft.fee())?)? {
                Admitted::Permitted(permit) => {
                    let (payment, signed) = commit.sign_new(permit, draft)?;
                    Gated::Done((payment, Some(signed)))
                }
                Admitted::Repeat(first) => Gated::Done((*first, None)),
                Admitted::NeedsApproval(pending) => Gated::NeedsApproval(pending),
            })
        });
        match decide.await? {
            Gated::NeedsApproval(pending) => Ok(Gated::NeedsApproval(pending)),
            Gated::Done((first, None)) => repeated(&first),
            // Its caller takes it to the seller, by way of [`Gate::authorization`].
            Gated::Done((payment, _)) if transfer.purchase.is_some() => {
                receipt(&payment).map(Gated::Done)
            }
            Gated::Done((payment, Some(signed))) => {
                let deadline = Some(began + BROADCAST_WAIT);
                follower.broadcast_new(payment, signed, deadline).await.map(Gated::Done)
            }
        }
    }

    async fn commit<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut Commit) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let attempt = self.clone();
        self.gate.commit_async(move |commit| work(&attempt, commit)).await
    }
}

async fn in_time<T>(deadline: Instant, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout_at(deadline, work).await.map_err(|_| {
        Error::unavailable(
            "The node had not answered everything in the time that a call has.",
            "Repeat this call unchanged: it goes on from what was read.",
        )
    })?
}

fn receipt(payment: &Payment) -> Result<Receipt> {
    payment.receipt().ok_or_else(|| Error::internal("a signed payment has no txid"))
}

fn repeat_of(first: &Payment) -> Result<Receipt> {
    Ok(Receipt { duplicate: true, ..receipt(first)? })
}

fn wallet_busy() -> Error {
    Error::new(
        Code::Unavailable,
        "Another payment has held this wallet for 40 seconds, so this one was not started.",
        "Repeat this call unchanged in a moment.",
    )
}
