//! Asks the kernel for one TCP socket, as `ss` does. The layouts are those of `sock_diag(7)`.

use std::net::{IpAddr, SocketAddr};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::Socket;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: u32 = 72;

pub(super) fn find(from: SocketAddr, to: SocketAddr) -> Option<Socket> {
    let protocol = Some(net::netlink::SOCK_DIAG);
    let kernel =
        net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)
            .ok()?;
    net::send(&kernel, &request(from, to), SendFlags::empty()).ok()?;
    // The reply is queued before `send` returns.
    let mut reply = [0_u8; 1024];
    let (length, _) = net::recv(&kernel, &mut reply[..], RecvFlags::DONTWAIT).ok()?;
    let (header, found) = reply.get(..length)?.split_at_checked(HEADER_BYTES)?;
    if header[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
        return None;
    }
    let word = |at: usize| found.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes);
    Some(Socket { state: *found.get(1)?, user: word(64)?, inode: word(68)?.into() })
}

fn request(from: SocketAddr, to: SocketAddr) -> Vec<u8> {
    let family = if from.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let address = |end: SocketAddr| match end.ip() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let (any_state, any_interface, any_cookie) = ([0xff; 4], [0; 4], [0xff; 8]);
    let parts: [&[u8]; 12] = [
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &[0; 8],
        &[family.as_raw() as u8, IPPROTO_TCP, 0, 0],
        &any_state,
        &from.port().to_be_bytes(),
        &to.port().to_be_bytes(),
        &address(from),
        &address(to),
        &any_interface,
        &any_cookie,
    ];
    parts.concat()
}
