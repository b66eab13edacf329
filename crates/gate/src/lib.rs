//! Freeze, policy, approval, ledger, audit and the send path.

mod rail;

pub use rail::{Draft, Outcome, Rail, Signed, SpendPermit, Transfer};
