//! Counts, in Prometheus's text format. None names a key or an address.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::Usage;

#[derive(Default)]
pub struct Metrics {
    pub accepted: Counter,
    pub duplicates: Counter,
    pub refusals: Counter,
    pub served: Counter,
    pub commits: Counter,
    pub failed_commits: Counter,
    pub slow_readers: Counter,
    pub turned_away: Counter,
}

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }
}

impl Metrics {
    pub fn render(&self, connections: usize, usage: Usage) -> String {
        let gauges = [
            ("connections", "Open WebSocket connections", connections as u64),
            ("stored_events", "Events in the store", usage.events),
            ("stored_bytes", "Bytes counted against the quota", usage.bytes),
        ];
        let counters = [
            ("events_accepted_total", "Events stored or applied", &self.accepted),
            ("events_duplicate_total", "Events that were stored already", &self.duplicates),
            ("events_served_total", "Events sent to subscribers", &self.served),
            ("refusals_total", "Messages refused", &self.refusals),
            ("commits_total", "Synced commits", &self.commits),
            ("commit_failures_total", "Commits that failed", &self.failed_commits),
            ("slow_readers_total", "Connections dropped for not reading", &self.slow_readers),
            ("turned_away_total", "Connections refused at a limit", &self.turned_away),
        ];
        let counters = counters.map(|(name, help, n)| (name, help, n.0.load(Ordering::Relaxed)));
        let describe = |kind: &str, (name, help, value): (&str, &str, u64)| {
            let name = format!("sovr_relay_{name}");
            format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}\n")
        };
        gauges.map(|gauge| describe("gauge", gauge)).concat()
            + &counters.map(|counter| describe("counter", counter)).concat()
    }
}
