//! The broker's routes for keypair agents. Those that manage it are the owner's, and not in this crate.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequestParts, Path, Query, Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Extension, Json, Router};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sovr_agent::Cancellation;
use sovr_agent::broker::{Uses, bad_query, error_to_wire};
use sovr_core::{Error, Result};

use super::{Caller, Shared};

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/v1/health", get(async || Json(json!({ "status": "ok" }))))
        .route("/v1/agents/enroll", post(enroll))
        .route("/v1/agents/{id}/sessions/challenge", post(challenge))
        .route("/v1/agents/{id}/sessions/exchange", post(exchange))
        .route("/v1/access/fetch", post(fetch))
        .route("/v1/access/download", post(download))
        .route("/v1/access/{id}/run", post(run))
        .route("/v1/access/{id}/mount", post(mount))
        .route("/v1/access/{id}/read", post(read))
        .route("/v1/access/{id}/use", post(use_item))
        .route("/v1/profiles/{id}/access/use", post(use_profile))
        .route("/v1/access/mounts/{id}", delete(release))
        .route("/v1/access/mounts/{id}/redeem", post(redeem))
}

/// Three of the operator's routes also answer a session, with only what is that agent's own.
pub(super) async fn own_share(
    State(shared): State<Arc<Shared>>,
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Response {
    let session = match caller.session() {
        Ok(Some(session)) => session,
        Ok(None) => return next.run(request).await,
        Err(error) => return Reply(Err(error)).into_response(),
    };
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let token = uri.path().strip_prefix("/v1/agents/sessions/").map(str::to_owned);
    let uses = || shared.broker.uses(Some(session));
    Reply(match (method, uri.path(), token) {
        (Method::GET, "/v1/items", _) => async { uses()?.items(query(&uri)?).await }.await,
        (Method::GET, "/v1/audit", _) => async { uses()?.audit(query(&uri)?).await }.await,
        (Method::DELETE, _, Some(token)) => shared.broker.revoke_session(session, token).await,
        _ => return next.run(request).await,
    })
    .into_response()
}

async fn enroll(State(shared): State<Arc<Shared>>, body: Bytes) -> Reply {
    Reply(shared.broker.enroll(&body).await)
}

async fn challenge(State(shared): State<Arc<Shared>>, Path(id): Path<String>) -> Reply {
    Reply(shared.broker.challenge(&id).await)
}

async fn exchange(State(shared): State<Arc<Shared>>, Path(id): Path<String>, body: Bytes) -> Reply {
    Reply(shared.broker.exchange(&id, &body).await)
}

async fn fetch(Session(uses): Session, body: Bytes) -> Reply {
    Reply(uses.fetch(&body).await)
}

/// The comments between its events keep a proxy from giving up on a slow site.
async fn download(Session(uses): Session, body: Bytes) -> Response {
    match uses.download(&body) {
        Ok(events) => Sse::new(events.map(|event| Event::default().json_data(event)))
            .keep_alive(KeepAlive::default())
            .into_response(),
        Err(error) => Reply(Err(error)).into_response(),
    }
}

async fn run(Session(uses): Session, Path(item): Path<String>, body: Bytes) -> Reply {
    Reply(Cancellation::watch(|| false, uses.run(item, &body)).await)
}

async fn mount(Session(uses): Session, Path(item): Path<String>, body: Bytes) -> Reply {
    Reply(uses.mount(item, &body).await)
}

async fn read(Session(uses): Session, Path(item): Path<String>, body: Bytes) -> Reply {
    Reply(uses.read(item, &body).await)
}

async fn use_item(Session(uses): Session, Path(item): Path<String>, body: Bytes) -> Reply {
    Reply(uses.use_item(item, &body).await)
}

async fn use_profile(Session(uses): Session, Path(profile): Path<String>, body: Bytes) -> Reply {
    Reply(uses.use_profile(profile, &body).await)
}

async fn release(Session(uses): Session, Path(mount): Path<String>) -> Reply {
    Reply(uses.release(&mount).await)
}

async fn redeem(Session(uses): Session, Path(handle): Path<String>) -> Reply {
    Reply(uses.redeem(handle).await)
}

struct Session(Uses);

impl FromRequestParts<Arc<Shared>> for Session {
    type Rejection = Reply;

    async fn from_request_parts(head: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Reply> {
        let caller = head.extensions.get().ok_or_else(|| Error::internal("the guard has not run"));
        let uses = caller.and_then(Caller::session).and_then(|session| shared.broker.uses(session));
        uses.map(Self).map_err(|error| Reply(Err(error)))
    }
}

struct Reply(Result<Value>);

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let (status, body) = self.0.map_or_else(error_to_wire, |body| (200, body));
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, [(header::CACHE_CONTROL, "no-store")], Json(body)).into_response()
    }
}

fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T> {
    Query::try_from_uri(uri).map(|query| query.0).map_err(|_| bad_query())
}
