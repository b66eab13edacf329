//! Finding blocks, and the transactions in them, on nodes that may have pruned either.

use alloy_primitives::{Address, B256, Bytes, U64, U128};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Failure, Rpc, Tag, if_kept};

/// For a node that does not know `finalized`.
const FINAL_DEPTH: u64 = 256;
/// The block time of Base. It only guides the first guess of a search.
const BLOCK_SECONDS: u64 = 2;
const CLOSE_BLOCKS: u64 = 100;
const CLOSE_SECONDS: u64 = 60;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Block {
    pub number: U64,
    /// Seconds since 1970.
    pub timestamp: U64,
    pub hash: B256,
    pub parent_hash: B256,
}

/// A transaction of any type, as a node lists it.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub hash: B256,
    pub from: Address,
    /// A rollup's deposits may have none.
    pub nonce: Option<U64>,
    pub to: Option<Address>,
    pub input: Bytes,
    gas: Option<U64>,
    max_fee_per_gas: Option<U128>,
    gas_price: Option<U128>,
}

#[derive(Deserialize)]
struct Body {
    transactions: Vec<Listed>,
}

impl Block {
    pub fn height(&self) -> u64 {
        self.number.to()
    }

    pub fn seconds(&self) -> u64 {
        self.timestamp.to()
    }
}

impl Listed {
    pub fn has_nonce(&self, sender: Address, nonce: u64) -> bool {
        (self.from, self.nonce) == (sender, Some(U64::from(nonce)))
    }

    /// The most that its gas can cost, in wei.
    pub fn fee_limit(&self) -> u128 {
        let price: u128 = self.max_fee_per_gas.or(self.gas_price).unwrap_or_default().to();
        price.saturating_mul(self.gas.unwrap_or_default().to())
    }
}

impl Rpc {
    pub async fn block(&self, at: Tag) -> Result<Block, Failure> {
        self.call("eth_getBlockByNumber", json!([at, false])).await
    }

    /// `None` if the node lacks it.
    pub async fn find_block(&self, at: Tag) -> Result<Option<Block>, Failure> {
        let found = self.call::<Option<Block>>("eth_getBlockByNumber", json!([at, false])).await;
        Ok(if_kept(found)?.flatten())
    }

    /// The latest block that no reorganisation can undo.
    pub async fn final_block(&self) -> Result<Block, Failure> {
        match self.find_block(Tag::Finalized).await? {
            Some(block) => Ok(block),
            None => self.block(self.block_number().await?.saturating_sub(FINAL_DEPTH).into()).await,
        }
    }

    /// The number of a block made at that time, or shortly before.
    pub async fn block_before(&self, seconds: u64, latest: &Block) -> Result<u64, Failure> {
        let Some(age) = latest.seconds().checked_sub(seconds) else { return Ok(latest.height()) };
        let (mut early, mut late, mut step) = (None, latest.height(), age / BLOCK_SECONDS + 1);
        loop {
            let guess = match early {
                Some(early) if late - early <= CLOSE_BLOCKS => return Ok(early),
                Some(early) => early + (late - early) / 2,
                None if step >= late => 0,
                None => late - step,
            };
            // One that the node lacks is older than any that it has.
            match self.find_block(guess.into()).await?.map_or(0, |block| block.seconds()) {
                time if time > seconds && guess == 0 => return Ok(0),
                time if time > seconds => (late, step) = (guess, step.saturating_mul(2)),
                time if seconds - time <= CLOSE_SECONDS => return Ok(guess),
                _ => early = Some(guess),
            }
        }
    }

    /// Empty if the node lacks the block.
    pub async fn transactions_in(&self, at: Tag) -> Result<Vec<Listed>, Failure> {
        let body = self.call::<Option<Body>>("eth_getBlockByNumber", json!([at, true])).await;
        Ok(if_kept(body)?.flatten().map_or(Vec::new(), |body| body.transactions))
    }

    /// A mined transaction. Nodes prune their index by hash first, so this falls back on the block.
    pub async fn mined(&self, hash: B256, block: u64) -> Result<Option<Listed>, Failure> {
        let found = self.call::<Option<Listed>>("eth_getTransactionByHash", json!([hash])).await;
        if let Some(listed) = if_kept(found)?.flatten().filter(|it| it.hash == hash) {
            return Ok(Some(listed));
        }
        Ok(self.transactions_in(block.into()).await?.into_iter().find(|it| it.hash == hash))
    }

    /// The block that used a nonce, which must be used by `tip`. `None` if that state is pruned.
    pub async fn block_using(
        &self,
        sender: Address,
        nonce: u64,
        tip: u64,
    ) -> Result<Option<u64>, Failure> {
        // The node has every state from some block on, so a missing one counts as too early.
        let (mut early, mut late, mut step, mut is_proven) = (None, tip, 1, false);
        loop {
            let guess = match early {
                Some(early) if late - early <= 1 => return Ok(is_proven.then_some(late)),
                Some(early) => early + (late - early) / 2,
                None if late == 0 => return Ok(None),
                None => late.saturating_sub(step),
            };
            match if_kept(self.nonce(sender, guess.into()).await)? {
                Some(next) if next > nonce => (late, step) = (guess, step.saturating_mul(8)),
                known => (early, is_proven) = (Some(guess), known.is_some()),
            }
        }
    }
}
