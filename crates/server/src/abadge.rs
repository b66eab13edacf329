//! The dialect of abadge, whose clients the broker serves: its JSON shapes, ISO 8601 times, error
//! codes and HTTP statuses. The operator's routes, which are in the owner's crate, share it.

pub(crate) mod tools;

use axum::Json;
use axum::extract::Query;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sovr_agent::broker::{
    AgentKind, AuditPage, Content, Granted, HandedOver, Item, KeypairAgent, Refusal, page_size,
};
use sovr_core::{Code, Error, Result, format_time};

/// There is only one.
pub const ORGANIZATION_ID: &str = "default";
const CRYPTO_VERSION: u32 = 1;

/// The body of a route that succeeds.
pub struct Reply(pub Value);

#[derive(derive_more::From)]
pub struct Refused(Error);

/// The query of a list. A cursor is the id of the last row that was seen.
#[derive(Deserialize)]
pub struct Paging {
    limit: Option<u32>,
    cursor: Option<String>,
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        ([(header::CACHE_CONTROL, "no-store")], Json(self.0)).into_response()
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let (status, body) = refusal(self.0);
        (status, Reply(body)).into_response()
    }
}

impl Paging {
    /// `{NAME: [..], nextCursor}`, from all the rows in their order.
    pub fn page(&self, name: &str, mut rows: impl Iterator<Item = Value>) -> Result<Value> {
        let limit = page_size(self.limit)?;
        if self.cursor.as_ref().is_some_and(|cursor| !rows.any(|row| row["id"] == *cursor)) {
            return Err(bad_cursor());
        }
        let page: Vec<_> = rows.by_ref().take(limit).collect();
        let next = rows.next().and(page.last()).map(|row| row["id"].clone());
        Ok(json!({ name: page, "nextCursor": next }))
    }
}

pub fn item(item: &Item) -> Value {
    json!({
        "id": item.id,
        "label": item.label,
        "storageMode": if item.zero_knowledge { "zero_knowledge" } else { "server_managed" },
        "cryptoVersion": CRYPTO_VERSION,
        "contentVersion": item.content_version,
        "profileId": item.profile_id,
        "createdAt": time(item.created_at),
        "updatedAt": time(item.updated_at),
    })
}

/// The item's summary, with the uses that are open to the agent.
pub(crate) fn granted(Granted { item: summary, grants }: &Granted) -> Value {
    let mut row = item(summary);
    let grants = grants.iter().map(|grant| {
        json!({
            "use": grant.usage.to_string(),
            "field": grant.field,
            "ask": grant.ask,
            "expiresAt": grant.expires_at.map(time),
        })
    });
    row["grants"] = grants.collect();
    row
}

pub(crate) fn handed_over(value: HandedOver) -> Value {
    let mut reply = item(&value.item);
    reply["itemId"] = json!(value.item.id);
    match value.content {
        Content::ServerManaged(it) if value.is_one_field => {
            reply["payload"] =
                json!({ "v": it.v, "label": it.label, "kind": it.kind, "fields": it.fields });
        }
        Content::ServerManaged(payload) => reply["payload"] = json!(payload),
        Content::ZeroKnowledge { encrypted_item_key, ciphertext } => {
            reply["encryptedItemKey"] = json!(encrypted_item_key);
            reply["ciphertext"] = json!(ciphertext);
        }
    }
    reply
}

pub fn agent(agent: &KeypairAgent) -> Value {
    json!({
        "id": agent.id,
        "organizationId": ORGANIZATION_ID,
        "createdBy": agent.created_by,
        "kind": agent.kind,
        "locality": if agent.kind == AgentKind::Remote { "remote" } else { "local" },
        "authMethod": "public_key_session",
        "name": agent.name,
        "description": agent.description,
        "publicKeyConfigured": agent.public_key.is_some(),
        "enabled": agent.revoked_at.is_none(),
        "revokedAt": agent.revoked_at.map(time),
        "lastUsedAt": agent.last_used_at.map(time),
        "metadata": agent.metadata,
        "scopes": agent.scopes,
        "identity": agent.identity,
        "createdAt": time(agent.created_at),
    })
}

