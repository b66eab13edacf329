//! Keeps a model from searching for the owner's passphrase.

use sovr_core::{Code, Error, MINUTE_MS, Moment, Result};
use sovr_home::clock;

const FREE_GUESSES: u32 = 5;

#[derive(Default)]
pub(super) struct Guesses {
    count: u32,
    last: Option<Moment>,
}

impl Guesses {
    /// Counts an attempt as wrong. A correct one resets the count afterwards.
    pub(super) fn admit(&mut self) -> Result<()> {
        let now = clock::now();
        if self.count >= FREE_GUESSES
            && self.last.is_some_and(|at| !at.surely_passed(MINUTE_MS, now))
        {
            return Err(Error::new(
                Code::RateLimited,
                format!("After {FREE_GUESSES} wrong passphrases, one is tried a minute."),
                super::ASK_THE_OWNER,
            ));
        }
        *self = Self { count: self.count.saturating_add(1), last: Some(now) };
        Ok(())
    }
}
