//! Which addresses the guarded client may connect to. The check is the client's own resolver, so no second
//! lookup can give another answer.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use sovr_core::net::is_public;
use sovr_core::{Code, Error, Result};

/// The kind of the error for a name that leads to a private address.
#[derive(Clone, Copy, PartialEq)]
pub struct PrivateAddress;

/// `localhost` passes, as does an address in the URL, which needs no lookup: the caller has checked
/// that the owner named them. Any other name must lead only to public addresses.
pub(super) struct PublicOnly;

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses = match name.as_str() {
                "localhost" => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
                name => only_public(
                    tokio::net::lookup_host((name, 0)).await?.map(|found| found.ip()).collect(),
                )?,
            };
            Ok(Box::new(addresses.into_iter().map(|ip| SocketAddr::new(ip, 0))) as Addrs)
        })
    }
}

fn only_public(addresses: Vec<IpAddr>) -> Result<Vec<IpAddr>, Error> {
    if addresses.iter().copied().all(is_public) {
        return Ok(addresses);
    }
    Err(Error::new(
        Code::PolicyDenied,
        "The host's name leads to a private address, which the grant does not name.",
        "If that is meant, the owner can grant a URL with the address itself, or with localhost.",
    )
    .with_kind(PrivateAddress))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_private_address_among_a_names_answers_refuses_them_all() {
        let passes = |list: &str| {
            only_public(list.split(' ').map(|ip| ip.parse().unwrap()).collect()).is_ok()
        };
        assert!(passes("1.1.1.1 2606:4700::1"));
        for list in ["127.0.0.1", "1.1.1.1 10.0.0.1", "169.254.0.1 1.1.1.1", "::ffff:192.168.0.1"] {
            assert!(!passes(list), "{list}");
        }
    }
}
