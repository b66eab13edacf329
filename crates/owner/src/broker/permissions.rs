//! Grants, under abadge's name for them.

use serde::Deserialize;
use serde_json::{Value, json};
use sovr_core::{Result, parse_time};
use sovr_secrets::{Grant, Refusal, Target, UrlRule, UrlSpec, Use};
use sovr_server::abadge::{ORGANIZATION_ID, bad_body, parse_body, parse_query, time};

use super::Operator;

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
    #[serde(default)]
    headers: Vec<String>,
    query: Option<String>,
    basic: Option<String>,
    oauth: Option<String>,
    client_id: Option<String>,
    scope: Option<String>,
    audience: Option<String>,
    sigv4: Option<String>,
    key_id: Option<String>,
    #[serde(default)]
    archives: bool,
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
    let (vault, new) = (operator.as_owner()?, parse_body::<NewPermission>(&operator.body)?);
    let agent = vault.agent(&new.agent_id)?;
    if agent.revoked_at.is_some() {
        return Refusal::AgentRevoked.fail("This agent has been revoked.", "Add a new one.");
    }
    let target = match (&new.item_id, &new.profile_id) {
        (Some(item), None) => Target::Item(vault.item(item)?.id),
        (None, Some(profile)) => Target::Profile(vault.profile(profile)?.id),
        _ => return Err(bad_body("A permission needs exactly one of itemId and profileId.")),
    };
    let parse = |text| {
        parse_time(text).ok_or_else(|| bad_body("expiresAt is not an ISO 8601 time with a zone."))
    };
    let expires_at = new.expires_at.as_deref().map(parse).transpose()?;
    let mut grants = Vec::new();
    for usage in new.uses(|spec| vault.url_rule(spec, &target, new.field.is_some()))? {
        grants.push(Grant {
            field: new.field.clone(),
            ask: new.ask,
            expires_at,
            granted_by: Some(operator.key_id.clone()),
            ..Grant::new(&agent.id, target.clone(), usage)?
        });
    }
    vault.grant(&grants)?;
    Ok(json!({ "permissions": grants.iter().map(permission_json).collect::<Vec<_>>() }))
}

pub(super) fn list(operator: Operator) -> Result<Value> {
    let Filter { agent_id, item_id, profile_id } = parse_query(&operator.uri)?;
    let filters = [("agentId", agent_id), ("itemId", item_id), ("profileId", profile_id)];
    let is_wanted = |row: &Value| {
        filters.iter().all(|(name, wanted)| wanted.as_ref().is_none_or(|id| row[name] == *id))
    };
    operator
        .page("permissions", operator.vault.grants()?.iter().map(permission_json).filter(is_wanted))
}

impl NewPermission {
    fn uses(&self, url_rule: impl Fn(&UrlSpec) -> Result<UrlRule>) -> Result<Vec<Use>> {
        let has = |capability| self.capabilities.contains(&capability);
        if self.capabilities.is_empty() {
            return Err(bad_body("capabilities is empty."));
        }
        let fetch = match (&self.url, has(Capability::Fetch)) {
            (Some(url), true) => Some(Use::Url(url_rule(&UrlSpec {
                url: url.clone(),
                methods: self.methods.clone(),
                headers: self.header.iter().chain(&self.headers).cloned().collect(),
                query: Vec::from_iter(self.query.clone()),
                basic: self.basic.clone(),
                oauth: self.oauth.clone(),
                client_id: self.client_id.clone(),
                scope: self.scope.clone(),
                audience: self.audience.clone(),
                sigv4: self.sigv4.clone(),
                key_id: self.key_id.clone(),
                archives: self.archives,
            })?)),
            (None, false) => None,
            _ => return Err(bad_body("The fetch capability and url go together.")),
        };
        let uses = [
            has(Capability::Read).then_some(Use::Read),
            has(Capability::Use).then_some(Use::AnyCommand),
            fetch,
        ];
        Ok(uses.into_iter().flatten().collect())
    }
}

/// abadge's two capabilities keep their names. The other two hand out no value.
fn permission_json(grant: &Grant) -> Value {
    let (item, profile) = match &grant.target {
        Target::Item(id) => (Some(id), None),
        Target::Profile(id) => (None, Some(id)),
    };
    let capability = match grant.usage {
        Use::Read => "read",
        Use::AnyCommand => "use",
        Use::Url(_) => "fetch",
        Use::Run(_) => "run",
    };
    json!({
        "id": grant.id,
        "organizationId": ORGANIZATION_ID,
        "agentId": grant.who,
        "itemId": item,
        "profileId": profile,
        "capability": capability,
        "use": grant.usage.to_string(),
        "field": grant.field,
        "ask": grant.ask,
        "expiresAt": grant.expires_at.map(time),
        "grantedBy": grant.grantor(),
        "createdAt": time(grant.created.wall),
    })
}
