//! A token bucket for each caller, in this process's memory.

use std::collections::HashMap;
use std::hash::Hash;
use std::num::NonZeroU32;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use sovr_core::lock;

const FIRST_SWEEP: usize = 1024;

#[derive(Clone, Copy)]
pub struct Rate {
    pub per_second: NonZeroU32,
    pub burst: NonZeroU32,
}

pub struct RateLimiter<Caller> {
    pub rate: Rate,
    buckets: Mutex<Buckets<Caller>>,
}

struct Buckets<Caller> {
    /// When each will be full again. A full one need not be kept.
    full_at: HashMap<Caller, Instant>,
    sweep_at: usize,
}

impl<Caller: Eq + Hash> RateLimiter<Caller> {
    pub fn new(rate: Rate) -> Self {
        Self { rate, buckets: Mutex::new(Buckets { full_at: HashMap::new(), sweep_at: 0 }) }
    }

    /// Takes a token from the caller's bucket, if it has one.
    #[must_use]
    pub fn allows(&self, caller: Caller, now: Instant) -> bool {
        let mut buckets = lock(&self.buckets);
        if buckets.full_at.len() > buckets.sweep_at {
            buckets.full_at.retain(|_, full_at| *full_at > now);
            buckets.sweep_at = FIRST_SWEEP.max(buckets.full_at.len() * 2);
        }
        let token = Duration::from_secs(1) / self.rate.per_second.get();
        let full_at = buckets.full_at.entry(caller).or_insert(now);
        let after = (*full_at).max(now) + token;
        let has_token = after - now <= token * self.rate.burst.get();
        if has_token {
            *full_at = after;
        }
        has_token
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_caller_has_a_burst_and_then_the_rate() {
        let rate = Rate { per_second: 2.try_into().unwrap(), burst: 3.try_into().unwrap() };
        let (limiter, start) = (RateLimiter::new(rate), Instant::now());
        let admitted = |caller: usize, ms| {
            (0..9).filter(|_| limiter.allows(caller, start + Duration::from_millis(ms))).count()
        };
        assert_eq!(admitted(0, 0), 3);
        assert_eq!(admitted(0, 499), 0);
        assert_eq!(admitted(1, 499), 3);
        assert_eq!(admitted(0, 1000), 2);
        assert_eq!(admitted(0, 60_000), 3);
        // Callers who have gone quiet are forgotten.
        (1..9 * FIRST_SWEEP)
            .for_each(|caller| assert_eq!(admitted(caller, caller as u64 * 60_000), 3));
        assert!(limiter.buckets.lock().unwrap().full_at.len() <= FIRST_SWEEP + 1);
    }
}
