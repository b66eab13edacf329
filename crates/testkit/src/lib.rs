//! Stand-in nodes for tests, and a harness that drives the real programs.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a panic is how a test fails")]

pub mod arkiv;
pub mod echo;
pub mod embeddings;
pub mod esplora;
pub mod evm;
mod home;
mod http;
pub mod lcd;
mod loopback;
mod mcp;
pub mod monero;
mod process;
pub mod relay_front;
pub mod toy;

pub use arkiv::MockArkiv;
pub use embeddings::MockEmbeddings;
pub use esplora::MockEsplora;
pub use evm::MockEvm;
pub use home::{PASSPHRASE, TestHome};
pub use http::{HttpClient, HttpReply, Served};
pub use lcd::MockLcd;
pub use mcp::{Client, Form, LEGACY, Launch, MODERN, Outcome, Route, Ticket};
pub use monero::MockWalletRpc;
pub use process::{Ran, signal};
pub use toy::MockToy;
