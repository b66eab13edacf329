//! Runs the client in its jail, and stands in for it outside: its terminal, signals and network.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use rustix::process::{Signal, getpid, kill_process};
use sovr_core::{Error, Result, lock};
use sovr_home::{files, sockets};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;

use crate::changes::Stamp;
use crate::control::{self, Control, Exit, Order, Report};
use crate::jail::{Folders, HAS_NAMESPACES, Launch, not_built, own_program};
use crate::proxy::{self, Proxy};
use crate::terminal::Terminal;
use crate::{Access, Changes, Jail, SOCKETS_VAR, environment, ports, programs};

const PASSED_ON: [Signal; 7] = [
    Signal::INT,
    Signal::TERM,
    Signal::HUP,
    Signal::QUIT,
    Signal::USR1,
    Signal::USR2,
    Signal::WINCH,
];

pub struct Client {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub directory: PathBuf,
    /// The folder that it gets as its home.
    pub home: PathBuf,
    pub purchases: PathBuf,
    /// For where the proxy's port is one that other users can dial.
    pub proxy_password: String,
}

pub struct Ended {
    pub exit: Exit,
    pub changes: Changes,
    /// Those with private addresses, which the proxy refused.
    pub refused_hosts: BTreeSet<String>,
}

/// Run it on the main thread: the jail dies with the thread that started it.
pub async fn supervise(jail: &Jail, access: &Access, client: &Client) -> Result<Ended> {
    let (mut tasks, (orders, queued)) = (JoinSet::new(), mpsc::unbounded_channel());
    let proxy = open_network(jail, access, client, &orders, &mut tasks).await?;
    let socket = jail.sockets.join(control::SOCKET);
    let listener = sockets::listen(&socket)?;
    let start = Stamp::of(&socket.metadata().map_err(files::failed("read", &socket))?);
    for kind in PASSED_ON.map(Signal::as_raw) {
        let mut arrivals = signal(SignalKind::from_raw(kind)).map_err(Error::internal)?;
        let orders = orders.clone();
        tasks.spawn(async move {
            while arrivals.recv().await.is_some() && orders.send(Order::Signal(kind)).is_ok() {}
        });
    }

    crate::withhold_inherited_descriptors();
    let Launch { mut command, descriptors } = launch(jail, access, client)?;
    let terminal = Terminal::attach(&mut command).map_err(Error::internal)?;
    let spawned = tokio::process::Command::from(command).kill_on_drop(true).spawn();
    drop(descriptors);
    let mut builder = spawned.map_err(|cause| not_built(&cause.to_string()))?;
    // The first process dials before it starts the client, so nothing else can be first.
    let control = tokio::select! {
        biased;
        (stream, _) = ports::accept(|| listener.accept()) => Control::new(stream),
        _ = builder.wait() => return Err(not_built("the line above has the cause")),
    };
    drop(listener);
    let exit = attend(control, queued, terminal.as_ref()).await;
    // Only now has the kernel ended every process in the jail.
    builder.wait().await.map_err(Error::internal)?;
    drop(terminal);
    let refused_hosts = lock(&proxy.refused).clone();
    Ok(Ended { exit, changes: Changes::since(start, &jail.writable), refused_hosts })
}

async fn open_network(
    jail: &Jail,
    access: &Access,
    client: &Client,
    orders: &UnboundedSender<Order>,
    tasks: &mut JoinSet<()>,
) -> Result<std::sync::Arc<Proxy>> {
    let socket_of = |port| sockets::listen(&ports::socket(&jail.sockets, port));
    if HAS_NAMESPACES {
        for &port in &jail.ports {
            tasks.spawn(ports::allow(socket_of(port)?, port));
        }
        for &port in &jail.published {
            let listeners = ports::listen(port).await?;
            tasks.spawn(ports::publish(listeners, socket_of(port)?, port, orders.clone()));
        }
    } else {
        files::replace(&jail.sockets.join(proxy::PASSWORD_FILE), client.proxy_password.as_bytes())?;
    }
    let proxy = Proxy::new(&jail.sockets, access.hosts.clone());
    tasks.spawn(proxy.clone().serve(sockets::listen(&jail.sockets.join(proxy::SOCKET))?));
    Ok(proxy)
}

fn launch(jail: &Jail, access: &Access, client: &Client) -> Result<Launch> {
    let Client { directory, home, purchases, .. } = client;
    let (sockets, program) = (&jail.sockets, &own_program()?);
    let folders =
        Folders { sockets, program, directory, home: Some(home), purchases: Some(purchases) };
    let mut launch = jail.launch(&folders, true)?;
    let own_folder = Jail::program_inside()?.parent().map(Path::to_owned);
    let path = std::env::join_paths(own_folder.into_iter().chain(programs::search_path()));
    let command = &mut launch.command;
    command.envs(environment::for_client(&client.program, &access.variables));
    command.env("PATH", path.map_err(Error::internal)?).env("PWD", directory);
    if HAS_NAMESPACES {
        command.env("HOME", &jail.tree.user_home);
    } else {
        command.env("HOME", home).env("TMPDIR", home).env(SOCKETS_VAR, sockets);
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
                    let stop = || _ = kill_process(getpid(), Signal::TSTP);
                    terminal.map_or_else(stop, |terminal| terminal.released_during(stop));
                    Order::Signal(Signal::CONT.as_raw())
                }
                None => return Exit::Code(1),
            },
        };
        match (&order, terminal) {
            (Order::Signal(number), Some(terminal)) if *number == Signal::WINCH.as_raw() => {
                terminal.resize();
            }
            // If it has gone, the next report says so.
            _ => drop(control.send(&order).await),
        }
    }
}
