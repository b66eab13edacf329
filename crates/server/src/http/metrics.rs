//! Counts for Prometheus. Anyone may read them, so they name no key, identity or collection.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use axum::http::StatusCode;
use sovr_core::lock;
use sovr_net::metrics::Page;

const BUCKET_SECONDS: [f64; 6] = [0.001, 0.005, 0.025, 0.1, 1.0, 10.0];

#[derive(Default)]
pub(super) struct Metrics(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    by_status: BTreeMap<u16, u64>,
    within: [u64; BUCKET_SECONDS.len()],
    seconds: f64,
}

impl Metrics {
    pub(super) fn record(&self, status: StatusCode, took: Duration) {
        let mut counts = lock(&self.0);
        *counts.by_status.entry(status.as_u16()).or_default() += 1;
        counts.seconds += took.as_secs_f64();
        for (count, limit) in counts.within.iter_mut().zip(BUCKET_SECONDS) {
            *count += u64::from(took.as_secs_f64() <= limit);
        }
    }

    pub(super) fn page(&self, connections: usize) -> Page {
        let counts = lock(&self.0);
        let mut page = Page::default();
        page.metric("sovr_http_connections", "gauge", None).sample("", connections);
        page.metric("sovr_http_responses_total", "counter", None);
        for (status, count) in &counts.by_status {
            page.sample(&format!("{{status=\"{status}\"}}"), count);
        }
        page.metric("sovr_http_request_seconds", "histogram", None);
        for (count, limit) in counts.within.iter().zip(BUCKET_SECONDS) {
            page.sample(&format!("_bucket{{le=\"{limit}\"}}"), count);
        }
        let all: u64 = counts.by_status.values().sum();
        page.sample("_bucket{le=\"+Inf\"}", all)
            .sample("_sum", counts.seconds)
            .sample("_count", all);
        page
    }
}
