//! Which addresses a sync reads. An address is active while it expects a payment, and idle once its
//! invoice is paid or expired. Each sync reads only a few idle ones, in rotation, so its cost does
//! not grow with the number of invoices.

use std::collections::BTreeSet;

use bdk_wallet::KeychainKind;
use sovr_core::MINUTE_MS;

use super::account::Slot;
use super::store::Watch;

/// How long an address stays active after its invoice has expired.
pub const ACTIVE_AFTER_EXPIRY_MS: i64 = 60 * MINUTE_MS;

const READS_PER_SYNC: usize = 7;
const MAX_ACTIVE_READS: usize = 5;
const MAX_IDLE_READS: usize = 4;
/// A payment also reads the addresses that it spends from.
const READS_PER_PAYMENT: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SyncScope {
    /// Enough to pay from the coins that are known.
    Known,
    /// Also every address that expects a payment, once for each block.
    Expected,
    /// Every address that can hold a coin, for a payment that must leave none behind.
    Everything,
}

/// `watched` starts with those that have gone longest without being read.
pub fn due(watched: &[Watch], tip: u32, scope: SyncScope) -> BTreeSet<Slot> {
    let others = || watched.iter().filter(|it| !Slot::FIXED.contains(&it.slot));
    let is_change = |it: &Watch| it.slot.keychain == KeychainKind::Internal;
    let is_behind = |it: &Watch| it.checked_height != Some(tip);
    let mut due = BTreeSet::from(Slot::FIXED);
    due.extend(others().filter(|it| it.is_stale).map(|it| it.slot));

    let last_change = others().filter(|it| is_change(it) && it.is_used).map(|it| it.slot.index);
    let next_change = Slot::change(last_change.max().unwrap_or(0) + 1);
    if others().find(|it| it.slot == next_change).is_none_or(is_behind) {
        due.insert(next_change);
    }

    let mut active: Vec<_> = others().filter(|it| it.is_active).collect();
    active.sort_by_key(|it| !is_behind(it));
    let behind = active.iter().filter(|it| is_behind(it)).count();
    let (active_reads, reads) = match scope {
        SyncScope::Known => (READS_PER_PAYMENT, READS_PER_PAYMENT),
        SyncScope::Expected => (behind.max(MAX_ACTIVE_READS), READS_PER_SYNC),
        SyncScope::Everything => (active.len(), READS_PER_SYNC),
    };
    due.extend(active.iter().take(active_reads).map(|it| it.slot));
    let idle_reads =
        (reads - active.len().min(active_reads).min(MAX_ACTIVE_READS)).min(MAX_IDLE_READS);
    let idle = others().filter(|it| !it.is_active && (it.is_used || !is_change(it)));
    let idle_reads = if scope == SyncScope::Everything { usize::MAX } else { idle_reads };
    due.extend(idle.take(idle_reads).map(|it| it.slot));
    due
}
