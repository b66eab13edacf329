//! Chains: building, signing and following transactions.

mod btc;
mod evm_address;
mod failover;
pub mod invoices;
mod payee;
mod policy_payees;
mod protocol;
mod registry;
mod restored;
mod scrt;
mod section;
mod settings;
mod uri;
mod usdc;
mod wallet;
mod wallets;
pub mod x402;
mod xmr;

pub use btc::{BTC, sandbox};
pub use invoices::PayerReceipt;
pub use payee::{Filter, Gaps, Inbound, InvoiceId, Payee, Positions, Received};
pub use policy_payees::{policy_warnings, unmatchable_payees};
pub use protocol::{NetworkSettings, Protocol};
pub use registry::register;
pub use restored::note_restore;
pub use scrt::{Name, SCRT, ScrtWallet};
pub use section::{Section, Setting, Variables};
pub use settings::WalletSettings;
pub use usdc::{Authorization, USDC, UsdcWallet};
pub use wallet::{Balance, Direction, EvmToken, History, Locked, Probe, TxRecord, Wallet};
pub use wallets::{WalletKey, Wallets};
pub use xmr::{XMR, XmrSetup};

#[cfg(doctest)]
mod compile_fail;
