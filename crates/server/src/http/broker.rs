//! The broker's routes for keypair agents. Those that manage it are the owner's, and not in this crate.

mod access;
mod sessions;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Extension, Json, Router};
use serde_json::{Value, json};
use sovr_core::{Error, Result};
use sovr_home::blocking;
use sovr_secrets::{Vault, wire};

use super::{Caller, Shared};

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/v1/health", get(async || Json(json!({ "status": "ok" }))))
        .route("/v1/agents/enroll", post(sessions::enroll))
        .route("/v1/agents/{id}/sessions/challenge", post(sessions::challenge))
        .route("/v1/agents/{id}/sessions/exchange", post(sessions::exchange))
        .route("/v1/access/fetch", post(access::fetch))
        .route("/v1/access/{id}/run", post(access::run))
        .route("/v1/access/{id}/mount", post(access::mount))
        .route("/v1/access/{id}/read", post(access::read))
        .route("/v1/access/{id}/use", post(access::use_item))
        .route("/v1/profiles/{id}/access/use", post(access::use_profile))
        .route("/v1/access/mounts/{id}", delete(access::release))
        .route("/v1/access/mounts/{id}/redeem", post(access::redeem))
}

/// Three of the operator's routes also answer a session, with only what is that agent's own.
pub(super) async fn own_share(
    State(shared): State<Arc<Shared>>,
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Response {
    let agent = match caller.session() {
        Ok(Some(agent)) => agent.id.clone(),
        Ok(None) => return next.run(request).await,
        Err(error) => return Refused(error).into_response(),
    };
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let token = uri.path().strip_prefix("/v1/agents/sessions/").map(str::to_owned);
    match (method, uri.path(), token) {
        (Method::GET, "/v1/items", _) => access::items(&shared, &caller, &uri).await,
        (Method::GET, "/v1/audit", _) => access::audit(&shared, &caller, &uri).await,
        (Method::DELETE, _, Some(token)) => sessions::revoke(&shared, agent, token).await,
        _ => return next.run(request).await,
    }
    .into_response()
}

type Reply = Result<Answer, Refused>;

struct Answer(Value);

struct Refused(Error);

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        ([(header::CACHE_CONTROL, "no-store")], Json(self.0)).into_response()
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let (status, body) = wire::error_to_wire(self.0);
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, Answer(body)).into_response()
    }
}

async fn in_vault(
    shared: &Shared,
    work: impl FnOnce(&Vault) -> Result<Value> + Send + 'static,
) -> Reply {
    let vault = shared.keeper.vault().await?;
    Ok(Answer(blocking(move || work(&vault)).await?))
}
