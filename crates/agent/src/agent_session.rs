//! A keypair agent that has shown a valid session token, and what only such an agent can do: be
//! handed a secret's value, under a grant that says so and by the gate's permit.

use std::sync::Arc;

use serde::Deserialize;
use sovr_core::{Id, Result};
use sovr_gate::approval::Gated;
use sovr_keys::Zeroizing;
use sovr_secrets::{
    Access, AuditPage, AuditQuery, Caller, Granted, HandedOver, Item, KeypairAgent, Request,
    Target, Token, Vault, Want,
};

use crate::VaultHandle;

/// How the audit log says that a request came over REST.
pub const REST: &str = "api";

#[derive(Clone)]
pub struct AgentSession {
    agent: Arc<KeypairAgent>,
    token: Arc<Zeroizing<String>>,
    vault: VaultHandle,
}

/// What an agent says when it asks for a value.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HandoverRequest {
    field: Option<String>,
    purpose: Option<String>,
    approval_id: Option<Id>,
}

impl AgentSession {
    pub(crate) async fn resume(vault: VaultHandle, token: Arc<Zeroizing<String>>) -> Result<Self> {
        let shown = Arc::clone(&token);
        let agent = vault.with(move |vault| vault.authenticate(&shown)).await?;
        Ok(Self { agent: Arc::new(agent), token, vault })
    }

    /// Fails if the session has expired or been revoked since it was resumed.
    pub(crate) async fn ensure_live(&self) -> Result<()> {
        Self::resume(self.vault.clone(), Arc::clone(&self.token)).await.map(drop)
    }

    pub fn agent(&self) -> &KeypairAgent {
        &self.agent
    }

    /// Ends a session, if it is this agent's.
    pub async fn revoke(self, token: String) -> Result<()> {
        self.work(move |this, vault| vault.revoke_session(&token, Some(&this.agent.id))).await
    }

    pub async fn granted(self) -> Result<Vec<Granted>> {
        self.work(|this, vault| vault.granted_to(&this.agent.id)).await
    }

    /// Only this agent's own entries, whichever agent the query names.
    pub async fn audit(self, query: AuditQuery) -> Result<AuditPage> {
        let own = AuditQuery { agent_id: Some(self.agent.id.clone()), ..query };
        self.vault.with(move |vault| vault.search_audit(&own)).await
    }

    pub async fn read(self, item: String, asked: HandoverRequest) -> Result<Gated<HandedOver>> {
        self.work(move |this, vault| {
            let request = this.request(vault, item, Want::Read, &asked)?;
            vault.access(&this.caller(vault, REST), request)?.try_map(Access::hand_over)
        })
        .await
    }

    /// A handle to [`Self::redeem`] for each item, or for none.
    pub async fn reserve(
        self,
        target: Target,
        as_file: bool,
        asked: HandoverRequest,
    ) -> Result<Gated<Vec<(Item, Token)>>> {
        self.work(move |this, vault| {
            let (items, asked) = match target {
                Target::Item(item) => (vec![item], asked),
                Target::Profile(id) => {
                    (vault.profile_item_ids(&id)?, HandoverRequest { field: None, ..asked })
                }
            };
            let request = |item| this.request(vault, item, Want::Deliver { as_file }, &asked);
            let requests = items.into_iter().map(request).collect::<Result<Vec<_>>>()?;
            let permitted = vault.access_all(&this.caller(vault, REST), &requests)?;
            permitted.try_map(|accesses| vault.reserve(accesses))
        })
        .await
    }

    /// It also says whether the value was reserved as a file.
    pub async fn redeem(self, handle: String) -> Result<(HandedOver, bool)> {
        self.work(move |this, vault| vault.redeem(&this.caller(vault, REST), &handle)).await
    }

    pub(crate) fn caller(&self, vault: &Vault, surface: &'static str) -> Caller {
        let (who, gate) = (self.agent.id.clone(), vault.gate().clone());
        Caller { who, gate, may_run_any_command: false, surface }
    }

    async fn work<T: Send + 'static>(
        self,
        work: impl FnOnce(&Self, &Vault) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.vault.clone().with(move |vault| work(&self, vault)).await
    }

    fn request(
        &self,
        vault: &Vault,
        item: String,
        want: Want,
        asked: &HandoverRequest,
    ) -> Result<Request> {
        vault.check_locality(&self.agent, &item, &want)?;
        Ok(Request {
            item: Some(item),
            field: asked.field.clone(),
            want,
            purpose: asked.purpose.clone(),
            approval_id: asked.approval_id,
            particulars: Vec::new(),
            among: None,
        })
    }
}

/// Without the token.
impl std::fmt::Debug for AgentSession {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("AgentSession").field(&self.agent.id).finish()
    }
}
