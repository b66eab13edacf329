//! `sovr-policy.yaml`: what the owner allows.

mod judge;
mod parse;
mod report;
mod sellers;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

pub use judge::{Denial, Usage, Verdict};
pub use report::CapsReport;
pub use sellers::Sellers;
use serde::Serialize;
use sovr_core::{Amount, Asset, MINUTE_MS, Result, Unit};
use sovr_home::ScopeDir;
pub use sovr_home::settings::POLICY_FILE;

/// The default denies all spending.
#[derive(Debug, Clone, PartialEq)]
pub struct Policy {
    /// The assets that the file mentions.
    pub spending: BTreeMap<Asset, Caps>,
    pub sellers: Sellers,
    pub mode: Mode,
    /// How many denials in a row cause a freeze. Zero turns that off.
    pub auto_freeze_denials: u32,
    pub messaging: Messaging,
    /// Whether a client's form may approve.
    pub approval_prompt: bool,
    /// Whether the file sets `approval.prompt`. With an owner key, forms are off unless it does.
    pub(crate) prompt_is_stated: bool,
    pub notify_url: Option<String>,
    /// What a notice links to.
    pub console_url: Option<String>,
    pub guardian_responses: Option<String>,
    pub audit_enabled: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Caps {
    pub per_tx_max: Option<Amount>,
    pub daily_max: Option<Amount>,
    pub require_human_above: Option<Amount>,
    pub fee_max: Amount,
    pub daily_fee_max: Amount,
    pub payees: Option<Vec<String>>,
}

/// A key under `spending` that holds an amount for each asset.
#[derive(Debug, Clone, Copy)]
pub enum Cap {
    PerTx,
    Daily,
    HumanAbove,
    Fee,
    DailyFee,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Guardian,
    Sovereign,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Messaging {
    pub allowlist_only: bool,
    pub rate_limit: RateLimit,
    pub auto_reply_requires: ReplyRule,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RateLimit {
    pub count: u32,
    pub window_ms: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ReplyRule {
    Contact,
    Anyone,
}

/// Saves parsing an unchanged file. The file is still read each time, so a change applies to the
/// very next action.
#[derive(Default)]
pub(crate) struct PolicyCache(Mutex<Option<(Source, Arc<Policy>)>>);

/// The policy's text, and whether the owner key has signed it.
type Source = (String, bool);

impl Policy {
    /// The path and text of the file in force: the identity's own, or else the home's.
    pub fn source(dir: &ScopeDir) -> Result<Option<(PathBuf, String)>> {
        dir.settings_file(POLICY_FILE)
    }

    /// Fails if there is an owner key, and it has not signed this very text.
    pub fn load(dir: &ScopeDir) -> Result<Self> {
        PolicyCache::default().load(dir).map(Arc::unwrap_or_clone)
    }

    /// `path` only names the file in errors.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        parse::policy(text, path)
    }

    pub fn caps(&self, chain: Asset) -> Caps {
        self.spending.get(&chain).cloned().unwrap_or_else(|| Caps::unset(chain))
    }

    pub fn caps_mut(&mut self, asset: Asset) -> &mut Caps {
        self.spending.entry(asset).or_insert_with(|| Caps::unset(asset))
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            spending: BTreeMap::new(),
            sellers: Sellers::default(),
            mode: Mode::Guardian,
            auto_freeze_denials: 0,
            messaging: Messaging {
                allowlist_only: false,
                rate_limit: RateLimit { count: 30, window_ms: MINUTE_MS },
                auto_reply_requires: ReplyRule::Contact,
            },
            approval_prompt: true,
            prompt_is_stated: false,
            notify_url: None,
            console_url: None,
            guardian_responses: None,
            audit_enabled: true,
        }
    }
}

impl Cap {
    pub const ALL: [Self; 5] =
        [Self::PerTx, Self::Daily, Self::HumanAbove, Self::Fee, Self::DailyFee];

    pub fn key(self) -> &'static str {
        match self {
            Self::PerTx => "per_tx_max",
            Self::Daily => "daily_max",
            Self::HumanAbove => "require_human_above",
            Self::Fee => "fee_max",
            Self::DailyFee => "daily_fee_max",
        }
    }

    pub fn unit(self, asset: Asset) -> Unit {
        if matches!(self, Self::Fee | Self::DailyFee) { asset.fee_unit } else { asset.unit }
    }
}

impl Caps {
    pub fn get(&self, cap: Cap) -> Option<Amount> {
        match cap {
            Cap::PerTx => self.per_tx_max,
            Cap::Daily => self.daily_max,
            Cap::HumanAbove => self.require_human_above,
            Cap::Fee => Some(self.fee_max),
            Cap::DailyFee => Some(self.daily_fee_max),
        }
    }

    pub fn set(&mut self, cap: Cap, amount: Amount) {
        match cap {
            Cap::PerTx => self.per_tx_max = Some(amount),
            Cap::Daily => self.daily_max = Some(amount),
            Cap::HumanAbove => self.require_human_above = Some(amount),
            Cap::Fee => self.fee_max = amount,
            Cap::DailyFee => self.daily_fee_max = amount,
        }
    }

    /// No caps, so that all spending is denied, and the default fee budget.
    fn unset(asset: Asset) -> Self {
        Self {
            per_tx_max: None,
            daily_max: None,
            require_human_above: None,
            fee_max: asset.default_fee_max,
            daily_fee_max: asset.default_daily_fee_max,
            payees: None,
        }
    }
}

impl PolicyCache {
    pub(crate) fn load(&self, dir: &ScopeDir) -> Result<Arc<Policy>> {
        let verified = dir.verified_settings()?;
        let (path, text) = verified.file(POLICY_FILE)?.unwrap_or_default();
        let source = (text, verified.is_signed());
        let mut cached = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, policy)) = cached.as_ref().filter(|(parsed, _)| *parsed == source) {
            return Ok(policy.clone());
        }
        let mut policy = Policy::parse(&source.0, &path)?;
        // An agent with a shell could start a server of its own, and answer the form itself.
        policy.approval_prompt &= policy.prompt_is_stated || !verified.is_signed();
        let policy = Arc::new(policy);
        *cached = Some((source, policy.clone()));
        Ok(policy)
    }
}
