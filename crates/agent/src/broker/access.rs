//! What a session can do with its agent's grants over REST.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use sovr_core::{Error, Id, Result};
use sovr_gate::approval::Gated;
use sovr_secrets::wire::{self, Paging, parse_body};
use sovr_secrets::{
    Access, AuditQuery, Caller, Download, DownloadEvent, DownloadRequest, Granted, Refusal,
    Request, Token, Vault, Want,
};

use super::{AgentSession, Broker};
use crate::access::Scope;
use crate::buying::UnderWay;
use crate::secrets::{Asker, Secrets};

const SURFACE: &str = "api";

/// For one request from a keypair agent that has the `secrets` scope.
pub struct Uses {
    broker: Broker,
    session: AgentSession,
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

impl Broker {
    pub fn uses(&self, session: Option<&AgentSession>) -> Result<Uses> {
        let session = session.ok_or_else(|| {
            let hint = "Sign a challenge, exchange it, and send the abs_ token as the bearer.";
            Refusal::Unauthorized.error("This needs a keypair agent's session.", hint)
        })?;
        if !session.grant()?.scopes.iter().any(|held| held.covers(Scope::Secrets)) {
            let hint = "Ask the owner for one made with `sovr agent add NAME --scopes secrets`.";
            return Err(Refusal::Forbidden.error("This agent lacks the secrets scope.", hint));
        }
        Ok(Uses { broker: self.clone(), session: session.clone() })
    }
}

impl Uses {
    pub async fn items(self, paging: Paging) -> Result<Value> {
        self.work(move |uses, vault| {
            let granted = vault.granted_to(uses.session.agent_id())?;
            paging.page("items", granted.iter().map(Granted::to_wire))
        })
        .await
    }

    pub async fn audit(self, query: AuditQuery) -> Result<Value> {
        let own = AuditQuery { agent_id: Some(self.session.agent_id().to_owned()), ..query };
        self.broker.in_vault(move |vault| vault.search_audit(&own)).await
    }

    pub async fn fetch(self, body: &[u8]) -> Result<Value> {
        done(self.secrets().fetch(parse_body(body)?).await?).map(|answer| json!(answer))
    }

    /// A fetch for another machine's purchase. The body is passed on as it is scrubbed.
    pub fn download(self, body: &[u8]) -> Result<impl Stream<Item = DownloadEvent> + use<>> {
        let DownloadRequest { request, wait_ms } = parse_body(body)?;
        let (download, mut arrived) = Download::channel(Duration::from_millis(wait_ms));
        let fetching = tokio::spawn(async move {
            let under_way = UnderWay::begin().await;
            let answer = self.secrets().fetch_into(request, Some(download)).await;
            (answer.and_then(done), under_way)
        });
        let pieces = stream::poll_fn(move |context| arrived.poll_recv(context));
        let last = stream::once(async {
            let ended = fetching.await.map_err(Error::internal);
            DownloadEvent::last(ended.and_then(|(answer, _under_way)| answer))
        });
        Ok(pieces.map(|piece| DownloadEvent::piece(&piece)).chain(last))
    }

    pub async fn run(self, item: String, body: &[u8]) -> Result<Value> {
        done(self.secrets().run(about(item, body)?).await?)
    }

    pub async fn mount(self, item: String, body: &[u8]) -> Result<Value> {
        done(self.secrets().mount(about(item, body)?).await?)
    }

    pub async fn release(self, mount_id: &str) -> Result<Value> {
        self.secrets().release(mount_id).await
    }

    pub async fn read(self, item: String, body: &[u8]) -> Result<Value> {
        let asked: Asked = parse_body(body)?;
        self.work(move |uses, vault| {
            let request = uses.request(vault, item, Want::Read, &asked)?;
            done(vault.access(&uses.caller(vault), request)?).and_then(Access::hand_over)
        })
        .await
    }

    pub async fn use_item(self, item: String, body: &[u8]) -> Result<Value> {
        let asked: Asked = parse_body(body)?;
        self.work(move |uses, vault| {
            let handle = uses.reserve(vault, vec![item], &asked)?.pop();
            handle.ok_or_else(|| Error::internal("nothing was reserved"))
        })
        .await
    }

    pub async fn use_profile(self, profile: String, body: &[u8]) -> Result<Value> {
        let asked = Asked { field: None, ..parse_body(body)? };
        self.work(move |uses, vault| {
            let items = vault.profile_item_ids(&profile)?;
            Ok(json!({ "items": uses.reserve(vault, items, &asked)? }))
        })
        .await
    }

    pub async fn redeem(self, handle: String) -> Result<Value> {
        self.work(move |uses, vault| vault.redeem(&uses.caller(vault), &handle)).await
    }

    /// The uses that are carried out here, exactly as the tools do them.
    fn secrets(self) -> Secrets {
        self.broker.secrets(Asker::Keypair { session: self.session, surface: SURFACE })
    }

    async fn work(
        self,
        work: impl FnOnce(&Self, &Vault) -> Result<Value> + Send + 'static,
    ) -> Result<Value> {
        let broker = self.broker.clone();
        broker.in_vault(move |vault| work(&self, vault)).await
    }

    fn caller(&self, vault: &Vault) -> Caller {
        Caller {
            who: self.session.agent_id().to_owned(),
            gate: vault.gate().clone(),
            may_run_any_command: false,
            surface: SURFACE,
        }
    }

    fn request(&self, vault: &Vault, item: String, want: Want, asked: &Asked) -> Result<Request> {
        vault.check_locality(&self.session.agent, &item, &want)?;
        Ok(Request {
            item: Some(item),
            field: asked.field.clone(),
            want,
            purpose: asked.purpose.clone(),
            approval_id: asked.approval_id,
            particulars: Vec::new(),
        })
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
        let request = |item| self.request(vault, item, Want::Deliver { as_file }, asked);
        let requests = items.into_iter().map(request).collect::<Result<Vec<_>>>()?;
        let reserved = vault.reserve(done(vault.access_all(&self.caller(vault), &requests)?)?)?;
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
