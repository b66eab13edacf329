//! One relay's rate limit, as estimated from its refusals, since no relay publishes it.
//! Times are wall-clock milliseconds, since processes share them.

use serde::{Deserialize, Serialize};
use sovr_core::{DAY_MS, MINUTE_MS};

/// After refusals in a row. The first three outlast, in turn, a limit per second, the 15 s that
/// Damus's relay needs, and a limit per minute. That relay bans at the tenth refusal.
const PAUSES: [i64; 7] = [1100, 16_000, 45_000, 120_000, 300_000, 900_000, 1_800_000];
const FIRST_GAP: i64 = 200;
const SHORTEST_GAP: i64 = 10;
const LONGEST_GAP: i64 = 5 * MINUTE_MS;
/// A minute with a margin, over which the events that a relay took are spread.
const SPREAD: i64 = 66_000;
/// The strictest limit known of a public relay, in events a minute. Others may share our address,
/// so having been allowed fewer does not show a lower one.
const STRICTEST: i64 = 8;
/// Damus's bans last an hour.
const BAN: i64 = 61 * MINUTE_MS;
const LONGEST_BAN: i64 = 4 * BAN;
/// After so many accepted events, a shorter gap is tried.
const STREAK: u32 = 16;
/// In every so many events, each rank goes first once, so that none starves.
const ROUND: u32 = 12;

/// What goes first when a relay cannot take everything.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    Message,
    Receipt,
    /// What the relay probably has already: a resend, or our card.
    Repeat,
    Deletion,
}

/// The default is a relay with no known limit.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Rate {
    /// The least time between two events.
    pub gap: i64,
    pub paused_until: i64,
    pub redial_at: i64,
    /// Refusals since the last accepted event. Those within one pause count once.
    pub refusals: usize,
    bans: u32,
    hangups: usize,
    sent_at: i64,
    warned_at: i64,
    streak: u32,
    /// Where the next event stands in its round.
    place: u32,
}

impl Rate {
    /// Forgets what is a day old, and moves with a clock that was set back.
    pub fn at(mut self, now: i64) -> Self {
        let back = (self.sent_at.max(self.warned_at) - now).max(0);
        for time in
            [&mut self.paused_until, &mut self.redial_at, &mut self.sent_at, &mut self.warned_at]
        {
            *time -= back;
        }
        if now - self.paused_until > DAY_MS { Self::default() } else { self }
    }

    /// How long an event must wait. A lower rank needs a longer gap since the last event, which
    /// orders the ranks across processes without a shared queue.
    pub fn wait(&self, rank: Rank, now: i64) -> i64 {
        let first = match self.place {
            3 => Rank::Receipt,
            7 => Rank::Repeat,
            11 => Rank::Deletion,
            _ => Rank::Message,
        };
        let quarters = match rank {
            _ if rank == first => 4,
            Rank::Receipt if first == Rank::Message => 5,
            Rank::Message => 6,
            Rank::Receipt => 7,
            Rank::Repeat => 16,
            Rank::Deletion => 24,
        };
        self.until_silent_for(quarters, now)
    }

    /// The wait of the rank that goes first.
    pub fn shortest_wait(&self, now: i64) -> i64 {
        self.until_silent_for(4, now)
    }

    fn until_silent_for(&self, quarters: i64, now: i64) -> i64 {
        let silent_since = self.sent_at.max(self.paused_until - self.gap);
        (silent_since + self.gap * quarters / 4 - now).max(0)
    }

    pub fn is_banned(&self, now: i64) -> bool {
        self.bans > 0 && now < self.paused_until
    }

    pub fn note_sent(&mut self, now: i64) {
        if self.gap > 0 {
            self.sent_at = now;
            self.place = (self.place + 1) % ROUND;
        }
    }

    pub fn note_accepted(&mut self, now: i64) {
        if self.gap == 0 || now < self.paused_until {
            return;
        }
        (self.refusals, self.bans, self.streak) = (0, 0, (self.streak + 1) % STREAK);
        if self.streak == 0 {
            self.gap = self.gap * 3 / 4;
        }
        if self.gap < SHORTEST_GAP {
            *self = Self::default();
        }
    }

    /// An event came too soon. The relay has taken `accepted` in the last minute.
    pub fn note_refused(&mut self, accepted: usize, now: i64) {
        if now < self.paused_until {
            return;
        }
        self.gap = match self.refusals {
            0 => (self.gap * 3 / 2).clamp(FIRST_GAP, LONGEST_GAP),
            _ => self.gap.max(SPREAD / (accepted as i64).max(STRICTEST)),
        };
        self.pause(pause_after(self.refusals).max(2 * self.gap), now);
        (self.refusals, self.bans) = (self.refusals + 1, 0);
    }

    /// Something other than an event came too soon, which says little about events.
    pub fn note_warned(&mut self, now: i64) {
        self.gap = self.gap.max(FIRST_GAP);
        self.pause(pause_after(0), now);
    }

