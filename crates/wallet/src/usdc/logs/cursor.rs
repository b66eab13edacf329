//! Which blocks' logs have been read, and which to ask for next. There is no I/O here.

use serde::{Deserialize, Serialize};
use sovr_core::DAY_MS;
use sovr_evm::Block;

/// What Base's own node gives at once.
const FIRST_WIDTH: u64 = 500;
const MAX_WIDTH: u64 = FIRST_WIDTH << 11;
/// After a refusal, so many pages go by before a wider one is tried.
const PATIENCE: u32 = 32;
/// Read twice, since logs may come from a server that is a little behind the one that gave the tip.
const OVERLAP: u64 = 8;

/// Blocks, with both ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub first: u64,
    pub last: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cursor {
    /// Nothing older is wanted.
    pub floor: u64,
    /// What is stored is from the chain that ends here.
    pub head: Block,
    /// The final block at that time.
    pub settled: Block,
    /// Oldest first, and apart.
    unread: Vec<Span>,
    width: u64,
    patience: u32,
    /// What the stored transfers add to the balance. It wraps, as do the sums made with it.
    pub net: u64,
    /// The balance before `floor`.
    pub opening: Option<u64>,
    /// Transfers before this block have been compared with the balance.
    compared: u64,
    doubt: Option<Mismatch>,
}

/// Blocks whose logs do not add up to the balance. Some nodes give none for what they have pruned.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Mismatch {
    span: Span,
    difference: u64,
    at: i64,
    nodes: String,
}

impl Span {
    pub fn blocks(self) -> u64 {
        self.last - self.first + 1
    }

    fn from(self, first: u64) -> Option<Self> {
        (first <= self.last).then_some(Self { first: first.max(self.first), ..self })
    }

    pub fn before(self, end: u64) -> Option<Self> {
        (self.first < end).then(|| Self { last: self.last.min(end - 1), ..self })
    }

    fn joined(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), last: self.last.max(other.last) }
    }
}

impl Cursor {
    pub fn new(floor: u64, opening: Option<u64>, head: Block, settled: Block) -> Self {
        let floor = floor.min(head.height());
        Self {
            floor,
            head,
            settled,
            unread: vec![Span { first: floor, last: head.height() }],
            width: FIRST_WIDTH,
            patience: 0,
            net: 0,
            opening,
            compared: floor,
            doubt: None,
        }
    }

    /// Moves to a chain that has the same blocks up to `shared`.
    pub fn advance(&mut self, shared: u64, head: Block, settled: Block) {
        self.unread = self.unread.iter().filter_map(|it| it.before(shared + 1)).collect();
        self.floor = self.floor.min(head.height());
        let first = shared.saturating_sub(OVERLAP).clamp(self.floor, head.height());
        self.mark_unread(Span { first, last: head.height() });
        (self.head, self.settled) = (head, settled);
    }

    pub fn reach_back(&mut self, floor: u64) {
        if floor < self.floor {
            self.mark_unread(Span { first: floor, last: self.floor - 1 });
            (self.floor, self.opening) = (floor, self.opening.filter(|held| *held == 0));
        }
    }

    /// The unread blocks from `first` on, oldest first.
    pub fn unread(&self, first: u64) -> impl DoubleEndedIterator<Item = Span> {
        self.unread.iter().filter_map(move |it| it.from(first))
    }

    pub fn doubted(&self, first: u64) -> Option<Span> {
        self.doubt.as_ref()?.span.from(first)
    }

    /// From the first to the last block that is unread or doubted, from `first` on.
    pub fn unsure(&self, first: u64) -> Option<Span> {
        self.unread(first).chain(self.doubted(first)).reduce(Span::joined)
    }

    pub fn pages_left(&self) -> u64 {
        self.unread(0).map(Span::blocks).sum::<u64>().div_ceil(self.width)
    }

    /// The next page from `first` on, and the unread span that it is part of.
    pub fn next_page(&self, first: u64, oldest_first: bool) -> Option<(Span, Span)> {
        let mut unread = self.unread(first);
        let whole = if oldest_first { unread.next() } else { unread.next_back() }?;
        let page = match oldest_first {
            true => whole.before(whole.first + self.width),
            false => whole.from((whole.last + 1).saturating_sub(self.width)),
        };
        Some((page?, whole))
    }

    pub fn mark_read(&mut self, page: Span) {
        let rest =
            self.unread.iter().flat_map(|it| [it.before(page.first), it.from(page.last + 1)]);
        self.unread = rest.flatten().collect();
        match (page.blocks() == self.width, self.patience) {
            (true, 0) => self.width = (self.width * 2).min(MAX_WIDTH),
            (true, _) => self.patience -= 1,
            (false, _) => {}
        }
    }

    pub fn narrow(&mut self, refused: Span) {
        while self.width >= refused.blocks().max(2) {
            self.width /= 2;
        }
        self.patience = PATIENCE;
    }

    /// For a page that got no answer, which its width may or may not have caused.
    pub fn narrow_after_silence(&mut self) {
        self.width = (self.width / 2).max(self.width.min(FIRST_WIDTH));
    }

