//! Looking at wallets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;
use sovr_core::{Amount, Chain, Error, Network, Result};
use sovr_gate::Policy;
use sovr_gate::audit::Event;
use sovr_home::IdentityDir;
use sovr_wallet::{History, Wallet, WalletSettings};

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
    pub chain: Chain,
    pub network: String,
    pub confirmed: String,
    pub unconfirmed: String,
    pub confirmed_base: Amount,
    pub unconfirmed_base: Amount,
    #[serde(flatten)]
    pub locked: Option<LockedFunds>,
    #[serde(flatten)]
    pub gas: Option<GasFunds>,
}

/// The ETH that pays for transfers.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GasFunds {
    pub gas: String,
    pub gas_base: String,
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
    pub async fn addresses(&self) -> Result<BTreeMap<Chain, ReceiveAddress>> {
        self.gate.audit(Event::routine("wallet.addresses")).await?;
        let backed_up = self.dir().profile()?.backed_up;
        let entry = |wallet: &Arc<dyn Wallet>| {
            let network = wallet.network();
            let warning = (network.mainnet && !backed_up).then(|| NO_BACKUP.to_owned());
            let address = wallet.address()?;
            Ok((network.chain, ReceiveAddress { address, network: network.name.clone(), warning }))
        };
        self.wallets.all().iter().map(entry).collect()
    }

    pub async fn balance(&self, chain: &str) -> Result<ChainBalance> {
        let chain: Chain = chain.parse()?;
        let wallet = self.wallets.get(chain)?;
        self.gate.audit(Event::routine("wallet.balance").with("chain", chain.name())).await?;
        let in_flight = self.gate.in_flight(wallet.network(), &self.keys).await?;
        let balance = in_time(wallet.balance(&in_flight)).await?;
        Ok(ChainBalance {
            chain,
            network: wallet.network().name.clone(),
            confirmed: chain.unit().format(balance.confirmed),
            unconfirmed: chain.unit().format(balance.unconfirmed),
            confirmed_base: balance.confirmed,
            unconfirmed_base: balance.unconfirmed,
            gas: (wallet.gas().await?).map(|wei| GasFunds {
                gas: chain.fee_unit().format_wide(wei),
                gas_base: wei.to_string(),
            }),
            locked: wallet.locked().await?.map(|locked| LockedFunds {
                locked: chain.unit().format(locked.amount),
                locked_base: locked.amount,
                blocks_to_unlock: locked.blocks,
            }),
        })
    }

    /// Asks the chains in use side by side, or the one named. One that fails has its error in place of records.
    pub async fn history(
        &self,
        chain: Option<&str>,
        limit: Option<usize>,
        offset: usize,
    ) -> Result<BTreeMap<Chain, ChainHistory>> {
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
        let wallets = match chain {
            Some(chain) => vec![self.wallets.get(chain.parse()?)?],
            None => self.wallets.all(),
        };
        let is_asked_for = chain.is_some();
        self.gate.audit(Event::routine("wallet.history")).await?;
        let histories = wallets.into_iter().map(|wallet| async move {
            let (chain, is_used) = (wallet.network().chain, self.has_used(wallet.network()).await?);
            if !(is_asked_for || is_used || is_in_use(self.dir(), chain)) {
                let on_chain = OnChain::Skipped { skipped: NOT_IN_USE };
                return Ok((chain, ChainHistory { on_chain, purchases: Vec::new() }));
            }
            let purchases = async {
                if chain == Chain::Usdc { self.purchases(limit).await } else { Ok(Vec::new()) }
            };
            let (read, purchases) =
                tokio::join!(in_time(wallet.history_so_far(limit, is_used)), purchases);
            let read = read.map(|History { records, partial }| History {
                records: records.into_iter().skip(offset).collect(),
                partial,
            });
            let on_chain = read.map_or_else(|error| OnChain::Failed { error }, OnChain::Read);
            let purchases = purchases?.into_iter().skip(offset).collect();
            Ok((chain, ChainHistory { on_chain, purchases }))
        });
        join_all(histories).await.into_iter().collect()
    }

    /// Lets each wallet read what is new, but never on a chain that the owner has not named.
    pub(crate) async fn follow_chains(&self) {
        for wallet in self.wallets.all() {
            let network = wallet.network();
            if wallet.is_due() && is_in_use(self.dir(), network.chain) {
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
pub fn is_in_use(dir: &IdentityDir, chain: Chain) -> bool {
    Policy::load(dir).is_ok_and(|policy| policy.spending.contains_key(&chain))
        || WalletSettings::names(dir, chain).unwrap_or(false)
}

pub(crate) const NO_BACKUP: &str = "This identity has a mainnet address and no backup, so a lost \
    disk would lose its funds. The owner should run `sovr backup` first.";
