//! The token's logs for this wallet. Each block is read once, from the wallet's creation on, and a
//! long range is spread over calls. `cursor` plans the reading, and `store` keeps what was found.

mod cursor;
mod event;
mod store;

use std::time::Duration;

use alloy_primitives::Address;
use futures_util::future::try_join;
use sovr_core::{Error, MINUTE_MS, Result};
use sovr_evm::{Block, Failure, Tag, if_kept};
use sovr_home::clock;
use tokio::time::{Instant, timeout_at};

use self::cursor::Cursor;
pub use self::cursor::Span;
pub use self::event::Event;
use self::store::CursorLock;
pub use self::store::Store;
use super::{UsdcWallet, token};
use crate::invoices::MAX_LIFETIME_MS;

/// How far this machine's clock may have been ahead of the chain's.
const CLOCK_SLACK_MS: i64 = 10 * MINUTE_MS;
/// On Base that is 150 blocks, which fit in one page.
const ROUND_MS: i64 = 5 * MINUTE_MS;
const SHORT_WAY_PAGES: u64 = 20;
const OTHER_NODE: &str =
    "The owner can name a node that keeps older logs, in SOVR_USDC_RPC_URL or rpcUrl.";

/// How much one call may still ask of the node. A step is two requests, or so.
pub struct Quota {
    steps: u32,
    deadline: Instant,
}

#[derive(Clone, Copy)]
pub enum Goal {
    /// Newest first, until so many transfers are found. `is_used` is as for [`crate::Wallet`].
    Latest { wanted: usize, is_used: bool },
    /// The latest page, and then on from this block.
    Since(u64),
}

/// Where reading has come to.
pub struct Progress {
    cursor: Cursor,
    /// Why it stopped short, unless the quota ran out.
    trouble: Option<Error>,
}

enum Page {
    Read(Vec<Event>),
    TooWide,
    /// The node has no logs before this block.
    Pruned(u64, Error),
}

impl Quota {
    pub fn for_a_call() -> Self {
        Self::new(200, 15)
    }

    pub fn between_calls() -> Self {
        Self::new(30, 5)
    }

    fn new(steps: u32, seconds: u64) -> Self {
        Self { steps, deadline: Instant::now() + Duration::from_secs(seconds) }
    }

    fn is_spent(&self) -> bool {
        self.steps == 0 || Instant::now() >= self.deadline
    }

    fn take_step(&mut self) -> bool {
        let may = !self.is_spent();
        self.steps = self.steps.saturating_sub(1);
        may
    }
}

impl Goal {
    pub const ALL: Self = Self::Latest { wanted: usize::MAX, is_used: true };
}

impl Progress {
    pub fn tip(&self) -> u64 {
        self.cursor.head.height()
    }

    /// The blocks from `first` on in which a transfer may have been missed.
    pub fn unsure(&self, first: u64) -> Option<Span> {
        self.cursor.unsure(first)
    }

    /// Whether another call would get further.
    pub fn can_go_on(&self) -> bool {
        self.trouble.is_none() && self.cursor.unread(0).next().is_some()
    }

    /// Says so, if a transfer from block `first` on may have been missed.
    pub fn gap_note(&self, first: u64) -> Option<String> {
        let unread: u64 = self.cursor.unread(first).map(Span::blocks).sum();
        let missing = format!("{unread} blocks are unread, so a payment may be missing.");
        match (unread, &self.trouble) {
            (0, _) => self.cursor.doubted(first).map(unexplained),
            (_, None) => Some(format!("{missing} Repeat this call to read on.")),
            (_, Some(Error { message, hint, .. })) => Some(format!("{missing} {message} {hint}")),
        }
    }
}

impl UsdcWallet {
    pub(super) async fn catch_up(&self, goal: Goal, quota: &mut Quota) -> Result<Progress> {
        let me = self.me()?;
        let lock = timeout_at(quota.deadline + Duration::from_secs(5), self.store.lock(me));
        let lock = lock.await.map_err(|_| {
            Error::unavailable("Other calls are still reading the token's logs.", "Try again.")
        })??;
        let mut cursor = self.follow_chain(&lock).await?;
        // Leaves time for a page, however long the node took so far.
        quota.deadline = quota.deadline.max(Instant::now() + Duration::from_secs(5));
        let (now, nodes) = (clock::now().wall, format!("{:?}", self.settings.urls));
        cursor.retry_doubted(now, &nodes);
        match goal {
            Goal::Since(first) => cursor.reach_back(first),
            Goal::Latest { is_used: false, .. } if self.was_always_empty(&cursor).await? => {
                cursor.mark_read(Span { first: 0, last: cursor.head.height() });
            }
            Goal::Latest { .. } => {}
        }
        let has_news = cursor.unread(0).next().is_some();
        let trouble = self.read_pages(&lock, &mut cursor, goal, quota).await?;
        if has_news && cursor.unread(0).next().is_none() {
            if cursor.opening.is_none() {
                cursor.opening = self.held_at(cursor.floor.saturating_sub(1)).await?;
            }
            if let Some(balance) = self.held_at(cursor.head.height()).await? {
                cursor.compare(balance, now, &nodes);
            }
        }
        lock.save(&mut cursor, Vec::new()).await?;
        let progress = Progress { cursor, trouble };
        if progress.can_go_on() {
            self.cache().next_round = 0;
        }
        Ok(progress)
    }

