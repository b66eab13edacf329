//! Amounts, ids, time and error codes, with no I/O.

mod address;
mod amount;
mod asset;
mod error;
mod id;
pub mod net;
pub mod result_size;
mod scope;
pub mod text;
mod time;
pub mod url_prefix;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use address::Address;
pub use amount::{Amount, Unit};
pub use asset::{Asset, AssetSpec, Expiry, Marking, Network};
pub use error::{Code, Error, OutcomeUnknown, Result};
pub use id::Id;
pub use scope::{HOME_NAME, Scope};
pub use time::{DAY_MS, MINUTE_MS, Moment, format_time, parse_span, parse_time};

/// Locks a mutex even if a panic has poisoned it, for data that is valid between any two steps.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
