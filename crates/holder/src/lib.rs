//! Keeps an identity unlocked outside every client.
//!
//! A *holder* is a background process with one identity's keys and the vault's. `sovr unlock` starts
//! one that lasts, and `sovr run` one that ends with the last run. `sovr mcp` forwards to it.

mod forward;
mod holder;
pub mod mcp;
mod protocol;
pub mod run;
mod settings;
mod start;
pub mod unlock;

pub use holder::console::{free_console_address, login_link};
pub use holder::{COMMAND, hold};
pub use protocol::{Held, Lifetime, held};
pub use start::withhold_passphrases;

/// What a holder must share with the program that starts it, or that it serves.
#[derive(Clone)]
pub struct Program {
    /// With the features that the build leaves out.
    pub version: String,
    /// `--database-url`, which holds no password.
    pub database_flag: Option<String>,
}