    /// One round of a running server.
    pub(super) async fn read_between_calls(&self, is_used: bool) -> Result<()> {
        self.cache().next_round = clock::now().mono + ROUND_MS;
        let goal = Goal::Latest { wanted: usize::MAX, is_used };
        self.catch_up(goal, &mut Quota::between_calls()).await?;
        // A node may prune a transaction before anyone asks which invoice it names.
        let (me, mut quota) = (self.me()?, Quota::between_calls());
        let mut events = self.store.incomplete(quota.steps).await?;
        let (ours, theirs) = events.iter_mut().rev().partition(|event| event.from == me);
        self.complete(theirs, true, &mut quota).await?;
        self.complete(ours, false, &mut quota).await?;
        if quota.is_spent() {
            self.cache().next_round = 0;
        }
        Ok(())
    }

    /// Compares the logs of some blocks with the change in the balance, without waiting until all
    /// older ones are read. If they differ, it says so, and the next call reads them again.
    pub(super) async fn check_against_balance(&self, span: Span) -> Result<Option<String>> {
        let before = self.held_at(span.first.saturating_sub(1)).await?;
        let Some((before, after)) = before.zip(self.held_at(span.last).await?) else {
            return Ok(None);
        };
        let (me, mut events) = (self.me()?, self.store.since(span.first).await?);
        events.retain(|event| (span.first..=span.last).contains(&event.block));
        let explained = events.iter().fold(before, |held, event| held.wrapping_add(event.gain(me)));
        if explained == after {
            return Ok(None);
        }
        let lock = self.store.lock(me).await?;
        if let Some(mut cursor) = lock.cursor().await? {
            let known = span.before(cursor.head.height() + 1);
            known.into_iter().for_each(|span| cursor.mark_unread(span));
            lock.save(&mut cursor, Vec::new()).await?;
        }
        Ok(Some(unexplained(span)))
    }

    /// A block from before this time of our own clock.
    pub(super) async fn block_before(&self, ms: i64, latest: &Block) -> Result<u64> {
        let seconds = ms.saturating_sub(CLOCK_SLACK_MS).max(0).unsigned_abs() / 1000;
        Ok(self.token.rpc.block_before(seconds, latest).await?)
    }

    /// Brings the cursor to the node's latest block, and forgets what a reorganisation has undone.
    async fn follow_chain(&self, lock: &CursorLock) -> Result<Cursor> {
        // Before the older blocks, so that a reorganisation in between shows now or next time.
        let (rpc, head) = (&self.token.rpc, self.token.head().await?);
        let stored = match lock.cursor().await? {
            Some(cursor) if cursor.head.hash == head.hash => return Ok(cursor),
            stored => stored,
        };
        let settled = Some(rpc.final_block().await?).filter(|it| it.number <= head.number);
        let settled = settled.unwrap_or(head);
        if let Some(mut cursor) = stored
            && let Some(shared) = self.last_shared(&cursor, &head).await?
        {
            cursor.advance(shared, head, settled);
            lock.rewind(&mut cursor, shared + 1).await?;
            return Ok(cursor);
        }
        let profile = self.dir.profile()?;
        // A restored wallet's first use is unknown, so it looks as far back as an invoice can live.
        let birth = profile.created_at - if profile.restored { MAX_LIFETIME_MS } else { 0 };
        let (floor, opening) =
            (self.block_before(birth, &head).await?, (!profile.restored).then_some(0));
        let mut cursor = Cursor::new(floor, opening, head, settled);
        lock.start(&mut cursor).await?;
        Ok(cursor)
    }

