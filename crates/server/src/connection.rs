//! Who is calling, which decides the tools that they have and the identity that they act as.

use std::sync::Arc;

use sovr_agent::broker::Broker;
use sovr_agent::secrets::Secrets;
use sovr_agent::{Agent, Agents, MemoryService, Session};
use sovr_core::{Error, Result};

use crate::approval::Forms;
use crate::caller::{Caller, new_request_id};
use crate::groups::{Group, ToolGroups};

#[allow(clippy::large_enum_variant, reason = "there is only one for each client or request")]
pub(crate) enum Connection {
    /// The client started this process, or one that forwards to it.
    Local { agent: Arc<Agent>, memory: MemoryService, secrets: Secrets, groups: ToolGroups },
    /// One request over HTTP.
    Remote { shared: Arc<Services>, caller: Caller },
}

/// What all callers over HTTP share.
pub(crate) struct Services {
    pub memory: MemoryService,
    pub read_only: bool,
    pub broker: Broker,
    pub agents: Agents,
}

impl Services {
    /// The identity that the caller's key names, if it names one.
    pub(crate) fn agent(&self, caller: &Caller) -> Result<Option<Arc<Agent>>> {
        let identity = caller.rights().and_then(|rights| rights.identity.as_ref());
        identity.map(|address| self.agents.get(address)).transpose()
    }
}

impl Connection {
    pub(crate) fn offers(&self, group: Group) -> bool {
        match self {
            Self::Local { groups, .. } => groups.contains(group),
            Self::Remote { caller, .. } => caller.has(group.scope),
        }
    }

    /// Over HTTP there is none, unless the key names an identity.
    pub(crate) fn agent(&self) -> Result<Option<Arc<Agent>>> {
        match self {
            Self::Local { agent, .. } => Ok(Some(Arc::clone(agent))),
            Self::Remote { shared, caller } => shared.agent(caller),
        }
    }

    pub(crate) fn identity(&self) -> Result<Arc<Agent>> {
        self.agent()?.ok_or_else(|| {
            let hint = "Ask the owner for a key made with --identity.";
            Error::not_configured("This key names no identity.", hint)
        })
    }

    pub(crate) async fn session(&self) -> Result<Arc<Session>> {
        self.identity()?.session().await
    }

    pub(crate) fn memory(&self) -> &MemoryService {
        match self {
            Self::Local { memory, .. } => memory,
            Self::Remote { shared, .. } => &shared.memory,
        }
    }

    pub(crate) fn secrets(&self) -> Result<Secrets> {
        let (shared, caller) = match self {
            Self::Local { secrets, .. } => return Ok(secrets.clone()),
            Self::Remote { shared, caller } => (shared, caller),
        };
        Ok(match caller.session()? {
            Some(session) => shared.broker.secrets_of_agent(session.clone(), "mcp"),
            None => shared.broker.secrets_of_identity(self.identity()?),
        })
    }

    pub(crate) fn forms(&self) -> Forms {
        match self.caller() {
            None if matches!(self, Self::Local { secrets, .. } if secrets.is_jailed()) => {
                Forms::Jailed
            }
            None => Forms::Any,
            Some(caller) if caller.rights().is_some_and(|rights| rights.forms) => Forms::ByRetry,
            Some(_) => Forms::Never,
        }
    }

    pub(crate) fn caller(&self) -> Option<&Caller> {
        match self {
            Self::Local { .. } => None,
            Self::Remote { caller, .. } => Some(caller),
        }
    }

    pub(crate) fn request_id(&self) -> String {
        self.caller().map_or_else(new_request_id, |caller| caller.request_id.clone())
    }
}
