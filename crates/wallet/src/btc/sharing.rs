//! The gate asks about its open payments one after another, and one answer of the node's serves
//! them all. So a round costs about the same for 25 payments as for two.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bitcoin::Txid;
use sovr_core::Result;

/// The longest pause within a round.
const LIFETIME: Duration = Duration::from_secs(2);
/// Up to this many payments, each gets an answer of its own.
const UNSHARED: usize = 2;

pub struct Shared<T>(Mutex<Option<Round<T>>>);

struct Round<T> {
    answer: T,
    at: Instant,
    served: HashSet<Txid>,
}

impl<T: Copy> Shared<T> {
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
        *self.round() = Some(Round { answer, at: Instant::now(), served });
        Ok(answer)
    }

    pub fn clear(&self) {
        *self.round() = None;
    }

    fn round(&self) -> MutexGuard<'_, Option<Round<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
