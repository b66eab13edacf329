//! What the broker does for keypair agents. A server reaches the vault only through this, so it can
//! neither grant nor reveal. Bodies and replies are the broker's JSON.

mod access;

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use sovr_core::Result;
use sovr_home::{blocking, clock};
use sovr_keys::Zeroizing;
pub use sovr_secrets::wire::{Paging, bad_query, error_to_wire};
use sovr_secrets::wire::{parse_body, time};
use sovr_secrets::{AgentPublicKey, KeypairAgent, Proof, Runner, SESSION_PREFIX, Vault};
pub use sovr_secrets::{AuditQuery, Refusal};

pub use self::access::Uses;
use crate::Keeper;
use crate::access::Grant;
use crate::secrets::{Asker, Secrets};

#[derive(Clone)]
pub struct Broker {
    keeper: Keeper,
    runner: Runner,
}

/// A keypair agent that has shown a good token.
#[derive(Clone)]
pub struct AgentSession {
    agent: Arc<KeypairAgent>,
    token: Arc<Zeroizing<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Enrolment {
    bootstrap_token: String,
    public_key: String,
}

impl Broker {
    pub fn start(keeper: Keeper) -> Self {
        Self { runner: Runner::start(keeper.home()), keeper }
    }

    pub async fn enroll(&self, body: &[u8]) -> Result<Value> {
        let Enrolment { bootstrap_token, public_key } = parse_body(body)?;
        let key = AgentPublicKey::parse(&public_key)?;
        let agent = self.in_vault(move |vault| vault.enroll(&bootstrap_token, key)).await?;
        Ok(json!({ "agent": agent.to_wire(), "enrolledAt": time(clock::now().wall) }))
    }

    pub async fn challenge(&self, agent_id: &str) -> Result<Value> {
        let id = agent_id.to_owned();
        let challenge = self.in_vault(move |vault| vault.challenge(&id)).await?;
        Ok(json!({
            "agentId": agent_id,
            "challengeId": challenge.id,
            "challenge": challenge.text,
            "expiresAt": time(challenge.expires_at),
        }))
    }

    pub async fn exchange(&self, agent_id: &str, body: &[u8]) -> Result<Value> {
        let (id, proof) = (agent_id.to_owned(), parse_body::<Proof>(body)?);
        let token = self.in_vault(move |vault| vault.exchange(&id, &proof)).await?;
        let session = json!({ "token": token.text.as_str(), "expiresAt": time(token.expires_at) });
        Ok(json!({ "agentId": agent_id, "session": session }))
    }

    /// Whether a bearer is one for [`Self::resume`].
    pub async fn recognises(&self, bearer: &str) -> bool {
        bearer.starts_with(SESSION_PREFIX) && self.keeper.exists().await != Ok(false)
    }

    pub async fn resume(&self, token: &str) -> Result<AgentSession> {
        let token = Arc::new(Zeroizing::new(token.to_owned()));
        self.in_vault(move |vault| {
            Ok(AgentSession { agent: Arc::new(vault.authenticate(&token)?), token })
        })
        .await
    }

    /// Ends a session, if it is of the same agent as `by`.
    pub async fn revoke_session(&self, by: &AgentSession, token: String) -> Result<Value> {
        let owner = by.agent_id().to_owned();
        self.in_vault(move |vault| vault.revoke_session(&token, Some(&owner))).await?;
        Ok(json!({ "ok": true }))
    }

    pub fn secrets(&self, asker: Asker) -> Secrets {
        Secrets::local(self.keeper.clone(), self.runner.clone(), asker)
    }

    /// Removes the files that this server mounted, and lets purchases arrive.
    pub async fn shutdown(&self) {
        self.runner.shutdown().await;
        crate::buying::UnderWay::finish_all().await;
    }

    async fn in_vault<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Vault) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let vault = self.keeper.vault().await?;
        blocking(move || work(&vault)).await
    }
}

impl AgentSession {
    /// The scopes and the identity that the owner gave the agent.
    pub fn grant(&self) -> Result<Grant> {
        let agent = &self.agent;
        Ok(Grant {
            id: agent.id.clone(),
            scopes: agent.scopes.iter().map(|scope| scope.parse()).collect::<Result<_>>()?,
            identity: agent.identity.clone(),
            forms: false,
        })
    }

    pub(crate) fn agent_id(&self) -> &str {
        &self.agent.id
    }

    /// Fails if it has expired or been revoked since it was resumed.
    pub(crate) async fn ensure_live(&self, vault: Arc<Vault>) -> Result<()> {
        let token = Arc::clone(&self.token);
        blocking(move || vault.authenticate(&token).map(drop)).await
    }
}

/// Without the token.
impl std::fmt::Debug for AgentSession {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("AgentSession").field(&self.agent.id).finish()
    }
}
