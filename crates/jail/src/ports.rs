//! Carries TCP connections between the jail's loopback and the machine's, over the shared sockets.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use sovr_core::{Error, Result};
use sovr_net::listener::accept;
use sovr_net::upstream::join;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::mpsc::UnboundedSender;

use crate::control::Order;

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

pub(crate) fn socket(folder: &Path, port: u16) -> PathBuf {
    folder.join(format!("{port}.sock"))
}

/// On IPv4, and on IPv6 where the machine has it: `localhost` may mean either.
pub(crate) async fn listen(port: u16) -> Result<Vec<TcpListener>> {
    let v4 = TcpListener::bind((LOOPBACK[0], port)).await.map_err(|cause| {
        Error::unavailable(
            format!("Cannot listen on port {port}: {cause}."),
            "Choose another port.",
        )
    })?;
    Ok([v4].into_iter().chain(TcpListener::bind((LOOPBACK[1], port)).await).collect())
}

/// Inside: leads each connection to the supervisor's socket.
pub(crate) async fn lead_out(listener: TcpListener, socket: PathBuf) {
    loop {
        let (inner, _) = accept(|| listener.accept()).await;
        let socket = socket.clone();
        tokio::spawn(async move {
            inner.set_nodelay(true)?;
            join(inner, UnixStream::connect(socket).await?).await
        });
    }
}

/// Outside: leads each connection from the jail to an allowed port.
pub(crate) async fn allow(listener: UnixListener, port: u16) {
    loop {
        let (inner, _) = accept(|| listener.accept()).await;
        tokio::spawn(async move { join(inner, dial(port).await?).await });
    }
}

/// Outside: has the jail call back for each visitor. Dialling a socket that the jail had made could
/// be led elsewhere by a link.
pub(crate) async fn publish(
    listeners: Vec<TcpListener>,
    callbacks: UnixListener,
    port: u16,
    orders: UnboundedSender<Order>,
) {
    let next_visitor = || {
        std::future::poll_fn(|context| {
            let ready = listeners.iter().map(|it| it.poll_accept(context)).find(|it| it.is_ready());
            ready.unwrap_or(std::task::Poll::Pending)
        })
    };
    loop {
        let (visitor, _) = accept(next_visitor).await;
        if orders.send(Order::Connect(port)).is_err() {
            return;
        }
        let (inner, _) = accept(|| callbacks.accept()).await;
        tokio::spawn(join(visitor, inner));
    }
}

/// Inside: the call back. If nothing listens, the visitor's connection is closed.
pub(crate) async fn call_back(socket: PathBuf, port: u16) -> io::Result<()> {
    let outer = UnixStream::connect(socket).await?;
    join(outer, dial(port).await?).await
}

async fn dial(port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(&LOOPBACK.map(|ip| SocketAddr::new(ip, port))[..]).await?;
    stream.set_nodelay(true).map(|()| stream)
}
