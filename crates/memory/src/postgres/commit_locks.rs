//! Keeping a freeze from returning while a write to PostgreSQL commits.

use std::time::Duration;

use sovr_core::{Error, Result};
use sovr_home::{FileLock, blocking};
use tokio::time::timeout;

use crate::write_guard::WriteGuard;

impl WriteGuard {
    /// Gives the file locks to hold until the commit is answered. `share` takes the database's own
    /// lock. Payments wait for the same file locks, so all of this may take no longer than `limit`.
    pub async fn lock_for_commit(
        &self,
        share: impl Future<Output = Result<()>>,
        limit: Duration,
    ) -> Result<Vec<FileLock>> {
        let in_files =
            Self(self.0.iter().filter(|dir| dir.database().is_none()).cloned().collect());
        let limit = if in_files.0.is_empty() { Duration::MAX } else { limit };
        let locked = async {
            let delaying = in_files.clone();
            let locks = blocking(move || delaying.delay_freezes()).await?;
            in_files.check_async().await?;
            share.await?;
            self.check_async().await.map(|()| locks)
        };
        timeout(limit, locked).await.unwrap_or_else(|_| {
            let message = "The database did not answer in time, and nothing was written.";
            Err(Error::unavailable(message, "Try again shortly."))
        })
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
        let dir = Home::at(folder.path()).dir();
        files::create_dir(dir.path()).unwrap();
        let guard = WriteGuard(vec![dir.clone()]);
        let stalled = guard.lock_for_commit(pending(), Duration::from_millis(50)).await;
        assert!(stalled.err().unwrap().message.contains("nothing was written"));

        files::touch(&dir.file("FREEZE.json")).unwrap();
        let frozen = guard.lock_for_commit(pending(), Duration::from_secs(60)).await;
        assert_eq!(frozen.err().unwrap().code, Code::Frozen);
    }
}
