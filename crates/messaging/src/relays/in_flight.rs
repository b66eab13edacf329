//! The events on one connection that the relay has not yet answered. Every answer updates the
//! pace, even one that nobody waits for any more.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sovr_core::{Result, lock};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::pace::{POLL, Pace};
use super::queue::Turn;
use super::reason::Reason;

pub(super) const ANSWER_LIMIT: Duration = Duration::from_secs(15);

pub(super) struct InFlight {
    pub pace: Arc<Pace>,
    /// When each was sent, by id.
    events: Mutex<HashMap<String, Instant>>,
    answered: Notify,
    /// Those who wait for room queue here, in order.
    queue: tokio::sync::Mutex<()>,
}

impl InFlight {
    pub fn new(pace: Arc<Pace>) -> Self {
        let (events, answered, queue) = Default::default();
        Self { pace, events, answered, queue }
    }

    /// Returns when this event may be sent.
    pub async fn admit(&self, id: String, turn: Turn) -> Result<()> {
        loop {
            let first = self.queue.lock().await;
            while self.count() >= self.pace.window() {
                let _answered_or_not = timeout(POLL, self.answered.notified()).await;
            }
            let Some(wait) = self.pace.take(turn)? else {
                lock(&self.events).insert(id, Instant::now());
                return Ok(());
            };
            drop(first);
            sleep(wait).await;
        }
    }

    pub fn note_accepted(&self, id: &str) {
        if self.remove(id) {
            self.pace.note_accepted();
        }
    }

    /// `key` may also be that of a login or a subscription.
    pub fn note_refused(&self, key: &str, reason: Reason) {
        self.pace.note_refused(reason, self.remove(key));
    }

    /// For a notice, which names no event. One about a limit refuses every unanswered event, and
    /// this gives their ids.
    pub fn note_notice(&self, reason: Reason) -> Option<Vec<String>> {
        matches!(reason, Reason::TooFast | Reason::Banned).then(|| {
            let refused: Vec<_> = lock(&self.events).drain().map(|(id, _)| id).collect();
            self.pace.note_refused(reason, !refused.is_empty());
            refused
        })
    }

    /// Says whether it was there.
    pub fn remove(&self, id: &str) -> bool {
        let was_there = lock(&self.events).remove(id).is_some();
        self.answered.notify_one();
        was_there
    }

    fn count(&self) -> usize {
        let (mut events, now) = (lock(&self.events), Instant::now());
        events.retain(|_, sent| now - *sent < ANSWER_LIMIT);
        events.len()
    }
}
