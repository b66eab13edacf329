//! Keypair agents: programs elsewhere that prove who they are with an Ed25519 key.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sovr_core::text::quoted;
use sovr_core::{Address, Error, Result};
use sovr_gate::audit::Event;
use sovr_home::clock;
use sovr_home::store::StoreResult;

use crate::item::check_name;
use crate::tickets::{Kind, Token};
use crate::vault::{Desk, new_id};
use crate::{AgentPublicKey, Refusal, Vault};

const MAX_AGENTS: usize = 500;
const MAX_NOTES_BYTES: usize = 16 << 10;

/// A revoked one stays, so that the log's ids keep their meaning.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeypairAgent {
    pub id: String,
    pub name: String,
    pub kind: AgentKind,
    pub description: Option<String>,
    pub metadata: Map<String, Value>,
    /// `None` until it has enrolled.
    pub public_key: Option<AgentPublicKey>,
    /// What its sessions may do beyond using its grants.
    pub scopes: Vec<String>,
    pub identity: Option<Address>,
    pub created_by: String,
    /// Whether an operator's key made it. `created_by` cannot tell, as a key may be called `owner`.
    #[serde(default)]
    pub made_by_operator: bool,
    pub created_at: i64,
    pub last_used_at: Option<i64>,
    pub revoked_at: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentKind {
    LocalCli,
    LocalMcp,
    /// It is handed neither values for commands nor zero-knowledge items.
    Remote,
}

impl KeypairAgent {
    /// Not yet stored. It has no key and no scope.
    pub fn new(name: &str, kind: AgentKind, created_by: &str) -> Result<Self> {
        check_name("an agent's name", name)?;
        Ok(Self {
            id: new_id()?,
            name: name.trim().to_owned(),
            kind,
            description: None,
            metadata: Map::new(),
            public_key: None,
            scopes: Vec::new(),
            identity: None,
            created_by: created_by.to_owned(),
            made_by_operator: false,
            created_at: clock::now().wall,
            last_used_at: None,
            revoked_at: None,
        })
    }

    pub(crate) fn event(&self, action: &'static str) -> Event {
        Event::new(action).with("agentId", self.id.as_str())
    }

    fn ensure_may_enroll(&self) -> Result<()> {
        if self.revoked_at.is_some() {
            return Err(revoked());
        }
        if self.public_key.is_some() {
            return Err(Refusal::AgentAlreadyEnrolled
                .error("This agent has a key already.", "A new key needs a new agent."));
        }
        Ok(())
    }
}

impl Vault {
    /// One without a key gets a bootstrap token to enrol with.
    pub fn add_agent(&self, agent: &KeypairAgent) -> Result<Option<Token>> {
        let notes = serde_json::json!([agent.description, agent.metadata]).to_string().len();
        if notes > MAX_NOTES_BYTES {
            let message = format!(
                "Description and metadata have {notes} bytes; the limit is {MAX_NOTES_BYTES}."
            );
            return Err(Refusal::ValidationError.error(message, "Shorten them."));
        }
        self.change(|desk, events| {
            if desk.agents()?.iter().filter(|other| other.revoked_at.is_none()).count()
                >= MAX_AGENTS
            {
                let message = format!("A home holds at most {MAX_AGENTS} agents.");
                return Err(Refusal::Conflict.error(message, "Revoke one.").into());
            }
            desk.save_agent(agent)?;
            events.push(
                agent
                    .event("agent.create")
                    .with("name", agent.name.as_str())
                    .with("scopes", agent.scopes.clone())
                    .with("identity", agent.identity.as_ref().map(Address::as_str))
                    .with("by", agent.created_by.as_str()),
            );
            agent.public_key.is_none().then(|| desk.bootstrap(agent, events)).transpose()
        })
    }

    /// Newest first, revoked ones too.
    pub fn agents(&self) -> Result<Vec<KeypairAgent>> {
        self.read(|desk| desk.agents())
    }

