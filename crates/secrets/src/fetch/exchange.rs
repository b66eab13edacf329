//! One guarded HTTP exchange: no proxy, redirect, cookie or retry, and bounds on time and size. It
//! knows nothing of grants or secrets, and what it returns is not yet scrubbed.

use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{ACCEPT_ENCODING, HeaderMap};
use reqwest::{Client, StatusCode, redirect, retry};
use sovr_core::text::printable;
use sovr_core::{Error, Result};
use sovr_node::http;
use tokio::sync::OnceCell;
use url::Url;

use super::body::Body;
use super::guard::Guard;
use super::outgoing::Outgoing;

const TIME_LIMIT: Duration = Duration::from_secs(30);
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const IDLE_LIMIT: Duration = Duration::from_secs(30);
const MAX_IDLE_PER_HOST: usize = 8;

/// Keeps connections for the next request. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Web {
    /// Apart, so that plain HTTP does not wait for the system's roots, or need any.
    plain: Arc<OnceCell<Client>>,
    tls: Arc<OnceCell<Client>>,
}

/// As the site gave it.
pub(crate) struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    wire: Body,
    limit: usize,
}

pub(crate) enum Failure {
    /// The site has seen nothing of the request.
    Unsent(Error),
    /// The site may have acted on it.
    Unanswered(Error),
}

impl Web {
    /// Sends `outgoing` with the `added` headers, and reads up to `limit` bytes of the body. If the
    /// URL's host is a private address or `localhost`, the owner must have named it. `added`
    /// is awaited when all else is ready, and can still call the request off.
    pub async fn send(
        &self,
        outgoing: &Outgoing,
        added: impl Future<Output = Result<HeaderMap>>,
        limit: usize,
    ) -> Result<Answer, Failure> {
        let Outgoing { method, url, headers, body } = outgoing;
        let client = self.client(url.scheme() == "https").await.map_err(Failure::Unsent)?;
        let added = added.await.map_err(Failure::Unsent)?;
        let mut request = (client.request(method.clone(), url.clone()))
            .header(ACCEPT_ENCODING, "identity")
            .headers(headers.clone())
            .headers(added);
        // Some servers refuse a POST that does not state its length.
        match body.as_deref().unwrap_or("") {
            "" if method.is_safe() => {}
            body => request = request.header("content-length", body.len()).body(body.to_owned()),
        }
        let mut response = request.send().await.map_err(|cause| Failure::new(url, cause))?;
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        let mut wire = Body { bytes: Vec::new().into(), is_whole: false };
        // With the status known, a body that breaks off or stalls is only a truncated one.
        while wire.bytes.len() <= limit && !wire.is_whole {
            match response.chunk().await {
                Ok(Some(chunk)) => wire.bytes.extend_from_slice(&chunk),
                Ok(None) => wire.is_whole = true,
                Err(_) => break,
            }
        }
        Ok(Answer { status, headers, wire, limit })
    }

    async fn client(&self, tls: bool) -> Result<&Client> {
        let cell = if tls { &self.tls } else { &self.plain };
        cell.get_or_try_init(|| sovr_home::blocking(move || new_client(tls))).await
    }
}

impl Answer {
    /// Decompressed, within the same limit.
    pub fn body(&self) -> Body {
        self.wire.decoded(&self.headers, self.limit)
    }
}

impl Failure {
    fn new(url: &Url, error: reqwest::Error) -> Self {
        let error = error.without_url();
        let cause = http::root_cause(&error);
        if let Some(refusal) = cause.downcast_ref::<Error>() {
            return Self::Unsent(refusal.clone());
        }
        let (site, cause) =
            (url.origin().ascii_serialization(), printable(&cause.to_string(), 200));
        if error.is_connect() {
            let message = format!("Cannot connect to {site}: {cause}.");
            return Self::Unsent(Error::unavailable(message, "Nothing was sent. Try again later."));
        }
        let message = match error.is_timeout() {
            true => format!("{site} gave no answer within {} s.", TIME_LIMIT.as_secs()),
            false => format!("{site} gave no answer: {cause}."),
        };
        Self::Unanswered(Error::unavailable(
            message,
            "It may have acted on the request. Check that before sending it again.",
        ))
    }
}

fn new_client(tls: bool) -> Result<Client> {
    let builder = http::builder()
        .dns_resolver(Arc::new(Guard))
        .no_proxy()
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .connect_timeout(CONNECT_LIMIT)
        .timeout(TIME_LIMIT)
        .pool_idle_timeout(IDLE_LIMIT)
        .pool_max_idle_per_host(MAX_IDLE_PER_HOST);
    let builder = if tls { builder } else { builder.tls_certs_only([]) };
    builder.build().map_err(|cause| {
        Error::unavailable(
            format!("Cannot set up HTTP: {cause}."),
            "Check that the system has root certificates.",
        )
    })
}
