//! Which addresses a jail may reach through the proxy.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use sovr_core::net::is_public;

/// Clouds' metadata services that lie within private ranges.
const METADATA: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Reach {
    Public,
    /// Only for a host that the owner named.
    Private,
    /// This machine, its link or a reserved range.
    Never,
}

pub(super) fn reach(ip: IpAddr) -> Reach {
    // Only an address of this machine can be bound.
    let is_own = UdpSocket::bind((ip.to_canonical(), 0)).is_ok();
    if is_own { Reach::Never } else { reach_by_range(ip) }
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
        false => Reach::Never,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_switch_opens_loopback_the_link_or_a_metadata_service() {
        let never = "127.0.0.1 0.0.0.0 169.254.169.254 100.100.100.200 168.63.129.16 224.0.0.1 :: ::1 \
            ::ffff:127.0.0.1 ::ffff:100.100.100.200 fe80::1 fd00:ec2::254 64:ff9b::7f00:1";
        for (addresses, expected) in [
            ("1.1.1.1 2606:4700::1", Reach::Public),
            ("10.1.2.3 192.168.0.1 100.64.0.1 198.18.0.1 fd00::1 ::ffff:10.0.0.1", Reach::Private),
            (never, Reach::Never),
        ] {
            for ip in addresses.split_whitespace() {
                assert_eq!(reach_by_range(ip.parse().unwrap()), expected, "{ip}");
            }
        }
    }
}
