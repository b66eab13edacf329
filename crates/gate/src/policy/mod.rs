//! `sovr-policy.yaml`: what the owner allows.

mod judge;
mod parse;
mod report;
mod sellers;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

pub use judge::{Denial, Usage, Verdict};
pub use report::{CapsReport, PolicyReport};
pub use sellers::Sellers;
use serde::Serialize;
use sovr_core::{Amount, Chain, MINUTE_MS, Result};
use sovr_home::IdentityDir;
pub use sovr_home::settings::POLICY_FILE;

/// The default denies all spending.
#[derive(Debug, Clone, PartialEq)]
pub struct Policy {
    /// The chains that the file mentions.
    pub spending: BTreeMap<Chain, Caps>,
    pub sellers: Sellers,
    pub mode: Mode,
    /// Zero is off.
    pub auto_freeze_denials: u32,
    pub messaging: Messaging,
    /// Whether a client's form may approve.
    pub approval_prompt: bool,
    /// Whether the file says so itself, which it must under an owner key.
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

/// Spares parsing, never reading: a change holds from the very next action.
#[derive(Default)]
pub(crate) struct PolicyCache(Mutex<Option<(Source, Arc<Policy>)>>);

/// A text, and whether the owner key vouches for it.
type Source = (String, bool);

impl Policy {
    /// The path and text of the file in force: the identity's own, or else the home's.
    pub fn source(dir: &IdentityDir) -> Result<Option<(PathBuf, String)>> {
        dir.settings_file(POLICY_FILE)
    }

    /// Fails if there is an owner key, and it has not signed this very text.
    pub fn load(dir: &IdentityDir) -> Result<Self> {
        PolicyCache::default().load(dir).map(Arc::unwrap_or_clone)
    }

    /// `path` only names the file in errors.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        parse::policy(text, path)
    }

    pub fn caps(&self, chain: Chain) -> Caps {
        self.spending.get(&chain).cloned().unwrap_or_else(|| Caps::unset(chain))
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

impl Caps {
    /// No caps, which denies, and the default fee budget.
    pub fn unset(chain: Chain) -> Self {
        let fee_max = match chain {
            Chain::Btc => 10_000,
            Chain::Scrt => 100_000,
            Chain::Xmr => 5_000_000_000,
            Chain::Usdc => 500_000_000_000_000,
        };
        let daily_fee_max = match chain {
            Chain::Btc => 50_000,
            Chain::Scrt => 1_000_000,
            Chain::Xmr => 25_000_000_000,
            Chain::Usdc => 2_000_000_000_000_000,
        };
        Self {
            per_tx_max: None,
            daily_max: None,
            require_human_above: None,
            fee_max: Amount(fee_max),
            daily_fee_max: Amount(daily_fee_max),
            payees: None,
        }
    }
}

impl PolicyCache {
    pub(crate) fn load(&self, dir: &IdentityDir) -> Result<Arc<Policy>> {
        let honoured = dir.honoured()?;
        let (path, text) = honoured.file(POLICY_FILE)?.unwrap_or_default();
        let source = (text, honoured.is_signed());
        let mut cached = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, policy)) = cached.as_ref().filter(|(parsed, _)| *parsed == source) {
            return Ok(policy.clone());
        }
        let mut policy = Policy::parse(&source.0, &path)?;
        // A shell can start a server of its own, and answer the form.
        policy.approval_prompt &= policy.prompt_is_stated || !honoured.is_signed();
        let policy = Arc::new(policy);
        *cached = Some((source, policy.clone()));
        Ok(policy)
    }
}
