use serde::Deserialize;
use serde_json::{Map, Value, json};
use sovr_core::Result;
use sovr_secrets::{AgentKind, AgentPublicKey, KeypairAgent, Refusal};
use sovr_server::abadge::{self, parse_body, time};
use sovr_server::api_keys::ApiScope;

use super::Operator;
use crate::agents::{add, entitle};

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
    let vault = operator.as_owner()?;
    let new: NewAgent = parse_body(&operator.body)?;
    if new.public_key.is_some() == new.issue_bootstrap_token {
        let refusal = match new.public_key {
            Some(_) => Refusal::ValidationError,
            None => Refusal::PublicKeyRequired,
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
    entitle(&operator.home, &mut agent, vec![ApiScope::Secrets], None)?;
    let token = add(&operator.home, &vault, &agent)?;
    Ok(json!({
        "agent": abadge::agent(&agent),
        "bootstrapToken": token.as_ref().map(|token| token.text.as_str()),
        "bootstrapExpiresAt": token.as_ref().map(|token| time(token.expires_at)),
    }))
}

pub(super) fn bootstrap(operator: Operator) -> Result<Value> {
    let vault = operator.as_owner()?;
    let agent = vault.agent(&operator.id)?;
    if !agent.made_by_operator {
        return Refusal::Forbidden.fail(
            "The owner made this agent, so it may hold what the operator cannot hand out.",
            "The owner can remove it and add it again with `sovr agent add --bootstrap`.",
        );
    }
    let token = vault.issue_bootstrap(&agent.id)?;
    let expires = time(token.expires_at);
    Ok(json!({ "agentId": agent.id, "bootstrapToken": token.text.as_str(), "expiresAt": expires }))
}
