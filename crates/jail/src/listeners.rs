//! Ports of the jail's loopback on which the supervisor itself accepts, so that no byte is copied
//! on the way. The jail's first process binds them, and hands their sockets over.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use sovr_core::Result;
use sovr_home::files;
use sovr_net::listener::accept;
use tokio::io::Interest;
use tokio::net::{TcpListener, UnixListener};
use tokio::task::JoinSet;

use crate::ports;

pub const SOCKET: &str = "proxy.sock";
/// For one jail. Any process in it could hand some over.
const MAX_LISTENERS: usize = 512;

/// Inside. They are served for as long as the connection that it gives stays open.
pub(crate) async fn hand_over(ports: &[u16], sockets: &Path) -> Result<UnixStream> {
    let socket = sockets.join(SOCKET);
    let supervisor = UnixStream::connect(&socket).map_err(files::failed("dial", &socket))?;
    for port in ports {
        for listener in ports::listen(*port).await? {
            send(&supervisor, listener).map_err(files::failed("write to", &socket))?;
        }
    }
    Ok(supervisor)
}

/// Outside. It never ends.
pub async fn serve_all<F: Future<Output = ()> + Send + 'static>(
    socket: UnixListener,
    serve: impl Fn(TcpListener) -> F + Clone + Send + 'static,
) {
    loop {
        let ((jail, _), serve) = (accept(|| socket.accept()).await, serve.clone());
        tokio::spawn(async move {
            let mut serving = JoinSet::new();
            while serving.len() < MAX_LISTENERS {
                let descriptor = jail.async_io(Interest::READABLE, || receive(&jail)).await?;
                let listener = std::net::TcpListener::from(descriptor);
                listener.local_addr().and_then(|_| listener.set_nonblocking(true))?;
                serving.spawn(serve(TcpListener::from_std(listener)?));
            }
            io::Result::Ok(())
        });
    }
}

fn send(to: &UnixStream, listener: TcpListener) -> io::Result<()> {
    let (mut space, descriptors) =
        ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [listener.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    Ok(sendmsg(to, &[IoSlice::new(&[0])], &mut control, SendFlags::empty()).map(drop)?)
}

fn receive(from: impl AsFd) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(from, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
    let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = control.drain().next() else {
        return Err(io::ErrorKind::UnexpectedEof.into());
    };
    let descriptor = descriptors.next().ok_or(io::ErrorKind::UnexpectedEof)?;
    rustix::io::fcntl_setfd(&descriptor, rustix::io::FdFlags::CLOEXEC)?;
    Ok(descriptor)
}
