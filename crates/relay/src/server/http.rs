//! The upgrade to WebSocket, NIP-11, `/healthz` and `/metrics`.

use std::sync::Arc;

use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::{State, WebSocketUpgrade};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use serde_json::json;
use sovr_net::listener::Peer;

use super::Shared;
use super::connection::{self, MAX_SUBSCRIPTIONS};
use super::protocol::{MAX_FILTERS, MAX_FRAME_BYTES, MAX_SUBSCRIPTION_ID};
use super::sources::source_of;
use crate::{EventStore, MAX_CONTENT_BYTES, MAX_LIMIT};

/// tungstenite's default, 128 KiB for each connection, would be most of the relay's memory.
const READ_BUFFER_BYTES: usize = 4 * 1024;
const WRITE_BUFFER_BYTES: usize = 16 * 1024;

pub fn routes(shared: Arc<Shared>) -> Router {
    Router::new()
        .route("/", get(root))
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .with_state(shared)
}

async fn root(
    State(shared): State<Arc<Shared>>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Response {
    let Ok(upgrade) = upgrade else { return information() };
    let forwarded_for = headers.get_all("x-forwarded-for").iter().next_back();
    let forwarded_for = forwarded_for.and_then(|value| value.to_str().ok());
    let source = source_of(peer.address.ip(), forwarded_for, &shared.config.proxies);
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
    if shared.writer.is_healthy() && shared.read(EventStore::usage).await.is_ok() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the store is failing; see the log\n")
    }
}

async fn metrics(State(shared): State<Arc<Shared>>) -> Response {
    let Ok(usage) = shared.read(EventStore::usage).await else {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    };
    shared.metrics.page(shared.sources.connections(), &shared.connections, usage).into_response()
}
