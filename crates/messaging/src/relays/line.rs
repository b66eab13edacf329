//! Who waits for one relay in this process, and in which order.

use std::collections::BTreeMap;

use sovr_core::MINUTE_MS;

use super::pace::Turn;
use super::rate::Rank;

/// A limit may be one recipient's, whatever the relay's words. So after this many refusals, all that
/// is for that recipient goes to the back, in its own order.
const REFUSALS: u32 = 2;
/// The limit may be everybody's too, so only this many events pass it.
const MOST_PASSING: u32 = 32;

type Recipient = Option<i64>;

#[derive(Default)]
pub(super) struct Line {
    /// For whom each waits, and until when it keeps its place.
    places: BTreeMap<(Rank, i64), (Recipient, i64)>,
    setbacks: BTreeMap<Recipient, Setback>,
}

#[derive(Default)]
struct Setback {
    refusals: u32,
    passed: u32,
}

impl Line {
    pub fn join(&mut self, turn: Turn, until: i64) {
        self.places.insert((turn.rank, turn.order), (turn.recipient, until));
    }

    /// Gives how many of its rank are ahead of it.
    pub fn leave(&mut self, turn: Turn, now: i64) -> usize {
        self.places.remove(&(turn.rank, turn.order));
        // The upper end is for a clock that was set back.
        self.places.retain(|_, (_, until)| (now..now + 60 * MINUTE_MS).contains(until));
        let round = |to| self.setbacks.get(&to).map_or(0, |setback| setback.refusals / REFUSALS);
        let own = (round(turn.recipient), turn.order);
        let rank = self.places.range((turn.rank, i64::MIN)..=(turn.rank, i64::MAX));
        rank.filter(|((_, order), (to, _))| (round(*to), *order) < own).count()
    }

    pub fn note_turned_away(&mut self, turn: Turn) {
        self.setbacks.entry(turn.recipient).or_default().refusals += 1;
    }

    pub fn note_served(&mut self, turn: Turn) {
        self.setbacks.retain(|recipient, setback| {
            setback.passed += 1;
            *recipient != turn.recipient && setback.passed < MOST_PASSING
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recipient_that_was_refused_twice_lets_others_pass_for_a_while() {
        let turns = [(1, 7), (2, 7), (3, 8)].map(|(n, to)| Turn::new(Rank::Message, n).to(to));
        let places = |line: &mut Line| {
            turns.map(|turn| {
                turns.iter().for_each(|turn| line.join(*turn, 1));
                line.leave(turn, 0)
            })
        };
        let mut line = Line::default();
        line.note_turned_away(turns[0]);
        assert_eq!(places(&mut line), [0, 1, 2]);
        line.note_turned_away(turns[0]);
        assert_eq!(places(&mut line), [1, 2, 0]);
        (0..MOST_PASSING).for_each(|_| line.note_served(turns[2]));
        assert_eq!(places(&mut line), [0, 1, 2]);
    }
}