pub fn audit(AuditPage { entries, next_cursor }: AuditPage) -> Value {
    let entries = entries.into_iter().map(|mut entry| {
        let mut take = |name| entry.details.shift_remove(name);
        let mode = entry.action.strip_prefix("access.");
        let mode = mode.filter(|mode| ["reveal", "mount_env", "mount_file"].contains(mode));
        json!({
            "id": entry.seq,
            "organizationId": ORGANIZATION_ID,
            "userId": null,
            "agentId": take("agentId"),
            "itemId": take("itemId"),
            "profileId": take("profileId"),
            "surface": take("surface"),
            "eventType": entry.action,
            "result": take("result").unwrap_or_else(|| "allowed".into()),
            "deliveryMode": mode,
            "field": take("field").or_else(|| mode.map(|_| "__default__".into())),
            "purpose": take("purpose"),
            "ipAddress": null,
            "occurredAt": time(entry.ts),
            "meta": entry.details,
        })
    });
    let next = next_cursor.map(|seq| seq.to_string());
    json!({ "entries": Value::from_iter(entries), "nextCursor": next })
}

/// The answer of a route whose result is of no interest.
pub fn ok<T>(_: T) -> Value {
    json!({ "ok": true })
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
        bad_body(message)
    })
}

pub fn parse_query<T: DeserializeOwned>(uri: &Uri) -> Result<T> {
    Query::try_from_uri(uri).map(|query| query.0).map_err(|_| {
        let hint = "Give limit as a number, and cursor as nextCursor was.";
        Refusal::ValidationError.error("The query is malformed.", hint)
    })
}

pub fn bad_body(message: impl Into<String>) -> Error {
    Refusal::ValidationError.error(message, "See docs/broker.md for this route's body.")
}

fn bad_cursor() -> Error {
    Refusal::ValidationError
        .error("The cursor names nothing in this list.", "Start again without one.")
}

/// An error with the broker's own code, such as `PERMISSION_EXPIRED`, in place of our coarser one.
pub(crate) fn with_brokers_code(error: &Error) -> Value {
    let mut body = json!(error);
    if let Some(code) = body.as_object_mut().and_then(|body| body.shift_remove("refusal")) {
        body["code"] = code;
    }
    body
}

/// The status and body of a refusal. Details such as an `approvalId` go into `meta`.
pub(crate) fn refusal(error: Error) -> (StatusCode, Value) {
    let is_invalid = error.code == Code::InvalidInput;
    let refusal = error.kind().copied().or(is_invalid.then_some(Refusal::ValidationError));
    let Error { code, message, hint, mut details, .. } = error;
    let status = status_of(code, refusal);
    let code = refusal.map_or(json!(code), |refusal| json!(refusal));
    details.shift_remove("refusal");
    if let Some(Value::Object(meta)) = details.shift_remove("meta") {
        details.extend(meta);
    }
    let meta = (!details.is_empty()).then_some(details);
    (status, json!({ "code": code, "message": message, "hint": hint, "meta": meta }))
}

fn status_of(code: Code, refusal: Option<Refusal>) -> StatusCode {
    use Refusal::*;
    match (refusal, code) {
        (Some(Unauthorized | SessionRefreshFailed), _) => StatusCode::UNAUTHORIZED,
        (Some(StaleVersion | ItemAlreadyExists | ProfileAlreadyExists | ProfileNotEmpty), _)
        | (Some(Conflict), _)
        | (_, Code::IdempotencyConflict) => StatusCode::CONFLICT,
        (_, Code::InvalidInput) => StatusCode::BAD_REQUEST,
        (_, Code::Frozen | Code::PolicyDenied | Code::InsufficientFunds)
        | (_, Code::ApprovalRequired | Code::ApprovalDeclined | Code::ApprovalInvalid) => {
            StatusCode::FORBIDDEN
        }
        (_, Code::NotFound) => StatusCode::NOT_FOUND,
        (_, Code::RateLimited) => StatusCode::TOO_MANY_REQUESTS,
        (_, Code::Corrupt) => StatusCode::INTERNAL_SERVER_ERROR,
        (_, Code::Locked | Code::NotConfigured | Code::Unavailable) => {
            StatusCode::SERVICE_UNAVAILABLE
        }
    }
}
