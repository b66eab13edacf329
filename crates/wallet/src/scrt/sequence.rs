//! An account's transactions are numbered, and each number is mined at most once. A node reports
//! the next number as of its latest block, so only one transaction is in flight at a time.

use std::time::Duration;

use sovr_core::{Address, Error, Result};
use sovr_gate::Outcome;
use sovr_home::hooks;
use tokio::time::{Instant, sleep};

use super::lcd::Node;
use super::tx::{Account, Stored};
use crate::failover::WalletBusy;

/// Two blocks.
const SEQUENCE_WAIT: Duration = Duration::from_secs(12);
const POLL: Duration = Duration::from_secs(2);
/// One URL may hide several nodes, and the one that gave the sequence may be this far behind the
/// one that gave the height.
const LAG_BLOCKS: u64 = 10;
/// Far beyond a transaction's lifetime and any honest node's lag.
const MAX_FUTURE_BLOCKS: u64 = 2000;

/// The account, once none of `in_flight` can take its next sequence.
pub async fn wait_for_free_sequence(
    node: Node<'_>,
    me: &Address,
    in_flight: &[Stored],
) -> Result<Option<Account>> {
    let shortened = hooks::setting("SOVR_TEST_SCRT_WAIT_MS").and_then(|ms| ms.parse().ok());
    let deadline = Instant::now() + shortened.map_or(SEQUENCE_WAIT, Duration::from_millis);
    loop {
        let account = node.account(me).await?;
        match in_flight.iter().find(|tx| can_be_mined(tx, node.tip, account)) {
            None => return Ok(account),
            Some(earlier) if Instant::now() >= deadline => return Err(busy(earlier, node.tip)),
            Some(_) => sleep(POLL).await,
        }
    }
}

/// Whether it has not been mined and still may be. `tip` must have been read before `account`.
pub fn can_be_mined(tx: &Stored, tip: u64, account: Option<Account>) -> bool {
    // One that was drafted from a node's false figures must not hold the wallet for good.
    let is_plausible = tx.timeout_height <= tip.saturating_add(MAX_FUTURE_BLOCKS);
    account.is_none_or(|account| {
        account.sequence == tx.sequence || (account.sequence < tx.sequence && is_plausible)
    }) && tip < tx.free_at()
}

/// Blocks are final at once. What an index lacks proves nothing, since it may lag or be pruned.
pub async fn outcome(node: Node<'_>, me: &Address, tx: &Stored) -> Result<Outcome> {
    let mined = |succeeded: bool| match succeeded {
        true => Outcome::Mined { txid: tx.txid.clone(), is_final: true },
        false => Outcome::Failed { is_final: true },
    };
    if let Some(found) = node.transaction(&tx.txid).await? {
        return Ok(mined(found.succeeded));
    }
    let account = node.account(me).await?.filter(|account| account.sequence >= tx.sequence);
    let account = account.ok_or_else(|| node.blame("is behind the state that we signed for"))?;
    if account.sequence == tx.sequence {
        let live = can_be_mined(tx, node.tip, Some(account));
        return Ok(if live { Outcome::Unseen } else { Outcome::Expired });
    }

    // The sequence is used. That may be by this very transaction, not yet indexed.
    Ok(match node.transaction_with_sequence(&format!("{me}/{}", tx.sequence)).await? {
        Some(other) if other.txid == tx.txid => mined(other.succeeded),
        Some(other) if other.height > tx.timeout_height => Outcome::Expired,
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
    .with("waitingFor", txid.as_str())
    .with_kind(WalletBusy)
}
