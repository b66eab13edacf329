//! Looking at wallets.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use serde::Serialize;
use sovr_core::{Amount, Chain, Error, Result};
use sovr_gate::audit::Event;
use sovr_wallet::{TxRecord, Wallet};

use crate::Session;
use crate::buying::PurchaseRecord;

const DEFAULT_HISTORY: usize = 25;
const MAX_HISTORY: usize = 500;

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
#[serde(rename_all = "lowercase")]
enum OnChain {
    Records(Vec<TxRecord>),
    Error(Error),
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
        let balance = wallet.balance(&in_flight).await?;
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

    /// Asks the chains side by side. One that fails has its error in place of records.
    pub async fn history(
        &self,
        chain: Option<&str>,
        limit: Option<usize>,
    ) -> Result<BTreeMap<Chain, ChainHistory>> {
        let limit = limit.unwrap_or(DEFAULT_HISTORY);
        if !(1..=MAX_HISTORY).contains(&limit) {
            let message = format!("The limit is {limit}.");
            return Err(Error::invalid(message, format!("Ask for 1 to {MAX_HISTORY} records.")));
        }
        let chains: Vec<Chain> = match chain {
            Some(chain) => vec![chain.parse()?],
            None => self.wallets.all().iter().map(|wallet| wallet.network().chain).collect(),
        };
        self.gate.audit(Event::routine("wallet.history")).await?;
        let histories = chains.into_iter().map(|chain| async move {
            let records = async { self.wallets.get(chain)?.history(limit).await }.await;
            let on_chain = records.map_or_else(OnChain::Error, OnChain::Records);
            let purchases =
                if chain == Chain::Usdc { self.purchases(limit).await? } else { Vec::new() };
            Ok((chain, ChainHistory { on_chain, purchases }))
        });
        join_all(histories).await.into_iter().collect()
    }
}

pub(crate) const NO_BACKUP: &str = "This identity has a mainnet address and no backup, so a lost \
    disk would lose its funds. The owner should run `sovr backup` first.";
