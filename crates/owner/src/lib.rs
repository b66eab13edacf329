//! The owner's door: approving, caps, freezing and backups. Nothing that a model can call depends
//! on this crate.

pub mod agents;
pub mod api_keys;
pub mod approvals;
pub mod autonomy;
pub mod broker;
pub mod contacts;
pub mod custody;
pub mod doctor;
pub mod freeze;
pub mod identity;
pub mod ledger;
pub mod memory;
pub mod migrate;
pub mod secrets;
pub mod status;
pub mod unlock;
pub mod xmr;
mod yaml;

use sovr_core::{Code, Error};

/// Whether a file is beyond reading. One from a newer release is not: it must be left alone.
fn is_damage(error: &Error) -> bool {
    error.code == Code::Corrupt && error.hint != Error::newer_format("", 0, 0).hint
}
