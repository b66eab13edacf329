//! Prometheus's text format.

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

#[derive(Default)]
pub struct Counter(AtomicU64);

/// The body of `/metrics`.
#[derive(Default)]
pub struct Page {
    text: String,
    metric: String,
}

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Page {
    /// Starts a metric, to which the next samples belong.
    pub fn metric(&mut self, name: &str, kind: &str, help: Option<&str>) -> &mut Self {
        self.text.extend(help.map(|help| format!("# HELP {name} {help}\n")));
        self.text += &format!("# TYPE {name} {kind}\n");
        self.metric = name.to_owned();
        self
    }

    /// `suffix` follows the metric's name, as `_sum` or `{status="200"}` does.
    pub fn sample(&mut self, suffix: &str, value: impl Display) -> &mut Self {
        self.text += &format!("{}{suffix} {value}\n", self.metric);
        self
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "text/plain; version=0.0.4")], self.text).into_response()
    }
}
