//! The upgrade to WebSocket, NIP-11, `/healthz` and `/metrics`.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::{State, WebSocketUpgrade};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

use super::Shared;
use super::connection::{self, MAX_SUBSCRIPTIONS};
use super::protocol::{MAX_FILTERS, MAX_FRAME_BYTES, MAX_SUBSCRIPTION_ID};
use super::sources::Source;
use crate::{EventStore, MAX_CONTENT_BYTES, MAX_LIMIT};

const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 16 * 1024;
/// tungstenite's default, 128 KiB for each connection, would be most of the relay's memory.
const READ_BUFFER_BYTES: usize = 4 * 1024;
const WRITE_BUFFER_BYTES: usize = 16 * 1024;

/// Keeps a TCP connection's seat, through its upgrade too.
struct Peer {
    ip: IpAddr,
    _seat: OwnedSemaphorePermit,
}

pub fn routes(shared: Arc<Shared>) -> Router {
    Router::new()
        .route("/", get(root))
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .with_state(shared)
}

/// Unlike `axum::serve`, this hangs up on a peer that never finishes its request.
pub async fn serve(stream: TcpStream, ip: IpAddr, seat: OwnedSemaphorePermit, routes: Router) {
    stream.set_nodelay(true).ok();
    let (peer, routes) = (Arc::new(Peer { ip, _seat: seat }), TowerToHyperService::new(routes));
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(Arc::clone(&peer));
        routes.call(request)
    });
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    if let Err(cause) = served.await {
        tracing::debug!("an HTTP connection failed: {cause}");
    }
}

async fn root(
    State(shared): State<Arc<Shared>>,
    Extension(peer): Extension<Arc<Peer>>,
    headers: HeaderMap,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Response {
    let Ok(upgrade) = upgrade else { return information() };
    let forwarded_for = headers.get_all("x-forwarded-for").iter().next_back();
    let forwarded_for = forwarded_for.and_then(|value| value.to_str().ok());
    let source = Source::of(peer.ip, forwarded_for, &shared.config.proxies);
    upgrade
        .read_buffer_size(READ_BUFFER_BYTES)
        .write_buffer_size(WRITE_BUFFER_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .max_message_size(MAX_FRAME_BYTES)
        .on_upgrade(move |socket| async move {
            connection::serve(socket, &shared, source).await;
            drop(peer);
        })
}

fn information() -> Response {
    let document = json!({
        "name": "sovr relay",
        "description": "Mailboxes and cards for agents: kinds 5, 1059, 10050 and 30078",
        "version": env!("CARGO_PKG_VERSION"),
        "supported_nips": [1, 9, 11, 40, 42],
        "limitation": {
            "max_message_length": MAX_FRAME_BYTES,
            "max_content_length": MAX_CONTENT_BYTES,
            "max_subscriptions": MAX_SUBSCRIPTIONS,
            "max_subid_length": MAX_SUBSCRIPTION_ID,
            "max_filters": MAX_FILTERS,
            "max_limit": MAX_LIMIT,
            "default_limit": MAX_LIMIT,
            "auth_required": false,
            "restricted_writes": true,
        },
    });
    let headers = [
        (header::CONTENT_TYPE, "application/nostr+json"),
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, "*"),
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET"),
    ];
    (headers, document.to_string()).into_response()
}

async fn health(State(shared): State<Arc<Shared>>) -> (StatusCode, &'static str) {
    if shared.writer.is_well() && shared.read(EventStore::usage).await.is_ok() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the store is failing; see the log\n")
    }
}

async fn metrics(State(shared): State<Arc<Shared>>) -> Response {
    let Ok(usage) = shared.read(EventStore::usage).await else {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    };
    // Each connection holds one receiver.
    let text = shared.metrics.render(shared.stopping.receiver_count(), usage);
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response()
}
