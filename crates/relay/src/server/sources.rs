//! Limits for each source address. Senders of wraps are anonymous, so nothing finer is possible.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::Refusal;

/// A source may send this long's worth of messages at once.
const BURST: Duration = Duration::from_secs(4);

pub struct Sources {
    rate: u32,
    most_connections: u32,
    known: Mutex<HashMap<Source, Account>>,
}

/// An IPv4 address, or an IPv6 /64, which is what one customer usually holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Source(IpAddr);

/// One of a source's connections, until dropped.
pub struct Visit<'a> {
    sources: &'a Sources,
    source: Source,
}

struct Account {
    connections: u32,
    /// When everything sent so far will have been paid for at the allowed rate.
    paid_at: Instant,
}

impl Source {
    /// A proxy appends its own peer to `X-Forwarded-For`. What comes before is the client's word.
    pub fn of(peer: IpAddr, forwarded_for: Option<&str>, proxies: &[IpAddr]) -> Self {
        let peer = peer.to_canonical();
        let forwarded = forwarded_for
            .filter(|_| proxies.contains(&peer))
            .and_then(|list| list.rsplit(',').next()?.trim().parse::<IpAddr>().ok());
        Self(sovr_core::net::customer(forwarded.unwrap_or(peer)))
    }
}

impl Sources {
    pub fn new(rate: u32, most_connections: u32) -> Self {
        Self { rate, most_connections, known: Mutex::default() }
    }

    pub fn enter(&self, source: Source, now: Instant) -> Result<Visit<'_>, Refusal> {
        let mut known = self.known();
        let account = known.entry(source).or_insert(Account { connections: 0, paid_at: now });
        if account.connections >= self.most_connections {
            let reason = format!("one address may hold {} connections", self.most_connections);
            return Err(Refusal::RateLimited(reason));
        }
        account.connections += 1;
        Ok(Visit { sources: self, source })
    }

    pub fn forget_idle(&self, now: Instant) {
        self.known().retain(|_, account| account.connections > 0 || account.paid_at > now);
    }

    fn known(&self) -> MutexGuard<'_, HashMap<Source, Account>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Visit<'_> {
    /// Counts one message against the source's rate.
    pub fn charge(&self, now: Instant) -> Result<(), Refusal> {
        let rate = self.sources.rate;
        let Some(price) = Duration::from_secs(1).checked_div(rate) else { return Ok(()) };
        if let Some(account) = self.sources.known().get_mut(&self.source) {
            let paid_at = account.paid_at.max(now) + price;
            if paid_at > now + BURST {
                let reason = format!("one address may send {rate} messages a second");
                return Err(Refusal::RateLimited(reason));
            }
            account.paid_at = paid_at;
        }
        Ok(())
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        if let Some(account) = self.sources.known().get_mut(&self.source) {
            account.connections -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(peer: &str, forwarded_for: Option<&str>) -> Source {
        Source::of(peer.parse().unwrap(), forwarded_for, &["127.0.0.1".parse().unwrap()])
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
            sources.forget_idle(now);
            let visit = sources.enter(client, now).unwrap();
            assert!(sources.enter(client, now).is_err());
            (0..100).filter(|_| visit.charge(now).is_ok()).count()
        };
        assert_eq!([start, start, start + Duration::from_secs(1)].map(allowed), [40, 0, 10]);
        sources.forget_idle(start + 2 * BURST);
        assert!(sources.known().is_empty());
    }
}
