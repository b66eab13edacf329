//! Which addresses to ask about. One whose invoice is paid or over goes to rest, and those at rest
//! take turns, so the cost of a call does not grow with the invoices ever made.

use std::collections::BTreeSet;

use bdk_wallet::KeychainKind;
use sovr_core::MINUTE_MS;

use super::account::Slot;
use super::store::Watch;

/// How long an address is asked about after its invoice has expired.
pub const AWAKE_MS: i64 = 60 * MINUTE_MS;

const TURNS: usize = 7;
const MAX_AWAKE_TURNS: usize = 5;
const MAX_RESTING_TURNS: usize = 4;
/// A payment also reads the addresses that it spends from.
const TURNS_OF_A_PAYMENT: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Enough to pay from the coins that are known.
    Known,
    /// Also every address that expects a payment, once for each block.
    Expected,
    /// Every address that can hold a coin, for a payment that must leave none behind.
    Everything,
}

/// `watched` starts with those that have gone longest without being read.
pub fn due(watched: &[Watch], tip: u32, reach: Reach) -> BTreeSet<Slot> {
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

    let mut awake: Vec<_> = others().filter(|it| it.is_awake).collect();
    awake.sort_by_key(|it| !is_behind(it));
    let behind = awake.iter().filter(|it| is_behind(it)).count();
    let (awake_turns, turns) = match reach {
        Reach::Known => (TURNS_OF_A_PAYMENT, TURNS_OF_A_PAYMENT),
        Reach::Expected => (behind.max(MAX_AWAKE_TURNS), TURNS),
        Reach::Everything => (awake.len(), TURNS),
    };
    due.extend(awake.iter().take(awake_turns).map(|it| it.slot));
    let resting_turns =
        (turns - awake.len().min(awake_turns).min(MAX_AWAKE_TURNS)).min(MAX_RESTING_TURNS);
    let resting = others().filter(|it| !it.is_awake && (it.is_used || !is_change(it)));
    let resting_turns = if reach == Reach::Everything { usize::MAX } else { resting_turns };
    due.extend(resting.take(resting_turns).map(|it| it.slot));
    due
}
