//! What a session can do with its agent's grants. Each handler has a [`Session`], so none can skip
//! the check.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::Uri;
use axum::http::request::Parts;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use sovr_agent::secrets::{Asker, Secrets};
use sovr_core::{Error, Id, Result};
use sovr_gate::approval::Gated;
use sovr_secrets::wire::{self, Paging, parse_body};
use sovr_secrets::{
    Access, AuditQuery, Granted, KeypairAgent, Refusal, Request, Token, Vault, Want,
};

use super::{Answer, Refused, Reply, in_vault};
use crate::http::{Caller, Scope, Shared};

/// A request from a keypair agent that has the `secrets` scope.
pub(super) struct Session {
    shared: Arc<Shared>,
    agent: Arc<KeypairAgent>,
}

/// The body of the routes that hand a value over.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Asked {
    delivery: Option<Delivery>,
    field: Option<String>,
    purpose: Option<String>,
    approval_id: Option<Id>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Delivery {
    Env,
    File,
}

pub(super) async fn items(shared: &Arc<Shared>, caller: &Caller, uri: &Uri) -> Reply {
    let (session, paging) = (Session::of(shared, caller)?, query::<Paging>(uri)?);
    in_vault(shared, move |vault| {
        paging.page("items", vault.granted_to(&session.agent.id)?.iter().map(Granted::to_wire))
    })
    .await
}

pub(super) async fn audit(shared: &Arc<Shared>, caller: &Caller, uri: &Uri) -> Reply {
    let agent_id = Some(Session::of(shared, caller)?.agent.id.clone());
    let own = AuditQuery { agent_id, ..query(uri)? };
    in_vault(shared, move |vault| vault.search_audit(&own)).await
}

pub(super) async fn fetch(session: Session, body: Bytes) -> Reply {
    Ok(Answer(done(session.secrets().fetch(parse_body(&body)?).await?)?))
}

pub(super) async fn run(session: Session, Path(item): Path<String>, body: Bytes) -> Reply {
    Ok(Answer(done(session.secrets().run(about(item, &body)?).await?)?))
}

pub(super) async fn mount(session: Session, Path(item): Path<String>, body: Bytes) -> Reply {
    Ok(Answer(done(session.secrets().mount(about(item, &body)?).await?)?))
}

pub(super) async fn release(session: Session, Path(mount): Path<String>) -> Reply {
    Ok(Answer(session.secrets().release(&mount).await?))
}

pub(super) async fn read(session: Session, Path(item): Path<String>, body: Bytes) -> Reply {
    let asked: Asked = parse_body(&body)?;
    session
        .work(move |session, vault| session.access(vault, item, Want::Read, &asked)?.hand_over())
        .await
}

pub(super) async fn use_item(session: Session, Path(item): Path<String>, body: Bytes) -> Reply {
    let asked: Asked = parse_body(&body)?;
    session
        .work(move |session, vault| {
            let handle = session.reserve(vault, vec![item], &asked)?.pop();
            handle.ok_or_else(|| Error::internal("nothing was reserved"))
        })
        .await
}

pub(super) async fn use_profile(
    session: Session,
    Path(profile): Path<String>,
    body: Bytes,
) -> Reply {
    let asked = Asked { field: None, ..parse_body(&body)? };
    session
        .work(move |session, vault| {
            let items = vault.profile_item_ids(&profile)?;
            Ok(json!({ "items": session.reserve(vault, items, &asked)? }))
        })
        .await
}

pub(super) async fn redeem(session: Session, Path(handle): Path<String>) -> Reply {
    session.work(move |session, vault| vault.redeem(&session.caller(vault), &handle)).await
}

impl FromRequestParts<Arc<Shared>> for Session {
    type Rejection = Refused;

    async fn from_request_parts(head: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Refused> {
        let caller =
            head.extensions.get().ok_or_else(|| Error::internal("the guard has not run"))?;
        Ok(Self::of(shared, caller)?)
    }
}

impl Session {
    fn of(shared: &Arc<Shared>, caller: &Caller) -> Result<Self> {
        let agent = caller.session()?.ok_or_else(|| {
            let hint = "Sign a challenge, exchange it, and send the abs_ token as the bearer.";
            Refusal::Unauthorized.error("This needs a keypair agent's session.", hint)
        })?;
        if !caller.has(Scope::Secrets) {
            let hint = "Ask the owner for one made with `sovr agent add NAME --scopes secrets`.";
            return Err(Refusal::Forbidden.error("This agent lacks the secrets scope.", hint));
        }
        Ok(Self { shared: Arc::clone(shared), agent: Arc::clone(agent) })
    }

    /// The uses that are carried out here, exactly as the tools do them.
    fn secrets(&self) -> Secrets {
        let asker = Asker::Keypair(self.agent.id.clone());
        Secrets::local(self.shared.keeper.clone(), self.shared.runner.clone(), asker)
    }

    async fn work(
        self,
        work: impl FnOnce(&Self, &Vault) -> Result<Value> + Send + 'static,
    ) -> Reply {
        in_vault(&Arc::clone(&self.shared), move |vault| work(&self, vault)).await
    }

    fn caller(&self, vault: &Vault) -> sovr_secrets::Caller {
        sovr_secrets::Caller {
            who: self.agent.id.clone(),
            gate: vault.gate().clone(),
            may_run_any_command: false,
            surface: "api",
        }
    }

    fn access(&self, vault: &Vault, item: String, want: Want, asked: &Asked) -> Result<Access> {
        vault.check_locality(&self.agent, &item, &want)?;
        let request = Request {
            item: Some(item),
            field: asked.field.clone(),
            want,
            purpose: asked.purpose.clone(),
            approval_id: asked.approval_id,
            particulars: Vec::new(),
        };
        done(vault.access(&self.caller(vault), request)?)
    }

    /// A handle for each item, or for none.
    fn reserve(&self, vault: &Vault, items: Vec<String>, asked: &Asked) -> Result<Vec<Value>> {
        let (delivery, as_file) = match asked.delivery {
            Some(Delivery::Env) => ("env", false),
            Some(Delivery::File) => ("file", true),
            None => {
                let hint = "Give env or file.";
                return Err(Refusal::ValidationError.error("The body lacks delivery.", hint));
            }
        };
        let access = |item| self.access(vault, item, Want::Deliver { as_file }, asked);
        let reserved = vault.reserve(items.into_iter().map(access).collect::<Result<_>>()?)?;
        let handles = reserved.into_iter().map(|(item, Token { text, expires_at })| {
            json!({
                "itemId": item.id,
                "mountId": text.as_str(),
                "delivery": delivery,
                "expiresAt": wire::time(expires_at),
            })
        });
        Ok(handles.collect())
    }
}

/// No form can be shown over REST, so the caller is told whom to ask.
fn done<T>(outcome: Gated<T>) -> Result<T> {
    match outcome {
        Gated::Done(result) => Ok(result),
        Gated::NeedsApproval(pending) => Err(pending.required()),
    }
}

/// A body, with the path's item in place of any that it names.
fn about<T: DeserializeOwned>(item: String, body: &[u8]) -> Result<T> {
    let mut fields: Map<String, Value> = parse_body(body)?;
    fields.insert("itemId".to_owned(), item.into());
    parse_body(Value::from(fields).to_string().as_bytes())
}

fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T> {
    Query::try_from_uri(uri).map(|query| query.0).map_err(|_| wire::bad_query())
}
