//! Runs the client in its jail, and stands in for it outside: its terminal, signals and network.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Signal, getpid, kill_current_process_group, kill_process};
use sovr_core::{Error, Result};
use sovr_home::sockets;
use sovr_net::listener::accept;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::control::{self, Control, Exit, Order, Report};
use crate::jail::{Folders, HAS_NAMESPACES, Launch, not_built, own_program};
use crate::terminal::Terminal;
use crate::{Access, Jail, PATH_VAR, SOCKETS_VAR, environment, ports, programs};

const PASSED_ON: [Signal; 7] = [
    Signal::INT,
    Signal::TERM,
    Signal::HUP,
    Signal::QUIT,
    Signal::USR1,
    Signal::USR2,
    Signal::WINCH,
];

const COVER_POLL: Duration = Duration::from_millis(50);
/// For a client to keep its conversation, and put the terminal back.
const TIME_TO_SAVE: Duration = Duration::from_secs(1);

pub struct Client {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub directory: PathBuf,
    /// The folder that it gets as its home.
    pub home: PathBuf,
    pub purchases: PathBuf,
    /// Placeholders and plain values.
    pub variables: BTreeMap<String, String>,
    /// Further settings for git, by its path inside.
    pub git_file: Option<String>,
}

/// Run it on the main thread: the jail dies with the thread that started it.
pub async fn supervise(jail: &Jail, access: &Access, client: &Client) -> Result<Exit> {
    let (orders, queued) = mpsc::unbounded_channel();
    let _ports = if HAS_NAMESPACES { open_ports(jail, &orders).await? } else { JoinSet::new() };
    let listener = sockets::listen(&jail.sockets.join(control::SOCKET))?;
    // With the keyboard relayed, Ctrl-Z reaches the client as a key.
    let stop = (!io::stdin().is_terminal()).then_some(Signal::TSTP);
    let _signals = watch_signals(PASSED_ON.into_iter().chain(stop), &orders)?;

    crate::withhold_inherited_descriptors();
    let Launch { mut command, descriptors } = launch(jail, access, client)?;
    let terminal = Terminal::attach(&mut command).map_err(Error::internal)?;
    let spawned = tokio::process::Command::from(command).kill_on_drop(true).spawn();
    drop(descriptors);
    let mut builder = spawned.map_err(|cause| not_built(&cause.to_string()))?;
    // The first process dials before it starts the client, so nothing else can be first.
    let control = tokio::select! {
        biased;
        (stream, _) = accept(|| listener.accept()) => Control::new(stream),
        _ = builder.wait() => return Err(not_built("the line above has the cause")),
    };
    drop(listener);
    let exit = tokio::select! {
        exit = attend(control, queued, terminal.as_ref()) => exit,
        () = end_once_uncovered(jail, &orders) => Exit::Signal(Signal::KILL.as_raw()),
    };
    // Only now has the kernel ended every process in the jail.
    builder.wait().await.map_err(Error::internal)?;
    let was_interrupted = terminal.as_ref().is_some_and(Terminal::saw_interrupt);
    drop(terminal);
    if was_interrupted && exit == Exit::Signal(Signal::INT.as_raw()) {
        // A script that started us would have had the signal too.
        let _ = kill_current_process_group(Signal::INT);
    }
    Ok(exit)
}

/// One that is ignored, as under `nohup`, stays so for the client.
pub(crate) fn watch_signals(
    all: impl IntoIterator<Item = Signal>,
    orders: &UnboundedSender<Order>,
) -> Result<JoinSet<()>> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
    let mut tasks = JoinSet::new();
    for kind in all.into_iter().map(Signal::as_raw).filter(|it| ignored >> (it - 1) & 1 == 0) {
        let mut arrivals = signal(SignalKind::from_raw(kind)).map_err(Error::internal)?;
        let orders = orders.clone();
        tasks.spawn(async move {
            while arrivals.recv().await.is_some() && orders.send(Order::Signal(kind)).is_ok() {}
        });
    }
    Ok(tasks)
}

/// The kernel drops a mount whose file is replaced, and the jail then sees the new one. Once this
/// returns, the first process loses its supervisor, and kills the rest.
async fn end_once_uncovered(jail: &Jail, orders: &UnboundedSender<Order>) {
    if !jail.covers_files() {
        return std::future::pending().await;
    }
    while jail.uncovered().is_none() {
        sleep(COVER_POLL).await;
    }
    let _ = orders.send(Order::Signal(Signal::TERM.as_raw()));
    sleep(TIME_TO_SAVE).await;
}

async fn open_ports(jail: &Jail, orders: &UnboundedSender<Order>) -> Result<JoinSet<()>> {
    let (mut tasks, socket_of) =
        (JoinSet::new(), |port| sockets::listen(&ports::socket(&jail.sockets, port)));
    for &port in &jail.ports {
        tasks.spawn(ports::allow(socket_of(port)?, port));
    }
    for &port in &jail.published {
        let listeners = ports::listen(port).await?;
        tasks.spawn(ports::publish(listeners, socket_of(port)?, port, orders.clone()));
    }
    Ok(tasks)
}

fn launch(jail: &Jail, access: &Access, client: &Client) -> Result<Launch> {
    let Client { directory, home, purchases, .. } = client;
    let (sockets, program) = (&jail.sockets, &own_program()?);
    let folders =
        Folders { sockets, program, directory, home: Some(home), purchases: Some(purchases) };
    let mut launch = jail.launch(&folders, true)?;
    let own_folder = Jail::program_inside()?.parent().map(Path::to_owned);
    let home_inside = if HAS_NAMESPACES { &jail.tree.user_home } else { home };
    let (for_installers, installed) = environment::for_installers(home_inside);
    let path = std::env::join_paths(
        own_folder.into_iter().chain(programs::search_path()).chain([installed]),
    );
    let command = &mut launch.command;
    command
        .envs(environment::variables_for_client(&client.program, &access.variables))
        .envs(&client.variables);
    command.envs(environment::for_git(client.git_file.as_deref())).envs(&jail.proxy_variables);
    let path = path.map_err(Error::internal)?;
    command.env("PATH", &path).env(PATH_VAR, &path).env("PWD", directory);
    command.env("HOME", home_inside).envs(for_installers);
    if !HAS_NAMESPACES {
        command.env("TMPDIR", home).env(SOCKETS_VAR, sockets);
    }
    // Signals from the owner's terminal come to us, and not to what holds the jail up.
    command.arg(&client.program).args(&client.args).process_group(0);
    Ok(launch)
}

async fn attend(
    mut control: Control,
    mut orders: UnboundedReceiver<Order>,
    terminal: Option<&Terminal>,
) -> Exit {
    loop {
        let order = tokio::select! {
            Some(order) = orders.recv() => order,
            report = control.receive() => match report {
                Some(Report::Ended(exit)) => return exit,
                Some(Report::Stopped) => {
                    // The owner's shell sees its job stop, and goes on from here at `fg`.
                    terminal.map_or_else(stop, |terminal| terminal.released_during(stop));
                    Order::Signal(Signal::CONT.as_raw())
                }
                None => return Exit::Code(1),
            },
        };
        if matches!(order, Order::Signal(number) if number == Signal::WINCH.as_raw()) {
            terminal.into_iter().for_each(Terminal::resize);
        }
        // If it has gone, the next report says so.
        let _ = control.send(&order).await;
    }
}

/// Returns once this process is continued, or at once if no shell could do that.
fn stop() {
    let _ = match io::stdin().is_terminal() {
        true => kill_current_process_group(Signal::TSTP),
        false => kill_process(getpid(), Signal::STOP),
    };
}
