//! What EVM chains share: EIP-1559 transactions, and JSON-RPC.

mod eth;
mod rpc;
mod transaction;

pub use eth::{Fees, Log, Receipt, Tag};
pub use rpc::{Failure, Refusal, Rpc};
pub use sovr_node::NodeUrl;
pub use transaction::{Signed, Transaction, address_of};
