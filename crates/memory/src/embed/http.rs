//! What the download and the endpoint share: a client, and errors that repeat no URL.

use std::time::Duration;

use reqwest::{Client, redirect};
use sovr_core::text::printable;
use sovr_core::{Error, Result};
use sovr_node::http::{builder_for, root_cause};
use url::Url;

const CONNECT_LIMIT: Duration = Duration::from_secs(8);
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

pub fn parse_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// All of a URL that may be shown, since any other part may hold a credential.
pub fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// A client for `url` that trusts the system's roots.
pub async fn client(url: &Url, redirects: redirect::Policy) -> Result<Client> {
    let builder = builder_for(url)
        .redirect(redirects)
        .connect_timeout(CONNECT_LIMIT)
        .read_timeout(SILENCE_LIMIT);
    sovr_home::blocking(move || {
        builder.build().map_err(|error| {
            let message = format!("Cannot set up TLS: {}.", cause(error));
            Error::unavailable(message, "Install the system's root certificates.")
        })
    })
    .await
}

pub fn cause(error: reqwest::Error) -> String {
    printable(&root_cause(&error.without_url()).to_string(), 200)
}
