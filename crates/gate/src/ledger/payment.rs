//! The ledger's lines, and the payments that they add up to.

use serde::{Deserialize, Serialize};
use sovr_core::{Amount, Chain, DAY_MS, Id, Moment};
use sovr_home::journal::Position;

use crate::{GasUse, Transfer};

/// The body of one line.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Line {
    pub at: Moment,
    #[serde(flatten)]
    pub step: Step,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "lowercase")]
pub(crate) enum Step {
    /// The first line, so that an emptied file is not taken for a new one.
    Opened,
    Reserved {
        id: Id,
        transfer: Transfer,
        fee: Amount,
        /// A keyed digest of the idempotency key.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        key: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        approval: Option<Id>,
    },
    Signed {
        id: Id,
        txid: String,
        /// The transaction, sealed, in base64.
        sealed: String,
    },
    Submitted {
        id: Id,
    },
    Confirmed {
        id: Id,
    },
    Failed {
        id: Id,
    },
    Expired {
        id: Id,
    },
    /// A purchase's seller has answered.
    Delivered {
        id: Id,
        /// The transaction in which it says that it was paid.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        settlement: Option<String>,
    },
    /// A transaction that pays nobody, and costs only gas.
    Gas {
        gas: GasUse,
    },
    /// A call with a further key was answered with this payment, and always will be.
    Repeated {
        id: Id,
        key: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Room is held, and nothing has been signed. No caller ever sees this.
    Reserved,
    /// Signed, and no node has acknowledged it. It may well have been paid.
    Unknown,
    Submitted,
    Confirmed,
    Failed,
    Expired,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Payment {
    pub id: Id,
    pub transfer: Transfer,
    pub fee: Amount,
    pub state: State,
    /// When it was reserved and signed.
    pub at: Moment,
    /// For a purchase, its authorization's nonce.
    pub txid: Option<String>,
    pub approval: Option<Id>,
    #[serde(default)]
    pub delivered: bool,
    pub settlement: Option<String>,
    #[serde(skip)]
    pub(crate) keys: Vec<String>,
    /// Kept only while it may need sending again.
    #[serde(skip)]
    pub(crate) sealed: Option<String>,
    /// When it stopped being `unknown`.
    #[serde(skip)]
    pub(crate) acknowledged: Option<Moment>,
    #[serde(skip)]
    pub(crate) last_step: Option<Moment>,
    #[serde(skip)]
    pub(crate) before_first_line: Option<Position>,
}

/// A payment as tools and commands show it.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub payment_id: Id,
    pub state: State,
    pub txid: String,
    pub chain: Chain,
    pub network: String,
    pub to: String,
    pub amount: String,
    pub amount_base: Amount,
    pub fee: String,
    pub fee_base: Amount,
    pub ts: i64,
    pub duplicate: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Step {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Opened => "opened",
            Self::Reserved { .. } => "reserved",
            Self::Signed { .. } => "signed",
            Self::Submitted { .. } => "submitted",
            Self::Confirmed { .. } => "confirmed",
            Self::Failed { .. } => "failed",
            Self::Expired { .. } => "expired",
            Self::Delivered { .. } => "delivered",
            Self::Gas { .. } => "gas",
            Self::Repeated { .. } => "repeated",
        }
    }
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Reserved => "reserved",
            Self::Unknown => "unknown",
            Self::Submitted => "submitted",
            Self::Confirmed => "confirmed",
            Self::Failed => "failed",
            Self::Expired => "expired",
        }
    }
}

impl Payment {
    /// Signed, and the chain has not decided.
    pub fn is_unresolved(&self) -> bool {
        matches!(self.state, State::Unknown | State::Submitted)
    }

    /// A purchase that was or may be paid, and has had no answer.
    pub fn awaits_delivery(&self) -> bool {
        self.transfer.purchase.is_some() && self.stands() && !self.delivered
    }

    /// Its state, in words for people.
    pub fn standing(&self) -> &'static str {
        match self.state {
            State::Confirmed if self.awaits_delivery() => "paid, not delivered",
            _ if self.awaits_delivery() => "authorized, not delivered",
            state => state.name(),
        }
    }

    /// The number of its UTC day since 1970.
    pub fn day(&self) -> i64 {
        self.at.wall.div_euclid(DAY_MS)
    }

    /// Whether it paid or still may.
    pub fn stands(&self) -> bool {
        self.is_unresolved() || self.state == State::Confirmed
    }

    /// Whether it counts against the daily caps. A signature counts for a day even if it failed,
    /// and for as long as it could still be mined. Only one that lapsed unused gives room back.
    pub fn counts(&self, now: Moment) -> bool {
        match self.state {
            State::Reserved | State::Unknown | State::Submitted => true,
            // On SCRT the deadline is a height, which one false answer can make seem passed.
            State::Expired if self.transfer.network.chain != Chain::Scrt => false,
            State::Confirmed | State::Failed | State::Expired => {
                self.txid.is_some() && !self.at.surely_passed(DAY_MS, now)
            }
        }
    }

    /// Whether a call with this key's digest, or this approval, has been answered with it.
    pub fn answers(&self, key: Option<&String>, approval: Option<Id>) -> bool {
        key.is_some_and(|key| self.keys.contains(key))
            || (approval.is_some() && approval == self.approval)
    }

    /// `None` if it was never signed.
    pub fn receipt(&self) -> Option<Receipt> {
        let Transfer { network, to, amount, .. } = &self.transfer;
        let note = (self.state == State::Unknown && !self.awaits_delivery()).then(|| {
            "No node has acknowledged this payment, but it may have been made. Do not pay again: \
             sovr keeps offering the same transaction, and repeating this call shows its state."
                .to_owned()
        });
        Some(Receipt {
            payment_id: self.id,
            state: self.state,
            txid: self.txid.clone()?,
            chain: network.chain,
            network: network.name.clone(),
            to: to.clone(),
            amount: network.chain.unit().format(*amount),
            amount_base: *amount,
            fee: network.chain.fee_unit().format(self.fee),
            fee_base: self.fee,
            ts: self.at.wall,
            duplicate: false,
            note,
        })
    }

    /// Whether nothing about it can matter to a cap or to an idempotency key any more.
    pub(super) fn is_history(&self, now: Moment) -> bool {
        let old = |moment: Moment| moment.surely_passed(DAY_MS, now);
        !self.counts(now) && old(self.at) && self.last_step.is_none_or(old)
    }
}
