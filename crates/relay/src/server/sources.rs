//! Limits for each source address. Senders of wraps are anonymous, so nothing finer is possible.

use std::collections::HashMap;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Mutex;
use std::time::Instant;

use sovr_core::lock;
use sovr_net::{Rate, RateLimiter};

use crate::Refusal;

/// A source may send this many seconds' worth of messages at once.
const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(4).unwrap();

pub struct Sources {
    limiter: Option<RateLimiter<IpAddr>>,
    most_connections: u32,
    open: Mutex<HashMap<IpAddr, u32>>,
}

/// One of a source's connections, until dropped.
pub struct SourceSlot<'a> {
    sources: &'a Sources,
    source: IpAddr,
}

/// Gives an IPv4 address, or an IPv6 /64, which is what one customer usually holds. A proxy appends
/// its own peer to `X-Forwarded-For`; earlier entries may be false.
pub fn source_of(peer: IpAddr, forwarded_for: Option<&str>, proxies: &[IpAddr]) -> IpAddr {
    let forwarded = forwarded_for
        .filter(|_| proxies.contains(&peer.to_canonical()))
        .and_then(|list| list.rsplit(',').next()?.trim().parse().ok());
    sovr_core::net::customer(forwarded.unwrap_or(peer))
}

impl Sources {
    /// A `rate` of zero is no limit.
    pub fn new(rate: u32, most_connections: u32) -> Self {
        let limiter = NonZeroU32::new(rate).map(|per_second| {
            RateLimiter::new(Rate { per_second, burst: per_second.saturating_mul(BURST_SECONDS) })
        });
        Self { limiter, most_connections, open: Mutex::default() }
    }

    pub fn connect(&self, source: IpAddr) -> Result<SourceSlot<'_>, Refusal> {
        let mut open = lock(&self.open);
        if *open.get(&source).unwrap_or(&0) >= self.most_connections {
            let reason = format!("one address may hold {} connections", self.most_connections);
            return Err(Refusal::RateLimited(reason));
        }
        *open.entry(source).or_default() += 1;
        Ok(SourceSlot { sources: self, source })
    }

    /// Of all sources together.
    pub fn connections(&self) -> u32 {
        lock(&self.open).values().sum()
    }
}

impl SourceSlot<'_> {
    /// Counts one message against the source's rate.
    pub fn charge(&self, now: Instant) -> Result<(), Refusal> {
        match &self.sources.limiter {
            Some(limiter) if !limiter.allows(self.source, now) => {
                let rate = limiter.rate.per_second;
                Err(Refusal::RateLimited(format!("one address may send {rate} messages a second")))
            }
            _ => Ok(()),
        }
    }
}

impl Drop for SourceSlot<'_> {
    fn drop(&mut self) {
        let mut open = lock(&self.sources.open);
        if let Some(count @ 2..) = open.remove(&self.source) {
            open.insert(self.source, count - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn source(peer: &str, forwarded_for: Option<&str>) -> IpAddr {
        source_of(peer.parse().unwrap(), forwarded_for, &["127.0.0.1".parse().unwrap()])
    }

    #[test]
    fn only_a_trusted_proxy_names_the_source() {
        let client = source("192.0.2.7", None);
        assert_eq!(source("::ffff:127.0.0.1", Some("198.51.100.1, 192.0.2.7")), client);
        assert_eq!(source("192.0.2.7", Some("198.51.100.1")), client);
        assert_eq!(source("2001:db8::1", None), source("2001:db8::2:3", None));
        assert_ne!(source("2001:db8::1", None), source("2001:db8:0:1::1", None));
    }

    #[test]
    fn reconnecting_does_not_refill_the_rate_but_time_does() {
        let (sources, client, start) = (Sources::new(10, 1), source("::1", None), Instant::now());
        let allowed = |now| {
            let slot = sources.connect(client).unwrap();
            assert!(sources.connect(client).is_err());
            (0..100).filter(|_| slot.charge(now).is_ok()).count()
        };
        assert_eq!([start, start, start + Duration::from_secs(1)].map(allowed), [40, 0, 10]);
        assert!(lock(&sources.open).is_empty());
    }
}
