//! Packing changes into transactions, and pricing them. Nothing here signs or sends.

use std::ops::Range;

use alloy_primitives::{Address, Bytes};
use sovr_core::Result;
use sovr_evm::{Failure, Fees, TxEip1559};

use super::plan::Change;
use super::{Chain, rejected};
use crate::Fault;
use crate::arkiv::abi::{self, ARKIV, Operation};
use crate::arkiv::node::rpc_error;

const MAX_OPERATIONS: usize = 100;
const MAX_CALLDATA_BYTES: usize = 120_000;
/// The selector, and the offset and length of the list.
const CALL_BYTES: usize = 68;
const MAX_GAS: u64 = 1 << 24;
const FALLBACK_GAS_PER_OPERATION: u64 = 150_000;
const NO_SUCH_METHOD: i64 = -32601;

/// A call that the node expects to succeed.
pub(super) struct Draft {
    pub data: Bytes,
    pub gas_estimate: u64,
    pub subjects: Vec<String>,
    pub creates: u64,
}

impl Chain {
    /// Every call is estimated before any is sent, so that one which would revert stops them all.
    pub(super) async fn draft(&self, from: Address, changes: &[Change]) -> Result<Vec<Draft>> {
        let (mut drafts, mut waiting) = (Vec::new(), pack(changes));
        waiting.reverse();
        while let Some(range) = waiting.pop() {
            let batch = &changes[range.clone()];
            let operations: Vec<_> = batch.iter().flat_map(|c| c.operations.clone()).collect();
            let data = abi::execute(&operations);
            let gas_estimate = match self.node.rpc().await.estimate_gas(from, ARKIV, &data).await {
                Ok(gas) if gas <= MAX_GAS => gas,
                Ok(gas) if batch.len() == 1 => {
                    let detail = format!("One entity takes {gas} gas, and the limit is {MAX_GAS}.");
                    let hint = "Make it smaller, or shorten its ttl.";
                    return Err(Fault::TxReverted.error(detail, hint));
                }
                Err(Failure::Refused(refusal)) if refusal.code == NO_SUCH_METHOD => {
                    let operations = operations.len() as u64;
                    self.settings.write.fallback_gas_base + FALLBACK_GAS_PER_OPERATION * operations
                }
                Err(Failure::Refused(refusal))
                    if refusal.data.is_some() || refusal.may_pass() || batch.len() == 1 =>
                {
                    return Err(rejected(refusal));
                }
                Err(silent @ Failure::Silent(_)) => return Err(rpc_error(silent)),
                // Gas grows with bytes times lifetime, and nodes word their limit differently.
                Ok(_) | Err(Failure::Refused(_)) => {
                    let middle = range.start + batch.len() / 2;
                    waiting.extend([middle..range.end, range.start..middle]);
                    continue;
                }
            };
            let subjects = batch.iter().flat_map(|change| change.subjects.clone()).collect();
            let creates = operations.iter().filter(|op| matches!(op, Operation::Create { .. }));
            drafts.push(Draft { data, gas_estimate, subjects, creates: creates.count() as u64 });
        }
        Ok(drafts)
    }

    /// The fees to offer, and the name of their source.
    pub(super) async fn fees(&self) -> (Fees, &'static str) {
        let settings = &self.settings.write;
        let percentile = settings.priority_fee_percentile.into();
        let rpc = self.node.rpc().await;
        let (fees, source) = match rpc.recent_fees(settings.fee_history_blocks, percentile).await {
            Ok(Some(fees)) => (fees, "fee_history"),
            _ => match self.node.rpc().await.gas_price().await {
                Ok(price) => {
                    let tip = settings.priority_fee.min(price);
                    (Fees { tip, max: price.saturating_mul(2) }, "gas_price")
                }
                Err(_) => (Fees { tip: settings.priority_fee, max: settings.max_fee }, "static"),
            },
        };
        let max = fees.max.min(settings.max_fee_cap.unwrap_or(u128::MAX));
        (Fees { tip: fees.tip.min(max), max }, source)
    }

    pub(super) fn transaction(&self, draft: &Draft, nonce: u64, fees: Fees) -> TxEip1559 {
        let gas = draft.gas_estimate.saturating_mul(100 + self.settings.write.gas_margin_pct) / 100;
        fees.on(TxEip1559 {
            chain_id: self.id(),
            nonce,
            gas_limit: gas.min(MAX_GAS),
            to: ARKIV.into(),
            input: draft.data.clone(),
            ..TxEip1559::default()
        })
    }
}

/// One entity's operations stay together. One that is too large by itself goes alone.
fn pack(changes: &[Change]) -> Vec<Range<usize>> {
    let mut batches: Vec<Range<usize>> = Vec::new();
    let (mut count, mut bytes) = (0, 0);
    for (at, Change { operations, .. }) in changes.iter().enumerate() {
        let size: usize = operations.iter().map(Operation::size).sum();
        (count, bytes) = (count + operations.len(), bytes + size);
        match batches.last_mut() {
            Some(batch) if count <= MAX_OPERATIONS && bytes <= MAX_CALLDATA_BYTES => batch.end += 1,
            _ => {
                batches.push(at..at + 1);
                (count, bytes) = (operations.len(), CALL_BYTES + size);
            }
        }
    }
    batches
}

#[cfg(test)]
mod tests {
    use alloy_primitives::B256;

    use super::*;
    use crate::Scalar;
    use crate::arkiv::abi::Attribute;

    #[test]
    fn batches_are_full_within_both_limits_and_keep_every_change_in_order() {
        let mut random = fastrand::Rng::with_seed(7);
        for largest in [1, 3000, 131_072] {
            let change = |_| {
                let value = Scalar::Bytes(vec![0; random.usize(..largest)]);
                let attributes = vec![Attribute::new("a", &value).unwrap()];
                let mut operations = vec![Operation::Patch { key: B256::ZERO, attributes }];
                operations.extend(random.bool().then_some(Operation::Delete { key: B256::ZERO }));
                Change { operations, subjects: Vec::new() }
            };
            let changes: Vec<_> = (0..150).map(change).collect();
            let fits = |range: Range<usize>| {
                let all: Vec<_> =
                    changes[range].iter().flat_map(|c| c.operations.clone()).collect();
                all.len() <= MAX_OPERATIONS && abi::execute(&all).len() <= MAX_CALLDATA_BYTES
            };
            let batches = pack(&changes);
            assert!(batches.iter().cloned().flatten().eq(0..changes.len()));
            for batch in batches {
                assert!(batch.len() == 1 || fits(batch.clone()));
                assert!(batch.end == changes.len() || !fits(batch.start..batch.end + 1));
            }
        }
    }
}
