//! A WebSocket whose handshake carried a secret. Each message from the site is scrubbed whole.

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, SinkExt, StreamExt, TryStreamExt, future};
use hyper::Response;
use hyper::body::Incoming;
use hyper::header::{HeaderValue, SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use sovr_core::{Error, Result};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};

use crate::{Scrubber, denied};

const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// What a control frame holds, less a closing code.
const MAX_CONTROL_BYTES: usize = 123;

pub(super) fn is_named(upgrade: &HeaderValue) -> bool {
    upgrade.as_bytes().eq_ignore_ascii_case(b"websocket")
}

pub(super) fn relay(
    client: OnUpgrade,
    response: &mut Response<Incoming>,
    scrubber: Scrubber,
    cut: BoxFuture<'static, Error>,
) -> Result<()> {
    let headers = response.headers();
    if !headers.get(UPGRADE).is_some_and(is_named) || headers.contains_key(SEC_WEBSOCKET_EXTENSIONS)
    {
        let message = "The site switched to a protocol that cannot be scrubbed of the secret.";
        return Err(denied(message, "Only a WebSocket without compression can."));
    }
    let site = hyper::upgrade::on(response);
    let relaying = async move {
        let open = async |upgrade: OnUpgrade, role| {
            let config = WebSocketConfig::default().max_frame_size(Some(MAX_MESSAGE_BYTES));
            let io = TokioIo::new(upgrade.await.ok()?);
            Some(WebSocketStream::from_raw_socket(io, role, Some(config)).await.split())
        };
        let (mut to_client, from_client) = open(client, Role::Server).await?;
        let (mut to_site, from_site) = open(site, Role::Client).await?;
        // Each side's pings are answered here, so the other's answers would come twice.
        let is_passed = |message: &Message| future::ready(!message.is_pong());
        let mut up = from_client.try_filter(is_passed);
        let mut down =
            from_site.try_filter(is_passed).and_then(|it| future::ready(scrubbed(it, &scrubber)));
        tokio::select! {
            _ = to_site.send_all(&mut up) => {}
            _ = to_client.send_all(&mut down) => {}
        }
        // What the other side is still owed, such as a closing frame.
        _ = tokio::join!(to_site.flush(), to_client.flush());
        Some(())
    };
    tokio::spawn(future::select(Box::pin(relaying), cut).map(drop));
    Ok(())
}

fn scrubbed(message: Message, scrubber: &Scrubber) -> Result<Message, tungstenite::Error> {
    let short = |bytes: &[u8]| scrubber.scrub_up_to(bytes, MAX_CONTROL_BYTES).0;
    Ok(match message {
        Message::Text(text) => {
            Message::text(String::from_utf8_lossy(&scrubber.whole(text.as_bytes())?).into_owned())
        }
        Message::Binary(bytes) => Message::binary(scrubber.whole(&bytes)?),
        Message::Close(frame) => Message::Close(
            frame.map(|it| CloseFrame { reason: short(it.reason.as_bytes()).into(), ..it }),
        ),
        other => Message::Ping(short(&other.into_data()).into()),
    })
}
