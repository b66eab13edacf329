//! The kinds of address that the proxy tells apart.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use serde::{Deserialize, Serialize};
use sovr_core::net::is_public;

/// Clouds' metadata services that lie within private ranges.
const METADATA: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
];

/// Each takes in those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reach {
    Public,
    Private,
    /// This machine.
    Own,
    /// Its link, a metadata service or another reserved range.
    Reserved,
}

impl Reach {
    pub fn of(ip: IpAddr) -> Self {
        let ip = ip.to_canonical();
        // Only an address of this machine can be bound.
        let is_own = ip.is_loopback() || UdpSocket::bind((ip, 0)).is_ok();
        if is_own { Self::Own } else { reach_by_range(ip) }
    }
}

fn reach_by_range(ip: IpAddr) -> Reach {
    let is_private = match ip.to_canonical() {
        // VPNs use the ranges for carriers and for benchmarks.
        IpAddr::V4(ip) => {
            ip.is_private() || matches!(ip.octets(), [100, 64..=127, ..] | [198, 18..=19, ..])
        }
        IpAddr::V6(ip) => ip.is_unique_local(),
    };
    match is_private && !METADATA.contains(&ip.to_canonical()) {
        true => Reach::Private,
        false if is_public(ip) => Reach::Public,
        false => Reach::Reserved,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_the_link_and_metadata_services_are_not_merely_private() {
        let never = "127.0.0.1 0.0.0.0 169.254.169.254 100.100.100.200 168.63.129.16 224.0.0.1 :: ::1 \
            ::ffff:127.0.0.1 ::ffff:100.100.100.200 fe80::1 fd00:ec2::254 64:ff9b::7f00:1";
        for (addresses, expected) in [
            ("1.1.1.1 2606:4700::1", Reach::Public),
            ("10.1.2.3 192.168.0.1 100.64.0.1 198.18.0.1 fd00::1 ::ffff:10.0.0.1", Reach::Private),
            (never, Reach::Reserved),
        ] {
            for ip in addresses.split_whitespace() {
                assert_eq!(reach_by_range(ip.parse().unwrap()), expected, "{ip}");
            }
        }
    }
}
