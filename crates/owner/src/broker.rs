//! The broker's management routes. Each handler takes an [`Operator`], so none can skip the check.

mod agents;
mod items;
mod permissions;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::Uri;
use axum::routing::{MethodFilter, MethodRouter, on};
use serde::Deserialize;
use serde_json::{Value, json};
use sovr_agent::VaultHandle;
use sovr_core::{Code, Error, Result};
use sovr_gate::Freeze;
use sovr_home::{Home, ScopeDir, blocking, hooks};
use sovr_keys::Passphrase;
use sovr_secrets::{OwnerVault, Refusal, VaultAdmin};
use sovr_server::Caller;
use sovr_server::abadge::{Paging, Refused, Reply, agent, audit, item, ok, parse_query};
use sovr_server::api_keys::{ApiScope, Rights};

use crate::agents::revoke;
use crate::custody::Prompt;
use crate::secrets;

const GET: MethodFilter = MethodFilter::GET;
const POST: MethodFilter = MethodFilter::POST;
const PATCH: MethodFilter = MethodFilter::PATCH;
const DELETE: MethodFilter = MethodFilter::DELETE;

/// To be mounted behind the server's guard, which puts the [`Caller`] among a request's extensions.
pub fn routes(handle: VaultHandle) -> Router {
    let table: [(&str, MethodFilter, Work); 19] = [
        ("/v1/agents", POST, agents::create),
        ("/v1/agents", GET, |op| op.page("agents", op.vault.agents()?.iter().map(agent))),
        ("/v1/agents/{id}", GET, |op| Ok(json!({ "agent": agent(&op.vault.agent(&op.id)?) }))),
        ("/v1/agents/{id}", DELETE, |op| revoke(&op.home, &op.vault, &op.id).map(ok)),
        ("/v1/agents/{id}/bootstrap", POST, agents::bootstrap),
        ("/v1/agents/sessions/{id}", DELETE, |op| op.vault.revoke_session(&op.id, None).map(ok)),
        ("/v1/items", POST, items::create),
        ("/v1/items", GET, |op| op.page("items", op.vault.items()?.iter().map(item))),
        ("/v1/items/{id}", GET, |op| Ok(json!({ "item": item(&op.vault.item(&op.id)?) }))),
        ("/v1/items/{id}", PATCH, items::update),
        ("/v1/items/{id}", DELETE, |op| op.vault.remove_item(&op.id).map(ok)),
        ("/v1/orgs/{org}/profiles", POST, items::create_profile),
        ("/v1/orgs/{org}/profiles", GET, items::profiles),
        ("/v1/profiles/{id}", GET, items::profile),
        ("/v1/profiles/{id}", DELETE, |op| op.vault.remove_profile(&op.id).map(ok)),
        ("/v1/permissions", POST, permissions::create),
        ("/v1/permissions", GET, permissions::list),
        ("/v1/permissions/{id}", DELETE, |op| op.vault.revoke(&op.id).map(ok)),
        ("/v1/audit", GET, |op| op.vault.search_audit(&parse_query(&op.uri)?).map(audit)),
    ];
    table.into_iter().fold(Router::new(), |router, (path, method, work)| {
        router.route(path, endpoint(handle.clone(), method, work))
    })
}

/// It blocks.
type Work = fn(Operator) -> Result<Value>;

/// One request, from a key with the `operator` scope.
struct Operator {
    key_id: String,
    home: Home,
    vault: VaultAdmin,
    /// From the path, if it has one.
    id: String,
    uri: Uri,
    body: Bytes,
}

fn endpoint(handle: VaultHandle, method: MethodFilter, work: Work) -> MethodRouter {
    on(method, async move |request: Request| -> Result<Reply, Refused> {
        let operator = Operator::admit(&handle, request).await?;
        Ok(Reply(blocking(move || operator.run(work)).await?))
    })
}

impl Operator {
    fn run(self, work: Work) -> Result<Value> {
        hooks::point("operator.admitted")?;
        let home_dir = self.home.dir();
        work(self).or_else(|error| {
            // A freeze wipes the vault's key, and is then the cause to name.
            if error.code == Code::Locked {
                Freeze::ensure_none(&home_dir)?;
            }
            Err(error)
        })
    }

    async fn admit(handle: &VaultHandle, request: Request) -> Result<Self> {
        #[derive(Deserialize)]
        struct Params {
            id: String,
        }
        let (mut head, body) = request.into_parts();
        let key_id = operator_key(head.extensions.get().and_then(Caller::rights))?;
        let params = Path::<Params>::from_request_parts(&mut head, &()).await;
        let (id, uri) = (params.map(|params| params.0.id).unwrap_or_default(), head.uri.clone());
        let body = Bytes::from_request(Request::from_parts(head, body), &()).await;
        if !handle.exists().await? {
            let home = handle.home().clone();
            blocking(move || {
                Freeze::ensure_none(&home.dir())?;
                secrets::open_or_create(&home, &NoTerminal)
            })
            .await?;
        }
        let (home, vault) = (handle.home().clone(), handle.open().await?);
        Ok(Self { key_id, home, vault, id, uri, body: body.map_err(Error::internal)? })
    }

    /// Under an owner key this fails, since a server cannot ask for its passphrase.
    fn as_owner(&self) -> Result<OwnerVault> {
        self.vault.as_owner(&NoTerminal.authority(&self.home)?)
    }

    fn page(&self, name: &str, rows: impl Iterator<Item = Value>) -> Result<Value> {
        parse_query::<Paging>(&self.uri)?.page(name, rows)
    }
}

/// A server has nobody to ask.
struct NoTerminal;

impl Prompt for NoTerminal {
    fn current_passphrase(&self, _dir: &ScopeDir) -> Result<Passphrase> {
        self.new_passphrase()
    }

    fn owner_passphrase(&self) -> Result<Passphrase> {
        let message = "This home has an owner key, so only the owner can do that.";
        Refusal::Forbidden
            .fail(message, "The owner can use `sovr secret grant` or `sovr agent add`.")
    }

    fn new_passphrase(&self) -> Result<Passphrase> {
        Err(Error::not_configured(
            "The vault needs a passphrase that only the owner can type.",
            "The owner makes the vault with `sovr secret add` or `sovr agent add`.",
        ))
    }
}

fn operator_key(rights: Option<&Rights>) -> Result<String> {
    let hint = "The owner makes one with `sovr key add NAME --scopes operator`.";
    match rights {
        Some(rights) if rights.scopes.contains(&ApiScope::Operator) => Ok(rights.id.clone()),
        Some(_) => Refusal::Forbidden.fail("This needs a key with the operator scope.", hint),
        None => Refusal::Unauthorized.fail("The API key is missing, unknown or revoked.", hint),
    }
}
