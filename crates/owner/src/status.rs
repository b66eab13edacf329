//! One identity at a glance. What cannot be read is reported in its place.

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde::Serialize;
use sovr_agent::{ChainBalance, PolicyStatus, Session, Status, is_in_use};
use sovr_core::{Address, Chain, Code, Error, Network, Result};
use sovr_gate::ledger::Payment;
use sovr_gate::{Freeze, Gate};
use sovr_home::{IdentityDir, blocking};
use sovr_keys::{Custody, Keys};
use sovr_wallet::{WalletSettings, Wallets};

use crate::custody;
use crate::payments::{OpenPayments, PATIENCE};

/// A balance takes the identity's keys, and opening a keystore is slow on purpose.
const MAX_WITH_BALANCES: usize = 20;
const TOO_MANY: &str = "the home has over 20 identities; name one, or add --balances";
const SIDE_BY_SIDE: usize = 4;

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
    pub chain: Chain,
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

impl Overview {
    /// Never prompts. Opening the keystore takes a fraction of a second.
    async fn read(dir: &IdentityDir) -> Self {
        let opened = dir.clone();
        let keys = blocking(move || Keys::derive(&custody::open_unattended(&opened)?.phrase)).await;
        Self::read_with(dir, || keys).await
    }

    /// Opens no keystore and asks no node. `why` stands in place of each balance.
    async fn read_records(dir: &IdentityDir, why: &'static str) -> Self {
        let mut overview = Self::read_with(dir, || Err(Error::new(Code::Locked, why, ""))).await;
        overview.wallets.iter_mut().for_each(|wallet| wallet.funds = Funds::Skipped(why));
        overview
    }

    pub(crate) async fn read_with(dir: &IdentityDir, keys: impl FnOnce() -> Result<Keys>) -> Self {
        // First, since the keystore may show an owner key that the settings must then answer to.
        let keys = keys();
        let mut warnings = Vec::new();
        let mut warn = |error: Error| warnings.push(error.to_string());
        let profile = dir.profile().map_err(&mut warn).ok();
        let settings = WalletSettings::load(dir).map_err(&mut warn).ok();
        let mut networks = settings.as_ref().map(WalletSettings::networks).unwrap_or_default();
        let open = OpenPayments::read(dir, keys.as_ref().ok()).await.ok();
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
            let unlocked = keys.and_then(|keys| unlock(dir, settings, keys));
            // An open wallet has an address even on a chain for which no endpoint is set.
            networks = unlocked.as_ref().map_or(networks, |(wallets, _)| {
                wallets.all().iter().map(|wallet| wallet.network().clone()).collect()
            });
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

/// Gives each overview to `show` in order, while the next few wait for their nodes.
pub async fn read_each(
    dirs: &[IdentityDir],
    always_balances: bool,
    mut show: impl FnMut(&IdentityDir, Overview) -> Result<()>,
) -> Result<()> {
    let has_balances = always_balances || dirs.len() <= MAX_WITH_BALANCES;
    let read = |dir| async move {
        match has_balances {
            true => (dir, Overview::read(dir).await),
            false => (dir, Overview::read_records(dir, TOO_MANY).await),
        }
    };
    let mut overviews = stream::iter(dirs).map(read).buffered(SIDE_BY_SIDE);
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
        let chain = network.chain;
        let address =
            unlocked.ok().and_then(|(wallets, _)| wallets.get(chain).ok()?.address().ok());
        let funds = match unlocked {
            _ if !is_in_use(dir, chain) => {
                Funds::Skipped("neither the policy nor the settings name this chain")
            }
            Ok((_, session)) => {
                balance(session, chain).await.map_or_else(Funds::Error, Funds::Balance)
            }
            Err(error) => Funds::Error(error.clone()),
        };
        Self { chain, network: network.name, address, funds }
    }
}

fn unlock(dir: &IdentityDir, settings: &WalletSettings, keys: Keys) -> Result<(Wallets, Session)> {
    Ok((Wallets::open(dir, &keys, settings)?, Session::open(dir.clone(), keys)?))
}

async fn balance(session: &Session, chain: Chain) -> Result<ChainBalance> {
    tokio::time::timeout(PATIENCE, session.balance(chain.name())).await.map_err(|_| {
        Error::unavailable(
            format!("The {chain} node gave no balance within {} s.", PATIENCE.as_secs()),
            "Check the connection and the node's URL, or try again.",
        )
    })?
}
