use serde::Deserialize;
use serde_json::{Map, Value, json};
use sovr_agent::access::Scope;
use sovr_core::Result;
use sovr_secrets::{AgentKind, AgentPublicKey, KeypairAgent, Refusal, wire};

use super::{Operator, ok};
use crate::agents;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NewAgent {
    name: String,
    kind: AgentKind,
    description: Option<String>,
    metadata: Option<Map<String, Value>>,
    public_key: Option<String>,
    #[serde(default)]
    issue_bootstrap_token: bool,
}

/// It gets only the `secrets` scope, so that the operator's key cannot be turned into a wallet's.
pub(super) fn create(operator: Operator) -> Result<Value> {
    operator.authority()?;
    let new: NewAgent = operator.body()?;
    if new.public_key.is_some() == new.issue_bootstrap_token {
        let refusal = if new.issue_bootstrap_token {
            Refusal::ValidationError
        } else {
            Refusal::PublicKeyRequired
        };
        return Err(refusal.error(
            "An agent needs exactly one way to get its key.",
            "Give publicKey, or set issueBootstrapToken.",
        ));
    }
    let mut agent = KeypairAgent {
        description: new.description,
        metadata: new.metadata.unwrap_or_default(),
        public_key: new.public_key.as_deref().map(AgentPublicKey::parse).transpose()?,
        made_by_operator: true,
        ..KeypairAgent::new(&new.name, new.kind, &operator.key_id)?
    };
    agents::entitle(&operator.home, &mut agent, vec![Scope::Secrets], None)?;
    let token = agents::add(&operator.home, &operator.vault, &agent)?;
    Ok(json!({
        "agent": agent.to_wire(),
        "bootstrapToken": token.as_ref().map(|token| token.text.as_str()),
        "bootstrapExpiresAt": token.as_ref().map(|token| wire::time(token.expires_at)),
    }))
}

pub(super) fn list(operator: Operator) -> Result<Value> {
    operator.page("agents", operator.vault.agents()?.iter().map(KeypairAgent::to_wire))
}

pub(super) fn get(operator: Operator) -> Result<Value> {
    Ok(json!({ "agent": operator.vault.agent(&operator.id)?.to_wire() }))
}

pub(super) fn revoke(operator: Operator) -> Result<Value> {
    agents::revoke(&operator.home, &operator.vault, &operator.id).map(ok)
}

pub(super) fn bootstrap(operator: Operator) -> Result<Value> {
    operator.authority()?;
    let agent = operator.vault.agent(&operator.id)?;
    if !agent.made_by_operator {
        return Err(Refusal::Forbidden.error(
            "The owner made this agent, so it may hold what the operator cannot hand out.",
            "The owner can remove it and add it again with `sovr agent add --bootstrap`.",
        ));
    }
    let token = operator.vault.issue_bootstrap(&agent.id)?;
    let expires = wire::time(token.expires_at);
    Ok(json!({ "agentId": agent.id, "bootstrapToken": token.text.as_str(), "expiresAt": expires }))
}

pub(super) fn revoke_session(operator: Operator) -> Result<Value> {
    operator.vault.revoke_session(&operator.id, None).map(ok)
}
