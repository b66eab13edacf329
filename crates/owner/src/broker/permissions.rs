//! Grants, under abadge's name for them.

use serde::Deserialize;
use serde_json::{Value, json};
use sovr_core::{Error, Result, parse_time};
use sovr_secrets::{Grant, Refusal, Target, UrlRule, Use};

use super::{Operator, ok};

/// Strict, since a misspelt `expiresAt` or `ask` would widen the grant.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct NewPermission {
    agent_id: String,
    item_id: Option<String>,
    profile_id: Option<String>,
    capabilities: Vec<Capability>,
    expires_at: Option<String>,
    field: Option<String>,
    #[serde(default)]
    ask: bool,
    url: Option<String>,
    #[serde(default)]
    methods: Vec<String>,
    header: Option<String>,
}

/// There is none for `--run`, which would give the operator's key a shell on this machine.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Capability {
    #[serde(alias = "read_ciphertext", alias = "reveal_plaintext")]
    Read,
    #[serde(alias = "mount_env", alias = "mount_file")]
    Use,
    Fetch,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Filter {
    agent_id: Option<String>,
    item_id: Option<String>,
    profile_id: Option<String>,
}

pub(super) fn create(operator: Operator) -> Result<Value> {
    operator.authority()?;
    let (new, vault) = (operator.body::<NewPermission>()?, &operator.vault);
    let agent = vault.agent(&new.agent_id)?;
    if agent.revoked_at.is_some() {
        return Err(Refusal::AgentRevoked.error("This agent has been revoked.", "Add a new one."));
    }
    let target = match (&new.item_id, &new.profile_id) {
        (Some(item), None) => Target::Item(vault.item(item)?.id),
        (None, Some(profile)) => Target::Profile(vault.profile(profile)?.id),
        _ => return Err(invalid("A permission needs exactly one of itemId and profileId.")),
    };
    let parse = |text| {
        parse_time(text).ok_or_else(|| invalid("expiresAt is not an ISO 8601 time with a zone."))
    };
    let expires_at = new.expires_at.as_deref().map(parse).transpose()?;
    let mut grants = Vec::new();
    for usage in new.uses()? {
        let (field, ask) = (new.field.clone(), new.ask);
        grants.push(Grant {
            field,
            ask,
            expires_at,
            granted_by: Some(operator.key_id.clone()),
            ..Grant::new(&agent.id, target.clone(), usage)?
        });
    }
    vault.grant(&grants)?;
    Ok(json!({ "permissions": grants.iter().map(Grant::to_wire).collect::<Vec<_>>() }))
}

pub(super) fn list(operator: Operator) -> Result<Value> {
    let Filter { agent_id, item_id, profile_id } = operator.query()?;
    let filters = [("agentId", agent_id), ("itemId", item_id), ("profileId", profile_id)];
    let is_wanted = |row: &Value| {
        filters.iter().all(|(name, wanted)| wanted.as_ref().is_none_or(|id| row[name] == *id))
    };
    operator
        .page("permissions", operator.vault.grants()?.iter().map(Grant::to_wire).filter(is_wanted))
}

pub(super) fn revoke(operator: Operator) -> Result<Value> {
    operator.vault.revoke(&operator.id).map(drop).map(ok)
}

impl NewPermission {
    fn uses(&self) -> Result<Vec<Use>> {
        let has = |capability| self.capabilities.contains(&capability);
        if self.capabilities.is_empty() {
            return Err(invalid("capabilities is empty."));
        }
        let fetch = match (&self.url, has(Capability::Fetch)) {
            (Some(url), true) => {
                Some(Use::Url(UrlRule::new(url, &self.methods, self.header.as_deref())?))
            }
            (None, false) => None,
            _ => return Err(invalid("The fetch capability and url go together.")),
        };
        let uses = [
            has(Capability::Read).then_some(Use::Read),
            has(Capability::Use).then_some(Use::AnyCommand),
            fetch,
        ];
        Ok(uses.into_iter().flatten().collect())
    }
}

fn invalid(message: &str) -> Error {
    Refusal::ValidationError.error(message, "See docs/broker.md for this route's body.")
}
