//! The MCP calls that are under way. A client cancels one by closing its connection, or by a
//! notification on another.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rmcp::model::RequestId;

use super::Caller;

/// There are no sessions, so a call is known by its caller's key and its own id.
type Name = (Option<String>, RequestId);

#[derive(Default)]
pub(super) struct Calls(Mutex<HashMap<Name, Vec<Arc<AtomicBool>>>>);

/// Dropping it before its answer has begun cancels the call.
pub(super) struct Call<'a> {
    calls: &'a Calls,
    name: Name,
    pub cancelled: Arc<AtomicBool>,
    pub is_answered: bool,
}

impl Calls {
    pub fn begin(&self, caller: &Caller, id: RequestId) -> Call<'_> {
        let (name, cancelled) = ((caller.key_id().map(str::to_owned), id), Arc::default());
        self.all().entry(name.clone()).or_default().push(Arc::clone(&cancelled));
        Call { calls: self, name, cancelled, is_answered: false }
    }

    pub fn cancel(&self, caller: &Caller, id: RequestId) {
        let name = (caller.key_id().map(str::to_owned), id);
        for cancelled in self.all().get(&name).into_iter().flatten() {
            cancelled.store(true, Ordering::SeqCst);
        }
    }

    fn all(&self) -> MutexGuard<'_, HashMap<Name, Vec<Arc<AtomicBool>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.cancelled.fetch_or(!self.is_answered, Ordering::SeqCst);
        let mut all = self.calls.all();
        let Some(namesakes) = all.get_mut(&self.name) else { return };
        namesakes.retain(|other| !Arc::ptr_eq(other, &self.cancelled));
        if namesakes.is_empty() {
            all.remove(&self.name);
        }
    }
}
