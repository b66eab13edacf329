//! Pauses that double, with jitter, so that a relay's clients do not all return at once.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(200);

pub(super) struct BackOff {
    current: Duration,
    longest: Duration,
}

impl BackOff {
    pub fn up_to(longest: Duration) -> Self {
        Self { current: FIRST, longest }
    }

    pub fn next(&mut self) -> Duration {
        let pause = self.current.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.current = (self.current * 2).min(self.longest);
        pause
    }

    /// The pause after an attempt that lasted so long. One that held for a while starts afresh.
    pub fn after(&mut self, lasted: Duration) -> Duration {
        if lasted > self.longest {
            self.current = FIRST;
        }
        self.next()
    }
}