    /// Up to where the node's chain is the stored one. `None` for another chain under the same id,
    /// such as a local one that was started afresh.
    async fn last_shared(&self, cursor: &Cursor, latest: &Block) -> Result<Option<u64>> {
        let (rpc, Cursor { head, settled, .. }) = (&self.token.rpc, cursor);
        if latest.number < settled.number {
            if latest.timestamp > settled.timestamp {
                return Ok(None);
            }
            let (at, seen) = (latest.height(), settled.height());
            return Err(Error::unavailable(
                format!("The usdc node is at block {at}, though block {seen} is already final."),
                "Try again once it has caught up, or name another in SOVR_USDC_RPC_URL or rpcUrl.",
            ));
        }
        if latest.parent_hash == head.hash
            || rpc.find_block(head.height().into()).await?.is_some_and(|it| it.hash == head.hash)
        {
            return Ok(Some(head.height().min(latest.height())));
        }
        let found = rpc.find_block(settled.height().into()).await?;
        Ok(found.is_none_or(|it| it.hash == settled.hash).then_some(settled.height()))
    }

    /// Money leaves only by our key. So a wallet that has paid nothing and holds nothing has never
    /// had anything, and its logs need no reading.
    async fn was_always_empty(&self, cursor: &Cursor) -> Result<bool> {
        Ok(cursor.pages_left() > 1
            && !self.dir.profile()?.restored
            && self.store.latest(1).await?.is_empty()
            && self.held_at(cursor.head.height()).await? == Some(0)
            && self.token.rpc.nonce(self.me()?, Tag::Latest).await? == 0)
    }

    async fn held_at(&self, block: u64) -> Result<Option<u64>> {
        Ok(self.token.held_at(self.me()?, block).await?.map(token::saturated))
    }

    /// Gives the reason, if the node kept it from reaching the goal.
    async fn read_pages(
        &self,
        lock: &CursorLock,
        cursor: &mut Cursor,
        goal: Goal,
        quota: &mut Quota,
    ) -> Result<Option<Error>> {
        let (me, mut oldest_first, mut trouble) = (self.me()?, false, None);
        // A short range is read whole, since only the whole can be compared with the balance.
        let mut first = match goal {
            Goal::Since(first) if cursor.pages_left() > SHORT_WAY_PAGES => first,
            _ => 0,
        };
        while let Some((page, unread)) = cursor.next_page(first, oldest_first) {
            if self.is_reached(goal, unread).await? || !quota.take_step() {
                break;
            }
            match timeout_at(quota.deadline, self.page(me, page, unread)).await {
                Ok(Ok(Page::Read(found))) => {
                    cursor.mark_read(page);
                    lock.save(cursor, found).await?;
                    oldest_first = matches!(goal, Goal::Since(_));
                }
                Ok(Ok(Page::TooWide)) => cursor.narrow(page),
                Ok(Ok(Page::Pruned(kept, refusal))) => {
                    (first, trouble) = (kept, Some(Error { hint: OTHER_NODE.into(), ..refusal }));
                }
                stopped => {
                    cursor.narrow_after_silence();
                    return Ok(stopped.ok().and_then(Result::err).map(Error::from));
                }
            }
        }
        Ok(trouble.filter(|_| cursor.next_page(first, false).is_none()))
    }

    async fn is_reached(&self, goal: Goal, unread: Span) -> Result<bool> {
        let Goal::Latest { wanted: wanted @ ..usize::MAX, .. } = goal else { return Ok(false) };
        let latest = self.store.latest(wanted).await?;
        Ok(latest.len() == wanted && latest.iter().all(|event| event.block > unread.last))
    }

    /// Nodes refuse too many blocks, too many logs and too old ones, each in its own words. Asking
    /// for a single block tells them apart.
    async fn page(&self, me: Address, page: Span, unread: Span) -> Result<Page, Failure> {
        let both = try_join(self.transfers_in(me, page, true), self.transfers_in(me, page, false));
        let refusal = match both.await {
            Ok((inbound, outbound)) => return Ok(Page::Read([inbound, outbound].concat())),
            Err(Failure::Refused(refusal)) => refusal,
            Err(silence) => return Err(silence),
        };
        let is_kept = |block| async move {
            let logs = self.transfers_in(me, Span { first: block, last: block }, true).await;
            if_kept(logs).map(|logs| logs.is_some())
        };
        if is_kept(page.first).await? {
            return (page.blocks() > 1).then_some(Page::TooWide).ok_or(Failure::Refused(refusal));
        }
        let (mut pruned, mut kept) = (page.first, unread.last);
        if kept == pruned || !is_kept(kept).await? {
            return Ok(Page::Pruned(kept + 1, refusal.error));
        }
        while kept - pruned > 1 {
            let middle = pruned + (kept - pruned) / 2;
            if is_kept(middle).await? { kept = middle } else { pruned = middle }
        }
        Ok(Page::Pruned(kept, refusal.error))
    }
}

fn unexplained(Span { first, last }: Span) -> String {
    format!(
        "The node's logs of blocks {first} to {last} do not add up to the balance, so a payment \
         may be missing. {OTHER_NODE}"
    )
}
