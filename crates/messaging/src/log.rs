//! A bounded log for what strangers can provoke.

use std::time::{Duration, Instant};

/// Writes at most one warning a second, whatever a flood provokes.
#[derive(Default)]
pub(crate) struct ThrottledLog {
    last: Option<Instant>,
    unreported: usize,
}

impl ThrottledLog {
    pub fn add(&mut self, warning: std::fmt::Arguments) {
        if self.last.is_some_and(|last| last.elapsed() < Duration::from_secs(1)) {
            self.unreported += 1;
            return tracing::debug!("{warning}");
        }
        self.last = Some(Instant::now());
        match std::mem::take(&mut self.unreported) {
            0 => tracing::warn!("{warning}"),
            more => tracing::warn!("{warning} ({more} earlier warnings were left out.)"),
        }
    }
}
