//! Searches a node for what an address has paid and received.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use hex::FromHex;
use sovr_core::{Address, Error, Result, format_time};
use sovr_gate::{Found, Transfer};
use tokio::time::timeout;

use super::included::{Included, Page};
use super::lcd::{Node, Search};
use crate::TxRecord;

/// The most that a node gives at once.
pub const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 20;
const SEARCH_LIMIT: Duration = Duration::from_secs(40);

/// Newest first. A query has no OR, so each direction takes one.
pub async fn latest(node: Node<'_>, me: &Address, limit: usize) -> Result<Vec<TxRecord>> {
    let [sent, received] = ["sender", "recipient"].map(|role| format!("transfer.{role}='{me}'"));
    let is_enough = |found: &[Included]| {
        found.iter().filter(|tx| tx.record(me, node.tip).is_some()).count() >= limit
    };
    let ((mut all, _), (received, _)) =
        tokio::try_join!(search(node, &sent, is_enough), search(node, &received, is_enough))?;
    all.extend(received);
    all.sort_by_key(|tx| Reverse(tx.height));
    let mut seen = HashSet::new();
    let distinct = all.iter().filter(|tx| seen.insert(&tx.txid));
    Ok(distinct.filter_map(|tx| tx.record(me, node.tip)).take(limit).collect())
}

/// Our transactions from `since` on that pay `transfer`'s invoice in full, by its id in the memo.
pub async fn paid_since(
    node: Node<'_>,
    me: &Address,
    transfer: &Transfer,
    since: i64,
) -> Result<Vec<Found>> {
    let (Some(id), to) = (transfer.invoice_id(), transfer.to.parse()?) else {
        return Ok(Vec::new());
    };
    // Read before the index, so that the index must hold at least this many transactions.
    let used = node.account(me).await?.map_or(0, |account| account.sequence);
    let Some(last) = used.checked_sub(1) else { return Ok(Vec::new()) };
    let ours = node.search(Search::newest(&format!("transfer.sender='{me}'"))).await?;

    let events = format!("transfer.sender='{me}' AND transfer.recipient='{to}'");
    let is_enough =
        |found: &[Included]| found.last().and_then(|tx| tx.ts).is_some_and(|ts| ts < since);
    let (candidates, is_whole) = search(node, &events, is_enough).await?;
    let names_it = |memo: &str| <[u8; 16]>::from_hex(memo.trim()) == Ok(id);
    let paying = candidates.iter().filter(|tx| {
        tx.memo.as_deref().is_some_and(names_it) && tx.paid(me, &to) >= transfer.amount
    });
    let found = Vec::from_iter(paying.map(|tx| Found {
        txid: tx.txid.clone(),
        fee: tx.fee_of(me).unwrap_or_default(),
        is_mined: true,
    }));
    if !found.is_empty() {
        return Ok(found);
    }

    // Each sequence was used by one transaction, so they can be counted.
    let lags =
        ours.transactions.first().is_some_and(|it| !it.slots.contains(&format!("{me}/{last}")));
    let is_covered = ours.total >= used || node.pruned_until().await?.is_some_and(|ts| ts <= since);
    if is_whole && is_covered && !lags {
        return Ok(found);
    }
    let gap = format!("does not show all that this wallet has paid since {}", format_time(since));
    Err(Error::unavailable(
        format!(
            "{} This identity was restored, and may have paid this invoice before.",
            node.blame(&gap).message
        ),
        "Ask the payee whether it is paid, and if not for a new invoice. Or the owner sets \
         scrt.lcdUrl to a node with that history.",
    ))
}

/// Newest first, and whether they are enough, or all, within [`MAX_PAGES`].
async fn search(
    node: Node<'_>,
    events: &str,
    is_enough: impl Fn(&[Included]) -> bool,
) -> Result<(Vec<Included>, bool)> {
    let pages = async {
        let (mut seen, mut found) = (HashSet::new(), Vec::new());
        for page in 1..=MAX_PAGES {
            let search = Search { page, size: PAGE_SIZE, ..Search::newest(events) };
            let Page { transactions, total } = node.search(search).await?;
            let before = seen.len();
            found.extend(transactions.into_iter().filter(|tx| seen.insert(tx.txid.clone())));
            // A new transaction pushes a known one onto the last page, which then adds nothing.
            let is_last = (page * PAGE_SIZE) as u64 >= total;
            if seen.len() == before && total > 0 && (page == 1 || !is_last) {
                return Err(node.blame("repeats or withholds pages of history"));
            }
            if is_last || is_enough(&found) {
                return Ok((found, true));
            }
        }
        Ok((found, false))
    };
    timeout(SEARCH_LIMIT, pages).await.unwrap_or_else(|_| {
        Err(node.blame(&format!("took more than {} s to list history", SEARCH_LIMIT.as_secs())))
    })
}
