//! What stops a write at its commit: a freeze, or its call's cancellation.

use std::time::Duration;

use sovr_core::{Error, Result};
use sovr_gate::Freeze;
use sovr_home::store::StoreResult;
use sovr_home::{Cancellation, FileLock, IdentityDir, blocking};
use tokio::time::timeout;

use crate::Memory;
use crate::store::{Desk, Store};

/// The folders whose freeze counts, in the order in which the gate locks them: the caller's
/// identity, and then the one that the collections belong to.
#[derive(Clone)]
pub(crate) struct WriteGuard(Vec<IdentityDir>);

impl Memory {
    pub(crate) fn guard(&self) -> WriteGuard {
        let own = &self.0.dir;
        let callers = self.1.identity.iter().map(|address| own.home().identity(address));
        WriteGuard(callers.chain([own.clone()]).collect())
    }
}

impl WriteGuard {
    /// It blocks.
    pub fn check(&self) -> Result<()> {
        self.0.iter().try_for_each(Freeze::ensure_none)?;
        Cancellation::ensure_wanted()
    }

    pub async fn check_async(&self) -> Result<()> {
        let guard = self.clone();
        blocking(move || guard.check()).await
    }

    /// For a commit in PostgreSQL: gives the locks to hold until it is answered. `share` takes the
    /// database's own. Payments wait for the same locks, so the queue for them and the waits for the
    /// database have `limit` in all.
    pub async fn admit(
        &self,
        share: impl Future<Output = Result<()>>,
        limit: Duration,
    ) -> Result<Vec<FileLock>> {
        let in_files =
            Self(self.0.iter().filter(|dir| dir.database().is_none()).cloned().collect());
        let limit = if in_files.0.is_empty() { Duration::MAX } else { limit };
        let admitted = async {
            let delaying = in_files.clone();
            let locks = blocking(move || delaying.delay_freezes()).await?;
            in_files.check_async().await?;
            share.await?;
            self.check_async().await.map(|()| locks)
        };
        timeout(limit, admitted).await.unwrap_or_else(|_| {
            let message = "The database did not answer in time, and nothing was written.";
            Err(Error::unavailable(message, "Try again shortly."))
        })
    }

    /// Hold these from the last check to the commit, so that nothing is written once a freeze has
    /// returned. It blocks.
    fn delay_freezes(&self) -> Result<Vec<FileLock>> {
        self.0.iter().filter_map(|dir| Freeze::delay(dir).transpose()).collect()
    }

    /// One commit in SQLite. It blocks.
    pub fn write<T>(&self, store: &Store, work: impl FnOnce(&Desk) -> StoreResult<T>) -> Result<T> {
        let written = store.write(|desk| {
            self.check()?;
            let value = work(desk)?;
            let locks = self.delay_freezes()?;
            self.check()?;
            Ok((value, locks))
        });
        written.map(|(value, _locks)| value)
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use sovr_core::Code;
    use sovr_home::{Home, files};

    use super::*;

    #[tokio::test]
    async fn a_stalled_database_keeps_neither_the_lock_nor_a_frozen_writer() {
        let folder = tempfile::tempdir().unwrap();
        let dir = Home::at(folder.path()).commons();
        files::create_dir(dir.path()).unwrap();
        let guard = WriteGuard(vec![dir.clone()]);
        let stalled = guard.admit(pending(), Duration::from_millis(50)).await;
        assert!(stalled.err().unwrap().message.contains("nothing was written"));

        files::touch(&dir.file("FREEZE.json")).unwrap();
        let frozen = guard.admit(pending(), Duration::from_secs(60)).await;
        assert_eq!(frozen.err().unwrap().code, Code::Frozen);
    }
}
