//! The far side of the proxy: HTTP/1.1 whose bodies stream without limit, and whose headers keep their
//! spelling. It follows no redirect, holds no key and knows no policy.

mod dial;
mod network;
mod reach;

use std::sync::Arc;

pub use axum::body::{Body, to_bytes};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{
    CONNECTION, HOST, HeaderMap, HeaderName, HeaderValue, PROXY_AUTHORIZATION, UPGRADE,
};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use rustls_platform_verifier::BuilderVerifierExt;
use sovr_core::{Error, Result};
use tokio::io::{AsyncRead, AsyncWrite, BufReader, copy_bidirectional_with_sizes};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;
use url::{Position, Url};

use self::dial::{Dialled, dial, unreachable};
pub use self::dial::{OutOfReach, Route, Stream, tunnel};
pub use self::network::Network;
pub use self::reach::Reach;
use crate::http::{bare_host, crypto, origin};

const BUFFER_BYTES: usize = 64 << 10;
/// rustls asks its socket for 4 KiB at a time.
const TLS_READ_BYTES: usize = 256 << 10;
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "expect",
    "http2-settings",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

/// The way onward for one client's connection. It keeps the last server's connection open.
#[derive(Default)]
pub struct Upstream(Option<Open>);

/// One client connection, which is cut when this is dropped.
pub struct Connection {
    sender: SendRequest<Body>,
    _driver: JoinSet<hyper::Result<()>>,
}

struct Open {
    to: (url::Origin, Route),
    connection: Connection,
    /// Set for plain HTTP through a company's proxy.
    proxy_login: Option<Option<HeaderValue>>,
}

impl Upstream {
    /// `url` takes the place of the request's own target and `Host`. An error is of the kind
    /// `OutcomeUnknown` unless the server has seen nothing of the request.
    pub async fn send(
        &mut self,
        url: &Url,
        route: Route,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>> {
        if let Some(mut open) = self.0.take().filter(|open| open.to == (url.origin(), route))
            && open.connection.is_usable().await
        {
            // A server may close an idle connection just as a request leaves.
            let spare = copy_if_repeatable(&request);
            open.address(url, &mut request)?;
            request = match open.connection.sender.try_send_request(request).await {
                Ok(response) => return Ok(self.keep(open, response)),
                Err(mut error) => (error.take_message().or(spare))
                    .ok_or_else(|| unanswered(url, &error.into_error()))?,
            };
        }
        let mut open = Open::new(url, route).await?;
        open.address(url, &mut request)?;
        let response = open.connection.send(request).await.map_err(|it| unanswered(url, &it))?;
        Ok(self.keep(open, response))
    }

    /// [`Self::send`], with the reply as it comes, and any upgrade carried out.
    pub async fn pass_on(
        &mut self,
        url: &Url,
        route: Route,
        mut request: Request<Body>,
    ) -> Result<Response<Body>> {
        let upgrade = hyper::upgrade::on(&mut request);
        Ok(passed_back(upgrade, self.send(url, route, request).await?))
    }

    fn keep(&mut self, open: Open, mut response: Response<Incoming>) -> Response<Incoming> {
        self.0 = Some(open);
        *response.version_mut() = Version::HTTP_11;
        drop_hop_by_hop(response.headers_mut());
        response
    }
}

impl Connection {
    pub async fn open(io: impl Stream) -> hyper::Result<Self> {
        let mut client = http1::Builder::new();
        let (sender, connection) =
            client.preserve_header_case(true).handshake(TokioIo::new(io)).await?;
        let mut driver = JoinSet::new();
        driver.spawn(connection.with_upgrades());
        Ok(Self { sender, _driver: driver })
    }

    /// Waits for the last exchange to end.
    pub async fn is_usable(&mut self) -> bool {
        self.sender.ready().await.is_ok()
    }

    pub async fn send(&mut self, request: Request<Body>) -> hyper::Result<Response<Incoming>> {
        self.sender.send_request(request).await
    }

    /// As [`Upstream::pass_on`], to whatever is at the other end.
    pub async fn pass_on(&mut self, mut request: Request<Body>) -> hyper::Result<Response<Body>> {
        let upgrade = hyper::upgrade::on(&mut request);
        drop_hop_by_hop(request.headers_mut());
        *request.version_mut() = Version::HTTP_11;
        Ok(passed_back(upgrade, self.send(request).await?))
    }
}

/// A server that leaves headers as they are.
pub fn server() -> hyper::server::conn::http1::Builder {
    let mut server = hyper::server::conn::http1::Builder::new();
    server.preserve_header_case(true).auto_date_header(false);
    server
}

/// Joins a client to the server that has agreed to its upgrade, until `cut` ends.
pub fn join_upgraded(
    client: OnUpgrade,
    response: &mut Response<Incoming>,
    cut: impl Future + Send + 'static,
) {
    let server = hyper::upgrade::on(response);
    tokio::spawn(async move {
        let joined = async {
            join(TokioIo::new(client.await.ok()?), TokioIo::new(server.await.ok()?)).await.ok()
        };
        tokio::select! {
            _ = joined => {}
            _ = cut => {}
        }
    });
}

fn passed_back(client: OnUpgrade, mut response: Response<Incoming>) -> Response<Body> {
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        join_upgraded(client, &mut response, std::future::pending::<()>());
    }
    response.map(Body::new)
}

