//! Accepts HTTP connections. Unlike `axum::serve`, it bounds their number, and hangs up on a peer
//! that never finishes its request.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::Extensions;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use sovr_core::{Error, Result};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::metrics::Counter;

const BACKLOG: u32 = 4096;
/// More than any system allows, and within what a semaphore can count.
const MAX_CONNECTIONS: usize = 1 << 28;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const GRACE: Duration = Duration::from_secs(5);

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

/// One server's open connections, and the limits on them.
pub struct Connections {
    most: usize,
    header_bytes: usize,
    header_timeout: Duration,
    slots: Arc<Semaphore>,
    stopping: watch::Sender<bool>,
    /// Connections that were refused at a limit.
    pub turned_away: Counter,
}

/// An extension of every request. A handler that upgrades the connection must keep it, so that the
/// connection still counts as open.
#[derive(Clone)]
pub struct Peer {
    pub address: SocketAddr,
    _slot: Arc<OwnedSemaphorePermit>,
}

/// Waits out a failure to accept, such as for lack of descriptors.
pub async fn accept<T, F: Future<Output = std::io::Result<T>>>(next: impl Fn() -> F) -> T {
    loop {
        match next().await {
            Ok(accepted) => return accepted,
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

impl Listener {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let listen = || -> io::Result<_> {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            Ok(Self { address: socket.local_addr()?, socket: socket.listen(BACKLOG)? })
        };
        listen().map_err(|cause| {
            let message = format!("Cannot listen on {address}: {cause}.");
            Error::unavailable(message, "Give --listen a free port on an address of this machine.")
        })
    }

    /// Accepts until this future is dropped. `inspect` sees each connection before it is read, and
    /// gives further extensions for its requests, or `None` to hang up.
    pub async fn serve<F>(
        self,
        routes: Router,
        connections: &Arc<Connections>,
        inspect: impl Fn(TcpStream, SocketAddr) -> F,
    ) where
        F: Future<Output = Option<(TcpStream, Extensions)>> + Send + 'static,
    {
        loop {
            match (self.socket.accept().await, connections.slots.clone().try_acquire_owned()) {
                (Ok((stream, address)), Ok(slot)) => {
                    let (inspected, routes) = (inspect(stream, address), routes.clone());
                    let connections = Arc::clone(connections);
                    tokio::spawn(async move {
                        let Some((stream, mut extensions)) = inspected.await else { return };
                        extensions.insert(Peer { address, _slot: Arc::new(slot) });
                        connections.serve(stream, extensions, routes).await;
                    });
                }
                (Ok(_), Err(_)) => connections.turned_away.add(1),
                (Err(cause), _) => {
                    tracing::warn!("cannot accept a connection: {cause}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}

impl Connections {
    /// `header_timeout` also ends a connection that is idle.
    pub fn new(most: usize, header_bytes: usize, header_timeout: Duration) -> Arc<Self> {
        let most = most.min(MAX_CONNECTIONS);
        let slots = Arc::new(Semaphore::new(most));
        let (stopping, turned_away) = Default::default();
        Arc::new(Self { most, header_bytes, header_timeout, slots, stopping, turned_away })
    }

    pub fn count(&self) -> usize {
        self.most - self.slots.available_permits()
    }

    /// Tells every connection to end, and gives them a few seconds to send their last answers.
    pub async fn stop(&self) {
        self.stopping.send_replace(true);
        drop(tokio::time::timeout(GRACE, self.slots.acquire_many(self.most as u32)).await);
    }

    /// Returns once [`Self::stop`] has been called.
    pub async fn stopping(&self) {
        self.stopping.subscribe().wait_for(|stopping| *stopping).await.ok();
    }

    async fn serve(&self, stream: TcpStream, extensions: Extensions, routes: Router) {
        stream.set_nodelay(true).ok();
        let routes = TowerToHyperService::new(routes);
        let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().extend(extensions.clone());
            routes.call(request)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.header_timeout)
            .max_buf_size(self.header_bytes)
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = pin!(connection.with_upgrades());
        let served = tokio::select! {
            served = &mut connection => served,
            () = self.stopping() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(cause) = served {
            tracing::debug!("an HTTP connection failed: {cause}");
        }
    }
}
