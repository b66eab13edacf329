//! Answers from the token's logs: the history, what has come in, and what was paid before a restore.

use std::collections::{BTreeMap, HashSet};

use alloy_primitives::B256;
use sovr_core::{Amount, Chain, Error, MINUTE_MS, Result};
use sovr_evm::{Tag, if_kept};
use sovr_gate::Found;

use super::UsdcWallet;
use super::call::{Call, as_fee};
use super::logs::{Effort, Goal, Moved, Span};
use super::transfer::unknown_waits;
use crate::invoices::{Gaps, Inbound, Look, Received};
use crate::restored::restored_at;
use crate::{Direction, History, TxRecord};

/// Enough to cover what an invoice's start must list.
const RECENT_BLOCKS: u64 = 16;
const ISSUERS_CLOCK_SLACK_MS: i64 = 60 * MINUTE_MS;
const UNREAD_CALLS: &str = "Some transfers' transactions are unread, so which invoice they name is \
    not known. Repeat this call; if this stays, the node has pruned them.";
const NO_OLD_STATE: &str = "The node keeps no balances that old, so nothing shows that its logs are \
    whole. The owner can name one that does. Or ask the issuer, and if it is unpaid, pay with \
    sovr_payment_send and the invoice's id as memo.";

impl UsdcWallet {
    pub(super) async fn latest(&self, limit: usize, is_used: bool) -> Result<History> {
        let (me, goal) = (self.me()?, Goal::Latest { wanted: limit, is_used });
        let progress = self.catch_up(goal, &mut Effort::for_a_call()).await?;
        let mut moves = self.store.latest(limit).await?;
        self.complete(moves.iter_mut().rev().collect(), false, &mut Effort::for_a_call()).await?;
        let first = moves.first().filter(|_| moves.len() == limit).map_or(0, |it| it.block);
        let record = |moved: Moved| TxRecord {
            txid: moved.txid.to_string(),
            direction: if moved.from == me { Direction::Out } else { Direction::In },
            amount: Chain::Usdc.unit().format(moved.amount),
            amount_base: moved.amount,
            fee: None,
            counterparty: Some(if moved.from == me { moved.to } else { moved.from }.to_string()),
            confirmed: true,
            confirmations: moved.confirmations(progress.tip()),
            ts: moved.ts(),
            memo: None,
        };
        let records = moves.into_iter().rev().map(record).collect();
        Ok(History { records, partial: progress.shortfall(first) })
    }

    pub(super) async fn inbound(&self, look: Look) -> Result<(Received, Gaps)> {
        let me = self.me()?;
        let (first, amount) = match look {
            Look::At(_) => {
                let last = self.token.connect().await?;
                let recent = Span { first: last.saturating_sub(RECENT_BLOCKS), last };
                let moves = self.transfers_in(me, recent, true).await?;
                return Ok((received(moves, last), Gaps::default()));
            }
            Look::For(amount) => (None, amount),
            Look::After { height: Some(height), amount, .. } => (Some(height), amount),
            Look::After { height: None, time, amount } => {
                (Some(self.block_before(time, &self.token.head().await?).await?), amount)
            }
        };
        let goal = first.map_or(Goal::ALL, Goal::Since);
        let progress = self.catch_up(goal, &mut Effort::for_a_call()).await?;
        let (mut moves, start) = (self.store.paying(me, amount).await?, first.unwrap_or(0));
        if first.is_some() {
            let since = self.store.since(start).await?;
            moves.extend(since.into_iter().filter(|it| it.amount != amount));
        }
        moves.retain(|moved| moved.from != me);

        // The likeliest first, so that a flood of small transfers delays only itself.
        let (recent, older): (Vec<_>, _) = moves.iter_mut().rev().partition(|it| it.block >= start);
        let (alike, others) = recent.into_iter().partition(|it| it.amount == amount);
        let mut effort = Effort::for_a_call();
        let is_read = self.complete(alike, true, &mut effort).await?
            & self.complete(others, true, &mut effort).await?;
        self.complete(older, true, &mut effort).await?;

        let unread = moves.iter().filter(|moved| moved.origin.is_none());
        let gaps = Gaps {
            partial: progress.shortfall(start).or((!is_read).then(|| UNREAD_CALLS.to_owned())),
            unread: HashSet::from_iter(unread.map(|moved| moved.txid.to_string())),
        };
        Ok((received(moves, progress.tip()), gaps))
    }

