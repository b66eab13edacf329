//! Which addresses a run's programs may reach through the proxy.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sovr_core::url_prefix::names_private_host;
use url::Url;

use super::{Reach, Route};
use crate::http::{bare_host, is_loopback};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Network {
    /// Those that may have a private address. `*` is all.
    pub hosts: BTreeSet<String>,
    /// Of this machine's loopback.
    pub ports: BTreeSet<u16>,
    /// Without a jail, a program could dial any address itself.
    pub is_unjailed: bool,
    /// Whether `HTTP_PROXY` and `HTTPS_PROXY` hold.
    pub uses_proxy: bool,
}

impl Network {
    pub fn route(&self, url: &Url) -> Route {
        let reach = match self.names(url) {
            is_named if self.is_unjailed || (is_named && is_loopback(url)) => Reach::Own,
            true => Reach::Private,
            false => Reach::Public,
        };
        Route { reach, uses_proxy: self.uses_proxy }
    }

    /// For a URL whose host the owner has written in a grant.
    pub fn route_under_grant(&self, url: &Url) -> Route {
        let usual = self.route(url);
        match url.scheme() {
            _ if names_private_host(url) => Route { reach: Reach::Reserved, ..usual },
            "https" => usual,
            // Without TLS, nothing shows that a private address is the host that the owner meant.
            _ => Route { reach: Reach::Public, ..usual },
        }
    }

    /// Whether the owner has opened this host, or this port of loopback.
    pub fn names(&self, url: &Url) -> bool {
        match is_loopback(url) {
            true => url.port().is_some_and(|port| self.ports.contains(&port)),
            false => ["*", bare_host(url).trim_end_matches('.')]
                .iter()
                .any(|it| self.hosts.contains(*it)),
        }
    }
}
