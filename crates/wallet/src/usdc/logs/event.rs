//! A transfer as the token's logs show it, and what only its block and transaction add.

use alloy_primitives::{Address, B256, U64};
use alloy_sol_types::SolEvent;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sovr_core::{Amount, Result};
use sovr_evm::{Block, Failure, Listed, Log};
use tokio::time::timeout_at;

use super::{Quota, Span};
use crate::UsdcWallet;
use crate::usdc::call::Call;
use crate::usdc::token::{self, Transfer};

/// One `Transfer` event.
#[derive(Clone, Serialize, Deserialize)]
pub struct Event {
    pub txid: B256,
    pub block: u64,
    pub index: u64,
    pub seconds: Option<u64>,
    pub from: Address,
    pub to: Address,
    pub amount: Amount,
    /// `None` until its transaction has been read.
    pub origin: Option<Origin>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Origin {
    /// Only if the payer called the token itself.
    pub nonce: Option<u64>,
    pub invoice: Option<[u8; 16]>,
    pub fee: Amount,
}

impl Event {
    /// Anyone can make a transfer of nothing in our name, to plant an address that looks familiar.
    pub fn read(log: &Log, token: Address) -> Option<Self> {
        let Transfer { from, to, value } = Transfer::decode_raw_log(&log.topics, &log.data).ok()?;
        let (txid, block, index) =
            (log.transaction_hash?, log.block_number?.to(), log.log_index?.to());
        let (seconds, amount) = (log.block_timestamp.map(|it| it.to()), token::amount(value));
        let event = Self { txid, block, index, seconds, from, to, amount, origin: None };
        (log.address == token && !value.is_zero()).then_some(event)
    }

    pub fn confirmations(&self, tip: u64) -> u32 {
        u32::try_from(tip.saturating_sub(self.block)).unwrap_or(u32::MAX).saturating_add(1)
    }

    pub fn ts(&self) -> Option<i64> {
        i64::try_from(self.seconds?).ok()?.checked_mul(1000)
    }

    pub(super) fn is_complete(&self, me: Address) -> bool {
        self.seconds.is_some() && (self.from == me || self.origin.is_some())
    }

    /// What it adds to our balance, wrapping.
    pub(super) fn gain(&self, me: Address) -> u64 {
        let share = |party| if party == me { token::saturated(self.amount) } else { 0 };
        share(self.to).wrapping_sub(share(self.from))
    }

    fn origin_in(&self, listed: &Listed, token: Address) -> Origin {
        let is_direct = (listed.from, listed.to) == (self.from, Some(token));
        let call = Call::read(&listed.input).filter(|_| is_direct);
        Origin {
            nonce: call.and(listed.nonce).map(|nonce| nonce.to()),
            invoice: call.and_then(|call| call.invoice),
            fee: Amount(listed.fee_limit()),
        }
    }
}

impl UsdcWallet {
    /// The transfers to us, or else those from us.
    pub(in crate::usdc) async fn transfers_in(
        &self,
        me: Address,
        Span { first, last }: Span,
        is_inbound: bool,
    ) -> Result<Vec<Event>, Failure> {
        let (event, ours, address) = (Transfer::SIGNATURE_HASH, me.into_word(), self.token.address);
        let topics = if is_inbound { json!([event, null, ours]) } else { json!([event, ours]) };
        let filter = json!({
            "address": address, "topics": topics,
            "fromBlock": U64::from(first), "toBlock": U64::from(last),
        });
        let logs = self.token.rpc.call::<Vec<Log>>("eth_getLogs", json!([filter])).await?;
        let is_asked = |it: &Event| {
            (first..=last).contains(&it.block) && me == if is_inbound { it.to } else { it.from }
        };
        Ok(logs.iter().filter_map(|log| Event::read(log, address)).filter(is_asked).collect())
    }

    /// Adds times, and origins if they are wanted, in the given order. It stops when the quota is
    /// spent or the node lacks something, and says whether it got through.
    pub(in crate::usdc) async fn complete(
        &self,
        events: Vec<&mut Event>,
        with_origins: bool,
        quota: &mut Quota,
    ) -> Result<bool> {
        let (rpc, mut dated) = (&self.token.rpc, None);
        for event in events {
            let lacks = |it: &Event| it.seconds.is_none() || (with_origins && it.origin.is_none());
            if !lacks(event) {
                continue;
            }
            let deadline = quota.deadline;
            let ask = async {
                if with_origins && event.origin.is_none() {
                    let listed = rpc.mined(event.txid, event.block).await?;
                    event.origin = listed.map(|it| event.origin_in(&it, self.token.address));
                }
                if event.seconds.is_none() {
                    if dated.is_none_or(|it: Block| it.height() != event.block) {
                        dated = rpc.find_block(event.block.into()).await?;
                    }
                    event.seconds = dated.map(|block| block.seconds());
                }
                Ok::<_, Failure>(())
            };
            if !quota.take_step() {
                return Ok(false);
            }
            let Ok(answer) = timeout_at(deadline, ask).await else { return Ok(false) };
            answer?;
            self.store.update(event, self.me()?).await?;
            if lacks(event) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
