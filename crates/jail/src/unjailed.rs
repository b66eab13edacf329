//! Runs a client with no jail, on this process's own terminal.

use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use sovr_core::text::printable;
use sovr_core::{Error, Result};
use tokio::sync::mpsc;

use crate::control::{Exit, Order};
use crate::supervise::watch_signals;

/// A terminal sends these to the client itself.
const FROM_TERMINAL: [Signal; 2] = [Signal::INT, Signal::QUIT];
const PASSED_ON: [Signal; 6] =
    [Signal::INT, Signal::QUIT, Signal::TERM, Signal::HUP, Signal::USR1, Signal::USR2];

pub async fn run_unjailed(command: Command) -> Result<Exit> {
    let (orders, mut signals) = mpsc::unbounded_channel();
    let _watching = watch_signals(PASSED_ON, &orders)?;
    let name = printable(&command.get_program().to_string_lossy(), 500);
    let mut client = tokio::process::Command::from(command).spawn().map_err(|cause| {
        Error::unavailable(
            format!("Cannot start {name}: {cause}."),
            "Check that it runs by itself.",
        )
    })?;
    let pid = client.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    loop {
        tokio::select! {
            status = client.wait() => {
                let status = status.map_err(Error::internal)?;
                return Ok(status.signal().map_or(Exit::Code(status.code().unwrap_or(1) as u8), Exit::Signal));
            }
            Some(Order::Signal(number)) = signals.recv() => {
                let is_new = |signal: &Signal| !(io::stdin().is_terminal() && FROM_TERMINAL.contains(signal));
                if let Some((pid, signal)) = pid.zip(Signal::from_named_raw(number).filter(is_new)) {
                    let _ = kill_process(pid, signal);
                }
            }
        }
    }
}
