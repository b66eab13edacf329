//! A program's own request to a granted site: its placeholders become values, and the reply is
//! scrubbed as it streams.

mod admit;
mod carried;
mod exposure;
mod placeholders;
mod refusal;
mod reply;
mod websocket;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use hyper::body::{Body as _, Incoming};
use hyper::header::{
    ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::Extensions;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sovr_core::{Error, OutcomeUnknown, Result, url_prefix};
use sovr_home::blocking;
use sovr_net::upstream::{self, Body, Reach, Route, Upstream, to_bytes};
pub use sovr_net::upstream::{Network, Stream};

use self::admit::{Admission, Admitted};
use self::carried::Carried;
pub use self::exposure::Wanted;
pub use self::placeholders::{Exposed, Placeholders};
pub use self::refusal::Refuser;
use self::reply::ReplyRules;
use crate::credential::Head;
use crate::{Caller, Vault, denied, invalid, normalise_url};

/// A body of a stated length up to this is read before the request is judged.
const SMALL_BODY_BYTES: u64 = 1 << 20;
/// Of a body that must be read whole, to be signed or approved.
const MAX_READ_BYTES: usize = 64 << 20;
const POLL: Duration = Duration::from_millis(200);

/// What one run tells the holder. Any process of this user could, so none of it allows anything that
/// the process could not do itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProxyClient {
    pub placeholders: Placeholders,
    pub network: Network,
}

/// The open vault and who asks, or why there is none.
pub type Opened = Result<(Arc<Vault>, Caller)>;

/// For one connection of a client.
pub struct Forwarder {
    client: Arc<ProxyClient>,
    upstream: Upstream,
}

/// A request on its way.
struct Pending {
    head: Head,
    /// They hold the spelling of the headers, and the way to an upgrade.
    extensions: Extensions,
    body: RequestBody,
}

enum RequestBody {
    Whole(Bytes),
    Streamed(Body),
}

/// Answers requests, which name whole URLs, until the connection ends.
pub fn serve(
    io: Box<dyn Stream>,
    client: ProxyClient,
    open: Arc<dyn Fn() -> BoxFuture<'static, Opened> + Send + Sync>,
) -> BoxFuture<'static, ()> {
    let forwarder = Arc::new(tokio::sync::Mutex::new(Forwarder::new(client.into())));
    let service = service_fn(move |request| {
        let (forwarder, opening) = (forwarder.clone(), open());
        async move { Ok::<_, Infallible>(forwarder.lock().await.forward(opening.await, request).await) }
    });
    upstream::server().serve_connection(TokioIo::new(io), service).with_upgrades().map(drop).boxed()
}

impl Forwarder {
    pub fn new(client: Arc<ProxyClient>) -> Self {
        Self { client, upstream: Upstream::default() }
    }

    /// Without the vault, only a request that needs no grant goes on.
    pub fn forward(
        &mut self,
        opened: Opened,
        request: Request<Incoming>,
    ) -> BoxFuture<'_, Response<Body>> {
        Box::pin(async move {
            let refuser = Refuser::of(request.headers());
            let (parts, body) = request.into_parts();
            let url = match normalise_url(&parts.uri.to_string()) {
                Ok(url) => url,
                Err(error) => return refuser.refuse(&error),
            };
            let head = Head { method: parts.method, url, headers: parts.headers };
            let body = RequestBody::Streamed(Body::new(body));
            let mut request = Pending { head, extensions: parts.extensions, body };
            match self.attempt(opened, &mut request).await {
                Ok(response) => response,
                Err(error) => {
                    // A client that is still sending would see a broken connection, and not the reason.
                    let _ = request.body.read().await;
                    refuser.refuse(&error)
                }
            }
        })
    }

    async fn attempt(&mut self, opened: Opened, request: &mut Pending) -> Result<Response<Body>> {
        if request.head.headers.get(CONTENT_TYPE).is_some_and(is_grpc) {
            return Err(Refuser::no_grpc());
        }
        if request.body.is_small() {
            request.body.read().await?;
        }
        let placeholders = &self.client.placeholders;
        let carried = Carried::take_from(&mut request.head, placeholders)?;
        if let Some(token) = placeholders.token_for(&request.head, &carried, request.body.whole()) {
            return Ok(token);
        }
        let (vault, caller) = match opened {
            Err(_) if carried.is_empty() && self.is_open(&request.head) => {
                let (url, route) =
                    (request.head.url.clone(), self.client.network.route(&request.head.url));
                return self
                    .upstream
                    .pass_on(&url, route, request.build(request.head.clone()))
                    .await;
            }
            opened => opened?,
        };
        let (caller, is_open) =
            (Caller { surface: "proxy", ..caller }, self.is_open(&request.head));
        let admission =
            Arc::new(Admission { vault, caller, client: self.client.clone(), carried, is_open });
        let admitted = loop {
            let (admission, head, body) =
                (admission.clone(), request.head.clone(), request.body.whole().cloned());
            match blocking(move || admission.decide(&head, body.as_deref())).await? {
                Some(admitted) => break Arc::new(admitted),
                None => request.body.read().await?,
            }
        };
        let mut cut = cut_when_ended(admitted.clone());
        let answered = tokio::select! {
            answered = self.send(&admitted, request) => answered,
            cause = &mut cut => Err(cause.with_unknown_outcome()),
        };
        log_outcome(admitted, answered.as_ref().map(|(response, _)| response.status().as_u16()));
        let (response, rules) = answered?;
        reply::pass_back(response, rules, request.extensions.remove(), cut).await
    }

    async fn send(
        &mut self,
        admitted: &Admitted,
        request: &mut Pending,
    ) -> Result<(Response<Incoming>, ReplyRules)> {
        let mut route = self.client.network.route(&request.head.url);
        let token_route = Route { reach: Reach::Public, ..route };
        if admitted.is_granted && url_prefix::names_private_host(&request.head.url) {
            route.reach = Reach::Reserved;
        } else if admitted.has_secret() && request.head.url.scheme() == "http" {
            // Without TLS, nothing shows that a private address is the host that the owner meant.
            route.reach = Reach::Public;
        }
        let mut rules = ReplyRules::new(admitted, &request.head, request.body.whole());
        let mut may_retry = request.body.whole().is_some();
        loop {
            let mut head = request.head.clone();
            if admitted.has_secret() {
                ask_for_plain_reply(&mut head);
            }
            let (credentials, body) = (admitted.credentials(&head), request.body.whole().cloned());
            let bearer = head.attach(credentials, body.as_deref(), token_route).await?;
            bearer.iter().for_each(|bearer| rules.sources.add_value(bearer.text()));
            let response =
                self.upstream.send(&head.url.clone(), route, request.build(head)).await?;
            let is_stale = bearer.is_some_and(|it| it.is_stale(response.status().as_u16()));
            if !(is_stale && std::mem::take(&mut may_retry)) {
                return Ok((response, rules));
            }
        }
    }

    /// Whether the client could reach this URL if nothing were granted.
    fn is_open(&self, head: &Head) -> bool {
        !url_prefix::names_private_host(&head.url) || self.client.network.names(&head.url)
    }
}

