//! The vault as a server for many callers sees it: keypair agents log in, and each caller gets its
//! own secrets. It has no way to grant, or to reveal without a grant.

use std::sync::Arc;

use sovr_core::Result;
use sovr_home::clock;
use sovr_keys::Zeroizing;
pub use sovr_secrets::{
    AgentKind, AuditPage, AuditQuery, Content, DownloadEvent, DownloadRequest, Granted, HandedOver,
    Item, KeypairAgent, Refusal, Target, Token, page_size,
};
use sovr_secrets::{AgentPublicKey, Challenge, Place, Proof, Runner, SESSION_PREFIX};

pub use crate::agent_session::{AgentSession, HandoverRequest, REST};
use crate::delivery_guard::DeliveryGuard;
use crate::secrets::{Asker, Secrets};
use crate::{Agent, VaultHandle};

pub struct Broker {
    vault: VaultHandle,
    runner: Runner,
}

impl Broker {
    pub fn start(vault: VaultHandle) -> Self {
        Self { runner: Runner::start(vault.home(), Place::of_this_process()), vault }
    }

    /// Gives the agent, and the time.
    pub async fn enroll(&self, token: String, public_key: &str) -> Result<(KeypairAgent, i64)> {
        let key = AgentPublicKey::parse(public_key)?;
        self.vault.with(move |vault| Ok((vault.enroll(&token, key)?, clock::now().wall))).await
    }

    pub async fn challenge(&self, agent_id: String) -> Result<Challenge> {
        self.vault.with(move |vault| vault.challenge(&agent_id)).await
    }

    pub async fn exchange(&self, agent_id: String, proof: Proof) -> Result<Token> {
        self.vault.with(move |vault| vault.exchange(&agent_id, &proof)).await
    }

    /// Whether a bearer token is one for [`Self::resume`].
    pub async fn recognises(&self, bearer: &str) -> bool {
        bearer.starts_with(SESSION_PREFIX) && self.vault.exists().await != Ok(false)
    }

    pub async fn resume(&self, token: &str) -> Result<AgentSession> {
        AgentSession::resume(self.vault.clone(), Arc::new(Zeroizing::new(token.to_owned()))).await
    }

    /// Those of the identity that an API key names.
    pub fn secrets_of_identity(&self, agent: Arc<Agent>) -> Secrets {
        Secrets::in_vault(self.vault.clone(), self.runner.clone(), Asker::ByKey(agent))
    }

    /// `surface` is `mcp` or [`REST`], for the audit log.
    pub fn secrets_of_agent(&self, session: AgentSession, surface: &'static str) -> Secrets {
        let asker = Asker::Keypair { session, surface };
        Secrets::in_vault(self.vault.clone(), self.runner.clone(), asker)
    }

    /// Removes the files that this server mounted, and lets purchases arrive.
    pub async fn shutdown(&self) {
        self.runner.shutdown().await;
        DeliveryGuard::finish_all().await;
    }
}
