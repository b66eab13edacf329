//! Files, modes, locks, atomic writes, sealed SQLite and PostgreSQL.

pub mod clock;
mod documents;
pub mod files;
mod home;
pub mod hooks;
mod identity;
pub mod journal;
mod lock;
mod owner;
pub mod postgres;
pub mod settings;
pub mod store;

pub use home::{COMMONS, HOME_VAR, Home};
pub use identity::{IdentityDir, Profile};
pub use lock::FileLock;

use sovr_core::{Error, Result};

/// Runs disk or key work off the async threads. It finishes even if the caller stops waiting.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}
