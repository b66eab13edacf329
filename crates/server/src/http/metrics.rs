//! Counts for Prometheus. Anyone may read them, so they name no key, identity or collection.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use axum::http::StatusCode;

const BUCKET_SECONDS: [f64; 6] = [0.001, 0.005, 0.025, 0.1, 1.0, 10.0];
const DURATION: &str = "sovr_http_request_seconds";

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
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *counts.by_status.entry(status.as_u16()).or_default() += 1;
        counts.seconds += took.as_secs_f64();
        for (count, limit) in counts.within.iter_mut().zip(BUCKET_SECONDS) {
            *count += u64::from(took.as_secs_f64() <= limit);
        }
    }

    pub(super) fn render(&self, connections: usize) -> String {
        let counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut text = format!(
            "# TYPE sovr_http_connections gauge\nsovr_http_connections {connections}\n\
             # TYPE sovr_http_responses_total counter\n"
        );
        for (status, count) in &counts.by_status {
            text += &format!("sovr_http_responses_total{{status=\"{status}\"}} {count}\n");
        }
        text += &format!("# TYPE {DURATION} histogram\n");
        for (count, limit) in counts.within.iter().zip(BUCKET_SECONDS) {
            text += &format!("{DURATION}_bucket{{le=\"{limit}\"}} {count}\n");
        }
        let (all, seconds) = (counts.by_status.values().sum::<u64>(), counts.seconds);
        text + &format!(
            "{DURATION}_bucket{{le=\"+Inf\"}} {all}\n{DURATION}_sum {seconds}\n{DURATION}_count {all}\n"
        )
    }
}
