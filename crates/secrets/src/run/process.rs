//! One child process: started with no shell and no input, watched, and killed with all that it started.

use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use sovr_core::{Error, Result};
use sovr_home::{Cancellation, clock};
use sovr_jail::Launch;
use sovr_keys::Zeroizing;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::lease::SecretLease;
use super::watchdog::Watchdog;

pub(super) const POLL: Duration = Duration::from_millis(200);
/// A process that left the group may hold the pipes open for ever.
const LAST_OUTPUT: Duration = Duration::from_millis(500);

pub(super) struct Finished {
    pub end: End,
    pub duration: Duration,
    pub stdout: Captured,
    pub stderr: Captured,
}

pub(super) enum End {
    Exited(i32),
    Signalled,
    TimedOut,
    /// By a freeze, the end of a grant, or the call's cancellation.
    Stopped(Error),
    NotStarted(io::Error),
}

/// The start of a stream, before scrubbing.
pub(super) struct Captured {
    pub bytes: Zeroizing<Vec<u8>>,
    pub overflowed: bool,
}

pub(super) async fn supervise(
    launch: Launch,
    seconds: u64,
    kept_bytes: usize,
    lease: &[Arc<SecretLease>],
) -> Result<Finished> {
    let (mut command, descriptors) = (Command::from(launch.command), launch.descriptors);
    let watchdog = Watchdog::killing_its_group()?;
    let group = watchdog.group()?;
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // A freeze or a revocation may have returned since the gate was passed.
    SecretLease::ensure_all_allowed(lease).await?;
    let (started, spawned) =
        (Instant::now(), command.process_group(group).kill_on_drop(true).spawn());
    drop((command, descriptors));
    let (mut stdout, mut stderr) = (Captured::new(kept_bytes), Captured::new(kept_bytes));
    let mut child = match spawned {
        Ok(child) => child,
        Err(cause) => {
            let (end, duration) = (End::NotStarted(cause), started.elapsed());
            return Ok(Finished { end, duration, stdout, stderr });
        }
    };

    let (pipes, ended) = ((child.stdout.take(), child.stderr.take()), Notify::new());
    let waiting = async {
        let end = tokio::select! {
            status = child.wait() => {
                status.ok().and_then(|status| status.code()).map_or(End::Signalled, End::Exited)
            }
            end = cause_to_stop(seconds, lease) => end,
        };
        if let Some(Err(cause)) =
            Pid::from_raw(group).map(|id| kill_process_group(id, Signal::KILL))
        {
            tracing::warn!(%cause, "cannot end a command's processes");
        }
        ended.notify_one();
        (end, started.elapsed())
    };
    let reading = async {
        tokio::select! {
            _ = async { tokio::join!(stdout.fill(pipes.0, kept_bytes), stderr.fill(pipes.1, kept_bytes)) } => {}
            () = async { ended.notified().await; sleep(LAST_OUTPUT).await } => {}
        }
    };
    let ((end, duration), ()) = tokio::join!(waiting, reading);
    Ok(Finished { end, duration, stdout, stderr })
}

async fn cause_to_stop(seconds: u64, lease: &[Arc<SecretLease>]) -> End {
    let (started, limit_ms) = (clock::now(), seconds.saturating_mul(1000).try_into());
    loop {
        sleep(POLL).await;
        if Cancellation::current().is_cancelled() {
            let hint = "It may have done part of its work. Check that before you run it again.";
            return End::Stopped(Error::unavailable("Its call was cancelled.", hint));
        }
        if let Err(error) = SecretLease::ensure_all_allowed(lease).await {
            return End::Stopped(error);
        }
        if started.possibly_passed(limit_ms.unwrap_or(i64::MAX), clock::now()) {
            return End::TimedOut;
        }
    }
}

impl Captured {
    /// It never grows, since that would leave a copy that nothing wipes.
    fn new(capacity: usize) -> Self {
        Self { bytes: Zeroizing::new(Vec::with_capacity(capacity)), overflowed: false }
    }

    /// Reads to the end, so that the writer never blocks.
    async fn fill(&mut self, pipe: Option<impl AsyncRead + Unpin>, limit: usize) {
        let (Some(mut pipe), mut chunk) = (pipe, Zeroizing::new(vec![0; 16 << 10])) else { return };
        while let Ok(count @ 1..) = pipe.read(&mut chunk).await {
            let kept = count.min(limit - self.bytes.len());
            self.bytes.extend_from_slice(&chunk[..kept]);
            self.overflowed |= kept < count;
        }
    }

    pub fn lines(&self) -> usize {
        self.bytes.split_inclusive(|&byte| byte == b'\n').count()
    }
}
