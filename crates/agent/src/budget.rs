//! What is allowed, what is spent and what waits.

use std::collections::BTreeMap;

use serde::Serialize;
use sovr_core::{Asset, Network, Result};
use sovr_gate::Commit;
use sovr_gate::approval::ApprovalView;
use sovr_gate::ledger::{Payment, Receipt};
use sovr_gate::policy::{CapsReport, Messaging, Mode, Sellers};
use sovr_wallet::WalletKey;

use crate::Session;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    pub autonomy_mode: Mode,
    pub auto_freeze_denials: u32,
    pub spending: BTreeMap<WalletKey, ChainBudget>,
    pub sellers: Sellers,
    pub messaging: MessagingBudget,
    pub pending_approvals: Vec<ApprovalView>,
    /// Signed, and not yet decided by the chain. One that is stuck says why, and what to do.
    pub unresolved_payments: Vec<Receipt>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MessagingBudget {
    #[serde(flatten)]
    pub rules: Messaging,
    pub used_this_window: u32,
}

/// The rolling 24 hours of one network and of those that share its budget, in whole units.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChainBudget {
    pub network: String,
    /// False when the caps that this network needs are missing.
    pub allowed: bool,
    #[serde(flatten)]
    pub caps: CapsReport,
    pub spent: String,
    /// `None` without a daily cap.
    pub remaining: Option<String>,
    pub fees_spent: String,
    pub fees_remaining: String,
}

impl PolicyStatus {
    pub fn budget(&self, asset: Asset, network: &str) -> Option<&ChainBudget> {
        let mut all = self.spending.iter();
        all.find_map(|(key, it)| (key.asset == asset && it.network == network).then_some(it))
    }

    /// Needs no keys.
    pub fn read(commit: &mut Commit, networks: &[Network]) -> Result<Self> {
        let (policy, now) = (commit.policy()?, commit.now());
        let pending_approvals = commit.pending_approvals()?;
        let used_this_window = commit.messages_in_window()?;
        let ledger = commit.ledger()?;
        let budget = |network: &Network| {
            let (chain, used) = (network.asset, ledger.usage(network, now));
            let caps = policy.caps(chain);
            let budget = ChainBudget {
                network: network.name.clone(),
                allowed: caps.missing_on(network).is_none(),
                caps: caps.report(chain),
                spent: chain.unit.format(used.amounts),
                remaining: caps.daily_max.map(|cap| chain.unit.format(cap.minus(used.amounts))),
                fees_spent: chain.fee_unit.format(used.fees),
                fees_remaining: chain.fee_unit.format(caps.daily_fee_max.minus(used.fees)),
            };
            (WalletKey::of(network, networks), budget)
        };
        Ok(Self {
            autonomy_mode: policy.mode,
            auto_freeze_denials: policy.auto_freeze_denials,
            spending: networks.iter().map(budget).collect(),
            sellers: policy.sellers.clone(),
            messaging: MessagingBudget { rules: policy.messaging.clone(), used_this_window },
            pending_approvals,
            unresolved_payments: ledger.unresolved().filter_map(Payment::receipt).collect(),
            warnings: sovr_wallet::policy_warnings(&policy, networks),
        })
    }
}

impl Session {
    pub async fn policy_status(&self) -> Result<PolicyStatus> {
        let networks = self.settings.networks();
        self.gate.commit_async(move |commit| PolicyStatus::read(commit, &networks)).await
    }
}
