//! The product's promises, tested through its real programs. One binary, because linking is slow.

#![cfg(test)]

mod buying;
mod chains;
mod holder;
mod identity;
mod invoices;
#[cfg(target_os = "linux")]
mod jail;
mod memory;
mod messaging;
mod owner;
mod payments;
mod proxy;
mod released;
mod secrets;
mod serving;
mod simulation;
mod support;
