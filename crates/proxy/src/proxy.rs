//! Takes a client's requests, and sorts them: tunnelled, passed on, or intercepted.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::header::{HeaderValue, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use sovr_core::text::printable;
use sovr_core::{Error, Result, lock, url_prefix};
use sovr_net::http::{bare_host, is_loopback};
use sovr_net::listener::accept;
use sovr_net::upstream::{self, Body, OutOfReach, Reach, Stream, Upstream};
use sovr_secrets::proxy::{ProxyClient, Refuser};
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, TcpStream};
use url::Url;

use crate::Authority;
use crate::intercept::Interceptor;

const REFUSALS_KEPT: usize = 10;

/// Opens a connection on which the holder answers this client's requests.
pub type Holder =
    Box<dyn Fn(Arc<ProxyClient>) -> BoxFuture<'static, Result<Box<dyn Stream>>> + Send + Sync>;

pub struct Proxy {
    pub(crate) client: Arc<ProxyClient>,
    pub(crate) authority: Authority,
    pub(crate) holder: Holder,
    /// Those that have a grant.
    origins: BTreeSet<Url>,
    /// `USER:PASSWORD`, where other users could dial the proxy.
    pub(crate) login: Option<String>,
    refused: Mutex<Refused>,
}

/// What the owner is told of at the end.
#[derive(Clone, Default)]
pub struct Refused {
    pub private_hosts: BTreeSet<String>,
    /// Those to which a client would speak only HTTP/2.
    pub grpc_hosts: BTreeSet<String>,
}

/// The ways onward of one client's connection.
struct Onward {
    upstream: Upstream,
    interceptor: Interceptor,
}

impl Proxy {
    pub fn new(client: ProxyClient, holder: Holder, login: Option<String>) -> Result<Arc<Self>> {
        let origins = client.placeholders.origins();
        let (authority, refused) = (Authority::new(&origins)?, Mutex::default());
        Ok(Arc::new(Self { client: client.into(), authority, holder, origins, login, refused }))
    }

    pub fn refused(&self) -> Refused {
        lock(&self.refused).clone()
    }

    pub(crate) fn origins(&self) -> impl Iterator<Item = &Url> {
        self.origins.iter()
    }

    /// On a port that stands for a granted one of this machine, it answers as that site. On any other
    /// it is the proxy.
    pub fn serve(self: Arc<Self>, listener: TcpListener) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let port = listener.local_addr().ok().map(|address| address.port());
            let site = self
                .origins
                .iter()
                .find(|it| is_loopback(it) && it.port_or_known_default() == port);
            loop {
                let (stream, _) = accept(|| listener.accept()).await;
                let _ = stream.set_nodelay(true);
                match site.cloned() {
                    Some(site) => tokio::spawn(self.clone().intercept(site, Box::new(stream))),
                    None => tokio::spawn(self.clone().attend(stream)),
                };
            }
        })
    }

    pub(crate) fn note(&self, list: impl Fn(&mut Refused) -> &mut BTreeSet<String>, url: &Url) {
        let mut refused = lock(&self.refused);
        if list(&mut refused).len() < REFUSALS_KEPT {
            list(&mut refused).insert(printable(&bare_host(url), 255));
        }
    }

    pub(crate) fn is_granted(&self, url: &Url) -> bool {
        self.origins.iter().any(|it| it.origin() == url.origin())
    }

    async fn attend(self: Arc<Self>, stream: TcpStream) {
        let onward =
            Onward { upstream: Upstream::default(), interceptor: Interceptor::new(self.clone()) };
        let onward = Arc::new(tokio::sync::Mutex::new(onward));
        let service = service_fn(move |request: Request<Incoming>| {
            let (proxy, onward, refuser) =
                (self.clone(), onward.clone(), Refuser::of(request.headers()));
            async move {
                let answer = proxy.answer(&mut *onward.lock().await, request).await;
                Ok::<_, Infallible>(answer.unwrap_or_else(|error| refuser.refuse(&error)))
            }
        });
        let _ = upstream::server()
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades()
            .await;
    }

    async fn answer(
        self: Arc<Self>,
        onward: &mut Onward,
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>> {
        if !self.admits(request.headers_mut().remove(PROXY_AUTHORIZATION)) {
            let mut response =
                plain(StatusCode::PROXY_AUTHENTICATION_REQUIRED, "use the login in HTTP_PROXY.");
            response
                .headers_mut()
                .insert(PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"sovr\""));
            return Ok(response);
        }
        let is_tunnel = request.method() == Method::CONNECT;
        let Some(url) = target(&request, is_tunnel) else {
            return Ok(plain(
                StatusCode::BAD_REQUEST,
                "this is a proxy. Use CONNECT HOST:PORT, or a whole URL.",
            ));
        };
        let (route, granted) = (self.client.network.route(&url), self.granted_at(&url));
        let answer = match (granted, is_tunnel) {
            (Some(origin), true) => {
                let (upgrade, proxy) = (hyper::upgrade::on(request), self.clone());
                tokio::spawn(async {
                    proxy.intercept(origin, Box::new(TokioIo::new(upgrade.await.ok()?))).await;
                    Some(())
                });
                Ok(Response::default())
            }
            (None, true) => upstream::tunnel(&url, route).await.map(|outer| {
                let upgrade = hyper::upgrade::on(request);
                tokio::spawn(async {
                    upstream::join(TokioIo::new(upgrade.await.ok()?), outer).await.ok()
                });
                Response::default()
            }),
            (None, false) if !self.is_sibling(&url) => {
                onward.upstream.pass_on(&url, route, request.map(Body::new)).await
            }
            (_, false) => onward.interceptor.forward(&url, request).await,
        };
        if answer.as_ref().is_err_and(|error: &Error| error.is(OutOfReach(Reach::Private))) {
            self.note(|it| &mut it.private_hosts, &url);
        }
        answer
    }

    /// A tunnel does not say its scheme, so that is the grant's.
    fn granted_at(&self, url: &Url) -> Option<Url> {
        let address = |url: &Url| (bare_host(url), url.port_or_known_default());
        self.origins.iter().find(|it| address(it) == address(url)).cloned()
    }

    /// Whether it is another port or scheme of a granted site, to which no placeholder should go.
    fn is_sibling(&self, url: &Url) -> bool {
        !url_prefix::names_private_host(url)
            && self.origins.iter().any(|it| it.host() == url.host())
    }

    fn admits(&self, given: Option<HeaderValue>) -> bool {
        let Some(login) = &self.login else { return true };
        let expected = format!("Basic {}", BASE64_STANDARD.encode(login));
        given.is_some_and(|given| given.as_bytes().ct_eq(expected.as_bytes()).into())
    }
}

fn target(request: &Request<Incoming>, is_tunnel: bool) -> Option<Url> {
    let uri = request.uri();
    let text = match is_tunnel {
        true => format!("https://{}:{}/", uri.host()?, uri.port_u16()?),
        false => uri.to_string(),
    };
    Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

fn plain(status: StatusCode, why: &str) -> Response<Body> {
    let mut response = Response::new(Body::from(format!("sovr run: {why}\n")));
    *response.status_mut() = status;
    response
}
