use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use sovr_core::Result;

use crate::files::{failed, open_private};

const RETRY: Duration = Duration::from_millis(5);

/// Excludes other threads and processes until it is dropped, or its holder dies.
#[must_use]
pub struct FileLock {
    _file: File,
}

impl FileLock {
    /// Blocks the thread. For locks that are held only across disk work.
    pub fn acquire(path: &Path) -> Result<Self> {
        let file = open_private(path)?;
        file.lock().map_err(failed("lock", path))?;
        Ok(Self { _file: file })
    }

    /// Whether some process holds it now.
    pub fn is_held(path: &Path) -> bool {
        File::open(path)
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Waits without blocking a thread. For locks that are held across network calls.
    pub async fn wait(path: &Path) -> Result<Self> {
        let file = open_private(path)?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Self { _file: file }),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(RETRY).await,
                Err(TryLockError::Error(cause)) => return Err(failed("lock", path)(cause)),
            }
        }
    }
}
