//! A play Bitcoin chain in the home, shared by all of its identities and processes. It checks
//! signatures, amounts and double spends, and gives each transaction a block at once.

mod chain;

use std::collections::BTreeMap;
use std::path::PathBuf;

use async_trait::async_trait;
use bitcoin::{Address, BlockHash, Transaction, Txid};
use sovr_core::{Amount, Error, Result};
use sovr_home::Home;
use sovr_home::store::{Database, LazyDatabase, StoreResult};

use self::chain::{Chain, MIGRATIONS};
use super::node::{Node, Page, Status};
use super::settings::BtcNetwork;
use super::{address, label};

const MAX_FAUCET_AMOUNT: bitcoin::Amount = bitcoin::Amount::from_int_btc(1_000);

/// Gives confirmed play coins to a `bcrt1…` address, and returns the txid.
pub fn faucet(home: &Home, address: &str, amount: Amount) -> Result<String> {
    let gift = address::output(address, amount, BtcNetwork::SANDBOX)?;
    if gift.value > MAX_FAUCET_AMOUNT {
        let (limit, asked) = (label(MAX_FAUCET_AMOUNT), label(gift.value));
        let message = format!("The faucet gives at most {limit} at a time, not {asked}.");
        return Err(Error::invalid(message, "Ask for less. The amount is in BTC, not satoshis."));
    }
    let mut database = Database::open(&path(home), MIGRATIONS)?;
    database.write(|db| Chain(db).mint(gift)).map(|txid| txid.to_string())
}

pub(super) struct Sandbox(LazyDatabase);

impl Sandbox {
    pub fn new(home: &Home) -> Self {
        Self(LazyDatabase::new(path(home), MIGRATIONS))
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(Chain) -> StoreResult<T> + Send + 'static,
    ) -> Result<T> {
        self.0.read(|db| query(Chain(db))).await
    }
}

#[async_trait]
impl Node for Sandbox {
    fn name(&self) -> String {
        "the sandbox chain".to_owned()
    }

    fn blame(&self, fault: &str) -> Error {
        let hint = "Delete the home's sandbox folder to start a new play chain.";
        Error::corrupt(format!("The sandbox chain {fault}."), hint)
    }

    async fn block_hash(&self, height: u32) -> Result<Option<BlockHash>> {
        self.read(move |chain| chain.block_hash(height)).await
    }

    async fn tip_height(&self) -> Result<u32> {
        self.read(|chain| chain.tip()).await
    }

    async fn tip_hash(&self) -> Result<BlockHash> {
        let hash = self.read(|chain| chain.block_hash(chain.tip()?)).await?;
        hash.ok_or_else(|| self.blame("lacks its latest block"))
    }

    async fn fee_estimates(&self) -> Result<BTreeMap<u32, f64>> {
        Ok(BTreeMap::new())
    }

    async fn page(&self, address: &Address, after: Option<Txid>) -> Result<Page> {
        let script = address.script_pubkey();
        self.read(move |chain| chain.page(&script, after)).await
    }

    async fn transaction(&self, txid: Txid) -> Result<Option<Transaction>> {
        self.read(move |chain| Ok(chain.find(txid)?.map(|(tx, _)| tx))).await
    }

    async fn status(&self, txid: Txid) -> Result<Option<Status>> {
        self.read(move |chain| Ok(chain.find(txid)?.map(|(_, status)| status))).await
    }

    async fn broadcast(&self, tx: &Transaction) -> Result<()> {
        let tx = tx.clone();
        self.0.run(move |database| database.write(|db| Chain(db).submit(&tx))).await
    }

    async fn broadcast_package(&self, parent: &Transaction, child: &Transaction) -> Result<()> {
        self.broadcast(parent).await?;
        self.broadcast(child).await
    }
}

fn path(home: &Home) -> PathBuf {
    home.root().join("sandbox").join("btc.db")
}

#[cfg(test)]
mod tests;
