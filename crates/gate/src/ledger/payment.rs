//! A payment's state, built from its lines in the ledger.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use sovr_core::{Amount, DAY_MS, Expiry, Id, Moment};

use super::{Cause, Obstacle, Payer, Step};
use crate::Transfer;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Payment {
    pub id: Id,
    pub transfer: Transfer,
    /// The fee of the version that was mined, or else of the latest.
    pub fee: Amount,
    pub state: State,
    /// When it was reserved and signed.
    pub at: Moment,
    /// The txid of the same version as `fee`. For a purchase it is the authorization's nonce: see
    /// [`Payment::chain_txid`].
    pub txid: Option<String>,
    pub approval: Option<Id>,
    #[serde(default)]
    pub delivered: bool,
    pub settlement: Option<String>,
    #[serde(default)]
    pub by: Payer,
    /// The invoice that it counts as paying, though it named none.
    #[serde(default)]
    pub(crate) attributed: Option<String>,
    /// The number of its first line.
    #[serde(default)]
    pub(crate) seq: u64,
    #[serde(skip)]
    pub(crate) open: Open,
}

/// What is known of a payment only until it is archived.
#[derive(Debug, Clone, Default)]
pub(crate) struct Open {
    pub keys: Vec<String>,
    /// Whether the first of `keys` is that of the call which paid, and not of a repeat.
    pub was_keyed: bool,
    /// Oldest first.
    pub versions: Vec<Version>,
    /// The highest fee that its approval covers.
    pub ceiling: Option<Amount>,
    pub obstacle: Option<Obstacle>,
    /// Set while the block that decides it could still be undone.
    pub block: Option<InBlock>,
    /// Counts its changes, so that a node's outdated answer cannot overwrite a newer state.
    pub revision: u32,
    /// When it stopped being `unknown`.
    pub acknowledged: Option<Moment>,
    pub last_step: Option<Moment>,
    /// Where its lines are in the file.
    pub lines: Vec<Range<u64>>,
}

/// One of a payment's signed transactions, of which at most one can be mined.
#[derive(Debug, Clone)]
pub(crate) struct Version {
    pub txid: String,
    /// Emptied once it cannot be needed again.
    pub sealed: String,
    pub fee: Amount,
    pub cancels: bool,
    pub by_owner: bool,
    pub at: Moment,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum InBlock {
    Version,
    Failure,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Its amount counts against the caps, and nothing is signed yet. No caller ever sees this.
    Reserved,
    /// Signed, and no node has acknowledged it. It may well have been paid.
    Unknown,
    Submitted,
    /// It cannot be confirmed or fail until something changes. See [`Obstacle`].
    Stuck,
    /// Its latest version pays nobody, and an earlier one may still be mined.
    Cancelling,
    Confirmed,
    Cancelled,
    Failed,
    Expired,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Reserved => "reserved",
            Self::Unknown => "unknown",
            Self::Submitted => "submitted",
            Self::Stuck => "stuck",
            Self::Cancelling => "cancelling",
            Self::Confirmed => "confirmed",
            Self::Cancelled => "cancelled",
            Self::Failed => "failed",
            Self::Expired => "expired",
        }
    }
}

impl Payment {
    /// Signed, and the chain has not decided.
    pub fn is_unresolved(&self) -> bool {
        matches!(self.state, State::Unknown | State::Submitted | State::Stuck | State::Cancelling)
    }

    /// Whether nothing that happens on the chain can change its state any more.
    pub fn is_final(&self) -> bool {
        !self.is_unresolved() && self.open.block.is_none()
    }

    /// Whether its payer might believe that it failed, and pay again.
    pub fn is_in_doubt(&self) -> bool {
        match self.state {
            State::Unknown => true,
            State::Stuck => !self.is_forgotten(),
            State::Cancelling => self.open.block.is_none(),
            _ => false,
        }
    }

    pub fn obstacle(&self) -> Option<&Obstacle> {
        self.open.obstacle.as_ref()
    }

    /// A purchase that was or may be paid, and has had no answer.
    pub fn awaits_delivery(&self) -> bool {
        self.transfer.purchase.is_some() && self.may_have_paid() && !self.delivered
    }

