//! Faults and clock changes for tests. A release build compiles all of this to nothing.

use std::path::Path;
use std::time::Duration;

use sovr_core::{Error, Moment, Result};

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
