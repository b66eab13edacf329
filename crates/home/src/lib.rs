//! Files, modes, locks, atomic writes, sealed SQLite and PostgreSQL.

mod cancellation;
pub mod clock;
pub mod config;
pub mod consoles;
mod documents;
pub mod files;
mod home;
pub mod hooks;
pub mod journal;
mod lock;
mod owner;
pub mod postgres;
pub mod settings;
pub mod sockets;
pub mod store;

pub use cancellation::Cancellation;
pub use home::{HOME_VAR, Home, IdentityDir, Notice, NoticeSender, Profile, ScopeDir};
pub use lock::FileLock;
pub use owner::Authority;

use sovr_core::{Error, Result};

/// Runs disk or key work off the async threads. It finishes even if the caller stops waiting.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let cancellation = Cancellation::current();
    tokio::task::spawn_blocking(|| cancellation.around(work)).await.map_err(Error::internal)?
}

/// Runs async work on this thread, which must have no runtime yet.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Error::internal)?;
    let outcome = runtime.block_on(work);
    // Dropping the runtime would wait for threads that are blocked on stdin, DNS or the keychain.
    runtime.shutdown_background();
    outcome
}
