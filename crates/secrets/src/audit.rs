//! The home's log, as far as it is about secrets and keypair agents, in the broker's form.

use serde::Deserialize;
use serde_json::{Value, json};
use sovr_core::Result;
use sovr_gate::audit::{self, Entry, SEALED};
use sovr_keys::Keys;

use crate::wire::{ORGANIZATION_ID, page_size, time};
use crate::{Caller, Vault};

const FAMILIES: [&str; 5] = ["access.", "agent.", "item.", "permission.", "profile."];

/// Which entries are wanted. Each filter that is given must match.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditQuery {
    pub event_type: Option<String>,
    pub result: Option<String>,
    pub agent_id: Option<String>,
    /// An id or a label.
    pub item_id: Option<String>,
    pub profile_id: Option<String>,
    pub surface: Option<String>,
    pub field: Option<String>,
    pub limit: Option<u32>,
    pub cursor: Option<u64>,
}

impl Vault {
    /// `{entries, nextCursor}`, newest first: the caller's own, and nobody else's.
    pub fn audit(
        &self,
        caller: &Caller,
        item: Option<&str>,
        limit: Option<u32>,
        cursor: Option<u64>,
    ) -> Result<Value> {
        let (agent_id, item_id) = (Some(caller.who.clone()), item.map(str::to_owned));
        self.search_audit(&AuditQuery { agent_id, item_id, limit, cursor, ..AuditQuery::default() })
    }

    /// As [`Self::audit`], but everyone's unless the query names an agent.
    pub fn search_audit(&self, query: &AuditQuery) -> Result<Value> {
        let limit = page_size(query.limit)?;
        let mut entries = audit::search(self.gate.dir(), limit + 1, |entry| query.matches(entry))?;
        let has_more = entries.len() > limit;
        entries.truncate(limit);
        let next = entries.last().filter(|_| has_more).map(|entry| entry.seq.to_string());
        let entries: Vec<_> = entries.into_iter().map(|entry| to_wire(entry, &self.keys)).collect();
        Ok(json!({ "entries": entries, "nextCursor": next }))
    }
}

impl AuditQuery {
    fn matches(&self, entry: &Entry) -> bool {
        let is = |wanted: &Option<String>, found| wanted.is_none() || wanted.as_deref() == found;
        let detail = |name| entry.details.get(name).and_then(Value::as_str);
        FAMILIES.iter().any(|family| entry.action.starts_with(family))
            && self.cursor.is_none_or(|cursor| entry.seq < cursor)
            && is(&self.event_type, Some(&entry.action))
            && is(&self.result, detail("result").or(Some("allowed")))
            && is(&self.agent_id, detail("agentId"))
            && (is(&self.item_id, detail("itemId")) || is(&self.item_id, detail("label")))
            && is(&self.profile_id, detail("profileId"))
            && is(&self.surface, detail("surface"))
            && is(&self.field, detail("field"))
    }
}

/// Commands and purposes are opened. A query is not, since it is where credentials go.
fn to_wire(mut entry: Entry, keys: &Keys) -> Value {
    if entry.action != "access.fetch"
        && let Err(error) = entry.unseal(keys)
    {
        tracing::warn!("Audit entry {} stays sealed. {}", entry.seq, error.message);
    }
    let Entry { seq, ts, action, mut details, .. } = entry;
    let mut take = |name| details.shift_remove(name);
    take(SEALED);
    let mode = action.strip_prefix("access.");
    let mode = mode.filter(|mode| ["reveal", "mount_env", "mount_file"].contains(mode));
    json!({
        "id": seq,
        "organizationId": ORGANIZATION_ID,
        "userId": null,
        "agentId": take("agentId"),
        "itemId": take("itemId"),
        "profileId": take("profileId"),
        "surface": take("surface"),
        "eventType": action,
        "result": take("result").unwrap_or_else(|| "allowed".into()),
        "deliveryMode": mode,
        "field": take("field").or_else(|| mode.map(|_| "__default__".into())),
        "purpose": take("purpose"),
        "ipAddress": null,
        "occurredAt": time(ts),
        "meta": details,
    })
}
