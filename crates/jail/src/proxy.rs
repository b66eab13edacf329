//! The jail's way to the network: an HTTP proxy that tunnels, and reads no TLS.

mod guard;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use sovr_core::lock;
use sovr_core::text::printable;
use tokio::net::{TcpStream, UnixListener, lookup_host};
use tokio::time::timeout;

use self::guard::{Reach, reach};
use crate::ports::{accept, join};

pub(crate) const SOCKET: &str = "proxy.sock";
/// Only where the jail shares the machine's loopback, and so other users could dial the proxy.
pub(crate) const PASSWORD_FILE: &str = "proxy-password";
const USER: &str = "sovr";
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const REFUSALS_KEPT: usize = 10;

pub(crate) struct Proxy {
    private_hosts: BTreeSet<String>,
    login: Option<String>,
    /// A company's proxy, from the supervisor's variables. Its password stays outside.
    upstream: Matcher,
    /// Hosts that the owner could allow.
    pub refused: Mutex<BTreeSet<String>>,
}

struct Refusal(StatusCode, String);

pub(crate) fn url(sockets: &Path, address: SocketAddr) -> String {
    format!("http://{}{address}", login(sockets).map(|login| login + "@").unwrap_or_default())
}

impl Proxy {
    pub fn new(sockets: &Path, private_hosts: BTreeSet<String>) -> Arc<Self> {
        let login = login(sockets).map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)));
        Arc::new(Self {
            private_hosts,
            login,
            upstream: Matcher::from_env(),
            refused: Mutex::default(),
        })
    }

    pub async fn serve(self: Arc<Self>, listener: UnixListener) {
        loop {
            let ((stream, _), proxy) = (accept(|| listener.accept()).await, self.clone());
            let service = service_fn(move |request| proxy.clone().answer(request));
            let mut server = hyper::server::conn::http1::Builder::new();
            server.preserve_header_case(true).half_close(true).auto_date_header(false);
            tokio::spawn(server.serve_connection(TokioIo::new(stream), service).with_upgrades());
        }
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        Ok(self.pass_on(request).await.unwrap_or_else(|Refusal(status, why)| {
            let mut response = Response::new(Body::from(format!("sovr run: {why}\n")));
            *response.status_mut() = status;
            if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
                response
                    .headers_mut()
                    .insert("proxy-authenticate", HeaderValue::from_static("Basic"));
            }
            response
        }))
    }

    async fn pass_on(&self, mut request: Request<Incoming>) -> Result<Response<Body>, Refusal> {
        let given = request.headers_mut().remove(PROXY_AUTHORIZATION);
        request.headers_mut().remove("proxy-connection");
        if self.login.as_ref().is_some_and(|login| given.is_none_or(|given| given != login)) {
            let why = "use the login in HTTP_PROXY.".to_owned();
            return Err(Refusal(StatusCode::PROXY_AUTHENTICATION_REQUIRED, why));
        }
        let (uri, is_tunnel) = (request.uri().clone(), request.method() == Method::CONNECT);
        let (host, port) = match (uri.host(), uri.port_u16(), uri.scheme_str()) {
            (Some(host), Some(port), None) if is_tunnel => (host, port),
            (Some(host), port, Some("http")) if !is_tunnel => (host, port.unwrap_or(80)),
            _ => {
                let why = "this is a proxy. Use CONNECT HOST:PORT, or a whole http:// URL.";
                return Err(Refusal(StatusCode::BAD_REQUEST, why.to_owned()));
            }
        };
        let scheme = if is_tunnel { "https" } else { "http" };
        let target = format!("{scheme}://{host}:{port}/").parse::<Uri>().map_err(bad_gateway)?;
        let (upstream, addresses) =
            (self.upstream.intercept(&target), self.admit(host, port).await?);
        let stream = match &upstream {
            Some(upstream) => {
                let login = upstream.basic_auth().map(|it| (PROXY_AUTHORIZATION, it.clone()));
                request.headers_mut().extend(login);
                dial_upstream(upstream.uri()).await?
            }
            None => dial(&addresses).await?,
        };
        let inner = hyper::upgrade::on(&mut request);
        if upstream.is_none() {
            if is_tunnel {
                tokio::spawn(async { join(TokioIo::new(inner.await.ok()?), stream).await.ok() });
                return Ok(Response::default());
            }
            let path = uri.path_and_query().map_or("/", |path| path.as_str());
            *request.uri_mut() = path.parse().map_err(bad_gateway)?;
        }
        if let Some(Ok(name)) = uri.authority().map(|it| HeaderValue::from_str(it.as_str())) {
            request.headers_mut().entry(HOST).or_insert(name);
        }
        let mut response = exchange(stream, request).await.map_err(bad_gateway)?;
        let status = response.status();
        if status == StatusCode::SWITCHING_PROTOCOLS || (is_tunnel && status.is_success()) {
            let outer = hyper::upgrade::on(&mut response);
            tokio::spawn(async {
                join(TokioIo::new(inner.await.ok()?), TokioIo::new(outer.await.ok()?)).await.ok()
            });
            if is_tunnel {
                return Ok(Response::default());
            }
        }
        Ok(response.map(Body::new))
    }

    /// The addresses to dial, so that no second lookup can give others. A name that does not
    /// resolve has none, and is left to a company's proxy.
    async fn admit(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, Refusal> {
        let name = host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
        let addresses = match name.parse::<IpAddr>() {
            Ok(ip) => vec![(ip, port).into()],
            Err(_) if name.rsplit('.').next() == Some("localhost") => {
                vec![([127, 0, 0, 1], port).into()]
            }
            Err(_) => lookup_host((name.as_str(), port)).await.into_iter().flatten().collect(),
        };
        let has = |wanted| addresses.iter().any(|it: &SocketAddr| reach(it.ip()) == wanted);
        let shown = printable(&name, 255);
        let why = if has(Reach::Never) {
            format!(
                "{shown} is this machine, or a reserved address. The owner can open a port of this \
                 machine with --allow-port, which is then dialled as localhost, with no proxy."
            )
        } else if has(Reach::Private)
            && !["*", &name].iter().any(|it| self.private_hosts.contains(*it))
        {
            let mut refused = lock(&self.refused);
            if refused.len() < REFUSALS_KEPT {
                refused.insert(shown.clone());
            }
            format!("{shown} has a private address. The owner can open it with --allow-host.")
        } else {
            return Ok(addresses);
        };
        Err(Refusal(StatusCode::FORBIDDEN, why))
    }
}

