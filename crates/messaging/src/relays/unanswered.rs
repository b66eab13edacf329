//! The events on one connection that the relay has not yet answered. Its answers teach the pace,
//! even those that nobody waits for any more.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::pace::{POLL, Pace, Turn, Unsent};
use super::reason::Reason;

pub(super) const ANSWER_LIMIT: Duration = Duration::from_secs(15);

pub(super) struct Unanswered {
    pub pace: Arc<Pace>,
    /// When each was sent, by id.
    events: Mutex<HashMap<String, Instant>>,
    answered: Notify,
    /// Those who wait for room queue here, in order.
    queue: tokio::sync::Mutex<()>,
}

impl Unanswered {
    pub fn new(pace: Arc<Pace>) -> Self {
        let (events, answered, queue) = Default::default();
        Self { pace, events, answered, queue }
    }

    /// Returns when this event may be sent.
    pub async fn admit(&self, id: String, turn: Turn) -> Result<(), Unsent> {
        loop {
            let first = self.queue.lock().await;
            while self.count() >= self.pace.window() {
                let _answered_or_not = timeout(POLL, self.answered.notified()).await;
            }
            let Some(wait) = self.pace.take(turn)? else {
                self.events().insert(id, Instant::now());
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
    pub fn note_refused(&self, key: &str, said: &str) {
        self.pace.note_refused(Reason::of(said), self.remove(key));
    }

    /// Words that name no event. If they speak of a limit, they refuse every unanswered one, and
    /// this gives their ids.
    pub fn note_remark(&self, said: &str) -> Option<Vec<String>> {
        let reason = Reason::of(said);
        matches!(reason, Reason::TooFast | Reason::Banned).then(|| {
            let refused: Vec<_> = self.events().drain().map(|(id, _)| id).collect();
            self.pace.note_refused(reason, !refused.is_empty());
            refused
        })
    }

    /// Says whether it was there.
    pub fn remove(&self, id: &str) -> bool {
        let was_there = self.events().remove(id).is_some();
        self.answered.notify_one();
        was_there
    }

    fn count(&self) -> usize {
        let (mut events, now) = (self.events(), Instant::now());
        events.retain(|_, sent| now - *sent < ANSWER_LIMIT);
        events.len()
    }

    fn events(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.events.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
