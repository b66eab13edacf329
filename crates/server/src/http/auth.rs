//! Who is calling, and what they may do. Nothing is allowed unless a scope says so.

use std::sync::Arc;

use axum::Extension;
use axum::extract::Request;
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::Response;
use sovr_agent::Agent;
use sovr_agent::access::{Grant, KeySet, Scope};
use sovr_agent::memory::Fault;
use sovr_core::Result;

use super::{Shared, problem};

/// The memory routes that need no key.
const PUBLIC: [&str; 2] = ["/readyz", "/v1/version"];

/// An extension of every request.
#[derive(Debug, Clone)]
pub struct Caller {
    pub request_id: String,
    standing: Standing,
}

#[derive(Debug, Clone)]
enum Standing {
    /// No key has ever been made. The home's memory is open, and nothing else.
    Keyless,
    Granted(Arc<Grant>),
    /// Keys are on, and this caller showed no good one.
    Unknown,
}

impl Caller {
    /// The one place where a bearer becomes a [`Grant`].
    pub(super) fn identify(keys: Option<&KeySet>, headers: &HeaderMap, request_id: String) -> Self {
        let standing = keys.map_or(Standing::Keyless, |keys| {
            let grant = bearer(headers).and_then(|secret| keys.grant_for(secret));
            grant.map_or(Standing::Unknown, |grant| Standing::Granted(Arc::new(grant.clone())))
        });
        Self { request_id, standing }
    }

    /// Fails with 401 for a missing or unknown key, and 403 for too little scope.
    pub fn require(&self, scope: Scope) -> Result<()> {
        self.require_known()?;
        let detail = match self.key_id() {
            _ if self.has(scope) => return Ok(()),
            Some(id) => format!("The key {id} lacks the {scope} scope."),
            None => format!("This needs an API key with the {scope} scope."),
        };
        let hint = format!("Ask the owner for one: `sovr key add NAME --scopes {scope}`.");
        Err(Fault::Forbidden.error(detail, hint))
    }

    pub(super) fn require_known(&self) -> Result<()> {
        if !matches!(self.standing, Standing::Unknown) {
            return Ok(());
        }
        Err(Fault::Unauthorized.error(
            "The API key is missing, unknown or revoked.",
            "Send `Authorization: Bearer KEY`. The owner makes keys with `sovr key add`.",
        ))
    }

    pub fn has(&self, scope: Scope) -> bool {
        match &self.standing {
            Standing::Keyless => Scope::Admin.covers(scope),
            Standing::Granted(grant) => grant.scopes.iter().any(|held| held.covers(scope)),
            Standing::Unknown => false,
        }
    }

    pub fn key_id(&self) -> Option<&str> {
        self.grant().map(|grant| grant.id.as_str())
    }

    pub(crate) fn grant(&self) -> Option<&Grant> {
        match &self.standing {
            Standing::Granted(grant) => Some(grant),
            Standing::Keyless | Standing::Unknown => None,
        }
    }
}

impl Shared {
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
        Err(error) if !PUBLIC.contains(&request.uri().path()) => problem(error),
        _ => next.run(request).await,
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}
