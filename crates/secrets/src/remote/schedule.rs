//! When to exchange the key for a new session. It decides, and does no I/O.

use sovr_core::{DAY_MS, MINUTE_MS, Moment};

/// How long before its expiry a session is replaced.
const LEAD_MS: i64 = 2 * MINUTE_MS;
/// If our clock is ahead of the broker's, every session looks expired. This prevents a tight loop.
const SOONEST_MS: i64 = 30_000;
/// The retry budget: the wait after each failure in a row.
const RETRY_WAITS_MS: [i64; 5] = [30_000, 60_000, 120_000, 240_000, 300_000];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Schedule {
    /// Until the session's expiry, if there is a session.
    session: Option<Span>,
    /// Until the next attempt, unless the budget is spent.
    wait: Option<Span>,
    failures: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Span {
    from: Moment,
    ms: i64,
}

impl Schedule {
    /// The first attempt is due at once.
    pub(super) fn new(now: Moment) -> Self {
        Self { session: None, wait: Some(Span { from: now, ms: 0 }), failures: 0 }
    }

    pub(super) fn has_session(&self, now: Moment) -> bool {
        self.session.is_some_and(|span| !span.is_over(now))
    }

    pub(super) fn is_due(&self, now: Moment) -> bool {
        self.wait.is_some_and(|span| span.is_over(now))
    }

    /// From here on only a call starts an exchange.
    pub(super) fn is_spent(&self) -> bool {
        self.wait.is_none()
    }

    pub(super) fn issued(&mut self, expires_at: i64, now: Moment) {
        let life = expires_at.saturating_sub(now.wall).clamp(SOONEST_MS + LEAD_MS, DAY_MS);
        let span = |ms| Some(Span { from: now, ms });
        *self = Self { session: span(life), wait: span(life - LEAD_MS), failures: 0 };
    }

    /// An attempt that a call made ahead of time costs nothing, so a busy model cannot spend the
    /// budget in a moment.
    pub(super) fn failed(&mut self, now: Moment) {
        if self.is_due(now) {
            self.wait = RETRY_WAITS_MS.get(self.failures).map(|&ms| Span { from: now, ms });
            self.failures += 1;
        }
    }

    /// The broker no longer takes the session.
    pub(super) fn rejected(&mut self, now: Moment) {
        self.session = None;
        if self.failures == 0 {
            *self = Self::new(now);
        }
    }
}

impl Span {
    fn is_over(self, now: Moment) -> bool {
        self.from.possibly_passed(self.ms, now)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn at(seconds: i64) -> Moment {
        Moment { wall: DAY_MS + seconds * 1000, mono: seconds * 1000, boot: 1 }
    }

    fn issued_until(seconds: i64) -> Schedule {
        let mut schedule = Schedule::new(at(0));
        schedule.issued(at(seconds).wall, at(0));
        schedule
    }

    #[test]
    fn a_session_is_refreshed_two_minutes_before_it_expires() {
        assert!(Schedule::new(at(0)).is_due(at(0)));
        let schedule = issued_until(900);
        assert!(!schedule.is_due(at(779)) && schedule.is_due(at(780)));
        assert!(schedule.has_session(at(899)) && !schedule.has_session(at(900)));
        let set_back = Moment { wall: 0, ..at(780) };
        assert!(schedule.is_due(set_back));
    }

    #[test]
    fn an_outage_gets_six_attempts_and_one_success_restores_the_budget() {
        let (mut schedule, mut attempts) = (issued_until(900), Vec::new());
        for second in 0..9000 {
            if schedule.is_due(at(second)) {
                attempts.push(second);
            }
            // A call fails every second as well, and changes nothing.
            schedule.failed(at(second));
            assert_eq!(schedule.is_spent(), second >= 1530);
        }
        assert_eq!(attempts, [780, 810, 870, 990, 1230, 1530]);
        schedule.issued(at(900).wall, at(0));
        assert_eq!(schedule, issued_until(900));
    }

    #[derive(Debug, Clone)]
    enum Outcome {
        Issued(i64),
        Failed,
        Rejected,
    }

    fn outcome() -> impl Strategy<Value = Outcome> {
        prop_oneof![
            1 => (-2 * DAY_MS..3 * DAY_MS).prop_map(Outcome::Issued),
            1 => any::<i64>().prop_map(Outcome::Issued),
            1 => Just(Outcome::Rejected),
            20 => Just(Outcome::Failed),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn no_history_spins_overspends_or_lets_a_session_lapse_untried(
            history in prop::collection::vec((0..400i64, outcome()), 0..80),
        ) {
            let (mut schedule, mut second, mut failures) = (Schedule::new(at(0)), 0, 0);
            for (pause, outcome) in history {
                second += pause;
                let now = at(second);
                match outcome {
                    Outcome::Issued(expires_at) => {
                        schedule.issued(expires_at, now);
                        failures = 0;
                        prop_assert!(schedule.has_session(now) && !schedule.is_due(at(second + 29)));
                    }
                    Outcome::Failed => {
                        failures += usize::from(schedule.is_due(now));
                        schedule.failed(now);
                        prop_assert!(!schedule.is_due(now));
                    }
                    Outcome::Rejected => {
                        schedule.rejected(now);
                        prop_assert!(!schedule.has_session(now));
                    }
                }
                prop_assert!(failures <= 6);
                prop_assert_eq!(schedule.is_spent(), failures == 6);
                prop_assert!(schedule.has_session(now) || schedule.is_due(now) || failures > 0);
            }
        }
    }
}
