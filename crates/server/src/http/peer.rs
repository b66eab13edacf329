//! Which user is at the other end of a connection. Only Linux tells.

use std::net::{IpAddr, SocketAddr};

use sovr_agent::Whereabouts;

/// An extension of every request.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ends {
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

impl Ends {
    pub fn whereabouts(self) -> Whereabouts {
        let read = |name| std::fs::read_to_string(format!("/proc/self/net/{name}"));
        match read("tcp") {
            Ok(table) => self.among(&(table + &read("tcp6").unwrap_or_default())),
            Err(_) => Whereabouts::Unknown,
        }
    }

    /// A peer on this machine has a row of its own, with our two ends swapped.
    fn among(self, table: &str) -> Whereabouts {
        let plain = |end: SocketAddr| (end.ip().to_canonical(), end.port());
        let (ours, theirs) = (plain(self.local), plain(self.remote));
        let user = table.lines().find_map(|row| {
            let cells = Vec::from_iter(row.split_whitespace());
            let [_, from, to, _, _, _, _, user, ..] = cells[..] else { return None };
            ((end(from)?, end(to)?) == (theirs, ours)).then(|| user.parse().ok())?
        });
        match user {
            Some(user) => Whereabouts::User(user),
            None if theirs.0.is_loopback() || theirs.0 == ours.0 => Whereabouts::Unknown,
            None => Whereabouts::OtherMachine,
        }
    }
}

/// The kernel prints an address as 32-bit words in the machine's own byte order.
fn end(cell: &str) -> Option<(IpAddr, u16)> {
    let (address, port) = cell.split_once(':')?;
    let word = |at| u32::from_str_radix(address.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(short) => IpAddr::from(short),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some((ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    use super::*;

    #[test]
    fn the_peers_own_row_names_its_user() {
        let table = "sl local remote st queues timer retransmits uid\n\
            0: 0100007F:1F90 0100007F:9C40 01 0:0 0:0 0 999 0\n\
            1: 0000000000000000FFFF00000100007F:9C40 0000000000000000FFFF00000100007F:1F90 01 0:0 0:0 0 1000 0";
        let of = |remote: &str| {
            Ends { local: "127.0.0.1:8080".parse().unwrap(), remote: remote.parse().unwrap() }
                .among(table)
        };
        assert_eq!(of("127.0.0.1:40000"), Whereabouts::User(1000));
        assert_eq!(of("127.0.0.1:40001"), Whereabouts::Unknown);
        assert_eq!(of("192.0.2.1:40000"), Whereabouts::OtherMachine);
    }
}
