//! The policy as status reports show it.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};
use sovr_core::net::parse_http_url;
use sovr_core::{Asset, Network};

use super::{Caps, Mode, Policy};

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
    pub fn report(&self) -> Value {
        let spending = self.spending.iter().map(|(chain, caps)| (chain, caps.report(*chain)));
        let mut report = json!({
            "spending": BTreeMap::from_iter(spending),
            "sellers": self.sellers,
            "autonomyMode": self.mode,
            "autoFreezeDenials": self.auto_freeze_denials,
            "messaging": self.messaging,
            "approvalPrompt": self.approval_prompt,
            "auditEnabled": self.audit_enabled,
        });
        if let Some(responses) = &self.guardian_responses {
            report["guardianResponses"] = json!(responses);
        }
        report
    }

    /// What is valid but probably not what the owner meant, given the networks in use.
    pub fn warnings(&self, networks: &[Network]) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.spending.is_empty() {
            warnings.push("The policy sets no caps, so all spending is denied.".to_owned());
        }
        for (chain, caps) in &self.spending {
            let mut in_use = networks.iter().filter(|network| network.asset == *chain);
            let denied_for = in_use.find_map(|network| caps.missing_on(network));
            match (denied_for, caps.first_unset()) {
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
            if let Some(Err(why)) = url.as_deref().map(parse_http_url) {
                warnings.push(format!("approval.{key} cannot be used: {why}."));
            }
        }
        warnings
    }
}

impl Caps {
    pub fn report(&self, chain: Asset) -> CapsReport {
        let coins = |amount| chain.unit.format(amount);
        CapsReport {
            per_tx_max: self.per_tx_max.map(coins),
            daily_max: self.daily_max.map(coins),
            require_human_above: self.require_human_above.map(coins),
            fee_max: chain.fee_unit.format(self.fee_max),
            daily_fee_max: chain.fee_unit.format(self.daily_fee_max),
            payees: self.payees.clone(),
        }
    }
}
