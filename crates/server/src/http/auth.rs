//! Who is calling, and what they may do. Nothing is allowed unless a scope says so.

use std::sync::Arc;

use axum::Extension;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::Response;
use sovr_agent::Agent;
use sovr_agent::access::{Grant, KeySet, Scope};
use sovr_agent::broker::{AgentSession, Refusal};
use sovr_agent::memory::Fault;
use sovr_core::{Error, Result};

use super::peer::PeerUser;
use super::{Shared, problem};

/// The routes that answer anyone. They name no collection, identity or key.
const PUBLIC: [&str; 6] =
    ["/healthz", "/readyz", "/metrics", "/openapi.json", "/v1/health", "/v1/version"];
/// A proxy's connection is its own user's, whoever made the request.
const PROXY_HEADERS: [&str; 6] =
    ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"];

/// An extension of every request.
#[derive(Debug, Clone)]
pub struct Caller {
    pub request_id: String,
    standing: Standing,
}

#[derive(Debug, Clone)]
enum Standing {
    /// No key has ever been made, and this is the server's own user. The home's memory is open, and
    /// nothing else.
    Keyless,
    Granted(Arc<Grant>),
    /// A keypair agent, with the scopes that the owner gave it.
    InSession(Arc<Grant>, AgentSession),
    /// A session token that is no good, or that a frozen or locked vault cannot check. Without keys,
    /// anyone who is not known to be the server's own user.
    Rejected(Error),
    /// Keys are on, and this caller showed no good one.
    Unknown,
}

impl Caller {
    /// Fails with 401 for a missing or unknown key, and 403 for too little scope.
    pub fn require(&self, scope: Scope) -> Result<()> {
        self.require_known()?;
        if let (Standing::InSession(..), false) = (&self.standing, self.has(scope)) {
            let hint = format!("Ask the owner for one: `sovr agent add NAME --scopes {scope}`.");
            return Err(
                Fault::Forbidden.error(format!("This agent lacks the {scope} scope."), hint)
            );
        }
        let detail = match self.key_id() {
            _ if self.has(scope) => return Ok(()),
            Some(id) => format!("The key {id} lacks the {scope} scope."),
            None => format!("This needs an API key with the {scope} scope."),
        };
        let hint = format!("Ask the owner for one: `sovr key add NAME --scopes {scope}`.");
        Err(Fault::Forbidden.error(detail, hint))
    }

    pub(super) fn require_known(&self) -> Result<()> {
        match &self.standing {
            Standing::Keyless | Standing::Granted(_) | Standing::InSession(..) => Ok(()),
            Standing::Rejected(why) if Refusal::of(why) == Some(Refusal::Unauthorized) => {
                Err(Fault::Unauthorized.error(why.message.clone(), why.hint.clone()))
            }
            Standing::Rejected(why) => Err(why.clone()),
            Standing::Unknown => Err(Fault::Unauthorized.error(
                "The API key is missing, unknown or revoked.",
                "Send `Authorization: Bearer KEY`. The owner makes keys with `sovr key add`.",
            )),
        }
    }

    /// `None` if the bearer is no session token.
    pub(crate) fn session(&self) -> Result<Option<&AgentSession>> {
        match &self.standing {
            Standing::InSession(_, session) => Ok(Some(session)),
            Standing::Rejected(why) => Err(why.clone()),
            Standing::Keyless | Standing::Granted(_) | Standing::Unknown => Ok(None),
        }
    }

    pub fn has(&self, scope: Scope) -> bool {
        match &self.standing {
            Standing::Keyless => Scope::Admin.covers(scope),
            Standing::Granted(grant) | Standing::InSession(grant, _) => {
                grant.scopes.iter().any(|held| held.covers(scope))
            }
            Standing::Rejected(_) | Standing::Unknown => false,
        }
    }

    pub fn key_id(&self) -> Option<&str> {
        self.grant().map(|grant| grant.id.as_str())
    }

    pub(crate) fn grant(&self) -> Option<&Arc<Grant>> {
        match &self.standing {
            Standing::Granted(grant) | Standing::InSession(grant, _) => Some(grant),
            Standing::Keyless | Standing::Rejected(_) | Standing::Unknown => None,
        }
    }
}

impl Shared {
    /// The one place where a bearer becomes a [`Grant`].
    pub(super) async fn identify(
        &self,
        keys: Option<&KeySet>,
        head: &Parts,
        request_id: String,
    ) -> Caller {
        if keys.is_none()
            && let Err(why) = ensure_own_user(head)
        {
            return Caller { request_id, standing: Standing::Rejected(why) };
        }
        let secret = bearer(&head.headers);
        let key = keys.zip(secret).and_then(|(keys, secret)| keys.grant_for(secret));
        let token = match secret {
            Some(secret) if self.broker.recognises(secret).await => Some(secret),
            _ => None,
        };
        let standing = match (key, token, keys) {
            (Some(grant), ..) => Standing::Granted(Arc::new(grant.clone())),
            (None, Some(token), _) => self.resume(token).await.unwrap_or_else(Standing::Rejected),
            (None, None, Some(_)) => Standing::Unknown,
            (None, None, None) => Standing::Keyless,
        };
        Caller { request_id, standing }
    }

    async fn resume(&self, token: &str) -> Result<Standing> {
        let session = self.broker.resume(token).await?;
        Ok(Standing::InSession(Arc::new(session.grant()?), session))
    }

    /// The identity that the caller's key names, if it names one.
    pub(crate) fn agent(&self, caller: &Caller) -> Result<Option<Arc<Agent>>> {
        let identity = caller.grant().and_then(|grant| grant.identity.as_ref());
        identity.map(|address| self.agents.get(address)).transpose()
    }
}

/// A floor under the memory routes, so that one which forgets to ask is still not open.
pub(super) async fn readers_only(
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Response {
    match caller.require(Scope::Read) {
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
    Err(Fault::Forbidden.error(
        format!("Without API keys, this server answers only the OS user that runs it. {why}"),
        "The owner can run `sovr key add NAME --scopes write`. Send that key as \
         `Authorization: Bearer KEY`.",
    ))
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}
