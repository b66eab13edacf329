//! What all of sovr's HTTP clients share.

use std::time::Duration;

use reqwest::{Client, ClientBuilder, redirect};
use rustls::crypto::CryptoProvider;
use sovr_core::Error;
use sovr_core::text::printable;
use url::{Host, Url};

const CONNECT_LIMIT: Duration = Duration::from_secs(8);
const SHOWN_CHARS: usize = 200;

/// The start of every client. It follows no redirect.
pub(crate) fn builder() -> ClientBuilder {
    // This fails only if a provider is installed already.
    crypto().install_default().ok();
    Client::builder()
        .user_agent("sovr")
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_LIMIT)
}

pub fn crypto() -> CryptoProvider {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds simply")]
    rustls::crypto::ring::default_provider()
}

/// A client for `url` alone. On this machine it needs no proxy, and without TLS no roots.
pub fn builder_for(url: &Url) -> ClientBuilder {
    match (is_loopback(url), url.scheme()) {
        (true, "http") => builder().no_proxy().tls_certs_only([]),
        (true, _) => builder().no_proxy(),
        _ => builder(),
    }
}

/// Builds on another thread, since it reads the system's roots. The error is a [`cause`].
pub async fn build(builder: ClientBuilder) -> Result<Client, String> {
    let built = tokio::task::spawn_blocking(|| builder.build().map_err(cause)).await;
    built.map_err(|error| error.to_string())?
}

/// All of a URL that may be shown, since any other part may hold a credential.
pub fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// Without the brackets of an IPv6 address.
pub fn bare_host(url: &Url) -> String {
    url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned()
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

/// What happened, in words that are safe to show: they hold no URL.
pub fn cause(error: reqwest::Error) -> String {
    printable(&root_cause(&error.without_url()).to_string(), SHOWN_CHARS)
}

pub(crate) fn unanswered(message: String) -> Error {
    let hint = "It may have acted on the request. Check that before sending it again.";
    Error::unavailable(message, hint).with_unknown_outcome()
}

/// The innermost error, which is the one that says what happened.
pub(crate) fn root_cause(error: &reqwest::Error) -> &(dyn std::error::Error + 'static) {
    let mut cause: &(dyn std::error::Error + 'static) = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause
}
