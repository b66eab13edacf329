//! How many logins this process has rejected in the last minute, by agent and reason.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use sovr_core::{MINUTE_MS, Moment};
use sovr_home::clock;

#[derive(Clone, Default)]
pub(crate) struct Rejections(Arc<Mutex<HashMap<String, (Moment, u32)>>>);

impl Rejections {
    /// Counts one more, and gives the count.
    pub fn count(&self, key: String) -> u32 {
        let now = clock::now();
        let mut seen = sovr_core::lock(&self.0);
        seen.retain(|_, (since, _)| !since.possibly_passed(MINUTE_MS, now));
        let (_, count) = seen.entry(key).or_insert((now, 0));
        *count = count.saturating_add(1);
        *count
    }
}
