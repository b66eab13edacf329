//! Counts for Prometheus. None names a key or an address.

use sovr_net::listener::Connections;
use sovr_net::metrics::{Counter, Page};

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
}

impl Metrics {
    pub fn page(&self, sockets: u32, connections: &Connections, usage: Usage) -> Page {
        let gauges = [
            ("connections", "Open WebSocket connections", sockets.into()),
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
            ("turned_away_total", "Connections refused at a limit", &connections.turned_away),
        ];
        let mut page = Page::default();
        for (name, help, value) in gauges {
            page.metric(&format!("sovr_relay_{name}"), "gauge", Some(help)).sample("", value);
        }
        for (name, help, count) in counters {
            page.metric(&format!("sovr_relay_{name}"), "counter", Some(help))
                .sample("", count.get());
        }
        page
    }
}