    /// Our transactions that make this call, which names an invoice.
    pub(super) async fn made_before(
        &self,
        call: Call,
        since: i64,
        is_by_hand: bool,
    ) -> Result<Vec<Found>> {
        let (issued_at, restored_at) =
            (since.saturating_sub(ISSUERS_CLOCK_SLACK_MS), restored_at(&self.dir)?);
        // The ledger has every payment of an invoice that was made after the restore.
        if restored_at.is_some_and(|restored_at| restored_at < issued_at) {
            return Ok(Vec::new());
        }
        let (me, rpc, head) = (self.me()?, &self.token.rpc, self.token.head().await?);
        // Those that wait come first, so that one which is mined meanwhile is in the logs.
        let mut found = self.waiting_with(call).await?;
        let first = self.block_before(issued_at, &head).await?;
        if rpc.nonce(me, Tag::Latest).await? == self.least_nonce(first).await? {
            return Ok(found);
        }
        let progress = self.catch_up(Goal::Since(first), &mut Effort::for_a_call()).await?;
        let mut alike = self.store.paying(call.to, call.amount).await?;
        alike.retain(|moved| moved.from == me && moved.block >= first);
        let is_read =
            self.complete(alike.iter_mut().collect(), true, &mut Effort::for_a_call()).await?;
        found.extend(alike.iter().filter_map(|moved| {
            let origin = moved.origin.filter(|it| it.invoice == call.invoice)?;
            Some(Found { txid: moved.txid.to_string(), fee: origin.fee, is_mined: true })
        }));
        // The issuer takes a transfer that names nothing for the invoice's, if it can mean no other.
        let before_restore = since - since % 1000..restored_at.unwrap_or(i64::MAX);
        let unnamed = alike.iter().find(|moved| {
            moved.origin.is_some_and(|it| it.invoice.is_none())
                && moved.ts().is_some_and(|ts| before_restore.contains(&ts))
        });
        if let Some(moved) = unnamed.filter(|_| found.is_empty() && !is_by_hand) {
            return Err(Error::unavailable(
                format!(
                    "Before this identity was restored, it sent this invoice's amount to its issuer \
                     in {}, which names no invoice. Nothing was paid now.",
                    moved.txid
                ),
                "Ask the issuer. If that was for something else, pay with sovr_payment_send and \
                 the invoice's id as memo.",
            ));
        }
        let mut doubt = (!is_read).then(|| UNREAD_CALLS.to_owned());
        if let Some(Span { first: from, last }) = progress.unsure(first)
            && if_kept(rpc.nonce(me, last.into()).await)? != Some(self.least_nonce(from).await?)
        {
            doubt = progress.shortfall(first);
        }
        if found.is_empty() && progress.unsure(first).is_none() {
            doubt = doubt.or(self.distrust(Span { first, last: progress.tip() }).await?);
            // Without an old balance to hold them against, pruned logs would pass for no payment.
            let old_state = if_kept(rpc.nonce(me, first.saturating_sub(1).into()).await)?;
            if old_state.is_none() && !is_by_hand {
                doubt = doubt.or(Some(NO_OLD_STATE.to_owned()));
            }
        }
        match doubt.filter(|_| found.is_empty()) {
            Some(doubt) => Err(Error::unavailable(
                "This identity was restored, and the chain has not yet shown whether it paid this \
                 invoice before. Nothing was paid now.",
                doubt,
            )),
            None => Ok(found),
        }
    }

    async fn waiting_with(&self, call: Call) -> Result<Vec<Found>> {
        let (me, rpc) = (self.me()?, &self.token.rpc);
        let pending = rpc.nonce(me, Tag::Pending).await?;
        if rpc.nonce(me, Tag::Latest).await? >= pending {
            return Ok(Vec::new());
        }
        let mut coming = rpc.transactions_in(Tag::Pending).await?;
        coming.retain(|it| it.from == me);
        let mut waiting = rpc.nonce(me, Tag::Latest).await?..pending;
        if let Some(nonce) = waiting.find(|n| !coming.iter().any(|it| it.has_place(me, *n))) {
            return Err(unknown_waits(nonce));
        }
        coming
            .retain(|it| (it.to, Call::read(&it.input)) == (Some(self.token.address), Some(call)));
        let found = coming.into_iter().map(|it| (it.hash.to_string(), as_fee(it.fee_limit())));
        Ok(found.map(|(txid, fee)| Found { txid, fee, is_mined: false }).collect())
    }

    /// How many transactions we are known to have made before this block.
    async fn least_nonce(&self, block: u64) -> Result<u64> {
        let nonce = self.token.rpc.nonce(self.me()?, block.saturating_sub(1).into()).await;
        Ok(if_kept(nonce)?.unwrap_or(0))
    }
}

fn received(mut moves: Vec<Moved>, tip: u64) -> Received {
    moves.sort_by_key(|moved| (moved.block, moved.index));
    // A log's index counts through its block, so it changes if the transaction moves to another.
    let mut earlier = BTreeMap::<(B256, Amount), u64>::new();
    let payment = |moved: Moved| {
        let count = earlier.entry((moved.txid, moved.amount)).or_default();
        *count += 1;
        Inbound {
            txid: moved.txid.to_string(),
            output: moved.amount.0.wrapping_shl(16) | *count,
            amount: moved.amount,
            memo: moved.origin.and_then(|it| it.invoice).map(hex::encode),
            from: vec![moved.from.to_string()],
            height: Some(moved.block),
            confirmations: moved.confirmations(tip),
            ts: moved.ts(),
            ..Inbound::default()
        }
    };
    Received { tip, payments: moves.into_iter().map(payment).collect() }
}
