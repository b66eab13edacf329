//! Finds out who is calling, from a request's bearer token and its connection.

use std::sync::Arc;

use axum::Extension;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::Response;
use sovr_agent::broker::KeypairAgent;
use sovr_core::Result;

use super::peer::PeerUser;
use super::{Shared, problem};
use crate::api_keys::{ApiScope, KeySet, Rights};
use crate::caller::{Caller, Credential};
use crate::problem::ProblemCode;

/// The routes that answer anyone. They name no collection, identity or key.
const PUBLIC: [&str; 6] =
    ["/healthz", "/readyz", "/metrics", "/openapi.json", "/v1/health", "/v1/version"];
/// A proxy's connection belongs to the proxy's user, and so says nothing of who made the request.
const PROXY_HEADERS: [&str; 6] =
    ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"];

impl Shared {
    /// The one place where a bearer becomes [`Rights`].
    pub(super) async fn identify(
        &self,
        keys: Option<&KeySet>,
        head: &Parts,
        request_id: String,
    ) -> Caller {
        if keys.is_none()
            && let Err(why) = ensure_own_user(head)
        {
            return Caller { request_id, credential: Credential::Rejected(why) };
        }
        let secret = bearer(&head.headers);
        let key = keys.zip(secret).and_then(|(keys, secret)| keys.rights_of(secret));
        let token = match secret {
            Some(secret) if self.services.broker.recognises(secret).await => Some(secret),
            _ => None,
        };
        let credential = match (key, token, keys) {
            (Some(rights), ..) => Credential::WithKey(Arc::new(rights.clone())),
            (None, Some(token), _) => self.resume(token).await.unwrap_or_else(Credential::Rejected),
            (None, None, Some(_)) => Credential::Unknown,
            (None, None, None) => Credential::Keyless,
        };
        Caller { request_id, credential }
    }

    async fn resume(&self, token: &str) -> Result<Credential> {
        let session = self.services.broker.resume(token).await?;
        let KeypairAgent { id, scopes, identity, .. } = session.agent();
        let scopes = scopes.iter().map(|scope| scope.parse()).collect::<Result<_>>()?;
        let rights = Rights { id: id.clone(), scopes, identity: identity.clone(), forms: false };
        Ok(Credential::InSession(Arc::new(rights), session))
    }
}

/// Requires the `read` scope of all memory routes, so that one which lacks its own check is not open.
pub(super) async fn readers_only(
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Response {
    match caller.require(ApiScope::Read) {
        Err(error) if !is_public(request.uri().path()) => problem(error),
        _ => next.run(request).await,
    }
}

pub(super) fn is_public(path: &str) -> bool {
    PUBLIC.contains(&path)
}

fn ensure_own_user(head: &Parts) -> Result<()> {
    let why = match head.extensions.get() {
        _ if PROXY_HEADERS.iter().any(|name| head.headers.contains_key(*name)) => {
            "This request came through a proxy."
        }
        Some(PeerUser(Some(user))) if *user == rustix::process::geteuid().as_raw() => return Ok(()),
        Some(PeerUser(Some(_))) => "This request is another user's.",
        _ => "The system does not tell whose this request is.",
    };
    Err(ProblemCode::Forbidden.error(
        format!("Without API keys, this server answers only the OS user that runs it. {why}"),
        "The owner can run `sovr key add NAME --scopes write`. Send that key as \
         `Authorization: Bearer KEY`.",
    ))
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}
