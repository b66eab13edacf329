//! The events of this process that wait for one relay, and their order.

use std::collections::BTreeMap;

use sovr_core::MINUTE_MS;

use super::rate::Rank;

/// A relay may limit one recipient without saying so. After this many refusals, the events for that
/// recipient go to the back of the queue, and keep their own order.
const REFUSALS: u32 = 2;
/// The limit may apply to all recipients after all, so only this many events overtake them.
const MOST_PASSING: u32 = 32;

type Recipient = Option<i64>;

/// What decides when an event may go to a relay that limits its rate.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Turn {
    pub rank: Rank,
    /// Within a rank, the lowest goes first.
    pub order: i64,
    /// The row of the peer that it is for.
    pub recipient: Option<i64>,
    /// A longer wait than this is left to the caller.
    pub patience_ms: i64,
}

#[derive(Default)]
pub(super) struct Queue {
    /// For whom each waits, and until when it keeps its place.
    places: BTreeMap<(Rank, i64), (Recipient, i64)>,
    penalties: BTreeMap<Recipient, Penalty>,
}

#[derive(Default)]
struct Penalty {
    refusals: u32,
    passed: u32,
}

impl Turn {
    pub const fn new(rank: Rank, order: i64) -> Self {
        Self { rank, order, recipient: None, patience_ms: 3000 }
    }

    pub const fn to(self, peer: i64) -> Self {
        Self { recipient: Some(peer), ..self }
    }
}

impl Queue {
    pub fn join(&mut self, turn: Turn, until: i64) {
        self.places.insert((turn.rank, turn.order), (turn.recipient, until));
    }

    /// Gives how many of its rank are ahead of it.
    pub fn leave(&mut self, turn: Turn, now: i64) -> usize {
        self.places.remove(&(turn.rank, turn.order));
        // The upper end is for a clock that was set back.
        self.places.retain(|_, (_, until)| (now..now + 60 * MINUTE_MS).contains(until));
        let round = |to| self.penalties.get(&to).map_or(0, |penalty| penalty.refusals / REFUSALS);
        let own = (round(turn.recipient), turn.order);
        let rank = self.places.range((turn.rank, i64::MIN)..=(turn.rank, i64::MAX));
        rank.filter(|((_, order), (to, _))| (round(*to), *order) < own).count()
    }

    pub fn note_refused_for(&mut self, turn: Turn) {
        self.penalties.entry(turn.recipient).or_default().refusals += 1;
    }

    pub fn note_served(&mut self, turn: Turn) {
        self.penalties.retain(|recipient, penalty| {
            penalty.passed += 1;
            *recipient != turn.recipient && penalty.passed < MOST_PASSING
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recipient_that_was_refused_twice_lets_others_pass_for_a_while() {
        let turns = [(1, 7), (2, 7), (3, 8)].map(|(n, to)| Turn::new(Rank::Message, n).to(to));
        let places = |queue: &mut Queue| {
            turns.map(|turn| {
                turns.iter().for_each(|turn| queue.join(*turn, 1));
                queue.leave(turn, 0)
            })
        };
        let mut queue = Queue::default();
        queue.note_refused_for(turns[0]);
        assert_eq!(places(&mut queue), [0, 1, 2]);
        queue.note_refused_for(turns[0]);
        assert_eq!(places(&mut queue), [1, 2, 0]);
        (0..MOST_PASSING).for_each(|_| queue.note_served(turns[2]));
        assert_eq!(places(&mut queue), [0, 1, 2]);
    }
}
