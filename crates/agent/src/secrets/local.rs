//! The broker in this process.

use std::sync::Arc;

use serde_json::{Value, json};
use sovr_core::{Id, Result};
use sovr_gate::approval::Gated;
use sovr_home::blocking;
use sovr_secrets::{
    Caller, Download, FetchRequest, FetchResponse, Granted, MountRequest, RunRequest, Runner, Vault,
};

use super::to_value;
use crate::broker::AgentSession;
use crate::payments::owner_answers;
use crate::{Agent, Keeper};

/// Whose grants count.
#[derive(Clone)]
pub enum Asker {
    /// The server's identity, for the client that started it.
    OnStdio(Arc<Agent>),
    /// The identity that an API key names.
    ByKey(Arc<Agent>),
    /// A keypair agent with a session. `surface` is `mcp` or `api`, for the log.
    Keypair { session: AgentSession, surface: &'static str },
}

#[derive(Clone)]
pub(super) struct Local {
    pub keeper: Keeper,
    pub runner: Runner,
    pub asker: Asker,
}

impl Local {
    pub async fn list(&self) -> Result<Value> {
        if !self.keeper.exists().await? {
            let hint = "The owner adds secrets with `sovr secret add` or `sovr secret import`.";
            return Ok(json!({ "items": [], "hint": hint }));
        }
        let (vault, caller) = self.open().await?;
        let granted = blocking(move || vault.granted_to(&caller.who)).await?;
        Ok(json!({ "items": granted.iter().map(Granted::to_wire).collect::<Vec<_>>() }))
    }

    pub async fn audit(
        &self,
        item: Option<String>,
        limit: Option<u32>,
        cursor: Option<u64>,
    ) -> Result<Value> {
        if !self.keeper.exists().await? {
            return Ok(json!({ "entries": [] }));
        }
        let (vault, caller) = self.open().await?;
        blocking(move || vault.audit(&caller, item.as_deref(), limit, cursor)).await
    }

    pub async fn fetch(
        &self,
        request: FetchRequest,
        download: Option<Download>,
    ) -> Result<Gated<FetchResponse>> {
        let (request, download) = (&request, &download);
        self.attempt(request.approval_id, |vault, caller| async move {
            vault.fetch(&caller, request.clone(), download.clone()).await
        })
        .await
    }

    pub async fn run(&self, request: RunRequest) -> Result<Gated<Value>> {
        let (request, named) = (&request, request.approval_id.as_deref().map(str::parse));
        self.attempt(named.transpose()?, |vault, caller| async move {
            self.runner.run(&vault, &caller, request.clone()).await?.try_map(to_value)
        })
        .await
    }

    pub async fn mount(&self, request: MountRequest) -> Result<Gated<Value>> {
        let (request, named) = (&request, request.approval_id.as_deref().map(str::parse));
        self.attempt(named.transpose()?, |vault, caller| async move {
            self.runner.mount(&vault, &caller, request.clone()).await?.try_map(to_value)
        })
        .await
    }

    pub async fn release(&self, mount_id: &str) -> Result<Value> {
        let who = match &self.asker {
            Asker::OnStdio(agent) | Asker::ByKey(agent) => {
                agent.session().await?.dir().address().to_string()
            }
            Asker::Keypair { session, .. } => session.agent_id().to_owned(),
        };
        to_value(self.runner.release(&who, mount_id).await)
    }

    /// An identity must be unlocked, since that is its proof of who it is. A session is checked
    /// again, since it can end while a call waits for the owner.
    pub async fn open(&self) -> Result<(Arc<Vault>, Caller)> {
        let (who, gate) = match &self.asker {
            Asker::OnStdio(agent) | Asker::ByKey(agent) => {
                let session = agent.session().await?;
                (session.dir().address().to_string(), Some(session.gate.clone()))
            }
            Asker::Keypair { session, .. } => {
                session.ensure_live(self.keeper.vault().await?).await?;
                (session.agent_id().to_owned(), None)
            }
        };
        let (vault, on_stdio) =
            (self.keeper.vault().await?, matches!(self.asker, Asker::OnStdio(_)));
        let caller = Caller {
            who,
            gate: gate.unwrap_or_else(|| vault.gate().clone()),
            may_run_any_command: on_stdio,
            surface: match self.asker {
                Asker::OnStdio(_) => "stdio",
                Asker::ByKey(_) => "mcp",
                Asker::Keypair { surface, .. } => surface,
            },
        };
        Ok((vault, caller))
    }

    /// A call that names a pending approval gives the owner a little time to answer it.
    async fn attempt<T, F: Future<Output = Result<Gated<T>>>>(
        &self,
        named: Option<Id>,
        act: impl Fn(Arc<Vault>, Caller) -> F,
    ) -> Result<Gated<T>> {
        let (vault, caller) = self.open().await?;
        let gate = caller.gate.clone();
        let mut outcome = act(vault, caller).await?;
        if let (true, Some(id)) = (matches!(outcome, Gated::NeedsApproval(_)), named)
            && owner_answers(&gate, id).await?
        {
            let (vault, caller) = self.open().await?;
            outcome = act(vault, caller).await?;
        }
        Ok(outcome)
    }
}
