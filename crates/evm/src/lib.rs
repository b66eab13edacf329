//! What EVM chains share: EIP-1559 transactions, and JSON-RPC.

mod blocks;
mod eth;
mod rpc;
mod signature;
mod transaction;

pub use alloy_consensus::{SignableTransaction, TxEip1559};
pub use blocks::{Block, Listed};
pub use eth::{Log, Receipt, Tag};
pub use rpc::{Failure, Reason, Refusal, Rpc, if_kept};
pub use signature::{address_of, signer_of};
pub use sovr_net::NodeUrl;
pub use transaction::{Fees, Signed, fee_limit};
