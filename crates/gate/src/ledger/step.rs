//! The ledger's lines.

use serde::{Deserialize, Serialize};
use sovr_core::{Amount, Id, Moment};

use super::{Obstacle, Payer};
use crate::{GasUse, Transfer};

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
    /// A further version, which conflicts with all before it.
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
    /// A block that is not final holds its revert or its rival.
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
    /// A payment by hand was taken for that of this invoice, and so is no other's.
    Attributed {
        id: Id,
        reference: String,
    },
}

impl Step {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Opened => "opened",
            Self::Reserved { .. } => "reserved",
            Self::Signed { .. } => "signed",
            Self::Replaced { .. } => "replaced",
            Self::Submitted { .. } => "submitted",
            Self::Stuck { .. } => "stuck",
            Self::Mined { .. } => "mined",
            Self::Reorganised { .. } => "reorganised",
            Self::Failing { .. } => "failing",
            Self::Confirmed { .. } => "confirmed",
            Self::Cancelled { .. } => "cancelled",
            Self::Failed { .. } => "failed",
            Self::Expired { .. } => "expired",
            Self::Delivered { .. } => "delivered",
            Self::Gas { .. } => "gas",
            Self::Repeated { .. } => "repeated",
            Self::Attributed { .. } => "attributed",
        }
    }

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
