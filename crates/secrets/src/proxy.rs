//! A program's own request to a granted site: its placeholders become values, and the reply is
//! scrubbed as it streams.

mod admit;
mod carried;
mod checks;
mod exposure;
mod placeholders;
mod refusal;
mod reply;
mod request;
mod websocket;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sovr_core::{Error, OutcomeUnknown, Result, url_prefix};
use sovr_home::blocking;
use sovr_net::upstream::{self, Body, Upstream};
pub use sovr_net::upstream::{Network, Stream};

use self::admit::{Admission, Admitted};
use self::carried::Carried;
pub use self::exposure::Wanted;
pub use self::placeholders::{Exposed, Placeholders};
pub use self::refusal::Refuser;
use self::reply::ReplyRules;
use self::request::Pending;
use crate::credential::Head;
use crate::{Caller, Vault, denied, normalise_url};

/// GitHub's name for the user of a token. Other hosts take any.
pub const GIT_USER: &str = "x-access-token";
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

/// How a request with a secret went. It is logged once this is dropped, and the reply does not wait for that.
struct Outcome {
    vault: Arc<Vault>,
    admitted: Arc<Admitted>,
    details: Value,
}

/// Answers requests, which name whole URLs, until the connection ends. It waits for the disk on the
/// thread that runs it.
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
            let mut request = Pending::new(head, parts.extensions, Body::new(body));
            match self.attempt(opened, &mut request).await {
                Ok(response) => response,
                Err(error) => {
                    request.discard().await;
                    refuser.refuse(&error)
                }
            }
        })
    }

    async fn attempt(&mut self, opened: Opened, request: &mut Pending) -> Result<Response<Body>> {
        let (placeholders, is_open) = (&self.client.placeholders, self.is_open(&request.head));
        if request.head.headers.get(CONTENT_TYPE).is_some_and(is_grpc) {
            return Err(Refuser::no_grpc());
        }
        if request.is_small() || placeholders.is_token_url(&request.head.url) {
            request.read().await?;
        }
        let carried = Carried::take_from(&mut request.head, placeholders)?;
        if let Some(token) = placeholders.token_for(&request.head, &carried, request.body()) {
            return Ok(token);
        }
        if opened.is_err() && carried.is_empty() && is_open {
            let Head { url, .. } = request.head.clone();
            let (route, request) =
                (self.client.network.route(&url), request.build(request.head.clone()));
            return self.upstream.pass_on(&url, route, request).await;
        }
        let ((vault, caller), client) = (opened?, self.client.clone());
        let caller = Caller { surface: "proxy", ..caller };
        let admission =
            Arc::new(Admission { vault: vault.clone(), caller, client, carried, is_open });
        let admitted = loop {
            let (admission, head, body) =
                (admission.clone(), request.head.clone(), request.body().cloned());
            match on_disk(&vault, move || admission.decide(&head, body.as_deref())).await? {
                Some(admitted) => break Arc::new(admitted),
                None => request.read().await?,
            }
        };
        let mut cut = cut_when_ended(admitted.clone());
        let answered = tokio::select! {
            answered = self.send(&admitted, request) => answered,
            cause = &mut cut => Err(cause.with_unknown_outcome()),
        };
        let status = answered.as_ref().map(|(response, _)| response.status().as_u16());
        let _logged_at_the_end = Outcome::of(vault, admitted, status);
        let (response, rules) = answered?;
        reply::pass_back(response, rules, request.extensions.remove(), cut).await
    }

    async fn send(
        &mut self,
        admitted: &Admitted,
        request: &mut Pending,
    ) -> Result<(Response<Incoming>, ReplyRules)> {
        let (network, url) = (&self.client.network, &request.head.url);
        let route =
            if admitted.is_granted { network.route_under_grant(url) } else { network.route(url) };
        let mut rules = ReplyRules::new(admitted, &request.head, request.body());
        let mut may_retry = request.body().is_some();
        loop {
            let mut head = request.head.clone();
            rules.ask_for_reply(&mut head.headers);
            let (credentials, body) = (admitted.credentials(&head), request.body().cloned());
            let bearer = head.attach(credentials, body.as_deref(), network).await?;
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

impl Outcome {
    fn of(vault: Arc<Vault>, admitted: Arc<Admitted>, status: Result<u16, &Error>) -> Option<Self> {
        let details = match status {
            _ if !admitted.has_secret() => return None,
            Ok(status) => json!({ "status": status }),
            Err(error) => {
                let message = admitted.sources.scrubber(None, false).scrub(&error.message);
                json!({ "error": message, "sent": if error.is(OutcomeUnknown) { "perhaps" } else { "no" } })
            }
        };
        Some(Self { vault, admitted, details })
    }
}

impl Drop for Outcome {
    fn drop(&mut self) {
        let (vault, admitted, details) =
            (self.vault.clone(), self.admitted.clone(), self.details.take());
        let log = move || {
            admitted.accesses().for_each(|access| access.log_outcome(details.clone()));
            Ok(())
        };
        tokio::spawn(async move { on_disk(&vault, log).await });
    }
}

/// Local files are done with sooner than another thread would wake. A database may be far away.
async fn on_disk<T: Send + 'static>(
    vault: &Vault,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if vault.gate.dir().database().is_some() { blocking(work).await } else { work() }
}

fn is_grpc(content_type: &HeaderValue) -> bool {
    let rest = content_type.as_bytes().strip_prefix(b"application/grpc");
    rest.is_some_and(|rest| !rest.starts_with(b"-web"))
}

/// Ends at a freeze, a lock, or the end of a grant.
fn cut_when_ended(admitted: Arc<Admitted>) -> BoxFuture<'static, Error> {
    if !admitted.is_granted {
        return std::future::pending().boxed();
    }
    Box::pin(async move {
        loop {
            tokio::time::sleep(POLL).await;
            let admitted = admitted.clone();
            if let Err(cause) = blocking(move || admitted.ensure_still_allowed()).await {
                return cause;
            }
        }
    })
}

fn only_with_archives(what: &str) -> Error {
    denied(
        format!("{what} cannot be scrubbed of the secret."),
        "Only the owner can allow that, by making the grant again with --archives.",
    )
}
