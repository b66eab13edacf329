//! An identity, or the home, at a glance. What cannot be read is reported in its place.

use std::collections::HashMap;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde::Serialize;
use sovr_agent::{ChainBalance, PolicyStatus, Session, Status, VaultHandle, is_in_use};
use sovr_core::{Address, Asset, Code, Error, HOME_NAME, Network, Result};
use sovr_gate::ledger::Payment;
use sovr_gate::{Freeze, Gate, SpendingKeys};
use sovr_home::{Home, IdentityDir, blocking};
use sovr_keys::{Custody, Keys, PASSPHRASE_VAR, Phrase};
use sovr_secrets::VaultAdmin;
use sovr_wallet::{WalletSettings, Wallets};

use crate::approvals::{self, Request};
use crate::custody;
use crate::payments::{NODE_TIMEOUT, OpenPayments};

/// A balance takes the identity's keys, and opening a keystore is slow on purpose.
const MAX_WITH_BALANCES: usize = 20;
const TOO_MANY: &str = "the home has over 20 identities; name one, or add --balances";
const CONCURRENT_READS: usize = 4;

#[derive(Serialize)]
pub struct Overview {
    pub address: Address,
    pub name: Option<String>,
    pub custody: Option<Custody>,
    pub frozen: Option<Freeze>,
    pub wallets: Vec<WalletOverview>,
    /// Missing when the policy or the ledger cannot be read; a warning then says why.
    pub policy: Option<PolicyStatus>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct WalletOverview {
    pub chain: Asset,
    pub network: String,
    pub address: Option<String>,
    #[serde(flatten)]
    pub funds: Funds,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Funds {
    Balance(ChainBalance),
    Error(Error),
    /// No node was asked, for this reason.
    Skipped(&'static str),
}

/// What belongs to no identity, at a glance. What cannot be read is a warning.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HomeOverview {
    pub frozen: Option<Freeze>,
    /// Missing without a vault.
    pub custody: Option<Custody>,
    /// Missing when the vault does not open without asking.
    pub secrets: Option<usize>,
    pub pending_approvals: Vec<Request>,
    pub warnings: Vec<String>,
}

impl Overview {
    /// Never prompts. Without balances, it opens no keystore and asks no node.
    async fn read(dir: &IdentityDir, with_balances: bool, opened: Option<&Phrase>) -> Self {
        let (own, given) = (dir.clone(), opened.map(SpendingKeys::derive));
        let unattended = move || SpendingKeys::derive(&custody::open_unattended(&own)?.phrase);
        let open = move || given.unwrap_or_else(unattended);
        let keys = match with_balances {
            true => blocking(open).await,
            false => Err(Error::new(Code::Locked, TOO_MANY, "")),
        };
        let mut overview = Self::read_with(dir, || keys).await;
        if !with_balances {
            overview.wallets.iter_mut().for_each(|wallet| wallet.funds = Funds::Skipped(TOO_MANY));
        }
        overview
    }

    pub(crate) async fn read_with(
        dir: &IdentityDir,
        keys: impl FnOnce() -> Result<SpendingKeys>,
    ) -> Self {
        // First, since the keystore may name an owner key, which must then have signed the settings.
        let keys = keys();
        let mut warnings = Vec::new();
        let mut warn = |error: Error| warnings.push(error.to_string());
        let profile = dir.profile().map_err(&mut warn).ok();
        let settings = WalletSettings::load(dir).map_err(&mut warn).ok();
        let mut networks = settings.as_ref().map(WalletSettings::networks).unwrap_or_default();
        let open = OpenPayments::read(dir, keys.as_ref().ok().map(SpendingKeys::keys)).await.ok();
        let policy = Gate::new(dir.clone()).commit(|commit| PolicyStatus::read(commit, &networks));
        let mut policy = policy.map_err(&mut warn).ok();
        if let Some((policy, open)) = policy.as_mut().zip(open) {
            policy.unresolved_payments = open.unresolved().filter_map(Payment::receipt).collect();
            warnings.extend(open.warnings);
        }
        warnings.extend(settings.iter().flat_map(WalletSettings::warnings));
        warnings.extend(policy.iter().flat_map(|policy| policy.warnings.clone()));

        let mut wallets = Vec::new();
        if let Some(settings) = &settings {
            let unlocked = keys.and_then(|keys| {
                Ok((Wallets::open(dir, keys.keys(), settings)?, Session::open(dir.clone(), keys)?))
            });
            // An open wallet has an address even on a chain for which no endpoint is set.
            networks = unlocked.as_ref().map_or(networks, |(wallets, _)| wallets.networks());
            let read = |network| WalletOverview::read(dir, network, unlocked.as_ref());
            wallets = join_all(networks.iter().cloned().map(read)).await;
        }
        warnings.extend(profile.iter().flat_map(|it| Status::key_warnings(it, &networks)));
        Self {
            address: dir.address().clone(),
            custody: profile.as_ref().map(|profile| profile.custody),
            name: profile.map(|profile| profile.name),
            frozen: Freeze::read(dir),
            wallets,
            policy,
            warnings,
        }
    }
}

impl HomeOverview {
    /// Never prompts. Opening the keystore blocks for a fraction of a second. It fails only for a
    /// database that cannot be asked, of which nothing is known.
    pub fn read(home: &Home) -> Result<Self> {
        let (home_dir, mut warnings) = (home.dir(), Vec::new());
        let frozen = Freeze::find(&home_dir)?;
        let mut warn = |error: Error| {
            if !matches!(error.code, Code::NotConfigured | Code::Locked) {
                warnings.push(error.to_string());
            }
        };
        let custody = VaultHandle::custody(home).map_err(&mut warn).ok();
        let count = || {
            let keys = Keys::derive(&custody::open_unattended(&home_dir)?.phrase)?;
            Ok(VaultAdmin::new(home, keys).items()?.len())
        };
        let secrets = custody.and_then(|_| count().map_err(&mut warn).ok());
        let pending_approvals =
            approvals::pending(&home_dir).map_err(&mut warn).unwrap_or_default();
        if custody == Some(Custody::Env) && secrets.is_none() {
            warnings.push(format!("{PASSPHRASE_VAR}, as set here, does not open {HOME_NAME}."));
        }
        Ok(Self { frozen, custody, secrets, pending_approvals, warnings })
    }
}

/// Gives each overview to `show` in order, while the next few wait for their nodes. `opened` has
/// the words of those whose passphrase the owner has typed.
pub async fn read_each(
    dirs: &[IdentityDir],
    opened: &HashMap<Address, Phrase>,
    always_balances: bool,
    mut show: impl FnMut(&IdentityDir, Overview) -> Result<()>,
) -> Result<()> {
    let has_balances = always_balances || dirs.len() <= MAX_WITH_BALANCES;
    let read = |dir| async move {
        (dir, Overview::read(dir, has_balances, opened.get(IdentityDir::address(dir))).await)
    };
    let mut overviews = stream::iter(dirs).map(read).buffered(CONCURRENT_READS);
    while let Some((dir, overview)) = overviews.next().await {
        show(dir, overview)?;
    }
    Ok(())
}

impl WalletOverview {
    async fn read(
        dir: &IdentityDir,
        network: Network,
        unlocked: Result<&(Wallets, Session), &Error>,
    ) -> Self {
        let chain = network.asset;
        let address = unlocked
            .ok()
            .and_then(|(wallets, _)| wallets.closest_to(&network).ok()?.address().ok());
        let funds = match unlocked {
            _ if !is_in_use(dir, chain) => {
                Funds::Skipped("neither the policy nor the settings name this chain")
            }
            Ok((_, session)) => {
                balance(session, &network).await.map_or_else(Funds::Error, Funds::Balance)
            }
            Err(error) => Funds::Error(error.clone()),
        };
        Self { chain, network: network.name, address, funds }
    }
}

async fn balance(session: &Session, network: &Network) -> Result<ChainBalance> {
    let (chain, seconds) = (network.asset, NODE_TIMEOUT.as_secs());
    let balance = session.balance(chain.name, Some(&network.name));
    tokio::time::timeout(NODE_TIMEOUT, balance).await.map_err(|_| {
        let message = format!("The {chain} node gave no balance within {seconds} s.");
        Error::unavailable(message, "Check the connection and the node's URL, or try again.")
    })?
}
