//! Keeps the process alive while an answer that has been paid for is on its way.

use tokio::sync::{RwLock, RwLockReadGuard};

/// One for the process, since a delivery outlives its session when the identity is locked.
static DELIVERIES: RwLock<()> = RwLock::const_new(());

/// Held for as long as one delivery runs.
pub(crate) struct DeliveryGuard {
    _held: RwLockReadGuard<'static, ()>,
}

impl DeliveryGuard {
    pub async fn begin() -> Self {
        Self { _held: DELIVERIES.read().await }
    }

    /// Waits for every delivery. Each has a time limit of its own.
    pub async fn finish_all() {
        if DELIVERIES.try_write().is_ok() {
            return;
        }
        tracing::warn!("Waiting for a purchase to arrive. Ctrl-C gives it up, paid or not.");
        tokio::select! {
            _ = DELIVERIES.write() => {}
            Ok(()) = tokio::signal::ctrl_c() => {}
        }
    }
}
