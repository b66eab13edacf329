//! Amounts, ids, time and error codes, with no I/O.

mod address;
mod amount;
mod chain;
mod error;
mod id;
pub mod net;
pub mod result_size;
pub mod text;
mod time;

pub use address::Address;
pub use amount::{Amount, Unit};
pub use chain::{Chain, Network};
pub use error::{Code, Error, Result};
pub use id::Id;
pub use time::{DAY_MS, MINUTE_MS, Moment, format_time, parse_span, parse_time};
