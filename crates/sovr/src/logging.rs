//! Logs go to stderr, because stdout carries the protocol or the result.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const LEVEL_VAR: &str = "SOVR_LOG";
const DEFAULT_LEVEL: LevelFilter = LevelFilter::WARN;

pub fn start() {
    let setting = std::env::var(LEVEL_VAR).ok().filter(|text| !text.trim().is_empty());
    let level = setting.map_or(Ok(DEFAULT_LEVEL), |text| text.trim().parse());
    let filter = targets(*level.as_ref().unwrap_or(&DEFAULT_LEVEL));
    // Reporting a failed write to stderr, on stderr, would panic.
    let layer =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    tracing_subscriber::registry().with(layer).with(filter).init();
    if level.is_err() {
        tracing::warn!("{LEVEL_VAR} is not one of off, error, warn, info, debug, trace");
    }
}

/// At TRACE, rmcp logs whole requests, and a request can hold a passphrase.
fn targets(level: LevelFilter) -> Targets {
    Targets::new().with_default(level).with_target("rmcp", level.min(LevelFilter::DEBUG))
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn rmcp_never_traces() {
        let filter = targets(LevelFilter::TRACE);
        assert!(filter.would_enable("sovr_gate", &Level::TRACE));
        assert!(!filter.would_enable("rmcp::service", &Level::TRACE));
        assert!(!targets(LevelFilter::WARN).would_enable("rmcp::service", &Level::INFO));
    }
}
