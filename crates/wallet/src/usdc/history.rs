//! The token's logs, read backwards in pages as large as the node allows.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256, U64};
use alloy_sol_types::SolEvent;
use serde_json::json;
use sovr_core::{Amount, Chain, Error, Result};
use sovr_evm::{Failure, Log, Tag};

use super::UsdcWallet;
use super::token::{self, Transfer};
use crate::invoices::{Inbound, Look, Received};
use crate::{Direction, TxRecord};

/// A week on Base.
const LOOK_BACK_BLOCKS: u64 = 302_400;
const RECENT_BLOCKS: u64 = 16;
/// Halving it meets the limits that nodes commonly have.
const FIRST_PAGE_BLOCKS: u64 = 8000;
/// Enough for the look-back at Base's own node, which gives 500 blocks at once.
const MAX_PAGES: u64 = 1300;

/// One `Transfer` event.
pub struct Moved {
    txid: B256,
    block: u64,
    index: u64,
    seconds: Option<u64>,
    pub from: Address,
    to: Address,
    amount: Amount,
}

/// Which events to read.
struct Reading {
    first_block: u64,
    tip: u64,
    /// With it, ours as well, and the latest so many are enough.
    latest: Option<usize>,
}

impl Moved {
    /// Anyone can make a transfer of nothing in our name, to plant an address that looks familiar.
    pub fn read(log: &Log, token: Address) -> Option<Self> {
        let Transfer { from, to, value } = Transfer::decode_raw_log(&log.topics, &log.data).ok()?;
        let (txid, block, index) =
            (log.transaction_hash?, log.block_number?.to(), log.log_index?.to());
        let (seconds, amount) = (log.block_timestamp.map(|it| it.to()), token::amount(value));
        (log.address == token && !value.is_zero()).then_some(Self {
            txid,
            block,
            index,
            seconds,
            from,
            to,
            amount,
        })
    }

    fn confirmations(&self, tip: u64) -> u32 {
        u32::try_from(tip.saturating_sub(self.block)).unwrap_or(u32::MAX).saturating_add(1)
    }

    fn ts(&self) -> Option<i64> {
        i64::try_from(self.seconds?).ok()?.checked_mul(1000)
    }
}

impl UsdcWallet {
    pub(super) async fn latest(&self, limit: usize) -> Result<Vec<TxRecord>> {
        let (me, tip) = (self.me()?, self.token.connect().await?);
        let first_block = tip.saturating_sub(LOOK_BACK_BLOCKS);
        let mut moves = self.read(Reading { first_block, tip, latest: Some(limit) }).await?;
        moves.drain(..moves.len().saturating_sub(limit));
        let record = |moved: Moved| TxRecord {
            txid: moved.txid.to_string(),
            direction: if moved.from == me { Direction::Out } else { Direction::In },
            amount: Chain::Usdc.unit().format(moved.amount),
            amount_base: moved.amount,
            fee: None,
            counterparty: Some(if moved.from == me { moved.to } else { moved.from }.to_string()),
            confirmed: true,
            confirmations: moved.confirmations(tip),
            ts: moved.ts(),
            memo: None,
        };
        Ok(self.dated(moves).await?.into_iter().rev().map(record).collect())
    }

    pub(super) async fn inbound(&self, look: Look) -> Result<Received> {
        let (me, tip) = (self.me()?, self.token.connect().await?);
        let (first_block, wanted) = match look {
            Look::At(_) => (tip.saturating_sub(RECENT_BLOCKS), None),
            Look::For(amount) => (tip.saturating_sub(LOOK_BACK_BLOCKS), Some(amount)),
            Look::After { height, amount } => (height, Some(amount)),
        };
        let mut moves = self.read(Reading { first_block, tip, latest: None }).await?;
        moves
            .retain(|moved| moved.from != me && wanted.is_none_or(|amount| moved.amount == amount));
        // A log's index counts through its block, so it changes if the transaction moves to another.
        let mut earlier = BTreeMap::<(B256, Amount), u64>::new();
        let payment = |moved: Moved| {
            let count = earlier.entry((moved.txid, moved.amount)).or_default();
            *count += 1;
            Inbound {
                txid: moved.txid.to_string(),
                output: moved.amount.0.wrapping_shl(16) | *count,
                amount: moved.amount,
                from: vec![moved.from.to_string()],
                height: Some(moved.block),
                confirmations: moved.confirmations(tip),
                ts: moved.ts(),
                ..Inbound::default()
            }
        };
        Ok(Received { tip, payments: self.dated(moves).await?.into_iter().map(payment).collect() })
    }

    /// Oldest first, each once.
    async fn read(&self, Reading { first_block, tip, latest }: Reading) -> Result<Vec<Moved>> {
        let (mut found, mut last, mut span) = (BTreeMap::new(), tip, FIRST_PAGE_BLOCKS);
        for _ in 0..MAX_PAGES {
            let first = last.saturating_sub(span - 1).max(first_block).min(last);
            match self.page(first, last, latest.is_some()).await? {
                // Nodes limit the blocks or the logs of one answer, each in its own words.
                Err(Failure::Refused(_)) if first < last => span = (last - first).div_ceil(2),
                page => {
                    found
                        .extend(page?.into_iter().map(|moved| ((moved.block, moved.index), moved)));
                    if first <= first_block || latest.is_some_and(|enough| found.len() >= enough) {
                        return Ok(found.into_values().collect());
                    }
                    last = first - 1;
                }
            }
        }
        if latest.is_some() && !found.is_empty() {
            return Ok(found.into_values().collect());
        }
        Err(Error::unavailable(
            format!(
                "{MAX_PAGES} pages of logs reach back only to block {last}, and block {first_block} is needed."
            ),
            "The owner can name a node that gives more blocks at once, in SOVR_USDC_RPC_URL.",
        ))
    }

    async fn page(
        &self,
        first: u64,
        last: u64,
        both_ways: bool,
    ) -> Result<Result<Vec<Moved>, Failure>> {
        let (me, address, mut moves) = (self.me()?, self.token.address, Vec::new());
        let (event, ours) = (Transfer::SIGNATURE_HASH, me.into_word());
        for topics in
            [json!([event, null, ours])].into_iter().chain(both_ways.then(|| json!([event, ours])))
        {
            let filter = json!({
                "address": address, "topics": topics,
                "fromBlock": U64::from(first), "toBlock": U64::from(last),
            });
            match self.token.rpc.call::<Vec<Log>>("eth_getLogs", json!([filter])).await {
                Ok(logs) => moves.extend(logs.iter().filter_map(|log| Moved::read(log, address))),
                Err(failure) => return Ok(Err(failure)),
            }
        }
        moves.retain(|moved| {
            (first..=last).contains(&moved.block) && [moved.from, moved.to].contains(&me)
        });
        Ok(Ok(moves))
    }

    async fn dated(&self, mut moves: Vec<Moved>) -> Result<Vec<Moved>> {
        for block in
            moves.chunk_by_mut(|a, b| a.block == b.block).filter(|it| it[0].seconds.is_none())
        {
            let head = self.token.rpc.block(Tag::Number(U64::from(block[0].block))).await?;
            block.iter_mut().for_each(|moved| moved.seconds = Some(head.timestamp.to()));
        }
        Ok(moves)
    }
}
