//! One guarded HTTP exchange: no proxy, redirect, cookie or retry, and bounds on time and size. It
//! knows nothing of grants, and its errors are not yet scrubbed.

use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{ACCEPT_ENCODING, HeaderMap};
use reqwest::{Client, Response, redirect, retry};
use sovr_core::text::printable;
use sovr_core::{Error, Result};
use sovr_node::http;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout_at};
use url::Url;

use super::body::Wire;
use super::guard::Guard;
use super::outgoing::Outgoing;
use super::{Download, FetchResponse};
use crate::Scrubber;

const TIME_LIMIT: Duration = Duration::from_secs(30);
/// How long a download's body may pause, once its wait is over.
const STALL_LIMIT: Duration = Duration::from_secs(30);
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

pub(crate) enum Failure {
    /// The site has seen nothing of the request.
    Unsent(Error),
    /// The site may have acted on it.
    Unanswered(Error),
}

impl Web {
    /// Sends `outgoing` with the `added` headers, and reads the answer through `scrubber`. If the
    /// URL's host is a private address or `localhost`, the owner must have named it. `added`
    /// is awaited when all else is ready, and can still call the request off.
    pub async fn send(
        &self,
        outgoing: &Outgoing,
        added: impl Future<Output = Result<HeaderMap>>,
        scrubber: Arc<Scrubber>,
        download: Option<Download>,
    ) -> Result<FetchResponse, Failure> {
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
        let (wait, time_limit) =
            download.as_ref().map_or((TIME_LIMIT, TIME_LIMIT), |it| (it.wait, it.time_limit()));
        let deadline = Instant::now() + wait;
        let sent = timeout_at(deadline, request.timeout(time_limit).send()).await;
        let response = (sent.map_err(|_| Failure::silence(url, wait))?)
            .map_err(|cause| Failure::new(url, cause, wait))?;
        read(response, deadline, scrubber, download).await.map_err(Failure::Unanswered)
    }

    async fn client(&self, tls: bool) -> Result<&Client> {
        let cell = if tls { &self.tls } else { &self.plain };
        cell.get_or_try_init(|| sovr_home::blocking(move || new_client(tls))).await
    }
}

/// With the status known, a body that breaks off or stalls is only a truncated one.
async fn read(
    mut response: Response,
    deadline: Instant,
    scrubber: Arc<Scrubber>,
    download: Option<Download>,
) -> Result<FetchResponse> {
    let (status, headers) = (response.status().as_u16(), std::mem::take(response.headers_mut()));
    let (chunks, wire) = Wire::channel();
    let feed = async move {
        let patience = || deadline.max(Instant::now() + STALL_LIMIT);
        while let Ok(Ok(chunk)) = timeout_at(patience(), response.chunk()).await {
            let is_last = chunk.is_none();
            if chunks.send(chunk.map(Vec::from)).await.is_err() || is_last {
                break;
            }
        }
    };
    let mut reading = std::pin::pin!(sovr_home::blocking(move || {
        Ok(FetchResponse::read(status, &headers, wire, &scrubber, download))
    }));
    tokio::select! {
        read = &mut reading => read,
        () = feed => reading.await,
    }
}

impl Failure {
    fn new(url: &Url, error: reqwest::Error, wait: Duration) -> Self {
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
        match error.is_timeout() {
            true => Self::silence(url, wait),
            false => Self::unanswered(format!("{site} gave no answer: {cause}.")),
        }
    }

    fn silence(url: &Url, wait: Duration) -> Self {
        let site = url.origin().ascii_serialization();
        Self::unanswered(format!("{site} gave no answer within {} s.", wait.as_secs()))
    }

    fn unanswered(message: String) -> Self {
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
