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
use crate::vault::{StoreTx, new_id};
use crate::{AgentPublicKey, OwnerVault, Refusal, Vault, VaultAdmin};

const MAX_AGENTS: usize = 500;
const MAX_NOTES_BYTES: usize = 16 << 10;

/// A revoked one stays, so that the log's ids keep their meaning.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentKind {
    LocalCli,
    LocalMcp,
    /// It is handed neither values for commands nor zero-knowledge items.
    #[default]
    Remote,
}

impl KeypairAgent {
    /// Not yet stored. It has no key and no scope.
    pub fn new(name: &str, kind: AgentKind, created_by: &str) -> Result<Self> {
        check_name("an agent's name", name)?;
        let (name, created_by) = (name.trim().to_owned(), created_by.to_owned());
        let created_at = clock::now().wall;
        Ok(Self { id: new_id()?, name, kind, created_by, created_at, ..Self::default() })
    }

    pub(crate) fn event(&self, action: &'static str) -> Event {
        Event::new(action).with("agentId", self.id.as_str())
    }

    fn ensure_may_enroll(&self) -> Result<()> {
        if self.revoked_at.is_some() {
            return Err(revoked());
        }
        if self.public_key.is_some() {
            return Refusal::AgentAlreadyEnrolled
                .fail("This agent has a key already.", "A new key needs a new agent.");
        }
        Ok(())
    }
}

impl OwnerVault {
    /// One without a key gets a bootstrap token to enrol with.
    pub fn add_agent(&self, agent: &KeypairAgent) -> Result<Option<Token>> {
        let notes = serde_json::json!([agent.description, agent.metadata]).to_string().len();
        if notes > MAX_NOTES_BYTES {
            let message = format!(
                "Description and metadata have {notes} bytes; the limit is {MAX_NOTES_BYTES}."
            );
            return Refusal::ValidationError.fail(message, "Shorten them.");
        }
        self.change(|store, events| {
            let live = store.agents()?.iter().filter(|other| other.revoked_at.is_none()).count();
            if live >= MAX_AGENTS {
                let message = format!("A home holds at most {MAX_AGENTS} agents.");
                return Refusal::Conflict.fail(message, "Revoke one.");
            }
            store.save_agent(agent)?;
            events.push(
                agent
                    .event("agent.create")
                    .with("name", agent.name.as_str())
                    .with("scopes", agent.scopes.clone())
                    .with("identity", agent.identity.as_ref().map(Address::as_str))
                    .with("by", agent.created_by.as_str()),
            );
            agent.public_key.is_none().then(|| store.bootstrap(agent, events)).transpose()
        })
    }

    pub fn issue_bootstrap(&self, id: &str) -> Result<Token> {
        self.change(|store, events| store.bootstrap(&store.agent(id)?, events))
    }
}

impl VaultAdmin {
    /// Newest first, revoked ones too.
    pub fn agents(&self) -> Result<Vec<KeypairAgent>> {
        self.read(|store| store.agents())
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
            return Refusal::ValidationError.fail(message, "Use an id from `sovr agent list`.");
        }
        Ok(agents.pop())
    }

    /// Ends its sessions and its grants.
    pub fn revoke_agent(&self, id: &str) -> Result<()> {
        self.change(|store, events| {
            let agent = store.agent(id)?;
            if agent.revoked_at.is_some() {
                return Ok(());
            }
            for grant in store.grants_to(id, None)? {
                store.revoke(&grant, "permission.revoke_cascade", events)?;
            }
            events.push(agent.event("agent.revoke"));
            store.save_agent(&KeypairAgent { revoked_at: Some(store.now), ..agent })
        })
    }
}

impl Vault {
    /// By id, even if it is revoked.
    pub fn agent(&self, id: &str) -> Result<KeypairAgent> {
        self.read(|store| store.agent(id))
    }

    pub fn enroll(&self, token: &str, key: AgentPublicKey) -> Result<KeypairAgent> {
        self.change(|store, events| {
            let hint = "Ask the owner for a new one.";
            let ticket = store.take_ticket::<()>(Kind::Bootstrap, token)?.ok_or_else(|| {
                Refusal::InvalidBootstrapToken
                    .error("The bootstrap token is unknown or spent.", hint)
            })?;
            if ticket.has_expired() {
                let message = "The bootstrap token is over 10 minutes old.";
                return Refusal::BootstrapTokenExpired.fail(message, hint);
            }
            let mut agent = store.agent(&ticket.agent_id)?;
            agent.ensure_may_enroll()?;
            agent.public_key = Some(key);
            events.push(agent.event("agent.enroll"));
            store.save_agent(&agent).map(|()| agent)
        })
    }
}

impl StoreTx<'_> {
    pub(crate) fn agent(&self, id: &str) -> StoreResult<KeypairAgent> {
        Ok(self.get("agents", id)?.ok_or_else(no_agent)?)
    }

    pub(crate) fn save_agent(&self, agent: &KeypairAgent) -> StoreResult<()> {
        let upsert = "INSERT INTO agents (id, sealed) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET sealed = $2";
        self.tx.run(upsert, (&agent.id, self.seal("agents", &agent.id, agent)?))
    }

    fn agents(&self) -> StoreResult<Vec<KeypairAgent>> {
        self.select("agents", "ORDER BY seq DESC", ())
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
