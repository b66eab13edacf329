//! Paces the events for one relay: says when each may go, within the relay's known limits.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use sovr_core::{Error, MINUTE_MS, Result, format_time, lock};
use sovr_home::clock;

use super::address::RelayUrl;
use super::queue::{Queue, Turn};
use super::rate::Rate;
use super::rate_store::RateStore;
use super::reason::Reason;

/// How often a waiter looks again, since other processes change the rate too.
pub(super) const POLL: Duration = Duration::from_millis(200);
/// How long a place in the queue outlasts the time at which its holder was to come back.
const GRACE_MS: i64 = 1500;
/// Some relays ban at the tenth refusal. Two servers with this many events in flight stay below it.
const FIRST_WINDOW: usize = 3;
const LARGEST_WINDOW: usize = 512;

/// The kind of the error for an event that only has to wait: in how many milliseconds to ask again.
pub(super) struct RetryAfter(pub i64);

pub(super) struct Pace {
    pub url: RelayUrl,
    rates: RateStore,
    local: Mutex<Local>,
}

/// What only this process knows.
#[derive(Default)]
struct Local {
    queue: Queue,
    /// When the latest events were accepted.
    accepted: VecDeque<i64>,
    /// Used in place of the shared record once that cannot be written.
    unshared: Option<Rate>,
}

impl Pace {
    pub fn new(url: RelayUrl, rates: RateStore) -> Self {
        Self { url, rates, local: Mutex::default() }
    }

    /// Fails if the event would have to wait longer than its `patience_ms`.
    pub fn check(&self, turn: Turn) -> Result<()> {
        self.ask(turn, false).map(drop)
    }

    /// As [`Pace::check`]. It takes the turn if that has come, and otherwise says how long to sleep.
    pub fn take(&self, turn: Turn) -> Result<Option<Duration>> {
        let wait = self.ask(turn, true)?;
        Ok((wait > 0).then(|| Duration::from_millis(wait.unsigned_abs()).min(POLL)))
    }

    /// How many events may be unanswered. It grows with what the relay has just taken, so that a
    /// limit which is not yet known refuses only a few.
    pub fn window(&self) -> usize {
        if self.rate().0.refusals > 0 {
            return 1;
        }
        (self.accepted_lately() / 2).max(FIRST_WINDOW)
    }

    pub fn note_accepted(&self) {
        let mut local = lock(&self.local);
        if local.accepted.len() == 2 * LARGEST_WINDOW {
            local.accepted.pop_front();
        }
        local.accepted.push_back(clock::now().wall);
        self.update(&mut local, Rate::note_accepted);
    }

    pub fn note_refused(&self, reason: Reason, of_event: bool) {
        let accepted = self.accepted_lately();
        self.update(&mut lock(&self.local), |rate, now| match reason {
            Reason::TooFast if of_event => rate.note_refused(accepted, now),
            Reason::TooFast => rate.note_warned(now),
            Reason::Banned => rate.note_banned(now),
            _ => {}
        });
    }

    /// Whether the relay took an event for this recipient, or refused it as too fast.
    pub fn note_answer(&self, turn: Turn, was_taken: bool) {
        let queue = &mut lock(&self.local).queue;
        if was_taken { queue.note_served(turn) } else { queue.note_refused_for(turn) }
    }

    pub fn note_hung_up(&self, asked_ms: i64) {
        self.update(&mut lock(&self.local), |rate, now| rate.note_hung_up(asked_ms, now));
    }

    /// Fails while the relay wants no connection from us.
    pub fn check_dial(&self) -> Result<()> {
        let (rate, now) = self.rate();
        if now < rate.redial_at { Err(self.describe(&rate, now)) } else { Ok(()) }
    }

    pub fn is_banned(&self) -> bool {
        let (rate, now) = self.rate();
        rate.is_banned(now)
    }

    /// Why events wait here, if the relay has a limit.
    pub fn limit(&self) -> Option<String> {
        let (rate, now) = self.rate();
        (rate.gap > 0).then(|| self.describe(&rate, now).message)
    }

    fn ask(&self, turn: Turn, take: bool) -> Result<i64> {
        let Turn { rank, patience_ms, .. } = turn;
        let (mut local, now) = (lock(&self.local), clock::now().wall);
        let ahead = local.queue.leave(turn, now) as i64;
        let (wait, rate) = self.update(&mut local, |rate, now| {
            let wait = rate.wait(rank, now) + ahead * rate.gap;
            if take && wait == 0 {
                rate.note_sent(now);
            }
            (wait, *rate)
        });
        // Early, and never so late that a change of the limit or of the relays goes unnoticed.
        let latest = 30_000 + 1000 * ahead.min(1800);
        // Any event that goes meanwhile may give the next turn to this rank.
        let next_turn = rate.shortest_wait(now) + ahead * rate.gap + rate.gap / 2;
        let retry_ms = (wait > patience_ms).then(|| (wait / 2).min(latest).min(next_turn));
        if patience_ms > 0 && (wait > 0 || !take && rate.gap > 0) {
            local.queue.join(turn, now + retry_ms.unwrap_or(0) + GRACE_MS);
        }
        match retry_ms {
            Some(ms) => Err(self.describe(&rate, now).with_kind(RetryAfter(ms))),
            None => Ok(wait),
        }
    }

    fn describe(&self, rate: &Rate, now: i64) -> Error {
        let until = format_time(rate.paused_until);
        self.url.blame(if rate.is_banned(now) {
            format!("has banned this IP address, so nothing is sent there until {until}")
        } else if now < rate.redial_at {
            format!("turns connections away as too many, so it is not dialled until {until}")
        } else {
            let pause = (now < rate.paused_until).then(|| format!(", and none until {until}"));
            let count = (MINUTE_MS / rate.gap.max(1)).max(1);
            format!(
                "limits its rate, so it is sent about {count} events a minute{}",
                pause.unwrap_or_default()
            )
        })
    }

    fn accepted_lately(&self) -> usize {
        let (mut local, now) = (lock(&self.local), clock::now().wall);
        while local.accepted.front().is_some_and(|at| (now - at).abs() > MINUTE_MS) {
            local.accepted.pop_front();
        }
        local.accepted.len()
    }

    fn rate(&self) -> (Rate, i64) {
        self.update(&mut lock(&self.local), |rate, now| (*rate, now))
    }

    fn update<T>(&self, local: &mut Local, step: impl Fn(&mut Rate, i64) -> T) -> T {
        if local.unshared.is_none() {
            match self.rates.update(&self.url, &step) {
                Ok(outcome) => return outcome,
                Err(error) => tracing::warn!("Cannot record the limits of {}. {error}", self.url),
            }
        }
        let (rate, now) = (local.unshared.get_or_insert_default(), clock::now().wall);
        *rate = rate.at(now);
        step(rate, now)
    }
}

/// When to publish again, if the event failed only because it has to wait for its turn.
pub(crate) fn retry_ms(error: &Error) -> Option<i64> {
    error.kind().map(|RetryAfter(ms)| *ms)
}
