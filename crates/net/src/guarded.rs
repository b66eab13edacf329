//! The client for a URL that an agent chose. It reaches no private address by name, uses no proxy,
//! redirect, cookie or retry, and bounds time and size. It holds no key and knows no policy.

mod body;
mod resolver;

use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{ACCEPT_ENCODING, CONTENT_LENGTH, HeaderMap};
use reqwest::{Client, Method, Response, retry};
use sovr_core::{Error, Result};
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout_at};
use url::Url;

pub use self::body::DecodedBody;
pub use self::resolver::PrivateAddress;
use self::resolver::PublicOnly;
use crate::http::unanswered;
use crate::{Body, http};

/// How long a body may pause, once the request's `wait` is over.
const STALL_LIMIT: Duration = Duration::from_secs(30);
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const IDLE_LIMIT: Duration = Duration::from_secs(30);
const MAX_IDLE_PER_HOST: usize = 8;
/// Of a body as it is sent. Whoever reads it sets a lower limit on what it decodes to.
const MAX_ENCODED_BYTES: usize = 256 << 20;

/// Keeps connections for the next request. Clones share them.
#[derive(Clone, Default)]
pub struct GuardedClient {
    /// Apart, so that plain HTTP does not wait for the system's roots, or need any.
    plain: Arc<OnceCell<Client>>,
    tls: Arc<OnceCell<Client>>,
}

pub struct Request {
    pub method: Method,
    /// If its host is a private address or `localhost`, the owner must have named it.
    pub url: Url,
    pub headers: HeaderMap,
    pub body: String,
    /// For the answer to begin.
    pub wait: Duration,
    /// For the answer to end.
    pub time_limit: Duration,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: DecodedBody,
}

impl GuardedClient {
    /// `last_check` is awaited when all else is ready, and can call the request off. `read` runs on a
    /// thread that may block.
    ///
    /// An error is of the kind `OutcomeUnknown` unless the site has seen nothing of the request.
    pub async fn send<T: Send + 'static>(
        &self,
        Request { method, url, headers, body, wait, time_limit }: Request,
        last_check: impl Future<Output = Result<()>>,
        read: impl FnOnce(Answer) -> T + Send + 'static,
    ) -> Result<T> {
        let (site, client) = (http::origin(&url), self.client(url.scheme() == "https").await?);
        last_check.await?;
        let mut request = (client.request(method.clone(), url).timeout(time_limit))
            .header(ACCEPT_ENCODING, "identity")
            .headers(headers);
        // Some servers refuse a POST that does not state its length.
        if !body.is_empty() || !method.is_safe() {
            request = request.header(CONTENT_LENGTH, body.len()).body(body);
        }
        let deadline = Instant::now() + wait;
        match timeout_at(deadline, request.send()).await {
            Ok(Ok(response)) => receive(response, deadline, read).await,
            Ok(Err(error)) if !error.is_timeout() || error.is_connect() => {
                Err(failed(&site, error))
            }
            _ => Err(unanswered(format!("{site} gave no answer within {} s.", wait.as_secs()))),
        }
    }

    async fn client(&self, tls: bool) -> Result<&Client> {
        let set_up = || {
            let builder = http::builder()
                .dns_resolver(Arc::new(PublicOnly))
                .no_proxy()
                .retry(retry::never())
                .connect_timeout(CONNECT_LIMIT)
                .pool_idle_timeout(IDLE_LIMIT)
                .pool_max_idle_per_host(MAX_IDLE_PER_HOST);
            http::build(if tls { builder } else { builder.tls_certs_only([]) })
        };
        let cell = if tls { &self.tls } else { &self.plain };
        cell.get_or_try_init(set_up).await.map_err(|cause| {
            let hint = "Check that the system has root certificates.";
            Error::unavailable(format!("Cannot set up HTTP: {cause}."), hint)
        })
    }
}

/// With the status known, a body that breaks off or stalls is an error only to its reader.
async fn receive<T: Send + 'static>(
    mut response: Response,
    deadline: Instant,
    read: impl FnOnce(Answer) -> T + Send + 'static,
) -> Result<T> {
    let (status, headers) = (response.status().as_u16(), std::mem::take(response.headers_mut()));
    let (chunks, body) = DecodedBody::channel(&headers);
    let feed = async move {
        let mut encoded = Body::new(response, MAX_ENCODED_BYTES);
        let patience = || deadline.max(Instant::now() + STALL_LIMIT);
        while let Ok(Ok(chunk)) = timeout_at(patience(), encoded.chunk()).await {
            let is_last = chunk.is_none();
            if chunks.send(chunk).await.is_err() || is_last {
                break;
            }
        }
    };
    let mut reading = tokio::task::spawn_blocking(move || read(Answer { status, headers, body }));
    let outcome = tokio::select! {
        outcome = &mut reading => outcome,
        () = feed => reading.await,
    };
    outcome.map_err(|cause| Error::internal(cause).with_unknown_outcome())
}

fn failed(site: &str, error: reqwest::Error) -> Error {
    if let Some(refusal) = http::root_cause(&error).downcast_ref::<Error>() {
        refusal.clone()
    } else if error.is_connect() {
        let message = format!("Cannot connect to {site}: {}.", http::cause(error));
        Error::unavailable(message, "Nothing was sent. Try again later.")
    } else {
        unanswered(format!("{site} gave no answer: {}.", http::cause(error)))
    }
}
