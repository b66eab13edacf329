//! What one server has not yet handed to its agent, so that nothing falls between two calls.

use std::collections::BTreeSet;

use sovr_home::store::StoreResult;

use crate::store::StoreTx;
use crate::{Direction, Kind, Page, Query};

/// One mark for each type of message.
pub(crate) struct Unread(Vec<Mark>);

struct Mark {
    kind: Kind,
    /// Every arrival up to here has been handed out.
    through: i64,
    /// Later ones that a filtered read has handed out.
    beyond: BTreeSet<i64>,
}

impl Unread {
    /// A new server goes on from where earlier ones stopped.
    pub fn load(tx: &StoreTx) -> StoreResult<Self> {
        let mark = |kind| Ok(Mark { kind, through: tx.handed_out(kind)?, beyond: BTreeSet::new() });
        Kind::ALL.into_iter().map(mark).collect::<StoreResult<_>>().map(Self)
    }

    pub fn page(&self, tx: &StoreTx, kinds: &[Kind], limit: usize) -> StoreResult<Page> {
        let mut found = Vec::new();
        for mark in self.0.iter().filter(|mark| kinds.contains(&mark.kind)) {
            found.extend(
                mark.following(tx, limit)?.into_iter().filter(|seq| !mark.beyond.contains(seq)),
            );
        }
        found.sort_unstable();
        found.truncate(limit);
        let cursor = found.last().copied().map_or_else(|| tx.last_seq(), Ok)?;
        let messages = found.into_iter().map(|seq| tx.message(seq)).collect::<StoreResult<_>>()?;
        Ok(Page { messages, cursor, ..Page::default() })
    }

    pub fn hand_out(&mut self, tx: &StoreTx, page: &Page) -> StoreResult<()> {
        for mark in &mut self.0 {
            let arrivals = page.messages.iter().filter(|message| {
                message.direction == Direction::In
                    && message.kind == mark.kind
                    && message.seq > mark.through
            });
            mark.beyond.extend(arrivals.map(|message| message.seq));
            for seq in mark.following(tx, 0)? {
                if !mark.beyond.remove(&seq) {
                    break;
                }
                mark.through = seq;
            }
            tx.note_handed_out(mark.kind, mark.through)?;
        }
        Ok(())
    }
}

impl Mark {
    /// Enough arrivals past the mark to hold `unread` that are unread, if there are so many.
    fn following(&self, tx: &StoreTx, unread: usize) -> StoreResult<Vec<i64>> {
        let limit = self.beyond.len() + unread;
        tx.select(&Query { after: Some(self.through), ..Query::newest(&[self.kind], limit) }, None)
    }
}
