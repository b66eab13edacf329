//! Looking at wallets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;
use sovr_core::{Amount, Asset, Error, Network, Result};
use sovr_gate::Policy;
use sovr_gate::audit::Event;
use sovr_home::IdentityDir;
use sovr_wallet::{History, USDC, Wallet, WalletKey, WalletSettings};

use crate::Session;
use crate::buying::PurchaseRecord;

/// A call answers within 50 seconds.
const READ_LIMIT: Duration = Duration::from_secs(45);
const DEFAULT_HISTORY: usize = 25;
const MAX_HISTORY: usize = 500;
const NOT_IN_USE: &str = "This chain is not in use, so no node was asked. Name it as chain to ask.";

#[derive(Debug, Serialize)]
pub struct ReceiveAddress {
    pub address: String,
    pub network: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChainBalance {
    pub chain: Asset,
    pub network: String,
    pub confirmed: String,
    pub unconfirmed: String,
    pub confirmed_base: Amount,
    pub unconfirmed_base: Amount,
    #[serde(flatten)]
    pub locked: Option<LockedFunds>,
    #[serde(flatten)]
    pub gas: Option<GasFunds>,
    /// The asset's further networks, unless the call named one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    other_networks: Vec<OtherBalance>,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
enum OtherBalance {
    Read(Box<ChainBalance>),
    Failed { network: String, error: Error },
}

/// What is held for fees, where that is another coin.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GasFunds {
    pub gas: String,
    pub gas_base: Amount,
}

/// The part of a balance that cannot be spent yet.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LockedFunds {
    pub locked: String,
    pub locked_base: Amount,
    pub blocks_to_unlock: u64,
}

#[derive(Debug, Serialize)]
pub struct ChainHistory {
    #[serde(flatten)]
    on_chain: OnChain,
    /// From the ledger, which alone knows what they were for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    purchases: Vec<PurchaseRecord>,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
enum OnChain {
    Read(History),
    Failed { error: Error },
    Skipped { skipped: &'static str },
}

impl Session {
    pub async fn addresses(&self) -> Result<BTreeMap<WalletKey, ReceiveAddress>> {
        self.gate.audit(Event::routine("wallet.addresses")).await?;
        let (backed_up, networks) = (self.dir().profile()?.backed_up, self.wallets.networks());
        let entry = |wallet: &Arc<dyn Wallet>| {
            let network = wallet.network();
            let warning = (network.mainnet && !backed_up).then(|| NO_BACKUP.to_owned());
            let (key, address) = (WalletKey::of(network, &networks), wallet.address()?);
            Ok((key, ReceiveAddress { address, network: network.name.clone(), warning }))
        };
        self.wallets.all().iter().map(entry).collect()
    }

    /// Without a network it is that of the first, with those of any others beside it.
    pub async fn balance(&self, chain: &str, network: Option<&str>) -> Result<ChainBalance> {
        let asset: Asset = chain.parse()?;
        let wallets = self.wallets.matching(asset, network)?;
        self.gate.audit(Event::routine("wallet.balance").with("chain", asset.name)).await?;
        let others = wallets[1..].iter().map(|wallet| async move {
            match self.balance_of(&**wallet).await {
                Ok(balance) => OtherBalance::Read(balance.into()),
                Err(error) => {
                    OtherBalance::Failed { network: wallet.network().name.clone(), error }
                }
            }
        });
        let (first, other_networks) = tokio::join!(self.balance_of(&*wallets[0]), join_all(others));
        Ok(ChainBalance { other_networks, ..first? })
    }

    async fn balance_of(&self, wallet: &dyn Wallet) -> Result<ChainBalance> {
        let chain = wallet.network().asset;
        let in_flight = self.gate.in_flight(wallet.network(), &self.keys).await?;
        let balance = in_time(wallet.balance(&in_flight)).await?;
        Ok(ChainBalance {
            chain,
            network: wallet.network().name.clone(),
            confirmed: chain.unit.format(balance.confirmed),
            unconfirmed: chain.unit.format(balance.unconfirmed),
            confirmed_base: balance.confirmed,
            unconfirmed_base: balance.unconfirmed,
            other_networks: Vec::new(),
            gas: balance.gas.map(|it| GasFunds { gas: chain.fee_unit.format(it), gas_base: it }),
            locked: balance.locked.map(|locked| LockedFunds {
                locked: chain.unit.format(locked.amount),
                locked_base: locked.amount,
                blocks_to_unlock: locked.blocks,
            }),
        })
    }

