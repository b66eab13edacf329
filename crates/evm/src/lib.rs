//! What EVM chains share: EIP-1559 transactions, and JSON-RPC.

mod blocks;
mod eth;
mod rpc;
mod signature;
mod transaction;

pub use blocks::{Block, Listed};
pub use eth::{Fees, Log, Receipt, Tag};
pub use rpc::{Failure, Refusal, Rpc, if_kept};
pub use signature::{Signature, address_of};
pub use sovr_node::NodeUrl;
pub use transaction::{Signed, Transaction};
