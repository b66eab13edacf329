//! Cleaning up after a server that is killed outright, and so runs no code of its own.

use std::ffi::OsStr;
use std::process::Stdio;

use sovr_core::{Error, Result};
use tokio::process::{Child, Command};

/// A shell that leads a new process group and waits on a pipe from us. It acts when this is
/// dropped, or when this process dies, since either closes the pipe.
pub(super) struct Watchdog(Child);

impl Watchdog {
    /// Kills every process that joined [`Self::group`].
    pub fn killing_its_group() -> Result<Self> {
        Self::start("read -r _; kill -s KILL 0", OsStr::new(""))
    }

    pub fn removing(folder: &std::path::Path) -> Result<Self> {
        Self::start(r#"read -r _; rm -rf -- "$1""#, folder.as_os_str())
    }

    /// The number cannot pass to another group while this lives, since its leader is not reaped.
    pub fn group(&self) -> Result<i32> {
        self.0.id().and_then(|id| id.try_into().ok()).ok_or_else(|| Error::internal("no group"))
    }

    fn start(script: &'static str, argument: &OsStr) -> Result<Self> {
        let mut shell = Command::new("/bin/sh");
        // A service manager's signal reaches it together with the server.
        shell.args(["-c", &format!("trap '' HUP INT TERM; {script}"), "sovr"]).arg(argument);
        shell.env_clear().env("PATH", "/usr/bin:/bin").process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        shell.spawn().map(Self).map_err(|cause| {
            Error::unavailable(
                format!("Cannot start /bin/sh, which cleans up if sovr is killed: {cause}."),
                "Commands and mounts need it on the server's machine.",
            )
        })
    }
}