impl Pending {
    /// A body that streams can be sent only once.
    fn build(&mut self, Head { method, mut headers, .. }: Head) -> Request<Body> {
        let body = match &mut self.body {
            RequestBody::Streamed(body) => std::mem::take(body),
            RequestBody::Whole(bytes) => {
                if headers.remove(TRANSFER_ENCODING).is_some() {
                    headers.insert(CONTENT_LENGTH, bytes.len().into());
                }
                bytes.clone().into()
            }
        };
        let mut request = Request::new(body);
        (*request.method_mut(), *request.headers_mut()) = (method, headers);
        *request.extensions_mut() = self.extensions.clone();
        request
    }
}

impl RequestBody {
    fn is_small(&self) -> bool {
        matches!(self, Self::Streamed(body) if body.size_hint().exact().is_some_and(|len| len <= SMALL_BODY_BYTES))
    }

    fn whole(&self) -> Option<&Bytes> {
        if let Self::Whole(bytes) = self { Some(bytes) } else { None }
    }

    async fn read(&mut self) -> Result<()> {
        if let Self::Streamed(body) = self {
            let bytes = to_bytes(std::mem::take(body), MAX_READ_BYTES).await.map_err(|_| {
                let message = "The body broke off, or is over the limit of 64 MiB for one that must be \
                               approved, checked or signed whole.";
                invalid(message, "Send less at a time.")
            })?;
            *self = Self::Whole(bytes);
        }
        Ok(())
    }
}

/// Whatever would compress or recode a reply could hide a secret in it.
fn ask_for_plain_reply(head: &mut Head) {
    for name in ["accept-charset", "a-im", "sec-websocket-extensions"] {
        head.headers.remove(name);
    }
    if !head.headers.get(UPGRADE).is_some_and(websocket::is_named) {
        head.headers.remove(UPGRADE);
    }
    head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
}

fn is_grpc(content_type: &HeaderValue) -> bool {
    let rest = content_type.as_bytes().strip_prefix(b"application/grpc");
    rest.is_some_and(|rest| !rest.starts_with(b"-web"))
}

/// Ends at a freeze, a lock, or the end of a grant.
fn cut_when_ended(admitted: Arc<Admitted>) -> BoxFuture<'static, Error> {
    Box::pin(async move {
        while admitted.is_granted {
            tokio::time::sleep(POLL).await;
            let admitted = admitted.clone();
            if let Err(cause) = blocking(move || admitted.ensure_still_allowed()).await {
                return cause;
            }
        }
        std::future::pending().await
    })
}

/// The reply does not wait for this.
fn log_outcome(admitted: Arc<Admitted>, status: Result<u16, &Error>) {
    let outcome = match status {
        _ if !admitted.has_secret() => return,
        Ok(status) => json!({ "status": status }),
        Err(error) => {
            let message = admitted.sources.scrubber(None, false).scrub(&error.message);
            json!({ "error": message, "sent": if error.is(OutcomeUnknown) { "perhaps" } else { "no" } })
        }
    };
    tokio::task::spawn_blocking(move || {
        admitted.accesses().for_each(|it| it.log_outcome(outcome.clone()))
    });
}

fn only_with_archives(what: &str) -> Error {
    denied(
        format!("{what} cannot be scrubbed of the secret."),
        "Only the owner can allow that, by making the grant again with --archives.",
    )
}
