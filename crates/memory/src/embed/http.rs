//! What the download and the endpoint share.

use std::time::Duration;

use reqwest::{Client, redirect};
use sovr_core::{Error, Result};
use sovr_net::http::{build, builder_for};
use url::Url;

const SILENCE_LIMIT: Duration = Duration::from_secs(60);

/// A client for `url` that trusts the system's roots.
pub async fn client(url: &Url, redirects: redirect::Policy) -> Result<Client> {
    build(builder_for(url).redirect(redirects).read_timeout(SILENCE_LIMIT)).await.map_err(|cause| {
        let message = format!("Cannot set up TLS: {cause}.");
        Error::unavailable(message, "Install the system's root certificates.")
    })
}
