//! Delivers the gate's notices to an owner who is elsewhere. A channel is a module with a function
//! that makes one attempt, and a few lines in [`send`].

pub mod desktop;
mod ntfy;

use std::convert::Infallible;
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use sovr_core::{Code, Result, lock};
use sovr_gate::Gate;
use sovr_home::{Notice, ScopeDir, block_on};
use sovr_net::NodeUrl;

/// Between attempts. Together they stay well within the 15 minutes of a request.
const PAUSES_S: [u64; 5] = [1, 5, 20, 60, 180];

/// Dropping a sender tells its thread that the process ends.
static UNDER_WAY: Mutex<Vec<(JoinHandle<()>, Sender<Infallible>)>> = Mutex::new(Vec::new());

/// Starts a delivery on the desktop, and on each channel that the scope's policy names.
pub fn send(dir: &ScopeDir, notice: Notice) -> bool {
    // Under an owner key no form tells the owner.
    if matches!(dir.home().owner(), Ok(Some(_))) {
        desktop::turn_on();
    }
    let is_on_screen = desktop::show(notice.clone());
    let policy = Gate::new(dir.clone()).policy().ok();
    let Some(url) = policy.and_then(|it| NodeUrl::parse(it.notify_url.as_ref()?).ok()) else {
        return is_on_screen;
    };
    deliver("approval.notify_url", async move || ntfy::post(&url, &notice).await);
    true
}

/// For a process that is about to end. It waits for the attempts that have begun, and starts no more.
pub fn finish() {
    let threads = Vec::from_iter(lock(&UNDER_WAY).drain(..).map(|(thread, _)| thread));
    threads.into_iter().for_each(|thread| drop(thread.join()));
}

/// Repeats an attempt that fails as `Unavailable`. It has a thread and a runtime of its own, since
/// many of the owner's commands have no runtime.
fn deliver(setting: &'static str, attempt: impl AsyncFn() -> Result<()> + Send + 'static) {
    let (running, ending) = mpsc::channel();
    let thread = std::thread::Builder::new().spawn(move || {
        let mut pauses = PAUSES_S.map(Duration::from_secs).into_iter();
        while let Err(error) = block_on(attempt()) {
            let pause = pauses.next().filter(|_| error.code == Code::Unavailable);
            if pause.is_none_or(|it| ending.recv_timeout(it) != Err(RecvTimeoutError::Timeout)) {
                return tracing::warn!("A notice to {setting} failed. {}", error.message);
            }
        }
    });
    let mut under_way = lock(&UNDER_WAY);
    under_way.retain(|(thread, _)| !thread.is_finished());
    under_way.extend(thread.map(|thread| (thread, running)));
}