fn login(sockets: &Path) -> Option<String> {
    std::fs::read_to_string(sockets.join(PASSWORD_FILE)).ok().map(|it| format!("{USER}:{it}"))
}

async fn dial(addresses: &[SocketAddr]) -> Result<TcpStream, Refusal> {
    let mut failure = bad_gateway("its name does not resolve");
    for address in addresses {
        match timeout(CONNECT_LIMIT, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => {
                return stream.set_nodelay(true).map(|()| stream).map_err(bad_gateway);
            }
            Ok(Err(cause)) => failure = bad_gateway(cause),
            Err(cause) => failure = bad_gateway(cause),
        }
    }
    Err(failure)
}

async fn dial_upstream(proxy: &Uri) -> Result<TcpStream, Refusal> {
    let (Some("http"), Some(host)) = (proxy.scheme_str(), proxy.host()) else {
        return Err(bad_gateway("the owner's own proxy is not an http:// one"));
    };
    let found = lookup_host((host.trim_matches(['[', ']']), proxy.port_u16().unwrap_or(80))).await;
    dial(&Vec::from_iter(found.map_err(bad_gateway)?)).await
}

async fn exchange(
    stream: TcpStream,
    request: Request<Incoming>,
) -> hyper::Result<Response<Incoming>> {
    let mut client = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) =
        client.preserve_header_case(true).handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await
}

fn bad_gateway(cause: impl std::fmt::Display) -> Refusal {
    Refusal(StatusCode::BAD_GATEWAY, format!("cannot reach that host: {cause}."))
}
