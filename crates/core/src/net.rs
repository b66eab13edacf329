//! Network addresses: which are safe to dial on untrusted input, and which count as one caller.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use url::Url;

/// The error says what is wrong without repeating the text, which may hold a credential.
pub fn parse_http_url(text: &str) -> Result<Url, String> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
            Err("it does not start with https:// or http://".to_owned())
        }
        Err(cause) => Err(cause.to_string()),
    }
}

/// Whether an address is an ordinary host on the internet. Loopback, private, link-local and
/// reserved ranges are not, nor is an IPv6 address that stands for one of them.
pub fn is_public(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => is_public_v4(ip),
        IpAddr::V6(ip) => is_public_v6(ip),
    }
}

/// The address that limits are counted under. One IPv6 customer has a whole /64.
pub fn customer(ip: IpAddr) -> IpAddr {
    match ip.to_canonical() {
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

fn is_public_v4(ip: Ipv4Addr) -> bool {
    let special = ip.is_loopback() || ip.is_private() || ip.is_link_local();
    let reserved = matches!(
        ip.octets(),
        [0 | 224.., ..] // "this network", multicast and the unassigned rest
            | [100, 64..=127, ..] // carrier-grade NAT
            | [192, 0, 0, _] // protocol assignments
            | [192, 88, 99, _] // 6to4 relays
            | [198, 18..=19, ..] // benchmarking
            | [168, 63, 129, 16] // Azure's host agent
    );
    !special && !reserved && !ip.is_documentation()
}

fn is_public_v6(ip: Ipv6Addr) -> bool {
    match ip.segments() {
        // NAT64 is the only way to IPv4 on some networks.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] => {
            is_public_v4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)))
        }
        // Teredo and other protocol assignments, 6to4, and documentation.
        [0x2001, ..0x200 | 0xdb8, ..] | [0x2002, ..] | [0x3fff, ..0x1000, ..] => false,
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ordinary_internet_hosts_are_public() {
        let public = "1.1.1.1 100.63.255.255 100.128.0.0 172.32.0.1 198.20.0.1 223.255.255.255 \
            2606:4700::1 2001:4860::1 ::ffff:8.8.8.8 64:ff9b::808:808";
        let others = "0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.0 100.127.255.255 127.9.9.9 168.63.129.16 \
            169.254.0.1 172.31.0.1 192.0.0.8 192.0.2.1 192.168.1.1 198.19.0.1 203.0.113.1 224.0.0.1 \
            255.255.255.255 :: ::1 ::8.8.8.8 ::ffff:127.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2001::1 \
            2001:db8::1 2002:7f00:1:: 3fff::1 fd00::1 fe80::1 fec0::1 ff02::1";
        for (addresses, expected) in [(public, true), (others, false)] {
            for ip in addresses.split_whitespace() {
                assert_eq!(is_public(ip.parse().unwrap()), expected, "{ip}");
            }
        }
    }
}