    pub fn note_banned(&mut self, now: i64) {
        if !self.is_banned(now) {
            self.gap = self.gap.max(SPREAD / STRICTEST);
            self.pause((BAN << self.bans.min(8)).min(LONGEST_BAN), now);
            (self.refusals, self.bans) = (self.refusals.max(1), self.bans + 1);
        }
    }

    /// A connection was refused or closed because of a limit. The relay may have `asked` for a pause.
    pub fn note_hung_up(&mut self, asked: i64, now: i64) {
        self.note_warned(now);
        if now >= self.redial_at {
            self.hangups = if now - self.redial_at > 10 * MINUTE_MS { 1 } else { self.hangups + 1 };
            self.pause(pause_after(self.hangups).max(asked.min(LONGEST_BAN)), now);
            self.redial_at = self.paused_until;
        }
    }

    fn pause(&mut self, length: i64, now: i64) {
        (self.warned_at, self.streak) = (now, 0);
        self.paused_until = self.paused_until.max(now + length);
    }
}

fn pause_after(earlier: usize) -> i64 {
    PAUSES[earlier.min(PAUSES.len() - 1)]
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const START: i64 = 1_800_000_000_000;

    #[test]
    fn any_limit_is_found_with_few_refusals_and_then_well_used() {
        for seed in 0..60 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (span, most) = match rng.bool() {
                true => (1000, rng.usize(1..20)),
                false => (MINUTE_MS, rng.usize(2..200)),
            };
            let (mut rate, mut now, mut taken) = (Rate::default(), START, VecDeque::new());
            let (mut accepted, mut refused, mut in_a_row) = (0, 0, 0);
            while accepted < 2000 {
                now += rate.wait(Rank::Message, now) + rng.i64(1..10);
                rate.note_sent(now);
                taken.retain(|at| now - at < MINUTE_MS);
                if taken.iter().filter(|at| now - **at < span).count() < most {
                    taken.push_back(now);
                    rate.note_accepted(now);
                    (accepted, in_a_row) = (accepted + 1, 0);
                } else {
                    rate.note_refused(taken.len(), now);
                    (refused, in_a_row) = (refused + 1, in_a_row + 1);
                }
                assert!(in_a_row < 5, "seed {seed}");
            }
            assert!(refused < accepted / 10, "seed {seed}: {refused}");
            let fastest = accepted * span / most as i64;
            assert!(now - START < 3 * fastest, "seed {seed}: {} of {fastest}", now - START);
        }
    }

    #[test]
    fn ranks_go_in_order_and_messages_leave_room_for_the_others() {
        let (mut rate, mut now) = (Rate::default(), START);
        let mut left =
            [(Rank::Deletion, 1), (Rank::Repeat, 1), (Rank::Receipt, 2), (Rank::Message, 10)];
        assert!(left.iter().all(|(rank, _)| rate.wait(*rank, now) == 0));
        rate.note_banned(now);
        let mut order = String::new();
        while let Some((rank, count)) =
            left.iter_mut().filter(|it| it.1 > 0).min_by_key(|it| rate.wait(it.0, now))
        {
            now += rate.wait(*rank, now);
            rate.note_sent(now);
            order.push(['m', 'r', 'p', 'd'][*rank as usize]);
            *count -= 1;
        }
        assert_eq!(order, "mmmrmmmpmmmdmr");
    }

    #[test]
    fn whatever_else_is_waiting_every_rank_has_a_turn_in_each_round() {
        let ranks = [Rank::Message, Rank::Receipt, Rank::Repeat, Rank::Deletion];
        for set in 1..16 {
            let waiting = ranks.into_iter().filter(|rank| (set >> *rank as u32) & 1 == 1);
            let (mut rate, mut now, mut sent) = (Rate::default(), START, Vec::new());
            rate.note_banned(now);
            for _ in 0..3 * ROUND {
                let rank = waiting.clone().min_by_key(|rank| rate.wait(*rank, now)).unwrap();
                now += rate.wait(rank, now);
                rate.note_sent(now);
                sent.push(rank);
            }
            let is_fair = |round: &[Rank]| waiting.clone().all(|rank| round.contains(&rank));
            assert!(sent.windows(ROUND as usize).all(is_fair), "{sent:?}");
        }
    }

    #[test]
    fn a_second_ban_is_longer_and_no_clock_change_makes_one_endless() {
        let mut rate = Rate::default();
        rate.note_banned(START);
        rate.note_banned(START + 1);
        assert_eq!(rate.wait(Rank::Message, START), BAN);
        rate.note_banned(START + BAN);
        assert_eq!(rate.wait(Rank::Message, START + BAN), 2 * BAN);

        let earlier = START - 400 * DAY_MS;
        assert_eq!(rate.at(earlier).wait(Rank::Message, earlier), 2 * BAN);
        assert_eq!(rate.at(START + 2 * DAY_MS), Rate::default());
    }

    #[test]
    fn a_limit_that_was_lifted_is_forgotten() {
        let mut rate = Rate::default();
        rate.note_banned(START);
        (0..400).for_each(|_| rate.note_accepted(START + BAN));
        assert_eq!(rate, Rate::default());
    }
}
