//! What the download and the endpoint share: a client, and errors that repeat no URL.

use std::time::Duration;

use reqwest::{Client, redirect};
use sovr_core::text::printable;
use sovr_core::{Error, Result};
use url::{Host, Url};

const CONNECT_LIMIT: Duration = Duration::from_secs(8);
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

pub fn parse_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// All of a URL that may be shown, since any other part may hold a credential.
pub fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// Whether others can read what is sent there.
pub fn is_exposed(url: &Url) -> bool {
    url.scheme() == "http" && !is_loopback(url)
}

/// A client for `url` that trusts the system's roots.
pub async fn client(url: &Url, redirects: redirect::Policy) -> Result<Client> {
    let mut builder = Client::builder()
        .redirect(redirects)
        .connect_timeout(CONNECT_LIMIT)
        .read_timeout(SILENCE_LIMIT)
        .user_agent("sovr");
    if is_loopback(url) {
        builder = builder.no_proxy();
        if url.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
    }
    sovr_home::blocking(move || {
        // This fails only if a provider is installed already.
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds simply")]
        rustls::crypto::ring::default_provider().install_default().ok();
        builder.build().map_err(|error| {
            let message = format!("Cannot set up TLS: {}.", cause(error));
            Error::unavailable(message, "Install the system's root certificates.")
        })
    })
    .await
}

pub fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let mut cause: &dyn std::error::Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    printable(&cause.to_string(), 200)
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.to_canonical().is_loopback(),
        None => false,
    }
}
