//! An unlocked identity, and the use cases that span capabilities.
//!
//! This is all that the server sees of the home. A public item may therefore *take* a `Home`, a
//! folder, keys or a [`VaultHandle`], which the server cannot get, but must never give one out.

mod agent;
mod agent_session;
mod agents;
pub mod api_key_store;
mod approval;
pub mod arguments;
pub mod broker;
mod budget;
mod buying;
mod contacts;
mod delivery_guard;
mod group_results;
pub mod identity;
mod inbox;
mod invoices;
#[cfg_attr(not(feature = "memory"), path = "memory/absent.rs")]
pub mod memory;
mod message_check;
mod messages;
mod names;
mod pages;
mod payments;
mod protection;
mod purchases;
pub mod secrets;
mod session;
mod status;
pub mod unlock_socket;
mod vault;
mod wallets;

pub use agent::{Agent, Unlocking};
pub use agents::Agents;
pub use approval::{ApprovalForms, owner_wait};
pub use budget::{ChainBudget, PolicyStatus};
pub use buying::{FetchOptions, Fetched, Image, Portion};
pub use contacts::AddContact;
pub use inbox::{InboxWatch, Selection};
pub use invoices::{InvoicePayment, InvoiceQuery, InvoiceRequest};
pub use memory::MemoryService;
pub use message_check::check_message;
pub use messages::MessageRequest;
pub use names::Resolved;
pub use payments::PaymentRequest;
pub use protection::{ClientUser, Protection};
pub use purchases::goods::{bought_files_folder, has_bought_files, remove_bought_files};
pub use session::{PublicProfile, Session};
pub use sovr_gate::approval::{Answer, Answered, Form, Gated, Pending};
pub use sovr_gate::ledger::Receipt;
pub use sovr_home::Cancellation;
pub use sovr_keys::{Custody, Passphrase};
pub use status::Status;
pub use vault::VaultHandle;
pub use wallets::{ChainBalance, ChainHistory, ReceiveAddress, is_in_use};
