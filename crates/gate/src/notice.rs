//! Telling an owner who is elsewhere that something needs them. A notice holds no authority, and
//! nothing waits for one.

use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use sovr_core::{Error, Result};
use sovr_node::{Endpoint, NodeUrl};

use crate::Commit;

/// Where `sovr console` listens unless it is told otherwise.
pub const CONSOLE_ADDRESS: &str = "127.0.0.1:8484";
const PATIENCE: Duration = Duration::from_secs(5);

static UNDER_WAY: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

impl Commit<'_> {
    /// Posts to `approval.notify_url`, in ntfy's form. `what` continues a sentence about the identity.
    pub(crate) fn notify(&self, title: &'static str, what: &str) {
        let Ok(policy) = self.policy() else { return };
        let Some(Ok(url)) = policy.notify_url.as_deref().map(NodeUrl::parse) else { return };
        let link =
            policy.console_url.clone().unwrap_or_else(|| format!("http://{CONSOLE_ADDRESS}/"));
        let text = format!("{} {what}.\n{link}", self.dir().label());
        // On a thread, since the owner's commands have no runtime.
        let posting = std::thread::Builder::new().spawn(move || {
            if let Err(error) = post(url, title, &link, &text) {
                tracing::warn!("A notice to approval.notify_url failed. {}", error.message);
            }
        });
        let mut under_way = UNDER_WAY.lock().unwrap_or_else(PoisonError::into_inner);
        under_way.retain(|thread| !thread.is_finished());
        under_way.extend(posting);
    }
}

/// For a process that is about to end. It takes a few seconds at most.
pub fn finish_notices() {
    let under_way = std::mem::take(&mut *UNDER_WAY.lock().unwrap_or_else(PoisonError::into_inner));
    under_way.into_iter().for_each(|thread| drop(thread.join()));
}

fn post(url: NodeUrl, title: &str, link: &str, text: &str) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let (runtime, endpoint) = (runtime.map_err(Error::internal)?, Endpoint::new(url));
    let outcome = runtime.block_on(async {
        let headers = [("Title", title), ("Click", link), ("Priority", "high")];
        let posted = tokio::time::timeout(PATIENCE, endpoint.post_text(&headers, text)).await;
        match posted.map_err(|_| endpoint.url().blame("did not answer in time"))??.status {
            status if status.is_success() => Ok(()),
            status => Err(endpoint.url().blame(format_args!("answered {status}"))),
        }
    });
    // A lookup of the host's name may still be blocking.
    runtime.shutdown_background();
    outcome
}
