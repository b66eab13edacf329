//! What only the owner may do: approving, caps, freezing and backups. Nothing that a model can call depends
//! on this crate.

pub mod agents;
pub mod api_keys;
pub mod approvals;
pub mod archive;
pub mod autonomy;
pub mod backup;
pub mod broker;
pub mod clients;
pub mod console;
pub mod contacts;
pub mod custody;
pub mod doctor;
pub mod freeze;
pub mod identity;
pub mod ledger;
pub mod logins;
#[cfg(feature = "memory")]
pub mod memory;
pub mod migrate;
pub mod notices;
pub mod one_passphrase;
pub mod owner_key;
pub mod payments;
pub mod secrets;
pub mod statement;
pub mod status;
pub mod unseal;
pub mod xmr;
mod yaml;
