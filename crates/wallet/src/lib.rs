//! Chains: building, signing and following transactions.

mod btc;
pub mod invoices;
mod payees;
mod restored;
mod scrt;
mod settings;
mod uri;
mod usdc;
mod wallet;
pub mod x402;
mod xmr;

pub use btc::sandbox;
pub use payees::{policy_warnings, unmatchable_payees};
pub use restored::note_restore;
pub use scrt::{Name, ScrtWallet};
pub use settings::WalletSettings;
pub use usdc::{Authorization, PayerReceipt, UsdcWallet};
pub use wallet::{Balance, Direction, History, Locked, Probe, TxRecord, Wallet, Wallets};
pub use xmr::XmrSetup;
