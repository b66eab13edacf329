//! In each round, the gate asks about its open payments one after another. Caching the node's answer
//! for the round makes 25 payments cost about as many requests as two.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bitcoin::Txid;
use sovr_core::Result;

/// The longest pause within a round.
const LIFETIME: Duration = Duration::from_secs(2);
/// The first payments of a round each get a fresh answer.
const UNSHARED: usize = 2;

pub struct RoundCache<T>(Mutex<Option<Cached<T>>>);

struct Cached<T> {
    answer: T,
    at: Instant,
    served: HashSet<Txid>,
}

impl<T: Copy> RoundCache<T> {
    /// A payment that asks a second time starts the next round.
    pub async fn get(&self, payment: Txid, ask: impl Future<Output = Result<T>>) -> Result<T> {
        let mut served = HashSet::new();
        if let Some(round) = self.round().as_mut()
            && round.at.elapsed() < LIFETIME
            && round.served.insert(payment)
        {
            if round.served.len() > UNSHARED {
                return Ok(round.answer);
            }
            served.clone_from(&round.served);
        }
        served.insert(payment);
        let answer = ask.await.inspect_err(|_| self.clear())?;
        *self.round() = Some(Cached { answer, at: Instant::now(), served });
        Ok(answer)
    }

    pub fn clear(&self) {
        *self.round() = None;
    }

    fn round(&self) -> MutexGuard<'_, Option<Cached<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Default for RoundCache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
