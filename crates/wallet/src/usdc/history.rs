//! Answers from the token's logs: the history, what has come in, and what was paid before a restore.

use std::collections::{BTreeMap, HashSet};

use alloy_primitives::B256;
use sovr_core::{Amount, Error, MINUTE_MS, Result};
use sovr_evm::{Tag, if_kept};
use sovr_gate::Found;

use super::call::Call;
use super::logs::{Event, Goal, Quota, Span};
use super::transfer::unknown_waits;
use super::{UsdcWallet, token};
use crate::restored::restored_at;
use crate::{Direction, Filter, Gaps, History, Inbound, Received, TxRecord, USDC};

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
        let progress = self.catch_up(goal, &mut Quota::for_a_call()).await?;
        let mut events = self.store.latest(limit).await?;
        self.complete(events.iter_mut().rev().collect(), false, &mut Quota::for_a_call()).await?;
        let first = events.first().filter(|_| events.len() == limit).map_or(0, |it| it.block);
        let record = |event: Event| TxRecord {
            txid: event.txid.to_string(),
            direction: if event.from == me { Direction::Out } else { Direction::In },
            amount: USDC.unit.format(event.amount),
            amount_base: event.amount,
            fee: None,
            counterparty: Some(if event.from == me { event.to } else { event.from }.to_string()),
            confirmed: true,
            confirmations: event.confirmations(progress.tip()),
            ts: event.ts(),
            memo: None,
        };
        let records = events.into_iter().rev().map(record).collect();
        Ok(History { records, partial: progress.gap_note(first) })
    }

    pub(super) async fn inbound(&self, filter: Filter) -> Result<Received> {
        let me = self.me()?;
        let (first, amount) = match filter {
            Filter::At(_) => {
                let last = self.token.connect().await?;
                let recent = Span { first: last.saturating_sub(RECENT_BLOCKS), last };
                let events = self.transfers_in(me, recent, true).await?;
                return Ok(received(events, last, Gaps::default()));
            }
            Filter::For(amount) => (None, amount),
            Filter::After { height: Some(height), amount, .. } => (Some(height), amount),
            Filter::After { height: None, time, amount } => {
                (Some(self.block_before(time, &self.token.head().await?).await?), amount)
            }
        };
        let goal = first.map_or(Goal::ALL, Goal::Since);
        let progress = self.catch_up(goal, &mut Quota::for_a_call()).await?;
        let (mut events, start) = (self.store.paying(me, amount).await?, first.unwrap_or(0));
        if first.is_some() {
            let since = self.store.since(start).await?;
            events.extend(since.into_iter().filter(|it| it.amount != amount));
        }
        events.retain(|event| event.from != me);

        // The likeliest first, so that a flood of small transfers delays only itself.
        let (recent, older): (Vec<_>, _) =
            events.iter_mut().rev().partition(|it| it.block >= start);
        let (alike, others) = recent.into_iter().partition(|it| it.amount == amount);
        let mut quota = Quota::for_a_call();
        let is_read = self.complete(alike, true, &mut quota).await?
            & self.complete(others, true, &mut quota).await?;
        self.complete(older, true, &mut quota).await?;

        let unread = events.iter().filter(|event| event.origin.is_none());
        let gaps = Gaps {
            partial: progress.gap_note(start).or((!is_read).then(|| UNREAD_CALLS.to_owned())),
            unread: HashSet::from_iter(unread.map(|event| event.txid.to_string())),
        };
        Ok(received(events, progress.tip(), gaps))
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
        let progress = self.catch_up(Goal::Since(first), &mut Quota::for_a_call()).await?;
        let mut alike = self.store.paying(call.to, call.amount).await?;
        alike.retain(|event| event.from == me && event.block >= first);
        let is_read =
            self.complete(alike.iter_mut().collect(), true, &mut Quota::for_a_call()).await?;
        found.extend(alike.iter().filter_map(|event| {
            let origin = event.origin.filter(|it| it.invoice == call.invoice)?;
            Some(Found { txid: event.txid.to_string(), fee: origin.fee, is_mined: true })
        }));
        // The issuer takes a transfer that names nothing for the invoice's, if it can mean no other.
        let before_restore = since - since % 1000..restored_at.unwrap_or(i64::MAX);
        let unnamed = alike.iter().find(|event| {
            event.origin.is_some_and(|it| it.invoice.is_none())
                && event.ts().is_some_and(|ts| before_restore.contains(&ts))
        });
        if let Some(event) = unnamed.filter(|_| found.is_empty() && !is_by_hand) {
            return Err(Error::unavailable(
                format!(
                    "Before this identity was restored, it sent this invoice's amount to its issuer \
                     in {}, which names no invoice. Nothing was paid now.",
                    event.txid
                ),
                "Ask the issuer. If that was for something else, pay with sovr_payment_send and \
                 the invoice's id as memo.",
            ));
        }
        let mut doubt = (!is_read).then(|| UNREAD_CALLS.to_owned());
        if let Some(Span { first: from, last }) = progress.unsure(first)
            && if_kept(rpc.nonce(me, last.into()).await)? != Some(self.least_nonce(from).await?)
        {
            doubt = progress.gap_note(first);
        }
        if found.is_empty() && progress.unsure(first).is_none() {
            doubt =
                doubt.or(self.check_against_balance(Span { first, last: progress.tip() }).await?);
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
        if let Some(nonce) = waiting.find(|n| !coming.iter().any(|it| it.has_nonce(me, *n))) {
            return Err(unknown_waits(nonce));
        }
        coming
            .retain(|it| (it.to, Call::read(&it.input)) == (Some(self.token.address), Some(call)));
        let found = coming.into_iter().map(|it| (it.hash.to_string(), Amount(it.fee_limit())));
        Ok(found.map(|(txid, fee)| Found { txid, fee, is_mined: false }).collect())
    }

    /// How many transactions we are known to have made before this block.
    async fn least_nonce(&self, block: u64) -> Result<u64> {
        let nonce = self.token.rpc.nonce(self.me()?, block.saturating_sub(1).into()).await;
        Ok(if_kept(nonce)?.unwrap_or(0))
    }
}

fn received(mut events: Vec<Event>, tip: u64, gaps: Gaps) -> Received {
    events.sort_by_key(|event| (event.block, event.index));
    // A log's index counts through its block, so it changes if the transaction moves to another.
    let mut earlier = BTreeMap::<(B256, Amount), u64>::new();
    let payment = |event: Event| {
        let count = earlier.entry((event.txid, event.amount)).or_default();
        *count += 1;
        Inbound {
            txid: event.txid.to_string(),
            output: token::saturated(event.amount).wrapping_shl(16) | *count,
            amount: event.amount,
            memo: event.origin.and_then(|it| it.invoice).map(hex::encode),
            from: vec![event.from.to_string()],
            height: Some(event.block),
            confirmations: event.confirmations(tip),
            ts: event.ts(),
            ..Inbound::default()
        }
    };
    Received { tip, payments: events.into_iter().map(payment).collect(), gaps }
}
