//! The policy as status reports show it.

use std::collections::BTreeMap;

use serde::Serialize;
use sovr_core::{Chain, Network};
use sovr_node::NodeUrl;

use super::{Caps, Messaging, Mode, Policy, Sellers};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyReport {
    pub spending: BTreeMap<Chain, CapsReport>,
    pub sellers: Sellers,
    pub autonomy_mode: Mode,
    pub auto_freeze_denials: u32,
    pub messaging: Messaging,
    pub approval_prompt: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guardian_responses: Option<String>,
    pub audit_enabled: bool,
}

/// One chain's caps in whole units.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CapsReport {
    pub per_tx_max: Option<String>,
    pub daily_max: Option<String>,
    pub require_human_above: Option<String>,
    pub fee_max: String,
    pub daily_fee_max: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payees: Option<Vec<String>>,
}

impl Policy {
    /// Leaves out `notify_url`, which often holds a token.
    pub fn report(&self) -> PolicyReport {
        PolicyReport {
            spending: self
                .spending
                .iter()
                .map(|(chain, caps)| (*chain, caps.report(*chain)))
                .collect(),
            sellers: self.sellers.clone(),
            autonomy_mode: self.mode,
            auto_freeze_denials: self.auto_freeze_denials,
            messaging: self.messaging.clone(),
            approval_prompt: self.approval_prompt,
            guardian_responses: self.guardian_responses.clone(),
            audit_enabled: self.audit_enabled,
        }
    }

    /// What is valid but probably not what the owner meant, given the networks in use.
    pub fn warnings(&self, networks: &[Network]) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.spending.is_empty() {
            warnings.push("The policy sets no caps, so all spending is denied.".to_owned());
        }
        for (chain, caps) in &self.spending {
            let network = networks.iter().find(|network| network.chain == *chain);
            let denied_for = network.and_then(|network| caps.missing_on(network));
            let unset = [("per_tx_max", caps.per_tx_max), ("daily_max", caps.daily_max)]
                .into_iter()
                .find_map(|(key, cap)| cap.is_none().then_some(key));
            match (denied_for, unset) {
                (Some(key), _) => warnings
                    .push(format!("spending.{key} has no {chain}, so spending {chain} is denied.")),
                (None, Some(key)) => warnings.push(format!(
                    "spending.{key} has no {chain}. That is no limit on a test network, and \
                     denies spending on a mainnet."
                )),
                (None, None) => {}
            }
            if self.mode == Mode::Guardian && caps.require_human_above.is_none() {
                warnings.push(format!(
                    "spending.require_human_above has no {chain}, so the owner is never asked."
                ));
            }
        }
        for (key, url) in [("notify_url", &self.notify_url), ("console_url", &self.console_url)] {
            if let Some(Err(why)) = url.as_deref().map(NodeUrl::parse) {
                warnings.push(format!("approval.{key} cannot be used: {why}."));
            }
        }
        warnings
    }
}

impl Caps {
    pub fn report(&self, chain: Chain) -> CapsReport {
        let coins = |amount| chain.unit().format(amount);
        CapsReport {
            per_tx_max: self.per_tx_max.map(coins),
            daily_max: self.daily_max.map(coins),
            require_human_above: self.require_human_above.map(coins),
            fee_max: chain.fee_unit().format(self.fee_max),
            daily_fee_max: chain.fee_unit().format(self.daily_fee_max),
            payees: self.payees.clone(),
        }
    }
}
