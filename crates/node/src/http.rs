//! What all of sovr's HTTP clients share.

use reqwest::{Client, ClientBuilder};
use url::{Host, Url};

/// The start of every client.
pub fn builder() -> ClientBuilder {
    // This fails only if a provider is installed already.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds simply")]
    rustls::crypto::ring::default_provider().install_default().ok();
    Client::builder().user_agent("sovr")
}

/// A client for `url` alone. On this machine it needs no proxy, and without TLS no roots.
pub fn builder_for(url: &Url) -> ClientBuilder {
    match (is_loopback(url), url.scheme()) {
        (true, "http") => builder().no_proxy().tls_certs_only([]),
        (true, _) => builder().no_proxy(),
        _ => builder(),
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.to_canonical().is_loopback(),
        None => false,
    }
}

/// Whether others can read and alter what is sent there.
pub fn is_exposed(url: &Url) -> bool {
    url.scheme() == "http" && !is_loopback(url)
}

/// The innermost error, which is the one that says what happened.
pub fn root_cause(error: &reqwest::Error) -> &(dyn std::error::Error + 'static) {
    let mut cause: &(dyn std::error::Error + 'static) = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause
}
