//! The broker's management routes. Each handler takes an [`Operator`], so none can skip the check.

mod agents;
mod items;
mod permissions;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Json, Router};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sovr_agent::Keeper;
use sovr_agent::access::{Grant, Scope};
use sovr_core::{Code, Error, Result};
use sovr_gate::Freeze;
use sovr_home::{Home, IdentityDir, blocking, hooks};
use sovr_keys::Passphrase;
use sovr_secrets::{Refusal, Vault, wire};

use crate::custody::Prompt;
use crate::{Authority, secrets};

/// For a server that puts each caller's [`Grant`] among the request's extensions.
pub fn routes(keeper: Keeper) -> Router {
    use MethodFilter as M;
    let table: [(&str, MethodFilter, Work); 19] = [
        ("/v1/agents", M::POST, agents::create),
        ("/v1/agents", M::GET, agents::list),
        ("/v1/agents/{id}", M::GET, agents::get),
        ("/v1/agents/{id}", M::DELETE, agents::revoke),
        ("/v1/agents/{id}/bootstrap", M::POST, agents::bootstrap),
        ("/v1/agents/sessions/{id}", M::DELETE, agents::revoke_session),
        ("/v1/items", M::POST, items::create),
        ("/v1/items", M::GET, items::list),
        ("/v1/items/{id}", M::GET, items::get),
        ("/v1/items/{id}", M::PATCH, items::update),
        ("/v1/items/{id}", M::DELETE, items::delete),
        ("/v1/orgs/{org}/profiles", M::POST, items::create_profile),
        ("/v1/orgs/{org}/profiles", M::GET, items::profiles),
        ("/v1/profiles/{id}", M::GET, items::profile),
        ("/v1/profiles/{id}", M::DELETE, items::delete_profile),
        ("/v1/permissions", M::POST, permissions::create),
        ("/v1/permissions", M::GET, permissions::list),
        ("/v1/permissions/{id}", M::DELETE, permissions::revoke),
        ("/v1/audit", M::GET, |operator| operator.vault.search_audit(&operator.query()?)),
    ];
    table.into_iter().fold(Router::new(), |router, (path, method, work)| {
        router.route(path, endpoint(keeper.clone(), method, work))
    })
}

/// It blocks.
type Work = fn(Operator) -> Result<Value>;

/// One request, from a key with the `operator` scope.
struct Operator {
    key_id: String,
    home: Home,
    vault: Arc<Vault>,
    /// From the path, if it has one.
    id: String,
    uri: Uri,
    body: Bytes,
}

fn endpoint(keeper: Keeper, method: MethodFilter, work: Work) -> MethodRouter {
    on(method, async move |request: Request| -> Response {
        let done = async {
            let operator = Operator::admit(&keeper, request).await?;
            blocking(move || operator.run(work)).await
        };
        let (status, body) = done.await.map_or_else(wire::error_to_wire, |body| (200, body));
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, [(header::CACHE_CONTROL, "no-store")], Json(body)).into_response()
    })
}

impl Operator {
    fn run(self, work: Work) -> Result<Value> {
        hooks::point("operator.admitted")?;
        let commons = self.home.commons();
        work(self).or_else(|error| {
            // A freeze wipes the vault's key, and is then the cause to name.
            if error.code == Code::Locked {
                Freeze::ensure_none(&commons)?;
            }
            Err(error)
        })
    }

    async fn admit(keeper: &Keeper, request: Request) -> Result<Self> {
        #[derive(Deserialize)]
        struct Params {
            id: String,
        }
        let (mut head, body) = request.into_parts();
        let key_id = operator_key(head.extensions.get::<Arc<Grant>>())?;
        let params = Path::<Params>::from_request_parts(&mut head, &()).await;
        let (id, uri) = (params.map(|params| params.0.id).unwrap_or_default(), head.uri.clone());
        let body = Bytes::from_request(Request::from_parts(head, body), &()).await;
        if !keeper.exists().await? {
            let home = keeper.home().clone();
            blocking(move || {
                Freeze::ensure_none(&home.commons())?;
                secrets::open_or_create(&home, &NoTerminal)
            })
            .await?;
        }
        let (home, vault) = (keeper.home().clone(), keeper.vault().await?);
        Ok(Self { key_id, home, vault, id, uri, body: body.map_err(Error::internal)? })
    }

    /// Under an owner key this fails, since a server cannot ask for its passphrase.
    fn authority(&self) -> Result<Authority> {
        Authority::require(&self.home, &NoTerminal)
    }

    fn body<T: DeserializeOwned>(&self) -> Result<T> {
        wire::parse_body(&self.body)
    }

    fn query<T: DeserializeOwned>(&self) -> Result<T> {
        Query::try_from_uri(&self.uri).map(|query| query.0).map_err(|_| wire::bad_query())
    }

    fn page(&self, name: &str, rows: impl Iterator<Item = Value>) -> Result<Value> {
        self.query::<wire::Paging>()?.page(name, rows)
    }
}

/// A server has nobody to ask.
struct NoTerminal;

impl Prompt for NoTerminal {
    fn current_passphrase(&self, _dir: &IdentityDir) -> Result<Passphrase> {
        self.new_passphrase()
    }

    fn owner_passphrase(&self) -> Result<Passphrase> {
        let message = "This home has an owner key, so only the owner can do that.";
        Err(Refusal::Forbidden
            .error(message, "The owner can use `sovr secret grant` or `sovr agent add`."))
    }

    fn new_passphrase(&self) -> Result<Passphrase> {
        Err(Error::new(
            Code::NotConfigured,
            "The vault needs a passphrase that only the owner can type.",
            "The owner makes the vault with `sovr secret add` or `sovr agent add`.",
        ))
    }
}

fn operator_key(grant: Option<&Arc<Grant>>) -> Result<String> {
    let hint = "The owner makes one with `sovr key add NAME --scopes operator`.";
    match grant {
        Some(grant) if grant.scopes.contains(&Scope::Operator) => Ok(grant.id.clone()),
        Some(_) => Err(Refusal::Forbidden.error("This needs a key with the operator scope.", hint)),
        None => {
            Err(Refusal::Unauthorized.error("The API key is missing, unknown or revoked.", hint))
        }
    }
}

fn ok((): ()) -> Value {
    json!({ "ok": true })
}
