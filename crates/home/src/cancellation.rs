//! Whether the client still wants the call that this task works for. Every commit that permits
//! something checks this, so a call that is cancelled before its commit has no effect.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sovr_core::{Error, Result};

const POLL: Duration = Duration::from_millis(50);

tokio::task_local! {
    static CURRENT: Cancellation;
}

/// The default is never cancelled, as for the owner's commands and for background work.
#[derive(Clone, Default)]
pub struct Cancellation(Option<Arc<dyn Fn() -> bool + Send + Sync>>);

struct SetOnDrop(Arc<AtomicBool>);

impl Cancellation {
    /// Runs one call. Work that outlives it, or its dropped future, counts as cancelled too.
    pub async fn watch<T>(
        is_cancelled: impl Fn() -> bool + Send + Sync + 'static,
        call: impl Future<Output = T>,
    ) -> T {
        let ended = SetOnDrop(Arc::default());
        let has_ended = ended.0.clone();
        let check = move || is_cancelled() || has_ended.load(Ordering::SeqCst);
        CURRENT.scope(Self(Some(Arc::new(check))), call).await
    }

    /// Runs part of the present call in a task of its own, which the caller cannot drop halfway.
    pub fn spawn<T: Send + 'static>(
        work: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        tokio::spawn(CURRENT.scope(Self::current(), work))
    }

    pub(crate) fn around<T>(self, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self, work)
    }

    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.as_ref().is_some_and(|is_cancelled| is_cancelled())
    }

    /// Fails if the present call is cancelled.
    pub fn ensure_wanted() -> Result<()> {
        if Self::current().is_cancelled() { Err(cancelled()) } else { Ok(()) }
    }

    /// Drops `work`, which must have no effect, soon after the present call is cancelled.
    pub async fn unless_cancelled<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
        let (call, mut work) = (Self::current(), std::pin::pin!(work));
        while !call.is_cancelled() {
            if let Ok(outcome) = tokio::time::timeout(POLL, &mut work).await {
                return outcome;
            }
        }
        Err(cancelled())
    }
}

fn cancelled() -> Error {
    Error::unavailable(
        "The call was cancelled before it took effect.",
        "Make it again if it is still wanted.",
    )
}

impl Drop for SetOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}