    /// Compares all that has been read with the balance at `head`.
    pub fn compare(&mut self, balance: u64, now: i64, nodes: &str) {
        let known = self.doubt.as_ref().map_or(0, |doubt| doubt.difference);
        let unexplained = balance.wrapping_sub(self.net);
        let opening = *self.opening.get_or_insert(unexplained.wrapping_sub(known));
        let difference = unexplained.wrapping_sub(opening);
        if difference == 0 {
            self.doubt = None;
        } else if difference != known {
            let last = self.head.height();
            let span = Span { first: self.compared.min(last), last };
            let span = self.doubt.as_ref().map_or(span, |doubt| doubt.span.joined(span));
            self.doubt = Some(Mismatch { span, difference, at: now, nodes: nodes.to_owned() });
        }
        self.compared = self.compared.max(self.settled.height());
    }

    /// Doubted blocks are read again if they are few, or the nodes are others, or else daily.
    pub fn retry_doubted(&mut self, now: i64, nodes: &str) {
        let Some(doubt) = &mut self.doubt else { return };
        let is_few = doubt.span.blocks() <= 2 * self.width;
        if is_few || doubt.nodes != nodes || now.abs_diff(doubt.at) >= DAY_MS.unsigned_abs() {
            (doubt.at, doubt.nodes) = (now, nodes.to_owned());
            let span = doubt.span.before(self.head.height() + 1);
            span.into_iter().for_each(|span| self.mark_unread(span));
        }
    }

    pub fn mark_unread(&mut self, span: Span) {
        let touches = |it: &mut Span| it.first <= span.last + 1 && span.first <= it.last + 1;
        let span = self.unread.extract_if(.., touches).fold(span, Span::joined);
        let at = self.unread.partition_point(|it| it.first < span.first);
        self.unread.insert(at, span);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use alloy_primitives::U64;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn block(number: u64) -> Block {
        Block { number: U64::from(number), ..Block::default() }
    }

    /// Gives how many pages were asked for.
    fn read_all(cursor: &mut Cursor, limit: u64) -> usize {
        let step = || {
            let (page, _) = cursor.next_page(0, false)?;
            if page.blocks() > limit {
                cursor.narrow(page)
            } else {
                cursor.mark_read(page)
            }
            Some(())
        };
        std::iter::from_fn(step).count()
    }

    #[test]
    fn pages_shrink_to_the_nodes_limit_and_grow_again() {
        let mut cursor = Cursor::new(1, Some(0), block(50_000), block(0));
        assert_eq!(read_all(&mut cursor, 500), 100 + 3);
        cursor.advance(50_000, block(16_000_000), block(0));
        assert!(read_all(&mut cursor, u64::MAX) < 70);
    }

    #[test]
    fn logs_that_miss_the_balance_put_only_their_own_blocks_in_recheck_chain() {
        let mut cursor = Cursor::new(100, Some(0), block(10_000), block(9_000));
        cursor.compare(0, 0, "a");
        cursor.advance(10_000, block(90_000), block(89_000));
        cursor.compare(7, 0, "a");
        cursor.advance(90_000, block(95_000), block(94_000));
        read_all(&mut cursor, 500);
        cursor.compare(7, 0, "a");
        let doubted = Some(Span { first: 9_000, last: 90_000 });
        assert_eq!((cursor.doubted(0), cursor.doubted(90_001)), (doubted, None));

        cursor.retry_doubted(1, "a");
        assert_eq!(cursor.unread(0).next(), None);
        cursor.retry_doubted(1, "b");
        assert_eq!(cursor.unread(0).next(), doubted);
        cursor.net = 7;
        cursor.compare(7, 1, "b");
        assert_eq!(cursor.doubted(0), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn no_block_of_the_present_chain_is_skipped(
            steps in prop::collection::vec((0..5u8, 0..60u64, any::<bool>()), 0..40),
        ) {
            let mut cursor = Cursor { width: 4, ..Cursor::new(80, Some(0), block(100), block(0)) };
            let mut read = BTreeSet::new();
            for (step, n, oldest_first) in steps {
                let head = cursor.head.height();
                match (step, cursor.next_page(n, oldest_first)) {
                    (0, _) => cursor.advance(head, block(head + n), block(0)),
                    (1, _) => {
                        let shared = head.saturating_sub(n);
                        read.retain(|block| *block <= shared);
                        cursor.advance(shared, block(shared + n / 2), block(0));
                    }
                    (2, _) => cursor.reach_back(n),
                    (3, Some((page, _))) => cursor.narrow(page),
                    (_, Some((page, _))) => {
                        read.extend(page.first..=page.last);
                        cursor.mark_read(page);
                    }
                    (_, None) => {}
                }
                let unread = Vec::from_iter(cursor.unread(0).flat_map(|it| it.first..=it.last));
                prop_assert!(unread.is_sorted_by(|a, b| a < b));
                prop_assert!(unread.last() <= Some(&cursor.head.height()));
                for block in cursor.floor..=cursor.head.height() {
                    prop_assert!(read.contains(&block) || unread.contains(&block));
                }
            }
        }
    }
}
