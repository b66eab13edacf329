//! The send path, written once for every chain.

mod authorize;
mod duplicate;
mod follow;
mod invoice;
mod owner;
mod purchase;
mod replace;
mod rounds;
mod versions;

use std::sync::Arc;
use std::time::Duration;

use authorize::{Decision, Screened};
use sovr_core::{Code, Error, Id, Network, Result};
use sovr_home::{Cancellation, FileLock, hooks};
use sovr_keys::Keys;
use tokio::time::{Instant, timeout, timeout_at};

use self::follow::{Follower, May};
pub use self::owner::{Amendment, Assent, Quote, Quoted, Withdrawal};
pub use self::purchase::SellerPermit;
use crate::approval::Pending;
use crate::audit::Event;
use crate::ledger::{Payment, Receipt};
use crate::{Commit, Gate, Rail, Transfer};

pub(crate) const MAX_MEMO_BYTES: usize = 256;
const MAX_KEY_BYTES: usize = 256;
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

#[must_use]
#[derive(Debug)]
pub enum Sent {
    Paid(Receipt),
    /// No lock is held. Get the owner's answer, then send again with the approval's id.
    NeedsApproval(Pending),
}

/// One order on its way through the gate.
struct Attempt {
    gate: Gate,
    rail: Arc<dyn Rail>,
    keys: Keys,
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
    pub async fn send(&self, rail: Arc<dyn Rail>, keys: &Keys, order: Order) -> Result<Sent> {
        let Order { transfer, idempotency_key, approval_id, invoiced_at } = order;
        within("memo", transfer.memo.as_deref(), MAX_MEMO_BYTES)?;
        within("idempotencyKey", idempotency_key.as_deref(), MAX_KEY_BYTES)?;
        if transfer.network != *rail.network() || rail.recipient(&transfer.to)? != transfer.to {
            return Err(Error::internal("a transfer was not made for its network"));
        }
        rail.check(&transfer)?;
        let key = idempotency_key.map(|key| keys.digest(key.as_bytes())).transpose()?;
        let (gate, keys) = (self.clone(), keys.clone());
        let attempt =
            Arc::new(Attempt { gate, rail, keys, transfer, key, approval_id, invoiced_at });
        Cancellation::spawn(attempt.run()).await.map_err(Error::internal)?
    }

    /// One transaction is drafted and signed at a time, across processes.
    async fn lock_wallet(&self, network: &Network) -> Result<FileLock> {
        let lock = self.dir().file(&format!("{}.lock", network.chain));
        timeout(WALLET_WAIT, FileLock::wait(&lock)).await.map_err(|_| wallet_busy())?
    }
}

impl Attempt {
    async fn run(self: Arc<Self>) -> Result<Sent> {
        let Self { gate, rail, keys, transfer, .. } = &*self;
        let (_sending, began) = (gate.begin_send().await, Instant::now());

        let repeated = |first: &Payment| {
            Ok(Sent::Paid(invoice::explained(repeat_of(first)?, first, transfer)))
        };
        let _wallet = match gate.lock_wallet(&transfer.network).await {
            Ok(wallet) => wallet,
            Err(busy) => return repeated(&self.commit(Self::first_payment).await?.ok_or(busy)?),
        };
        let follower = Follower { gate, rail, keys, may: May::RaiseUnderLock };

        // Whatever can be decided without a node is decided before asking one.
        match self.commit(Self::screen).await? {
            Screened::Repeat(first) => {
                let latest = timeout_at(began + DRAFT_WAIT, follower.chase((*first).clone()));
                return repeated(&latest.await.unwrap_or(*first));
            }
            Screened::Waiting(pending) => return Ok(Sent::NeedsApproval(pending)),
            Screened::New => Cancellation::ensure_wanted()?,
        }
        let before_restore = gate.paid_before_restore(&**rail, transfer, self.invoiced_at);
        if let Some(first) = in_time(began + DRAFT_WAIT, before_restore).await? {
            return Ok(Sent::Paid(first));
        }

        let draft = |in_flight: Vec<_>| async move { rail.draft(transfer, &in_flight).await };
        let draft = in_time(began + DRAFT_WAIT, follower.drafted(draft)).await?;
        hooks::point("send.drafted")?;

        // One commit checks everything again with the fee, reserves, signs and stores the bytes.
        match self.commit(move |attempt, commit| attempt.authorize(commit, draft)).await? {
            Decision::Waiting(pending) => Ok(Sent::NeedsApproval(pending)),
            // Its caller takes it to the seller, by way of [`Gate::authorization`].
            Decision::Signed(payment, _) if transfer.purchase.is_some() => {
                receipt(&payment).map(Sent::Paid)
            }
            Decision::Signed(payment, signed) => follower
                .broadcast_new(*payment, &signed, Some(began + BROADCAST_WAIT))
                .await
                .map(Sent::Paid),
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

/// An audit event about a transfer. The memo is the agent's text, and stays out.
pub(crate) fn describe(action: &'static str, transfer: &Transfer) -> Event {
    let chain = transfer.network.chain;
    (transfer.purchase.as_ref())
        .map_or_else(|| Event::new(action), |purchase| purchase.event(action))
        .with("chain", chain.name())
        .with("network", transfer.network.name.as_str())
        .with("to", transfer.to.as_str())
        .with("amount", chain.unit().format(transfer.amount))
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

fn within(name: &str, text: Option<&str>, limit: usize) -> Result<()> {
    match text.map(str::len).filter(|len| *len > limit) {
        Some(len) => Err(Error::invalid(
            format!("The {name} has {len} bytes; the limit is {limit}."),
            "Shorten it.",
        )),
        None => Ok(()),
    }
}

fn wallet_busy() -> Error {
    Error::new(
        Code::Unavailable,
        "Another payment has held this wallet for 40 seconds, so this one was not started.",
        "Repeat this call unchanged in a moment.",
    )
}
