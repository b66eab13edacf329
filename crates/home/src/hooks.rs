//! Faults and clock changes for tests. A release build compiles all of this to nothing.

pub(crate) mod unsynced;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use sovr_core::{Error, Moment, Result};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

/// A named place where `SOVR_TEST_FAULT` can act: `crash:NAME` kills the process, `fail:NAME`
/// returns an error, and `pause:NAME:FILE` creates the file and waits for its removal.
pub fn point(name: &str) -> Result<()> {
    let Some(fault) = setting("SOVR_TEST_FAULT") else { return Ok(()) };
    match fault.splitn(3, ':').collect::<Vec<_>>()[..] {
        ["crash", at] if at == name => std::process::abort(),
        ["fail", at] if at == name => Err(Error::internal(format!("injected fault at {name}"))),
        ["pause", at, file] if at == name => {
            std::fs::write(file, name).map_err(Error::internal)?;
            while Path::new(file).exists() {
                std::thread::sleep(Duration::from_millis(5));
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Surrounds a write to disk. `SOVR_TEST_DISK=FAULT:N` makes a fault of a process's write number N:
///
/// | Fault | Written | Then |
/// |---|---|---|
/// | `kill-before`, `tear`, `kill-after` | nothing, `half`, all | the process dies |
/// | `fail`, `doubt` | `half`, all | an error |
/// | `full` | `half` | an error, and so for every later write |
pub(crate) fn write<T>(half: impl FnOnce(), whole: impl FnOnce() -> T) -> io::Result<T> {
    static WRITES: AtomicU32 = AtomicU32::new(0);
    let Some(given) = setting("SOVR_TEST_DISK") else { return Ok(whole()) };
    let (fault, target) = given.split_once(':').unwrap_or_default();
    let (number, target) = (WRITES.fetch_add(1, Ordering::SeqCst), target.parse().unwrap_or(0));
    if number < target || (number > target && fault != "full") {
        return Ok(whole());
    }
    match fault {
        "kill-before" => {}
        "kill-after" | "doubt" => drop(whole()),
        _ => half(),
    }
    match fault {
        "fail" | "doubt" | "full" => Err(ErrorKind::StorageFull.into()),
        _ => std::process::abort(),
    }
}

/// Waits between two rounds of background work. `SOVR_TEST_RECONCILE_MS` changes how long. With
/// `SOVR_TEST_ROUNDS=SOCKET` it connects there instead, and waits until the test hangs up.
pub async fn rest(usual: Duration) {
    if let Some(socket) = setting("SOVR_TEST_ROUNDS")
        && let Ok(mut test) = UnixStream::connect(socket).await
    {
        return drop(test.read_u8().await);
    }
    let changed = setting("SOVR_TEST_RECONCILE_MS").and_then(|ms| ms.parse().ok());
    tokio::time::sleep(changed.map_or(usual, Duration::from_millis)).await;
}

/// A number of addresses, divided by `SOVR_TEST_FEWER_ADDRESSES` so that a restore searches less.
pub fn addresses(count: u32) -> u32 {
    let divisor = setting("SOVR_TEST_FEWER_ADDRESSES").and_then(|text| text.parse().ok());
    divisor.and_then(|divisor| count.checked_div(divisor)).unwrap_or(count)
}

/// Applies the file named by `SOVR_TEST_CLOCK`: offsets for both clocks, and optionally a boot.
pub(crate) fn shifted(now: Moment) -> Moment {
    let Some(file) = setting("SOVR_TEST_CLOCK") else { return now };
    let text = std::fs::read_to_string(file).unwrap_or_default();
    let mut fields = text.split_whitespace();
    let mut offset = || fields.next().and_then(|field| field.parse::<i64>().ok()).unwrap_or(0);
    let (wall, mono) = (now.wall + offset(), now.mono + offset());
    Moment { wall, mono, boot: fields.next().and_then(|b| b.parse().ok()).unwrap_or(now.boot) }
}

/// A test's variable, which a release build never reads.
pub fn setting(name: &str) -> Option<String> {
    if cfg!(debug_assertions) { std::env::var(name).ok() } else { None }
}
