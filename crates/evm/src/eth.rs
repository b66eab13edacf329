//! The standard methods that sending a transaction takes.

use alloy_primitives::{Address, B256, Bytes, U64, U128};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sovr_gate::BroadcastPermit;

use crate::{Failure, Fees, Reason, Rpc};

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tag {
    Latest,
    Pending,
    Finalized,
    #[serde(untagged)]
    Number(U64),
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub block_number: U64,
    pub status: U64,
    pub logs: Vec<Log>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Log {
    pub address: Address,
    pub topics: Vec<B256>,
    pub data: Bytes,
    pub block_number: Option<U64>,
    pub block_hash: Option<B256>,
    /// Not every node gives it.
    pub block_timestamp: Option<U64>,
    pub transaction_hash: Option<B256>,
    pub log_index: Option<U64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FeeHistory {
    base_fee_per_gas: Vec<U128>,
    #[serde(default)]
    reward: Vec<Vec<U128>>,
}

impl Rpc {
    pub async fn block_number(&self) -> Result<u64, Failure> {
        Ok(self.call::<U64>("eth_blockNumber", json!([])).await?.to())
    }

    pub async fn nonce(&self, of: Address, at: Tag) -> Result<u64, Failure> {
        Ok(self.call::<U64>("eth_getTransactionCount", json!([of, at])).await?.to())
    }

    /// Runs a call without a transaction.
    pub async fn view(&self, to: Address, data: &Bytes, at: Tag) -> Result<Bytes, Failure> {
        self.call("eth_call", json!([{ "to": to, "data": data }, at])).await
    }

    /// In wei.
    pub async fn balance(&self, of: Address) -> Result<u128, Failure> {
        Ok(self.call::<U128>("eth_getBalance", json!([of, Tag::Latest])).await?.to())
    }

    /// Whether the node has the transaction, mined or not.
    pub async fn knows(&self, hash: B256) -> Result<bool, Failure> {
        let found = self.call::<Option<IgnoredAny>>("eth_getTransactionByHash", json!([hash]));
        Ok(found.await?.is_some())
    }

    pub async fn estimate_gas(
        &self,
        from: Address,
        to: Address,
        data: &Bytes,
    ) -> Result<u64, Failure> {
        let call = json!([{ "from": from, "to": to, "data": data }]);
        Ok(self.call::<U64>("eth_estimateGas", call).await?.to())
    }

    /// The median of recent tips, on top of twice the next base fee. `None` without a history.
    pub async fn recent_fees(&self, blocks: u64, percentile: f64) -> Result<Option<Fees>, Failure> {
        let params = json!([U64::from(blocks), Tag::Latest, [percentile]]);
        let history: FeeHistory = self.call("eth_feeHistory", params).await?;
        let mut tips: Vec<u128> = history.reward.iter().flatten().map(U128::to).collect();
        tips.sort_unstable();
        let both = tips.get(tips.len() / 2).zip(history.base_fee_per_gas.last());
        let Some((&tip, base)) = both else { return Ok(None) };
        Ok(Some(Fees { tip, max: base.to::<u128>().saturating_mul(2).saturating_add(tip) }))
    }

    pub async fn gas_price(&self) -> Result<u128, Failure> {
        Ok(self.call::<U128>("eth_gasPrice", json!([])).await?.to())
    }

    /// Succeeds if the node has it now. The hash that it gives back is not needed, and not trusted.
    pub async fn send<For>(&self, permit: BroadcastPermit<For>) -> Result<(), Failure> {
        let params = json!([Bytes::copy_from_slice(&permit.signed().bytes)]);
        match self.call_any::<B256>("eth_sendRawTransaction", params).await {
            Err(Failure::Refused(refusal)) if refusal.reason == Some(Reason::AlreadyKnown) => {
                Ok(())
            }
            sent => sent.map(drop),
        }
    }

    pub async fn receipt(&self, hash: B256) -> Result<Option<Receipt>, Failure> {
        self.call("eth_getTransactionReceipt", json!([hash])).await
    }
}

impl From<u64> for Tag {
    fn from(number: u64) -> Self {
        Self::Number(U64::from(number))
    }
}

impl Receipt {
    pub fn succeeded(&self) -> bool {
        self.status == U64::from(1)
    }
}
