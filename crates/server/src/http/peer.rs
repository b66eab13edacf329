//! Which user is at the other end of a connection. Only Linux tells.
//!
//! A peer on this machine has a socket of its own, with our two ends swapped.

#[cfg(target_os = "linux")]
mod netlink;
mod table;

use std::net::SocketAddr;

use sovr_agent::ClientUser;
use tokio::net::TcpStream;

const ESTABLISHED: u8 = 1;

/// An extension of every request.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ends {
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

/// An extension of every request: who opened its connection. Only a server without keys asks.
#[derive(Debug, Clone, Copy)]
pub(super) struct PeerUser(pub Option<u32>);

/// What the kernel says of the peer's socket.
#[derive(Debug, PartialEq)]
struct Socket {
    state: u8,
    user: u32,
    inode: u64,
}

impl PeerUser {
    pub async fn of(stream: &TcpStream, ends: Ends) -> Self {
        let found = tokio::task::spawn_blocking(move || ends.client_user()).await;
        match found {
            // After a reset, what the peer sent can still be read, but its port may be another's.
            Ok(ClientUser::User(user)) if stream.peer_addr().is_ok() => Self(Some(user)),
            _ => Self(None),
        }
    }
}

impl Ends {
    pub fn client_user(self) -> ClientUser {
        let plain = |end: SocketAddr| SocketAddr::new(end.ip().to_canonical(), end.port());
        let (ours, theirs) = (plain(self.local), plain(self.remote));
        #[cfg(target_os = "linux")]
        if let Some(user) = netlink::find(theirs, ours).and_then(Socket::holder) {
            return ClientUser::User(user);
        }
        // Some sandboxes have no netlink. The table costs more, as it lists every connection.
        match table::find(theirs, ours) {
            Ok(Some(socket)) => socket.holder().map_or(ClientUser::Unknown, ClientUser::User),
            Ok(None) if !theirs.ip().is_loopback() && theirs.ip() != ours.ip() => {
                ClientUser::OtherMachine
            }
            Ok(None) | Err(_) => ClientUser::Unknown,
        }
    }
}

impl Socket {
    /// The kernel lists a socket that its program has closed as root's.
    fn holder(self) -> Option<u32> {
        (self.state == ESTABLISHED && self.inode != 0).then_some(self.user)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn both_ways_name_the_user_of_an_open_connection_and_nobody_once_it_is_closed() {
        let us = rustix::process::geteuid().as_raw();
        for (listen, dial) in
            [("127.0.0.1", "127.0.0.1"), ("[::1]", "[::1]"), ("127.0.0.1", "[::ffff:127.0.0.1]")]
        {
            let listener = TcpListener::bind(format!("{listen}:0")).unwrap();
            let local = listener.local_addr().unwrap();
            let client = TcpStream::connect(format!("{dial}:{}", local.port())).unwrap();
            let (_accepted, remote) = listener.accept().unwrap();
            let listed = table::find(remote, local).unwrap();
            assert_eq!(netlink::find(remote, local), listed, "{dial}");
            assert_eq!(listed.and_then(Socket::holder), Some(us), "{dial}");

            drop(client);
            assert_eq!(Ends { local, remote }.client_user(), ClientUser::Unknown, "{dial}");
            // Asked for a connection that is gone, netlink describes whoever listens on its port.
            let swapped = Ends { local: format!("{listen}:1").parse().unwrap(), remote: local };
            assert_eq!(swapped.client_user(), ClientUser::Unknown, "{dial}");
        }
    }
}
