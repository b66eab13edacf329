//! A token bucket for each key, and for each address that shows none.

use std::collections::HashMap;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use sovr_agent::memory::Fault;
use sovr_core::Result;

const FIRST_SWEEP: usize = 1024;

#[derive(Clone, Copy)]
pub struct Rate {
    pub per_second: NonZeroU32,
    pub burst: NonZeroU32,
}

pub(super) struct Limiter {
    rate: Rate,
    buckets: Mutex<Buckets>,
}

#[derive(Default)]
struct Buckets {
    /// When each will be full again. A full one need not be kept.
    full_at: HashMap<Who, Instant>,
    sweep_at: usize,
}

#[derive(PartialEq, Eq, Hash)]
enum Who {
    Key(String),
    Address(IpAddr),
}

impl Limiter {
    pub(super) fn new(rate: Rate) -> Self {
        Self { rate, buckets: Mutex::default() }
    }

    pub(super) fn admit(&self, key: Option<&str>, peer: IpAddr, now: Instant) -> Result<()> {
        let Rate { per_second, burst } = self.rate;
        let who =
            key.map_or(Who::Address(sovr_core::net::customer(peer)), |id| Who::Key(id.to_owned()));
        let mut buckets = self.buckets.lock().unwrap_or_else(PoisonError::into_inner);
        if buckets.full_at.len() > buckets.sweep_at {
            buckets.full_at.retain(|_, full_at| *full_at > now);
            buckets.sweep_at = FIRST_SWEEP.max(buckets.full_at.len() * 2);
        }
        let token = Duration::from_secs(1) / per_second.get();
        let full_at = buckets.full_at.entry(who).or_insert(now);
        let after = (*full_at).max(now) + token;
        if after - now > token * burst.get() {
            let detail = format!("The limit is {per_second} requests a second, {burst} at once.");
            return Err(Fault::RateLimited.error(detail, "Wait a second, then try again."));
        }
        *full_at = after;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_caller_has_a_burst_and_then_the_rate() {
        let rate = Rate { per_second: 2.try_into().unwrap(), burst: 3.try_into().unwrap() };
        let (limiter, start) = (Limiter::new(rate), Instant::now());
        let admitted = |key, peer: &str, ms| {
            let (peer, now) = (peer.parse().unwrap(), start + Duration::from_millis(ms));
            (0..9).filter(|_| limiter.admit(key, peer, now).is_ok()).count()
        };
        assert_eq!(admitted(None, "2001:db8::1", 0), 3);
        assert_eq!(admitted(None, "2001:db8::2", 499), 0);
        assert_eq!(admitted(Some("a"), "2001:db8::1", 499), 3);
        assert_eq!(admitted(None, "2001:db8::1", 1000), 2);
        assert_eq!(admitted(None, "2001:db8::1", 60_000), 3);
    }
}
