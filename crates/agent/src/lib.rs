//! An unlocked identity, and the use cases that span capabilities.

pub mod access;
mod agent;
pub mod broker;
mod budget;
mod contacts;
pub mod identity;
mod inbox;
mod invoices;
pub mod memory;
mod messages;
mod names;
mod payments;
pub mod secrets;
mod session;
mod status;
pub mod unlock_socket;
mod vault;
mod wallets;

pub use agent::{Agent, CreateIdentity};
pub use budget::{ChainBudget, PolicyStatus};
pub use contacts::AddContact;
pub use inbox::{InboxWatch, Selection};
pub use invoices::{InvoicePayment, InvoiceQuery, InvoiceRequest};
pub use memory::Library;
pub use messages::{MessageRequest, vet};
pub use names::Resolved;
pub use payments::PaymentRequest;
pub use session::{PublicProfile, Session};
pub use sovr_gate::Sent;
pub use sovr_gate::approval::{Answer, Answered, Form, Gated, Pending};
pub use sovr_gate::ledger::Receipt;
pub use sovr_keys::{Custody, Passphrase};
pub use sovr_secrets::{Remote, RemoteSettings};
pub use status::Status;
pub use vault::Keeper;
pub use wallets::{ChainBalance, ChainHistory, ReceiveAddress};
