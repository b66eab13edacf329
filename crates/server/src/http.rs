//! HTTP: MCP at `/mcp`, the memory API and the broker under `/v1`, and what operators poll.
//!
//! Every request passes `guard` first. A handler therefore finds a [`Caller`] among the
//! extensions, and a body that is in memory, labelled JSON, and within the limits on size and
//! depth. A trailing slash is gone, and the version and request id headers are added afterwards.

mod auth;
mod broker;
mod calls;
mod guard;
mod listener;
mod mcp;
#[cfg(feature = "memory")]
mod memory;
mod metrics;
mod peer;
mod site;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use serde_json::json;
use sovr_core::Error;
use sovr_net::RateLimiter;
use sovr_net::listener::Connections;

pub(crate) use self::peer::Ends;
use crate::api_keys::ApiKeys;
pub(crate) use crate::api_keys::ApiScope;
use crate::caller::Caller;
use crate::connection::Services;
use crate::problem::{Problem, ProblemCode};
pub use listener::HttpServer;
pub use sovr_net::Rate;

/// Of the memory API.
const API_VERSION: &str = "1.1.0";

pub struct HttpConfig {
    pub listen: SocketAddr,
    /// Turns memory writes off.
    pub read_only: bool,
    /// Names that clients dial, beyond those of loopback.
    pub hosts: Vec<String>,
    /// If any are given, the only foreign origins whose pages may call with a key.
    pub origins: Vec<String>,
    pub rate: Option<Rate>,
    pub limits: Limits,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub body_bytes: usize,
    pub connections: usize,
    /// For a request's body to arrive.
    pub body_timeout: Duration,
    /// For its headers to arrive, which also ends a connection that is idle.
    pub header_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: crate::wire::MAX_MEBIBYTES << 20,
            connections: 1024,
            body_timeout: Duration::from_secs(30),
            header_timeout: Duration::from_secs(10),
        }
    }
}

/// The state of every route, as `State<Arc<Shared>>`.
pub(crate) struct Shared {
    services: Arc<Services>,
    keys: ApiKeys,
    calls: calls::Calls,
    config: HttpConfig,
    limiter: Option<RateLimiter<guard::Client>>,
    metrics: metrics::Metrics,
    connections: Arc<Connections>,
}

/// An error as `application/problem+json`, under the id of the request being served.
pub(crate) fn problem(error: Error) -> Response {
    let problem = Problem::new(error, guard::request_id());
    let status = StatusCode::from_u16(problem.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let mut response =
        (status, [(header::CONTENT_TYPE, "application/problem+json")], Json(problem))
            .into_response();
    let (name, value) = match status {
        StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
            (header::RETRY_AFTER, "1")
        }
        _ => return response,
    };
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

fn routes(shared: Arc<Shared>, extra: Router) -> Router {
    let routes = Router::new();
    #[cfg(feature = "memory")]
    let routes = routes
        .merge(memory::routes().route_layer(middleware::from_fn(auth::readers_only)))
        .route("/openapi.json", get(async || Json(memory::openapi())));
    let routes = routes
        .route("/mcp", post(mcp::answer))
        .route("/healthz", get(async || Json(json!({ "status": "ok" }))))
        .route("/metrics", get(metrics))
        .merge(broker::routes())
        .with_state(Arc::clone(&shared))
        .merge(extra.layer(middleware::from_fn(broker::answer_agents)))
        .fallback(async || {
            let hint = match cfg!(feature = "memory") {
                true => "/openapi.json lists the memory routes.".to_owned(),
                false => Error::missing_feature("memory", "the memory routes").to_string(),
            };
            problem(ProblemCode::RouteNotFound.error("There is no such route.", hint))
        })
        .layer(DefaultBodyLimit::disable());
    // Outside the router, so that the guard can change the path before a route is chosen.
    Router::new()
        .fallback_service(routes)
        .layer(middleware::from_fn_with_state(shared, guard::pass))
}

async fn metrics(State(shared): State<Arc<Shared>>) -> Response {
    shared.metrics.page(shared.connections.count()).into_response()
}
