//! The MCP calls that are under way. A client cancels one by closing its connection, or by a
//! notification on another.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use rmcp::model::RequestId;
use sovr_core::lock;

use super::Caller;

/// There are no sessions, so a call is known by its caller's key and its own id.
type Name = (Option<String>, RequestId);

#[derive(Default)]
pub(super) struct Calls(Mutex<Vec<(Name, Weak<AtomicBool>)>>);

/// Dropping it before its answer has begun cancels the call.
pub(super) struct Call {
    pub cancelled: Arc<AtomicBool>,
    pub is_answered: bool,
}

impl Calls {
    pub fn begin(&self, caller: &Caller, id: RequestId) -> Call {
        let (cancelled, mut all) = (Arc::default(), lock(&self.0));
        all.retain(|(_, earlier)| earlier.strong_count() > 0);
        all.push(((caller.key_id().map(str::to_owned), id), Arc::downgrade(&cancelled)));
        Call { cancelled, is_answered: false }
    }

    pub fn cancel(&self, caller: &Caller, id: RequestId) {
        let (name, all) = ((caller.key_id().map(str::to_owned), id), lock(&self.0));
        let named = all.iter().filter(|call| call.0 == name).filter_map(|call| call.1.upgrade());
        named.for_each(|cancelled| cancelled.store(true, Ordering::SeqCst));
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.cancelled.fetch_or(!self.is_answered, Ordering::SeqCst);
    }
}
