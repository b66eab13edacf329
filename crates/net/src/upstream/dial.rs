//! Connecting to a host: past the address guard, and through a company's proxy if there is one.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::LazyLock;
use std::time::Duration;

use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use sovr_core::text::printable;
use sovr_core::{Code, Error, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use url::Url;

use super::{Body, Connection, Reach};
use crate::http::{bare_host, origin};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// From this process's own variables, so that its password stays here.
static COMPANY_PROXY: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

#[derive(Clone, Copy, PartialEq)]
pub struct Route {
    /// The most that the host's addresses may be.
    pub reach: Reach,
    /// Whether `HTTP_PROXY` and `HTTPS_PROXY` hold.
    pub uses_proxy: bool,
}

/// The kind of the error for a host that the guard refuses.
#[derive(Clone, Copy, PartialEq)]
pub struct OutOfReach(pub Reach);

pub(super) struct Dialled {
    pub stream: TcpStream,
    /// Set if the stream leads to a company's proxy.
    pub proxy_login: Option<Option<HeaderValue>>,
}

/// A stream to the URL's host and port.
pub async fn tunnel(url: &Url, route: Route) -> Result<Box<dyn Stream>> {
    let Dialled { stream, proxy_login } = dial(url, route).await?;
    let Some(login) = proxy_login else { return Ok(Box::new(stream)) };
    let target = format!("{}:{}", url.host_str().unwrap_or_default(), port_of(url));
    let mut request = Request::connect(&target).header(HOST, &target);
    if let Some(login) = login {
        request = request.header(PROXY_AUTHORIZATION, login);
    }
    let request = request.body(Body::empty()).map_err(|cause| unreachable(url, cause))?;
    let mut proxy = Connection::open(stream).await.map_err(|cause| unreachable(url, cause))?;
    let response = proxy.send(request).await.map_err(|cause| unreachable(url, cause))?;
    if !response.status().is_success() {
        return Err(unreachable(
            url,
            format!("the owner's own proxy answered {}", response.status()),
        ));
    }
    let upgraded = hyper::upgrade::on(response).await.map_err(|cause| unreachable(url, cause))?;
    Ok(Box::new(TokioIo::new(upgraded)))
}

/// It dials the addresses that it has checked, so that no second lookup can give others. A name that
/// does not resolve is left to a company's proxy.
pub(super) async fn dial(url: &Url, route: Route) -> Result<Dialled> {
    let addresses = resolve(&bare_host(url), port_of(url)).await;
    let widest = addresses.iter().map(|it| Reach::of(it.ip())).max().unwrap_or(Reach::Public);
    if widest > route.reach {
        return Err(out_of_reach(url, widest));
    }
    let target =
        origin(url).parse::<Uri>().ok().filter(|_| route.uses_proxy && widest != Reach::Own);
    let Some(proxy) = target.and_then(|target| COMPANY_PROXY.intercept(&target)) else {
        return Ok(Dialled { stream: connect(url, &addresses).await?, proxy_login: None });
    };
    let (Some("http"), Some(host)) = (proxy.uri().scheme_str(), proxy.uri().host()) else {
        return Err(unreachable(url, "the owner's own proxy is not an http:// one"));
    };
    let addresses =
        resolve(host.trim_matches(['[', ']']), proxy.uri().port_u16().unwrap_or(80)).await;
    let stream = connect(url, &addresses).await?;
    Ok(Dialled { stream, proxy_login: Some(proxy.basic_auth().cloned()) })
}

pub(super) fn unreachable(url: &Url, cause: impl std::fmt::Display) -> Error {
    let message =
        format!("Cannot connect to {}: {}.", origin(url), printable(&cause.to_string(), 300));
    Error::unavailable(message, "Nothing was sent. Try again later.")
}

async fn resolve(host: &str, port: u16) -> Vec<SocketAddr> {
    if host.trim_end_matches('.').rsplit('.').next() == Some("localhost") {
        return LOOPBACK.map(|ip| (ip, port).into()).into();
    }
    lookup_host((host, port)).await.into_iter().flatten().collect()
}

async fn connect(url: &Url, addresses: &[SocketAddr]) -> Result<TcpStream> {
    let mut first_failure = None;
    for address in addresses {
        let connected = timeout(CONNECT_LIMIT, TcpStream::connect(address)).await;
        match connected.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) if stream.set_nodelay(true).is_ok() => return Ok(stream),
            failed => first_failure = first_failure.or(failed.err().map(|it| it.to_string())),
        }
    }
    Err(unreachable(url, first_failure.as_deref().unwrap_or("its name does not resolve")))
}

fn port_of(url: &Url) -> u16 {
    url.port_or_known_default().unwrap_or_default()
}

fn out_of_reach(url: &Url, found: Reach) -> Error {
    let (what, hint) = match found {
        Reach::Private => ("has a private address", "The owner can open it with --allow-host."),
        _ => (
            "is this machine, or a reserved address",
            "The owner can open a port of this machine with --allow-port, which is then dialled as \
             localhost, with no proxy.",
        ),
    };
    let message = format!("{} {what}.", printable(&bare_host(url), 255));
    Error::new(Code::PolicyDenied, message, hint).with_kind(OutOfReach(found))
}
