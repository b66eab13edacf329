//! A bounded log for what strangers can provoke.

use std::time::{Duration, Instant};

/// Writes at most one warning a second, whatever a flood provokes.
#[derive(Default)]
pub(crate) struct Complaints {
    last: Option<Instant>,
    unreported: usize,
}

impl Complaints {
    pub fn add(&mut self, complaint: std::fmt::Arguments) {
        if self.last.is_some_and(|last| last.elapsed() < Duration::from_secs(1)) {
            self.unreported += 1;
            return tracing::debug!("{complaint}");
        }
        self.last = Some(Instant::now());
        match std::mem::take(&mut self.unreported) {
            0 => tracing::warn!("{complaint}"),
            more => tracing::warn!("{complaint} ({more} earlier warnings were left out.)"),
        }
    }
}
