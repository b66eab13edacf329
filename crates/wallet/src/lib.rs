//! Chains: building, signing and following transactions.

mod btc;
pub mod invoices;
mod scrt;
mod settings;
mod usdc;
mod wallet;
pub mod x402;
mod xmr;

pub use btc::sandbox;
pub use scrt::{Name, ScrtWallet};
pub use settings::WalletSettings;
pub use usdc::{Authorization, PayerReceipt, UsdcWallet};
pub use wallet::{Balance, Direction, Locked, Probe, TxRecord, Wallet, Wallets};
pub use xmr::XmrSetup;
