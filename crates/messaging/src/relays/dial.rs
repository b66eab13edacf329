//! Opens a WebSocket to a relay.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use rustls_platform_verifier::BuilderVerifierExt;
use sovr_core::text::printable;
use sovr_core::{Error, Result, net};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder};
use tokio_tungstenite::{WebSocketStream, client_async_with_config};

use super::address::RelayUrl;
use super::pace::Pace;

const TIME_LIMIT: Duration = Duration::from_secs(10);
/// How long one of a host's addresses is tried alone, before the next joins in.
const HEAD_START: Duration = Duration::from_millis(250);
/// Above what relays accept. A longer frame ends the connection, so a lower limit would let anyone
/// block a mailbox by leaving one large event in it.
const MAX_FRAME_BYTES: usize = 6 << 20;
const READ_BUFFER_BYTES: usize = 16 << 10;

pub(super) type Socket = WebSocketStream<Box<dyn Transport>>;

pub(super) trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// Who chose a relay.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum NamedBy {
    Owner,
    Card,
}

pub(super) async fn dial(pace: &Pace, named_by: NamedBy) -> Result<Socket> {
    pace.check_dial()?;
    let url = &pace.url;
    match timeout(TIME_LIMIT, open(url, named_by)).await {
        Ok(Ok(socket)) => Ok(socket),
        Ok(Err(cause)) => {
            if let Some(asked_ms) = too_many_requests(&cause) {
                pace.note_hung_up(asked_ms);
                pace.check_dial()?;
            }
            Err(url.blame(format!("cannot be reached: {}", printable(&cause.to_string(), 200))))
        }
        Err(_) => Err(url.blame(format!("took more than {} s to connect", TIME_LIMIT.as_secs()))),
    }
}

/// If the handshake got HTTP 429, the pause that it asks for.
fn too_many_requests(cause: &io::Error) -> Option<i64> {
    let tungstenite::Error::Http(response) = cause.get_ref()?.downcast_ref()? else { return None };
    let asked = response.headers().get("retry-after");
    let seconds = asked.and_then(|value| value.to_str().ok()?.trim().parse::<u32>().ok());
    (response.status() == 429).then(|| i64::from(seconds.unwrap_or(0)) * 1000)
}

async fn open(url: &RelayUrl, named_by: NamedBy) -> io::Result<Socket> {
    let (host, port) = url.host_and_port();
    let addresses: Vec<_> = lookup_host((host, port)).await?.collect();
    let is_public = addresses.iter().all(|address| net::is_public(address.ip()));
    if named_by == NamedBy::Card && !is_public && !url.stands_in_for_public() {
        return Err(io::Error::other("its address is not public, and only a card names it"));
    }
    let stream = connect_to_any(addresses).await?;
    stream.set_nodelay(true)?;
    let stream: Box<dyn Transport> = if url.is_tls() {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let tls = tls().await.map_err(|error| io::Error::other(error.message))?;
        Box::new(tls.connect(name, stream).await?)
    } else {
        Box::new(stream)
    };

    let (target, login) = url.request();
    let mut request = ClientRequestBuilder::new(target.parse().map_err(io::Error::other)?)
        .with_header("User-Agent", "sovr");
    if let Some(login) = login {
        request = request.with_header("Authorization", login);
    }
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        .max_frame_size(Some(MAX_FRAME_BYTES))
        .max_message_size(Some(MAX_FRAME_BYTES));
    let handshake = client_async_with_config(request, stream, Some(config));
    Ok(handshake.await.map_err(io::Error::other)?.0)
}

async fn connect_to_any(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    if addresses.is_empty() {
        return Err(io::Error::other("its name has no address"));
    }
    let attempts = (0..8).zip(addresses).map(|(place, address)| {
        Box::pin(async move {
            if place > 0 {
                sleep(HEAD_START * place).await;
            }
            TcpStream::connect(address).await
        })
    });
    Ok(select_ok(attempts).await?.0)
}

/// The system's roots are read once, and only if a relay needs them.
async fn tls() -> Result<&'static TlsConnector> {
    static CONNECTOR: OnceCell<TlsConnector> = OnceCell::const_new();
    let set_up = || {
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds simply")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(BuilderVerifierExt::with_platform_verifier)
            .map_err(Error::internal)?;
        Ok(Arc::new(builder.with_no_client_auth()).into())
    };
    CONNECTOR.get_or_try_init(|| sovr_home::blocking(set_up)).await
}