    /// Asks the chains in use side by side, or the one named. One that fails has its error in place of records.
    pub async fn history(
        &self,
        chain: Option<&str>,
        network: Option<&str>,
        limit: Option<usize>,
        offset: usize,
    ) -> Result<BTreeMap<WalletKey, ChainHistory>> {
        let limit = limit.unwrap_or(DEFAULT_HISTORY);
        if !(1..=MAX_HISTORY).contains(&limit) {
            let message = format!("The limit is {limit}.");
            return Err(Error::invalid(message, format!("Ask for 1 to {MAX_HISTORY} records.")));
        }
        if offset >= MAX_HISTORY {
            let message = format!("History reaches back {MAX_HISTORY} records.");
            return Err(Error::invalid(message, "Ask the owner to run `sovr statement`."));
        }
        let limit = (offset + limit).min(MAX_HISTORY);
        let wallets = match (chain, network) {
            (Some(chain), _) => self.wallets.matching(chain.parse()?, network)?,
            (None, None) => self.wallets.all(),
            (None, Some(_)) => {
                return Err(Error::invalid("A network needs its chain.", "Give chain too."));
            }
        };
        let (is_asked_for, networks) = (chain.is_some(), &self.wallets.networks());
        self.gate.audit(Event::routine("wallet.history")).await?;
        let histories = wallets.into_iter().map(|wallet| async move {
            let network = wallet.network();
            let (key, is_used) = (WalletKey::of(network, networks), self.has_used(network).await?);
            if !(is_asked_for || is_used || is_in_use(self.dir(), key.asset)) {
                let on_chain = OnChain::Skipped { skipped: NOT_IN_USE };
                return Ok((key, ChainHistory { on_chain, purchases: Vec::new() }));
            }
            let purchases = async {
                if key.asset == USDC {
                    self.purchases(wallet.clone(), limit).await
                } else {
                    Ok(Vec::new())
                }
            };
            let (read, purchases) =
                tokio::join!(in_time(wallet.history(limit, is_used)), purchases);
            let read = read.map(|History { records, partial }| History {
                records: records.into_iter().skip(offset).collect(),
                partial,
            });
            let on_chain = read.map_or_else(|error| OnChain::Failed { error }, OnChain::Read);
            let purchases = purchases?.into_iter().skip(offset).collect();
            Ok((key, ChainHistory { on_chain, purchases }))
        });
        join_all(histories).await.into_iter().collect()
    }

    /// Lets each wallet read what is new, but never on a chain that the owner has not named.
    pub(crate) async fn follow_chains(&self) {
        for wallet in self.wallets.all() {
            let network = wallet.network();
            if wallet.is_due() && is_in_use(self.dir(), network.asset) {
                let is_used = self.has_used(network).await.unwrap_or(true);
                if let Err(error) = wallet.keep_up(is_used).await {
                    tracing::debug!("Cannot read what is new on {network}. {error}");
                }
            }
        }
    }

    /// Whether this identity has ever paid or issued an invoice there.
    async fn has_used(&self, network: &Network) -> Result<bool> {
        let wanted = network.clone();
        let has_paid = self.gate.commit_async(move |commit| commit.ledger()?.has_used(&wanted));
        // A damaged ledger must not hide what the chain shows.
        Ok(has_paid.await.unwrap_or(true) || self.wallets.invoices().has_used(network).await?)
    }
}

/// Wallets save what they read as they go, so a long search is spread over calls.
pub(crate) async fn in_time<T>(reading: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(READ_LIMIT, reading).await.map_err(|_| {
        Error::unavailable(
            "The wallet is still reading from its node, as it does for minutes after a restore.",
            "Repeat this call: it goes on from what was read.",
        )
    })?
}

/// Whether the policy or the settings name a chain. A file that cannot be read names none.
pub fn is_in_use(dir: &IdentityDir, chain: Asset) -> bool {
    Policy::load(dir).is_ok_and(|policy| policy.spending.contains_key(&chain))
        || WalletSettings::names(dir, chain).unwrap_or(false)
}

pub(crate) const NO_BACKUP: &str = "This identity has a mainnet address and no backup, so a lost \
    disk would lose its funds. The owner should run `sovr backup` first.";
