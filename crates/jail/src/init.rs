//! The jail's first process. It closes what bubblewrap leaves open, starts the client, and stands
//! between it and the supervisor. When it ends, the kernel kills every other process in the jail.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{self, Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};
use sovr_core::text::printable;
use sovr_core::{Error, Result};
use sovr_home::files;
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};

use crate::control::{self, Control, Exit, Order, Report};
use crate::{listeners, ports};

/// The hidden command of `sovr` that runs [`run`].
pub const COMMAND: &str = "jail-init";
const NOT_FOUND: u8 = 127;
const NOT_EXECUTABLE: u8 = 126;

/// The command's first argument, as JSON.
#[derive(Serialize, Deserialize)]
pub(crate) struct Setup {
    pub sockets: PathBuf,
    pub ports: Vec<u16>,
    /// Those on which the proxy answers.
    pub proxy_ports: Vec<u16>,
    pub is_supervised: bool,
}

/// Call it before any thread is started.
pub fn run(setup: &str, command: &[OsString]) -> Result<Exit> {
    let setup: Setup = serde_json::from_str(setup).map_err(Error::internal)?;
    let (program, args) = command.split_first().ok_or_else(|| Error::internal("no command"))?;
    crate::withhold_inherited_descriptors();
    #[cfg(target_os = "linux")]
    crate::filter::apply().map_err(|cause| {
        let hint = "`sovr run` needs a kernel with seccomp filters.";
        Error::unavailable(format!("Cannot filter the jail's system calls: {cause}."), hint)
    })?;
    let mut client = Command::new(program);
    client.args(args);
    sovr_home::block_on(start(setup, client))
}

async fn start(setup: Setup, mut client: Command) -> Result<Exit> {
    let mut control = None;
    if setup.is_supervised {
        let socket = setup.sockets.join(control::SOCKET);
        let stream = UnixStream::connect(&socket).await.map_err(files::failed("dial", &socket))?;
        control = Some(Control::new(stream));
        client.process_group(0);
    }
    for port in setup.ports {
        for listener in ports::listen(port).await? {
            tokio::spawn(ports::lead_out(listener, ports::socket(&setup.sockets, port)));
        }
    }
    let _while_proxied = match &setup.proxy_ports[..] {
        [] => None,
        ports => Some(listeners::hand_over(ports, &setup.sockets).await?),
    };

    let mut children = signal(SignalKind::child()).map_err(Error::internal)?;
    let terminal = if setup.is_supervised { take_terminal() } else { None };
    let client = match client.spawn() {
        Ok(child) => Pid::from_child(&child),
        Err(cause) => {
            let exit = not_started(client.get_program(), &cause);
            report(&mut control, &Report::Ended(exit)).await;
            return Ok(exit);
        }
    };
    if let Some(terminal) = terminal {
        let _ = rustix::termios::tcsetpgrp(terminal, client);
        // It may have touched the terminal already, which stops a process in the background.
        let _ = process::kill_process_group(client, Signal::CONT);
    }
    loop {
        let order = async {
            match &mut control {
                Some(control) => control.receive().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            order = order => match order {
                Some(Order::Signal(number)) => pass_on(number, client),
                Some(Order::Connect(port)) => {
                    tokio::spawn(ports::call_back(ports::socket(&setup.sockets, port), port));
                }
                None => {
                    let _ = process::kill_process_group(client, Signal::KILL);
                    return Ok(Exit::Signal(Signal::KILL.as_raw()));
                }
            },
            _ = children.recv() => {
                let Some(news) = reap(client) else { continue };
                report(&mut control, &news).await;
                if let Report::Ended(exit) = news {
                    // macOS has no PID namespace that would end the rest.
                    let _ = process::kill_process_group(client, Signal::KILL);
                    return Ok(exit);
                }
            }
        }
    }
}

/// Makes the supervisor's new terminal the controlling one of a session that holds only the jail.
/// Not so if the input is a pipe: no keys are relayed then, and reading `/dev/tty` would never end.
fn take_terminal() -> Option<io::Stdin> {
    // Bubblewrap has made the session already.
    let _ = process::setsid();
    process::ioctl_tiocsctty(io::stdin()).ok().map(|()| io::stdin())
}

/// Orphans become this process's children too.
fn reap(client: Pid) -> Option<Report> {
    let mut news = None;
    while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
        if pid == client {
            let code = status.exit_status().map(|code| Exit::Code(code as u8));
            let exit = code.or(status.terminating_signal().map(Exit::Signal));
            news = Some(exit.map_or(Report::Stopped, Report::Ended));
        }
    }
    news
}

/// What a terminal sends goes to the whole job.
fn pass_on(number: i32, client: Pid) {
    let _ = match Signal::from_named_raw(number) {
        Some(
            signal @ (Signal::INT
            | Signal::QUIT
            | Signal::HUP
            | Signal::TSTP
            | Signal::CONT
            | Signal::WINCH),
        ) => process::kill_process_group(client, signal),
        Some(signal) => process::kill_process(client, signal),
        None => Ok(()),
    };
}

async fn report(control: &mut Option<Control>, news: &Report) {
    if let Some(control) = control {
        // A supervisor that has gone is noticed at the next order.
        let _ = control.send(news).await;
    }
}

fn not_started(program: &OsStr, cause: &io::Error) -> Exit {
    let _ = writeln!(
        io::stderr(),
        "error: Cannot start {} in the jail: {cause}.\n\
         If it needs files from elsewhere, name their folder with --allow-read.",
        printable(&program.to_string_lossy(), 500)
    );
    Exit::Code(if cause.kind() == ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE })
}