    /// One that is not revoked, by id or name.
    pub fn find_agent(&self, selector: &str) -> Result<Option<KeypairAgent>> {
        let mut agents = self.agents()?;
        agents.retain(|agent| agent.revoked_at.is_none());
        if let Some(agent) = agents.iter().find(|agent| agent.id == selector) {
            return Ok(Some(agent.clone()));
        }
        agents.retain(|agent| agent.name == selector);
        if agents.len() > 1 {
            let message = format!("Several agents are called {}.", quoted(selector));
            return Err(
                Refusal::ValidationError.error(message, "Use an id from `sovr agent list`.")
            );
        }
        Ok(agents.pop())
    }

    /// By id, even if it is revoked.
    pub fn agent(&self, id: &str) -> Result<KeypairAgent> {
        self.read(|desk| desk.agent(id))
    }

    /// Ends its sessions and its grants.
    pub fn revoke_agent(&self, id: &str) -> Result<()> {
        self.change(|desk, events| {
            let agent = desk.agent(id)?;
            if agent.revoked_at.is_some() {
                return Ok(());
            }
            for grant in desk.grants_to(id, None)? {
                desk.revoke(&grant, "permission.revoke_cascade", events)?;
            }
            events.push(agent.event("agent.revoke"));
            desk.save_agent(&KeypairAgent { revoked_at: Some(desk.now), ..agent })
        })
    }

    pub fn issue_bootstrap(&self, id: &str) -> Result<Token> {
        self.change(|desk, events| desk.bootstrap(&desk.agent(id)?, events))
    }

    pub fn enroll(&self, token: &str, key: AgentPublicKey) -> Result<KeypairAgent> {
        self.change(|desk, events| {
            let hint = "Ask the owner for a new one.";
            let ticket = desk.take_ticket::<()>(Kind::Bootstrap, token)?.ok_or_else(|| {
                Refusal::InvalidBootstrapToken
                    .error("The bootstrap token is unknown or spent.", hint)
            })?;
            if ticket.has_expired() {
                let expired = Refusal::BootstrapTokenExpired;
                return Err(expired
                    .error("The bootstrap token is over 10 minutes old.", hint)
                    .into());
            }
            let mut agent = desk.agent(&ticket.agent_id)?;
            agent.ensure_may_enroll()?;
            agent.public_key = Some(key);
            events.push(agent.event("agent.enroll"));
            desk.save_agent(&agent).map(|()| agent)
        })
    }
}

impl Desk<'_> {
    pub(crate) fn agent(&self, id: &str) -> StoreResult<KeypairAgent> {
        let found =
            self.records("agents", "SELECT id, sealed FROM agents WHERE id = $1", [id])?.pop();
        Ok(found.ok_or_else(no_agent)?)
    }

    pub(crate) fn save_agent(&self, agent: &KeypairAgent) -> StoreResult<()> {
        let upsert = "INSERT INTO agents (id, sealed) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET sealed = $2";
        self.tx.run(upsert, (&agent.id, self.seal("agents", &agent.id, agent)?))
    }

    fn agents(&self) -> StoreResult<Vec<KeypairAgent>> {
        self.records("agents", "SELECT id, sealed FROM agents ORDER BY seq DESC", ())
    }

    fn bootstrap(&self, agent: &KeypairAgent, events: &mut Vec<Event>) -> StoreResult<Token> {
        agent.ensure_may_enroll()?;
        events.push(agent.event("agent.bootstrap_issue"));
        self.issue_ticket(Kind::Bootstrap, &agent.id, ())
    }
}

/// What was asked for is not quoted, since a mix-up can put a token in an id's place.
pub(crate) fn no_agent() -> Error {
    Refusal::AgentNotFound.error("There is no such agent.", "Check its id with `sovr agent list`.")
}

pub(crate) fn revoked() -> Error {
    Refusal::AgentRevoked.error("This agent has been revoked.", "Ask the owner for a new one.")
}
