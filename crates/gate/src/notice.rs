//! Telling an owner who is elsewhere that something needs them. A notice holds no authority, and
//! nothing waits for one.

use std::convert::Infallible;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use sovr_core::{Error, Result};
use sovr_node::{Endpoint, NodeUrl, StatusCode};

use crate::Commit;

/// Where `sovr console` listens unless it is told otherwise.
pub const CONSOLE_ADDRESS: &str = "127.0.0.1:8484";
/// Long enough to wait out ntfy's rate limit, which allows a request every five seconds.
const PATIENCE: Duration = Duration::from_secs(10);
/// Between tries. Together they stay well within the 15 minutes of a request.
const PAUSES_S: [u64; 5] = [1, 5, 20, 60, 180];

/// Dropping a sender tells its thread that the process ends.
static UNDER_WAY: Mutex<Vec<(JoinHandle<()>, Sender<Infallible>)>> = Mutex::new(Vec::new());

struct Notice {
    url: NodeUrl,
    title: &'static str,
    link: String,
    text: String,
}

impl Commit<'_> {
    /// Posts to `approval.notify_url`, in ntfy's form. `what` continues a sentence about the identity.
    pub(crate) fn notify(&self, title: &'static str, what: &str) {
        let Ok(policy) = self.policy() else { return };
        let Some(Ok(url)) = policy.notify_url.as_deref().map(NodeUrl::parse) else { return };
        let link = match policy.console_url.as_deref().map(NodeUrl::parse) {
            Some(Ok(console)) => console.as_link(),
            _ => format!("http://{CONSOLE_ADDRESS}/"),
        };
        let text = format!("{} {what}.\n{link}", self.dir().label());
        let (notice, (running, ending)) = (Notice { url, title, link, text }, mpsc::channel());
        // On a thread, since the owner's commands have no runtime.
        let posting = std::thread::Builder::new().spawn(move || notice.deliver(&ending));
        let mut under_way = UNDER_WAY.lock().unwrap_or_else(PoisonError::into_inner);
        under_way.retain(|(thread, _)| !thread.is_finished());
        under_way.extend(posting.map(|thread| (thread, running)));
    }
}

/// For a process that is about to end. It waits for the tries that have begun, and starts no more.
pub fn finish_notices() {
    let under_way = std::mem::take(&mut *UNDER_WAY.lock().unwrap_or_else(PoisonError::into_inner));
    let threads = Vec::from_iter(under_way.into_iter().map(|(thread, _)| thread));
    threads.into_iter().for_each(|thread| drop(thread.join()));
}

impl Notice {
    fn deliver(&self, ending: &Receiver<Infallible>) {
        let mut pauses = PAUSES_S.map(Duration::from_secs).into_iter();
        loop {
            let (cause, may_pass) = match self.post() {
                Ok(status) if status.is_success() => return,
                Ok(status) => (
                    format!("{} answered {status}.{}", self.url, advice(status)),
                    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS,
                ),
                Err(error) => (error.message, true),
            };
            let pause = pauses.next().filter(|_| may_pass);
            if pause.is_none_or(|it| ending.recv_timeout(it) != Err(RecvTimeoutError::Timeout)) {
                return tracing::warn!("A notice to approval.notify_url failed. {cause}");
            }
        }
    }

    fn post(&self) -> Result<StatusCode> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let (runtime, endpoint) =
            (runtime.map_err(Error::internal)?, Endpoint::new(self.url.clone()));
        let outcome = runtime.block_on(async {
            let headers =
                [("Title", self.title), ("Click", self.link.as_str()), ("Priority", "high")];
            let posted =
                tokio::time::timeout(PATIENCE, endpoint.post_text(&headers, &self.text)).await;
            Ok(posted.map_err(|_| self.url.blame("did not answer in time"))??.status)
        });
        // A lookup of the host's name may still be blocking.
        runtime.shutdown_background();
        outcome
    }
}

fn advice(status: StatusCode) -> &'static str {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            " Put a login in the URL, as in https://USER:PASSWORD@HOST/TOPIC or https://:TOKEN@HOST/TOPIC."
        }
        StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND => {
            " For ntfy, the URL is https://HOST/TOPIC, with no slash at its end."
        }
        _ => "",
    }
}