    /// Its state, in words for people.
    pub fn standing(&self) -> &'static str {
        match self.state {
            State::Confirmed if self.awaits_delivery() => "paid, not delivered",
            _ if self.awaits_delivery() => "authorized, not delivered",
            state => state.name(),
        }
    }

    /// The transaction to look up. A purchase has one only once its seller has made it.
    pub fn chain_txid(&self) -> Option<&str> {
        if self.transfer.purchase.is_some() { &self.settlement } else { &self.txid }.as_deref()
    }

    pub fn has_version(&self, txid: &str) -> bool {
        let versions = self.open.versions.iter().map(|version| &version.txid);
        versions.chain(&self.txid).any(|known| known.eq_ignore_ascii_case(txid))
    }

    /// The number of its UTC day since 1970.
    pub fn day(&self) -> i64 {
        self.at.wall.div_euclid(DAY_MS)
    }

    /// Whether it paid or still may.
    pub fn may_have_paid(&self) -> bool {
        self.is_unresolved() || self.state == State::Confirmed
    }

    /// Whether it counts against the daily caps. A signed payment counts for a day even if it
    /// failed, and for as long as it could still be mined. Only one that expired unused stops
    /// counting early.
    pub fn counts(&self, now: Moment) -> bool {
        match self.state {
            _ if !self.by.is_agent() => false,
            State::Reserved => true,
            State::Expired if self.transfer.network.asset.expiry == Expiry::Verified => false,
            _ if self.is_unresolved() && !self.is_forgotten() => true,
            _ => self.txid.is_some() && !self.at.surely_passed(DAY_MS, now),
        }
    }

    /// Whether it belongs to this idempotency key's digest, or to this approval.
    pub(crate) fn answers(&self, key: Option<&String>, approval: Option<Id>) -> bool {
        key.is_some_and(|key| self.open.keys.contains(key))
            || (approval.is_some() && approval == self.approval)
    }

    /// What counts against the daily fee cap: the highest fee among the versions that the owner did
    /// not sign. A raised fee counts for a day from when it was raised.
    pub(crate) fn counted_fee(&self, now: Moment) -> Amount {
        let counts = self.counts(now);
        if self.open.versions.len() < 2 {
            return if counts { self.fee } else { Amount::ZERO };
        }
        let counted = self.open.versions.iter().filter(|version| {
            self.by.is_agent()
                && !version.by_owner
                && (counts || !version.at.surely_passed(DAY_MS, now))
        });
        counted.map(|version| version.fee).max().unwrap_or_default()
    }

    pub(crate) fn reference(&self) -> Option<&str> {
        self.transfer.reference.as_deref().or(self.attributed.as_deref())
    }

    pub(crate) fn is_forgotten(&self) -> bool {
        self.obstacle().is_some_and(|obstacle| obstacle.cause == Cause::Forgotten)
    }

    pub(crate) fn is_cancellation(&self) -> bool {
        self.open.versions.last().is_some_and(|latest| latest.cancels)
    }

    pub(crate) fn version(&self, txid: &str) -> Option<&Version> {
        self.open.versions.iter().find(|version| version.txid == txid)
    }

    /// Whether nothing about it can matter to a cap or to an idempotency key any more.
    pub(super) fn is_history(&self, now: Moment) -> bool {
        let old = |moment: Moment| moment.surely_passed(DAY_MS, now);
        old(self.at) && self.is_final() && !self.counts(now) && self.open.last_step.is_none_or(old)
    }

    /// Applies a step that follows the reservation.
    pub(crate) fn apply(&mut self, at: Moment, step: Step) {
        self.open.last_step = Some(at);
        match step {
            Step::Signed { txid, sealed, .. } => {
                let (fee, by_owner) = (self.fee, !self.by.is_agent());
                self.add(Version { txid, sealed, fee, cancels: false, by_owner, at });
            }
            Step::Replaced { txid, sealed, fee, cancels, by_owner, .. } => {
                self.add(Version { txid, sealed, fee, cancels, by_owner, at });
            }
            Step::Submitted { .. } if self.is_cancellation() => self.wait(State::Cancelling),
            Step::Submitted { .. } => self.wait(State::Submitted),
            Step::Reorganised { .. } => self.wait(State::Unknown),
            Step::Stuck { obstacle, .. } => {
                self.wait(State::Stuck);
                self.open.obstacle = Some(obstacle);
            }
            Step::Mined { txid, .. } => {
                let cancels = self.version(&txid).is_some_and(|mined| mined.cancels);
                let state = if cancels { State::Cancelling } else { State::Confirmed };
                self.enter(state, Some(InBlock::Version), Some(txid));
            }
            Step::Failing { .. } => self.enter(State::Unknown, Some(InBlock::Failure), None),
            Step::Confirmed { txid, .. } => self.enter(State::Confirmed, None, txid),
            Step::Cancelled { txid, .. } => self.enter(State::Cancelled, None, Some(txid)),
            Step::Failed { .. } => self.enter(State::Failed, None, None),
            Step::Expired { .. } => self.enter(State::Expired, None, None),
            Step::Delivered { settlement, .. } => {
                (self.delivered, self.settlement) = (true, settlement.or(self.settlement.take()));
                // The guard against duplicates counts its time from the seller's answer.
                self.open.acknowledged = Some(at);
                if self.state == State::Unknown {
                    self.state = State::Submitted;
                }
            }
            Step::Repeated { key, .. } => self.open.keys.push(key),
            Step::Attributed { reference, .. } => self.attributed = Some(reference),
            Step::Opened | Step::Reserved { .. } | Step::Gas { .. } => {}
        }
        match self.state {
            // A caller that was told "stuck" may retry long after the payment has gone through.
            State::Stuck => self.open.acknowledged = None,
            State::Reserved | State::Unknown => {}
            _ => self.open.acknowledged = self.open.acknowledged.or(Some(at)),
        }
        if self.is_final() && !self.awaits_delivery() {
            self.open.versions.iter_mut().for_each(|version| version.sealed = String::new());
        }
    }

    fn add(&mut self, version: Version) {
        self.open.versions.push(version);
        self.wait(State::Unknown);
    }

    fn wait(&mut self, state: State) {
        self.enter(state, None, self.open.versions.last().map(|latest| latest.txid.clone()));
    }

    fn enter(&mut self, state: State, block: Option<InBlock>, txid: Option<String>) {
        (self.state, self.open.block, self.open.obstacle) = (state, block, None);
        self.open.revision += 1;
        match txid.map(|txid| (self.version(&txid).map(|version| version.fee), txid)) {
            Some((Some(fee), txid)) => (self.fee, self.txid) = (fee, Some(txid)),
            Some((None, txid)) if self.transfer.purchase.is_some() => self.settlement = Some(txid),
            Some((None, txid)) => self.txid = Some(txid),
            None => {}
        }
    }
}
