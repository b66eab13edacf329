//! What stops a write at its commit: a freeze, or its call's cancellation.

use sovr_core::Result;
use sovr_gate::Freeze;
use sovr_home::store::StoreResult;
use sovr_home::{Cancellation, FileLock, ScopeDir, blocking};

use crate::store::{Store, StoreTx};

/// The folders whose freeze counts, in the order in which the gate locks them: the caller's
/// identity, and then the one that the collections belong to.
#[derive(Clone)]
pub(crate) struct WriteGuard(pub Vec<ScopeDir>);

impl WriteGuard {
    /// Fails if a folder is frozen or the call is cancelled. It blocks.
    pub fn check(&self) -> Result<()> {
        self.0.iter().try_for_each(Freeze::ensure_none)?;
        Cancellation::ensure_wanted()
    }

    pub async fn check_async(&self) -> Result<()> {
        let guard = self.clone();
        blocking(move || guard.check()).await
    }

    /// Hold these from the last check to the commit, so that nothing is written once a freeze has
    /// returned. It blocks.
    pub fn delay_freezes(&self) -> Result<Vec<FileLock>> {
        self.0.iter().filter_map(|dir| Freeze::delay(dir).transpose()).collect()
    }

    /// One commit in SQLite. It blocks.
    pub fn write<T>(
        &self,
        store: &Store,
        work: impl FnOnce(&StoreTx) -> StoreResult<T>,
    ) -> Result<T> {
        let written = store.write(|tx| {
            self.check()?;
            let value = work(tx)?;
            let locks = self.delay_freezes()?;
            self.check()?;
            Ok((value, locks))
        });
        written.map(|(value, _locks)| value)
    }
}
