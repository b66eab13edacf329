//! Files, modes, locks, atomic writes, sealed SQLite and PostgreSQL.

mod cancellation;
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

pub use cancellation::Cancellation;
pub use home::{COMMONS, HOME_VAR, Home};
pub use identity::{IdentityDir, Profile};
pub use lock::FileLock;

use sovr_core::{Error, Result};

/// Runs disk or key work off the async threads. It finishes even if the caller stops waiting.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let cancellation = Cancellation::current();
    tokio::task::spawn_blocking(|| cancellation.around(work)).await.map_err(Error::internal)?
}
