//! Finds one TCP socket in the tables under `/proc`.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use super::Socket;

pub(super) fn find(from: SocketAddr, to: SocketAddr) -> io::Result<Option<Socket>> {
    let open = |name| File::open(format!("/proc/self/net/{name}")).map(BufReader::new);
    let rows = [Some(open("tcp")?), open("tcp6").ok()].into_iter().flatten();
    let mut rows = rows.flat_map(|table| table.lines().map_while(Result::ok));
    Ok(rows.find_map(|row| read(&row, from, to)))
}

/// `None` for the row of another socket.
fn read(row: &str, from: SocketAddr, to: SocketAddr) -> Option<Socket> {
    let cells = Vec::from_iter(row.split_whitespace());
    let [_, local, remote, state, _, _, _, user, _, inode, ..] = cells[..] else { return None };
    if (end(local)?, end(remote)?) != (from, to) {
        return None;
    }
    let state = u8::from_str_radix(state, 16).ok()?;
    Some(Socket { state, user: user.parse().ok()?, inode: inode.parse().ok()? })
}

/// The kernel prints an address as 32-bit words in the machine's own byte order.
fn end(cell: &str) -> Option<SocketAddr> {
    let (address, port) = cell.split_once(':')?;
    let word = |at| u32::from_str_radix(address.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(short) => IpAddr::from(short),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}
