//! Chains: building, signing and following transactions.

mod btc;
mod http;
pub mod invoices;
mod settings;
mod wallet;

pub use btc::sandbox;
pub use settings::WalletSettings;
pub use wallet::{Balance, Direction, Probe, TxRecord, Wallet, Wallets};
