//! The broker's routes for keypair agents. Those that manage it are the owner's, and not in this crate.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequestParts, Path, Request, State};
use axum::http::Method;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Extension, Json, Router};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sovr_agent::broker::{
    AgentSession, DownloadEvent, DownloadRequest, HandoverRequest, REST, Refusal, Target,
};
use sovr_agent::secrets::{MountRequest, RunRequest, Secrets};
use sovr_agent::{Cancellation, Gated};
use sovr_core::{Error, Result};

use super::{ApiScope, Caller, Shared};
use crate::abadge::{self, Paging, Refused, Reply, parse_body, parse_query, time};

/// A request from a keypair agent that has the `secrets` scope.
struct Authorized {
    session: AgentSession,
    secrets: Secrets,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Enrolment {
    bootstrap_token: String,
    public_key: String,
}

/// What the routes that reserve a value take beside a [`HandoverRequest`].
#[derive(Deserialize)]
struct Reservation {
    delivery: Option<Delivery>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Delivery {
    Env,
    File,
}

type Answer = Result<Reply, Refused>;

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

/// Three of the operator's routes also answer a keypair agent, with only what is that agent's own.
pub(super) async fn answer_agents(
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response, Refused> {
    let Some(session) = caller.session()? else { return Ok(next.run(request).await) };
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let token = uri.path().strip_prefix("/v1/agents/sessions/").map(str::to_owned);
    let body = match (method, uri.path(), token) {
        (Method::GET, "/v1/items", _) => {
            let (session, paging) = (with_secrets_scope(&caller)?, parse_query::<Paging>(&uri)?);
            paging.page("items", session.granted().await?.iter().map(abadge::granted))?
        }
        (Method::GET, "/v1/audit", _) => {
            abadge::audit(with_secrets_scope(&caller)?.audit(parse_query(&uri)?).await?)
        }
        (Method::DELETE, _, Some(token)) => session.clone().revoke(token).await.map(abadge::ok)?,
        _ => return Ok(next.run(request).await),
    };
    Ok(Reply(body).into_response())
}

async fn enroll(State(shared): State<Arc<Shared>>, body: Bytes) -> Answer {
    let Enrolment { bootstrap_token, public_key } = parse_body(&body)?;
    let (agent, at) = shared.services.broker.enroll(bootstrap_token, &public_key).await?;
    Ok(Reply(json!({ "agent": abadge::agent(&agent), "enrolledAt": time(at) })))
}

async fn challenge(State(shared): State<Arc<Shared>>, Path(id): Path<String>) -> Answer {
    let challenge = shared.services.broker.challenge(id.clone()).await?;
    Ok(Reply(json!({
        "agentId": id,
        "challengeId": challenge.id,
        "challenge": challenge.text,
        "expiresAt": time(challenge.expires_at),
    })))
}

async fn exchange(
    State(shared): State<Arc<Shared>>,
    Path(id): Path<String>,
    body: Bytes,
) -> Answer {
    let token = shared.services.broker.exchange(id.clone(), parse_body(&body)?).await?;
    let session = json!({ "token": token.text.as_str(), "expiresAt": time(token.expires_at) });
    Ok(Reply(json!({ "agentId": id, "session": session })))
}

async fn fetch(agent: Authorized, body: Bytes) -> Answer {
    Ok(Reply(json!(done(agent.secrets.fetch(parse_body(&body)?, None).await?)?)))
}

/// The comments between its events keep a proxy from giving up on a slow site.
async fn download(agent: Authorized, body: Bytes) -> Result<Response, Refused> {
    let DownloadRequest { request, wait_ms } = parse_body(&body)?;
    let (mut pieces, answer) = agent.secrets.download(request, Duration::from_millis(wait_ms));
    let pieces = stream::poll_fn(move |context| pieces.poll_recv(context));
    let last = stream::once(async {
        match answer.await.and_then(done).map_err(abadge::refusal) {
            Ok(answer) => DownloadEvent::Answer(answer),
            Err((status, error)) => DownloadEvent::Refusal { status: status.as_u16(), error },
        }
    });
    let events = pieces.map(|piece| DownloadEvent::piece(&piece)).chain(last);
    let events = events.map(|event| Event::default().json_data(event));
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

async fn run(agent: Authorized, Path(item): Path<String>, body: Bytes) -> Answer {
    let request = RunRequest { item_id: Some(item), ..parse_body(&body)? };
    Ok(Reply(json!(done(Cancellation::watch(|| false, agent.secrets.run(request)).await?)?)))
}

async fn mount(agent: Authorized, Path(item_id): Path<String>, body: Bytes) -> Answer {
    let request = MountRequest { item_id, ..parse_body(&body)? };
    Ok(Reply(json!(done(agent.secrets.mount(request).await?)?)))
}

async fn release(agent: Authorized, Path(mount): Path<String>) -> Answer {
    Ok(Reply(json!(agent.secrets.release(&mount).await?)))
}

async fn read(agent: Authorized, Path(item): Path<String>, body: Bytes) -> Answer {
    Ok(Reply(abadge::handed_over(done(agent.session.read(item, parse_body(&body)?).await?)?)))
}

async fn use_item(agent: Authorized, Path(item): Path<String>, body: Bytes) -> Answer {
    let handle = reserve(agent.session, Target::Item(item), &body).await?.pop();
    Ok(Reply(handle.ok_or_else(|| Error::internal("nothing was reserved"))?))
}

async fn use_profile(agent: Authorized, Path(profile): Path<String>, body: Bytes) -> Answer {
    Ok(Reply(json!({ "items": reserve(agent.session, Target::Profile(profile), &body).await? })))
}

async fn reserve(session: AgentSession, target: Target, body: &[u8]) -> Result<Vec<Value>> {
    let (asked, Reservation { delivery }) =
        (parse_body::<HandoverRequest>(body)?, parse_body(body)?);
    let missing =
        || Refusal::ValidationError.error("The body lacks delivery.", "Give env or file.");
    let as_file = delivery.ok_or_else(missing)? == Delivery::File;
    let handles =
        done(session.reserve(target, as_file, asked).await?)?.into_iter().map(|(item, handle)| {
            json!({
                "itemId": item.id,
                "mountId": handle.text.as_str(),
                "delivery": delivery,
                "expiresAt": time(handle.expires_at),
            })
        });
    Ok(handles.collect())
}

async fn redeem(agent: Authorized, Path(handle): Path<String>) -> Answer {
    let (value, as_file) = agent.session.redeem(handle).await?;
    let mut body = abadge::handed_over(value);
    body["delivery"] = json!(if as_file { Delivery::File } else { Delivery::Env });
    Ok(Reply(body))
}

impl FromRequestParts<Arc<Shared>> for Authorized {
    type Rejection = Refused;

    async fn from_request_parts(head: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Refused> {
        let caller = head.extensions.get().ok_or_else(|| Error::internal("the guard has not run"));
        let session = with_secrets_scope(caller?)?;
        let secrets = shared.services.broker.secrets_of_agent(session.clone(), REST);
        Ok(Self { secrets, session })
    }
}

fn with_secrets_scope(caller: &Caller) -> Result<AgentSession> {
    let session = caller.session()?.ok_or_else(|| {
        let hint = "Sign a challenge, exchange it, and send the abs_ token as the bearer.";
        Refusal::Unauthorized.error("This needs a keypair agent's session.", hint)
    })?;
    if !caller.has(ApiScope::Secrets) {
        let hint = "Ask the owner for one made with `sovr agent add NAME --scopes secrets`.";
        return Refusal::Forbidden.fail("This agent lacks the secrets scope.", hint);
    }
    Ok(session.clone())
}

/// No form can be shown over REST, so the caller is told whom to ask.
fn done<T>(outcome: Gated<T>) -> Result<T> {
    match outcome {
        Gated::Done(result) => Ok(result),
        Gated::NeedsApproval(pending) => Err(pending.required()),
    }
}
