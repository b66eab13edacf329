//! The broker's JSON. It is abadge's, so times are ISO 8601 here.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sovr_core::{Code, Error, Result, format_time};

use crate::{AgentKind, Grant, Granted, Item, KeypairAgent, Profile, Refusal, Target, Use};

/// There is only one.
pub const ORGANIZATION_ID: &str = "default";
const CRYPTO_VERSION: u32 = 1;
const DEFAULT_PAGE_SIZE: u32 = 50;
const MAX_PAGE_SIZE: u32 = 100;

/// The query of a list. A cursor is the id of the last row that was seen.
#[derive(Deserialize)]
pub struct Paging {
    limit: Option<u32>,
    cursor: Option<String>,
}

impl Item {
    pub fn to_wire(&self) -> Value {
        json!({
            "id": self.id,
            "label": self.label,
            "storageMode": if self.zero_knowledge { "zero_knowledge" } else { "server_managed" },
            "cryptoVersion": CRYPTO_VERSION,
            "contentVersion": self.content_version,
            "profileId": self.profile_id,
            "createdAt": time(self.created_at),
            "updatedAt": time(self.updated_at),
        })
    }
}

impl Granted {
    /// The item's summary, with the uses that are open to the agent.
    pub fn to_wire(&self) -> Value {
        let mut item = self.item.to_wire();
        let grants = self.grants.iter().map(|grant| {
            json!({
                "use": grant.usage.to_string(),
                "field": grant.field,
                "ask": grant.ask,
                "expiresAt": grant.expires_at.map(time),
            })
        });
        item["grants"] = grants.collect();
        item
    }
}

impl Profile {
    pub fn to_wire(&self) -> Value {
        json!({
            "id": self.id,
            "organizationId": ORGANIZATION_ID,
            "name": self.name,
            "externalId": self.name,
            "createdAt": time(self.created_at),
        })
    }
}

impl Grant {
    /// abadge's two capabilities keep their names. The other two hand out no value.
    pub fn to_wire(&self) -> Value {
        let (item, profile) = match &self.target {
            Target::Item(id) => (Some(id), None),
            Target::Profile(id) => (None, Some(id)),
        };
        let capability = match self.usage {
            Use::Read => "read",
            Use::AnyCommand => "use",
            Use::Url(_) => "fetch",
            Use::Run(_) => "run",
        };
        json!({
            "id": self.id,
            "organizationId": ORGANIZATION_ID,
            "agentId": self.who,
            "itemId": item,
            "profileId": profile,
            "capability": capability,
            "use": self.usage.to_string(),
            "field": self.field,
            "ask": self.ask,
            "expiresAt": self.expires_at.map(time),
            "grantedBy": self.grantor(),
            "createdAt": time(self.created.wall),
        })
    }
}

impl KeypairAgent {
    pub fn to_wire(&self) -> Value {
        json!({
            "id": self.id,
            "organizationId": ORGANIZATION_ID,
            "createdBy": self.created_by,
            "kind": self.kind,
            "locality": if self.kind == AgentKind::Remote { "remote" } else { "local" },
            "authMethod": "public_key_session",
            "name": self.name,
            "description": self.description,
            "publicKeyConfigured": self.public_key.is_some(),
            "enabled": self.revoked_at.is_none(),
            "revokedAt": self.revoked_at.map(time),
            "lastUsedAt": self.last_used_at.map(time),
            "metadata": self.metadata,
            "scopes": self.scopes,
            "identity": self.identity,
            "createdAt": time(self.created_at),
        })
    }
}

impl Paging {
    /// `{NAME: [..], nextCursor}`, from all the rows in their order.
    pub fn page(&self, name: &str, mut rows: impl Iterator<Item = Value>) -> Result<Value> {
        let limit = page_size(self.limit)?;
        if self.cursor.as_ref().is_some_and(|cursor| !rows.any(|row| row["id"] == *cursor)) {
            return Err(Refusal::ValidationError
                .error("The cursor names nothing in this list.", "Start again without one."));
        }
        let page: Vec<_> = rows.by_ref().take(limit).collect();
        let next = rows.next().and(page.last()).map(|row| row["id"].clone());
        Ok(json!({ name: page, "nextCursor": next }))
    }
}

/// As JavaScript writes one: `2026-01-31T09:30:00.000Z`.
pub fn time(ms: i64) -> String {
    format_time(ms).replace('Z', &format!(".{:03}Z", ms.rem_euclid(1000)))
}

/// No body counts as `{}`. The error says where the mistake is, and never what stands there.
pub fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let body = if body.trim_ascii().is_empty() { b"{}" } else { body };
    let mut json = serde_json::Deserializer::from_slice(body);
    serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let cause = error.inner().to_string();
        let missing = cause.strip_prefix("missing field `").and_then(|rest| rest.split_once('`'));
        let message = match missing {
            Some((name, _)) => format!("The body lacks {name}."),
            None if !error.inner().is_data() => "The body is not JSON.".to_owned(),
            None => {
                let place = sovr_core::text::quoted(&error.path().to_string());
                format!("The body has a wrong type or value at {place}.")
            }
        };
        Refusal::ValidationError.error(message, "See docs/broker.md for this route's body.")
    })
}

pub fn bad_query() -> Error {
    Refusal::ValidationError
        .error("The query is malformed.", "Give limit as a number, and cursor as nextCursor was.")
}

/// The status and body of a refusal. Details such as an `approvalId` go into `meta`.
pub fn error_to_wire(error: Error) -> (u16, Value) {
    let refusal = Refusal::of(&error).or(match error.code {
        Code::InvalidInput => Some(Refusal::ValidationError),
        _ => None,
    });
    let Error { code, message, hint, mut details } = error;
    let status = refusal.map_or_else(|| status_of(code), Refusal::status);
    let code = refusal.map_or(json!(code), |refusal| json!(refusal));
    details.shift_remove("refusal");
    if let Some(Value::Object(meta)) = details.shift_remove("meta") {
        details.extend(meta);
    }
    let meta = (!details.is_empty()).then_some(details);
    (status, json!({ "code": code, "message": message, "hint": hint, "meta": meta }))
}

fn status_of(code: Code) -> u16 {
    match code {
        Code::InvalidInput => 400,
        Code::Frozen
        | Code::PolicyDenied
        | Code::InsufficientFunds
        | Code::ApprovalRequired
        | Code::ApprovalDeclined
        | Code::ApprovalInvalid => 403,
        Code::NotFound => 404,
        Code::IdempotencyConflict => 409,
        Code::RateLimited => 429,
        Code::Corrupt => 500,
        Code::Locked | Code::NotConfigured | Code::Unavailable => 503,
    }
}

pub(crate) fn page_size(limit: Option<u32>) -> Result<usize> {
    match limit.unwrap_or(DEFAULT_PAGE_SIZE) {
        limit @ 1..=MAX_PAGE_SIZE => Ok(limit as usize),
        limit => Err(Refusal::ValidationError.error(
            format!("The limit {limit} is out of range."),
            format!("Use 1 to {MAX_PAGE_SIZE}."),
        )),
    }
}
