//! The ledger's lines.

use serde::{Deserialize, Serialize};
use sovr_core::{Amount, Id, Moment};

use crate::Transfer;

/// The body of one line.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Line {
    pub at: Moment,
    #[serde(flatten)]
    pub step: Step,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub(crate) enum Step {
    /// The first line, so that an emptied file is not taken for a new one.
    Opened,
    Reserved {
        id: Id,
        transfer: Box<Transfer>,
        fee: Amount,
        /// A keyed digest of the idempotency key.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        key: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        approval: Option<Id>,
        /// The highest fee that the approval covers.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ceiling: Option<Amount>,
        #[serde(default, skip_serializing_if = "Payer::is_agent")]
        by: Payer,
    },
    Signed {
        id: Id,
        txid: String,
        /// The transaction, sealed, in base64.
        sealed: String,
    },
    /// A replacement transaction. It conflicts with all earlier versions, so only one can be mined.
    Replaced {
        id: Id,
        txid: String,
        sealed: String,
        fee: Amount,
        cancels: bool,
        by_owner: bool,
    },
    Submitted {
        id: Id,
    },
    Stuck {
        id: Id,
        #[serde(flatten)]
        obstacle: Obstacle,
    },
    /// In a block that is not final.
    Mined {
        id: Id,
        txid: String,
    },
    /// Its block was undone.
    Reorganised {
        id: Id,
    },
    /// A block that is not yet final holds its revert, or a transaction that conflicts with it.
    Failing {
        id: Id,
    },
    /// This and the next three are final.
    Confirmed {
        id: Id,
        /// The version that was mined.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        txid: Option<String>,
    },
    Cancelled {
        id: Id,
        txid: String,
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
        /// The transaction in which the seller says that it was paid.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        settlement: Option<String>,
    },
    /// A transaction that pays nobody, and costs only gas.
    Gas {
        gas: GasUse,
    },
    /// A call with another idempotency key was answered with this payment, so that key now belongs
    /// to it too.
    Repeated {
        id: Id,
        key: String,
    },
    /// A payment that named no invoice counts as paying this one, and no other.
    Attributed {
        id: Id,
        reference: String,
    },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Payer {
    #[default]
    Agent,
    Owner,
    /// The owner, who asked for all that the wallet held.
    OwnerSweep,
}

/// One exact transaction that costs only gas.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GasUse {
    pub chain_id: u64,
    pub from: String,
    pub nonce: u64,
    pub signing_hash: String,
    /// The most that it can cost. All of it counts, since only a node could say that it cost less.
    pub fee: Amount,
}

/// Why a payment is stuck.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Obstacle {
    pub cause: Cause,
    /// Whole sentences, with the figures.
    pub why: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    /// It needs a higher fee than sovr may or can pay.
    Fee,
    /// A freeze or the policy keeps it from being sent again.
    Held,
    /// The node does not take it.
    Refused,
    /// It cannot be mined before another that is stuck.
    Behind,
    /// It can no longer be mined, and the node has forgotten whether it was.
    Forgotten,
}

impl Payer {
    pub fn is_agent(&self) -> bool {
        *self == Self::Agent
    }
}

impl Step {
    pub(super) fn payment(&self) -> Option<Id> {
        match self {
            Self::Opened | Self::Gas { .. } => None,
            Self::Reserved { id, .. }
            | Self::Signed { id, .. }
            | Self::Replaced { id, .. }
            | Self::Submitted { id }
            | Self::Stuck { id, .. }
            | Self::Mined { id, .. }
            | Self::Reorganised { id }
            | Self::Failing { id }
            | Self::Confirmed { id, .. }
            | Self::Cancelled { id, .. }
            | Self::Failed { id }
            | Self::Expired { id }
            | Self::Delivered { id, .. }
            | Self::Repeated { id, .. }
            | Self::Attributed { id, .. } => Some(*id),
        }
    }

    pub(super) fn is_signature(&self) -> bool {
        matches!(self, Self::Signed { .. } | Self::Replaced { .. } | Self::Gas { .. })
    }
}
