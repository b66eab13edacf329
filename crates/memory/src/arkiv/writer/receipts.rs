//! Waiting for receipts.

use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::B256;
use sovr_core::{Error, Result};
use sovr_evm::{Failure, Receipt, Signed};
use sovr_home::blocking;
use tokio::time::{Instant, sleep};

use super::{Chain, POLL, rejected};
use crate::Fault;
use crate::arkiv::abi::{ARKIV, Event};

const RESEND_INTERVAL: Duration = Duration::from_secs(1);
/// For how many checks a receipt may be missing although its nonce is mined.
const RECEIPT_CHECKS: u32 = 8;

/// What has been mined of a request.
#[derive(Default)]
pub(super) struct Mined {
    pub hashes: Vec<B256>,
    pub block: u64,
    pub created: Vec<B256>,
}

impl Chain {
    /// Follows the writer's own transactions through outages and replacements. It ends only when
    /// the chain has decided, so the caller sets the time limit.
    pub(super) async fn await_mined(self: &Arc<Self>, transactions: &[B256]) -> Result<Mined> {
        let (mut mined, mut resent) = (Mined::default(), Instant::now());
        for &id in transactions {
            let mut passed = 0;
            loop {
                let outbox = self.outbox.clone();
                let entry = blocking(move || outbox.entry(id)).await?;
                match self.first_receipt(&entry.hashes()).await {
                    Ok(Some((hash, receipt))) if receipt.succeeded() => {
                        break mined.add(hash, &receipt);
                    }
                    Ok(Some((hash, _))) => {
                        let signed = Signed::decode(entry.raw).map_err(Error::internal)?;
                        return Err(self.reverted(hash, Some(&signed)).await);
                    }
                    Ok(None) if passed >= RECEIPT_CHECKS || entry.refused => {
                        return Err(dropped(id));
                    }
                    _ => sleep(POLL).await,
                }
                if resent.elapsed() >= RESEND_INTERVAL {
                    let is_past =
                        self.lock_nonces().await.is_ok_and(|nonces| nonces.mined > entry.nonce);
                    passed = if is_past { passed + 1 } else { 0 };
                    resent = Instant::now();
                }
            }
        }
        Ok(mined)
    }

    /// Follows transactions that a client has signed, as far as their bytes are known.
    pub(super) async fn watch(&self, transactions: &[(B256, Option<Signed>)]) -> Result<Mined> {
        let mut mined = Mined::default();
        for (hash, signed) in transactions {
            loop {
                match self.node.rpc().await.receipt(*hash).await {
                    Ok(Some(receipt)) if receipt.succeeded() => break mined.add(*hash, &receipt),
                    Ok(Some(_)) => return Err(self.reverted(*hash, signed.as_ref()).await),
                    _ => sleep(POLL).await,
                }
            }
        }
        Ok(mined)
    }

    pub(super) async fn first_receipt(
        &self,
        hashes: &[B256],
    ) -> Result<Option<(B256, Receipt)>, Failure> {
        for hash in hashes {
            if let Some(receipt) = self.node.rpc().await.receipt(*hash).await? {
                return Ok(Some((*hash, receipt)));
            }
        }
        Ok(None)
    }

    /// A receipt gives no reason, so the call is tried once more.
    async fn reverted(&self, hash: B256, signed: Option<&Signed>) -> Error {
        if let Some(Signed { from, transaction, .. }) = signed
            && let Err(Failure::Refused(refusal)) =
                self.node.rpc().await.estimate_gas(*from, ARKIV, &transaction.input).await
            && refusal.data.is_some()
        {
            return rejected(refusal);
        }
        let detail = format!("The transaction {hash} was mined, and reverted.");
        Fault::TxReverted.error(detail, "It changed nothing. Repeat the request.")
    }
}

impl Mined {
    fn add(&mut self, hash: B256, receipt: &Receipt) {
        let events = receipt.logs.iter().filter_map(Event::of);
        self.created.extend(events.filter(|event| event.is_create).map(|event| event.key));
        self.block = self.block.max(receipt.block_number.to());
        self.hashes.push(hash);
    }
}

fn dropped(id: B256) -> Error {
    let detail = format!("The transaction {id} was refused, or another one took its nonce.");
    Fault::TxReverted.error(detail, "Check the signer's balance, and repeat the request.")
}
