//! What happens to every request before a route sees it, and to every response afterwards.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::Extension;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Uri, header};
use axum::middleware::Next;
use axum::response::Response;
use futures_util::StreamExt;
use sovr_core::{Error, Result};
use sovr_net::Rate;
use sovr_net::listener::Peer;

use super::auth::is_public;
use super::{API_VERSION, Limits, Shared, problem};
use crate::api_keys::KeySet;
use crate::caller::new_request_id;
use crate::json_size::{JsonSize, MAX_DEPTH, MAX_VALUES};
use crate::problem::ProblemCode;

const REQUEST_ID: &str = "x-request-id";
/// A caller who has shown no key cannot make the server hold more than this.
const UNAUTHENTICATED_BODY_BYTES: usize = 64 << 10;
/// A thousand entities with every attribute typed have 190,000.
const MAX_PARTS: usize = 250_000;

/// Whose rate a request counts against: its key's, or without one its address's.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Client {
    Key(String),
    Address(IpAddr),
}

tokio::task_local! {
    static SERVING: String;
}

pub(super) async fn pass(
    State(shared): State<Arc<Shared>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let started = Instant::now();
    let id = given_id(request.headers()).unwrap_or_else(new_request_id);
    let answer = async {
        match admit(&shared, peer.address.ip(), request).await {
            Ok(request) => next.run(request).await,
            Err(error) => problem(error),
        }
    };
    let mut response = SERVING.scope(id.clone(), answer).await;
    let headers = response.headers_mut();
    headers.insert("arkivector-api-version", HeaderValue::from_static(API_VERSION));
    if let Ok(id) = HeaderValue::try_from(id) {
        headers.insert(REQUEST_ID, id);
    }
    shared.metrics.record(response.status(), started.elapsed());
    response
}

/// The id of the request that this task serves.
pub(super) fn request_id() -> String {
    SERVING.try_with(String::clone).unwrap_or_else(|_| new_request_id())
}

async fn admit(shared: &Shared, peer: IpAddr, request: Request) -> Result<Request> {
    let (mut head, body) = request.into_parts();
    shared.config.check_host(&head.headers)?;
    // A replica is alive even while its database, and so its keys, cannot be reached.
    let is_probe = head.uri.path() == "/healthz" && shared.keys.is_in_database();
    let keys = if is_probe { Ok(Some(KeySet::default())) } else { shared.keys.current().await };
    let keys = keys.map_err(|error| {
        tracing::error!("{error}");
        ProblemCode::NotReady
            .error("The API keys cannot be read.", "Ask the owner to look at the log.")
    })?;
    shared.config.check_origin(&head.headers, keys.is_some())?;
    let caller = shared.identify(keys.as_ref(), &head, request_id()).await;

    if let Some(trimmed) = without_trailing_slash(&head.uri) {
        head.uri = trimmed;
    }
    let path = head.uri.path();
    if let Some(limiter) = shared.limiter.as_ref().filter(|_| path != "/healthz") {
        let address = Client::Address(sovr_core::net::customer(peer));
        let client = caller.key_id().map_or(address, |id| Client::Key(id.to_owned()));
        if !limiter.allows(client, Instant::now()) {
            let Rate { per_second, burst } = limiter.rate;
            let detail = format!("The limit is {per_second} requests a second, {burst} at once.");
            return Err(ProblemCode::RateLimited.error(detail, "Wait a second, then try again."));
        }
    }
    let is_long =
        body.size_hint().upper().is_none_or(|bytes| bytes > UNAUTHENTICATED_BODY_BYTES as u64);
    if is_long || (keys.is_none() && !is_public(path)) {
        caller.require_known()?;
    }
    let body = read_json(&head.headers, body, shared.config.limits).await?;
    // MCP has its own form of these refusals.
    if path != "/mcp" {
        ensure_small_once_read(path, &body)?;
    }
    head.extensions.insert(caller);
    Ok(Request::from_parts(head, Body::from(body)))
}

/// A web page can send a form or plain text to any address unasked, but not JSON.
async fn read_json(headers: &HeaderMap, body: Body, limits: Limits) -> Result<Vec<u8>> {
    if body.is_end_stream() {
        return Ok(Vec::new());
    }
    let label = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type = label.and_then(|label| label.split(';').next()).unwrap_or_default();
    let is_encoded = headers.get(header::CONTENT_ENCODING).is_some_and(|name| name != "identity");
    if !media_type.trim().eq_ignore_ascii_case("application/json") || is_encoded {
        let hint = "Send it uncompressed, with `Content-Type: application/json`.";
        let detail = "The body is not labelled as JSON.";
        return Err(ProblemCode::UnsupportedMediaType.error(detail, hint));
    }
    ensure_fits(body.size_hint().lower(), limits.body_bytes)?;
    let read = async {
        let (mut bytes, mut chunks) = (Vec::new(), body.into_data_stream());
        while let Some(chunk) = chunks.next().await {
            let broke = |_| ProblemCode::BadRequest.error("The body broke off.", "Send it again.");
            bytes.extend_from_slice(&chunk.map_err(broke)?);
            ensure_fits(bytes.len() as u64, limits.body_bytes)?;
        }
        Ok::<_, Error>(bytes)
    };
    tokio::time::timeout(limits.body_timeout, read).await.map_err(|_| {
        let detail =
            format!("The body did not arrive within {} s.", limits.body_timeout.as_secs_f64());
        ProblemCode::Timeout.error(detail, "Send less at a time.")
    })?
}

fn ensure_small_once_read(path: &str, body: &[u8]) -> Result<()> {
    let size = JsonSize::of(body);
    if size.deepest > MAX_DEPTH {
        let detail = format!("The body nests deeper than the limit of {MAX_DEPTH} levels.");
        return Err(ProblemCode::BadRequest.error(detail, "Flatten it."));
    }
    // The memory routes read numbers straight into vectors, and may be sent millions.
    let (count, most, what) = match path.starts_with("/v1/collections") {
        true => (size.parts, MAX_PARTS, "objects, lists and strings"),
        false => (size.values, MAX_VALUES, "values"),
    };
    if count > most {
        let detail = format!("The body has more than the limit of {most} {what}.");
        return Err(ProblemCode::PayloadTooLarge.error(detail, "Send less at a time."));
    }
    Ok(())
}

fn ensure_fits(bytes: u64, most: usize) -> Result<()> {
    if bytes <= most as u64 {
        return Ok(());
    }
    let limit = if most.is_multiple_of(1 << 20) {
        format!("{} MiB", most >> 20)
    } else {
        format!("{most} bytes")
    };
    let detail = format!("The body is longer than the limit of {limit}.");
    Err(ProblemCode::PayloadTooLarge.error(detail, "Send less at a time."))
}

fn given_id(headers: &HeaderMap) -> Option<String> {
    let id = headers.get(REQUEST_ID)?.to_str().ok()?;
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    ((1..=64).contains(&id.len()) && id.bytes().all(plain)).then(|| id.to_owned())
}

fn without_trailing_slash(uri: &Uri) -> Option<Uri> {
    let path = uri.path().strip_suffix('/').filter(|path| !path.is_empty())?;
    uri.query().map_or_else(|| path.parse(), |query| format!("{path}?{query}").parse()).ok()
}