/// Removes the headers that concern one connection only, but for those of an upgrade.
fn drop_hop_by_hop(headers: &mut HeaderMap) {
    let upgrade = headers.get(UPGRADE).filter(|it| !it.as_bytes().starts_with(b"h2")).cloned();
    HOP_BY_HOP.into_iter().for_each(|name| drop(headers.remove(HeaderName::from_static(name))));
    if let Some(upgrade) = upgrade {
        headers.extend([(CONNECTION, HeaderValue::from_static("Upgrade")), (UPGRADE, upgrade)]);
    }
}

/// Copies both ways until both sides have ended.
pub async fn join(
    mut one: impl AsyncRead + AsyncWrite + Unpin,
    mut other: impl AsyncRead + AsyncWrite + Unpin,
) -> std::io::Result<()> {
    copy_bidirectional_with_sizes(&mut one, &mut other, BUFFER_BYTES, BUFFER_BYTES).await.map(drop)
}

impl Open {
    async fn new(url: &Url, route: Route) -> Result<Self> {
        let (connection, proxy_login) = if url.scheme() == "https" {
            let name = ServerName::try_from(bare_host(url)).map_err(|it| unreachable(url, it))?;
            let stream = BufReader::with_capacity(TLS_READ_BYTES, tunnel(url, route).await?);
            let secured = connector().await?.connect(name, stream).await.map_err(|cause| {
                let hint = "Nothing was sent. A private authority must be in the SSL_CERT_FILE of \
                            the `sovr run` or `sovr unlock` that opened the keys.";
                Error { hint: hint.into(), ..unreachable(url, cause) }
            })?;
            (Connection::open(secured).await, None)
        } else {
            let Dialled { stream, proxy_login } = dial(url, route).await?;
            (Connection::open(stream).await, proxy_login)
        };
        let connection = connection.map_err(|cause| unreachable(url, cause))?;
        Ok(Self { to: (url.origin(), route), connection, proxy_login })
    }

    fn address(&self, url: &Url, request: &mut Request<Body>) -> Result<()> {
        if self.proxy_login.is_some() && request.method() == Method::TRACE {
            return Err(Error::invalid(
                "TRACE could show the login of the owner's own proxy.",
                "Use another method.",
            ));
        }
        let from =
            if self.proxy_login.is_some() { Position::BeforeScheme } else { Position::BeforePath };
        // Neither is quoted, since the URL may hold a secret.
        let malformed =
            || Error::invalid("The URL is malformed.", "Percent-encode its odd characters.");
        *request.uri_mut() = url[from..Position::AfterQuery].parse().map_err(|_| malformed())?;
        *request.version_mut() = Version::HTTP_11;
        let host =
            url[Position::BeforeHost..Position::AfterPort].parse().map_err(|_| malformed())?;
        let headers = request.headers_mut();
        drop_hop_by_hop(headers);
        headers.insert(HOST, host);
        headers.extend(self.proxy_login.clone().flatten().map(|it| (PROXY_AUTHORIZATION, it)));
        Ok(())
    }
}

fn copy_if_repeatable(request: &Request<Body>) -> Option<Request<Body>> {
    (request.method().is_safe() && request.body().is_end_stream()).then(|| {
        let mut copy = Request::default();
        *copy.method_mut() = request.method().clone();
        *copy.headers_mut() = request.headers().clone();
        *copy.extensions_mut() = request.extensions().clone();
        copy
    })
}

async fn connector() -> Result<&'static TlsConnector> {
    static CONNECTOR: OnceCell<TlsConnector> = OnceCell::const_new();
    let with_systems_roots = || -> Result<_, rustls::Error> {
        let builder = ClientConfig::builder_with_provider(crypto().into());
        let builder = builder.with_safe_default_protocol_versions()?.with_platform_verifier()?;
        Ok(TlsConnector::from(Arc::new(builder.with_no_client_auth())))
    };
    let set_up = || async {
        let made = tokio::task::spawn_blocking(with_systems_roots).await;
        made.map_err(Error::internal)?.map_err(|cause| {
            let hint = "Check that the system has root certificates.";
            Error::unavailable(format!("Cannot set up TLS: {cause}."), hint)
        })
    };
    CONNECTOR.get_or_try_init(set_up).await
}

fn unanswered(url: &Url, cause: &hyper::Error) -> Error {
    crate::http::unanswered(format!("{} gave no answer: {cause}.", origin(url)))
}
