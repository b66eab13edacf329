//! An account's transactions are numbered, and each number is mined at most once. A node reports
//! the next number as of its latest block, so only one transaction is in flight at a time.

use std::time::Duration;

use sovr_core::{Address, Error, Result};
use sovr_gate::Outcome;
use sovr_home::hooks;
use tokio::time::{Instant, sleep};

use super::lcd::Node;
use super::tx::{Account, Stored};

/// Two blocks.
const TURN_WAIT: Duration = Duration::from_secs(12);
const POLL: Duration = Duration::from_secs(2);
/// One URL may hide several nodes, and the one that gave the sequence may be this far behind the
/// one that gave the height.
const LAG_BLOCKS: u64 = 10;
/// Far beyond a transaction's lifetime and any honest node's lag.
const REACH_BLOCKS: u64 = 2000;
const WAITING_FOR: &str = "waitingFor";

/// The account, once none of `in_flight` can take its next sequence.
pub async fn wait_for_turn(
    node: Node<'_>,
    me: &Address,
    in_flight: &[Stored],
) -> Result<Option<Account>> {
    let shortened = hooks::setting("SOVR_TEST_SCRT_WAIT_MS").and_then(|ms| ms.parse().ok());
    let deadline = Instant::now() + shortened.map_or(TURN_WAIT, Duration::from_millis);
    loop {
        let account = node.account(me).await?;
        match in_flight.iter().find(|tx| is_live(tx, node.tip, account)) {
            None => return Ok(account),
            Some(earlier) if Instant::now() >= deadline => return Err(busy(earlier, node.tip)),
            Some(_) => sleep(POLL).await,
        }
    }
}

/// Whether it has not been mined and still may be. `tip` must have been read before `account`.
pub fn is_live(tx: &Stored, tip: u64, account: Option<Account>) -> bool {
    // One that was drafted from a node's false figures must not hold the wallet for good.
    let is_in_reach = tx.timeout_height <= tip.saturating_add(REACH_BLOCKS);
    account.is_none_or(|account| {
        account.sequence == tx.sequence || (account.sequence < tx.sequence && is_in_reach)
    }) && tip < tx.free_at()
}

/// Whether [`wait_for_turn`] gave up, which is no fault of the node.
pub fn is_busy(error: &Error) -> bool {
    error.details.contains_key(WAITING_FOR)
}

/// Blocks are final at once. What an index lacks proves nothing, since it may lag or be pruned.
pub async fn outcome(node: Node<'_>, me: &Address, tx: &Stored) -> Result<Outcome> {
    let mined = |succeeded| {
        if succeeded {
            Outcome::Mined { txid: tx.txid.clone(), is_final: true }
        } else {
            Outcome::Failed { is_final: true }
        }
    };
    if let Some(found) = node.transaction(&tx.txid).await? {
        return Ok(mined(found.succeeded));
    }
    let account = node.account(me).await?.filter(|account| account.sequence >= tx.sequence);
    let account = account.ok_or_else(|| node.blame("is behind the state that we signed for"))?;
    if account.sequence == tx.sequence {
        let live = is_live(tx, node.tip, Some(account));
        return Ok(if live { Outcome::Unseen } else { Outcome::Expired });
    }

    // Something took the sequence. It may be this very transaction, not yet indexed.
    Ok(match node.taker_of(&format!("{me}/{}", tx.sequence)).await? {
        Some(taker) if taker.txid == tx.txid => mined(taker.succeeded),
        Some(taker) if taker.height > tx.timeout_height => Outcome::Expired,
        Some(_) => Outcome::Failed { is_final: true },
        None => Outcome::Forgotten { is_final: true },
    })
}

/// The answer to an owner who wants it replaced or cancelled.
pub fn irreplaceable(tx: &Stored, tip: u64) -> Error {
    let (txid, last, free_at) = (&tx.txid, tx.timeout_height, tx.free_at());
    Error::invalid(
        format!(
            "Secret Network's nodes replace no transaction, so {txid} can be neither sped up nor \
             cancelled. Unless it is mined by height {last}, it expires by itself."
        ),
        format!("Wait for height {free_at}; the chain is at {tip}, and a block takes about 6 s."),
    )
}

impl Stored {
    fn free_at(&self) -> u64 {
        self.timeout_height.saturating_add(LAG_BLOCKS + 1)
    }
}

fn busy(earlier: &Stored, tip: u64) -> Error {
    let (txid, free_at) = (&earlier.txid, earlier.free_at());
    Error::unavailable(
        format!(
            "The earlier transaction {txid} is not in a block yet, so this one was not started. \
             The wallet is free once it is, or at height {free_at}; the chain is at {tip}."
        ),
        "Repeat this call unchanged in a moment.",
    )
    .with(WAITING_FOR, txid.as_str())
}
