//! The home's log, as far as it is about secrets and keypair agents.

use serde::Deserialize;
use serde_json::Value;
use sovr_core::Result;
use sovr_gate::audit::{self, Entry, SEALED};

use crate::{Vault, invalid};

const DEFAULT_PAGE_SIZE: u32 = 50;
const MAX_PAGE_SIZE: u32 = 100;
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

pub struct AuditPage {
    /// Newest first.
    pub entries: Vec<Entry>,
    pub next_cursor: Option<u64>,
}

impl Vault {
    /// The entries of every agent, unless the query names one.
    pub fn search_audit(&self, query: &AuditQuery) -> Result<AuditPage> {
        let limit = page_size(query.limit)?;
        let mut entries = audit::search(self.gate.dir(), limit + 1, |entry| query.matches(entry))?;
        let has_more = entries.len() > limit;
        entries.truncate(limit);
        let next_cursor = entries.last().filter(|_| has_more).map(|entry| entry.seq);
        for entry in &mut entries {
            // Commands and purposes are opened. A URL's query is not, since credentials go there.
            if entry.action != "access.fetch"
                && let Err(error) = entry.unseal(&self.keys)
            {
                tracing::warn!("Audit entry {} stays sealed. {}", entry.seq, error.message);
            }
            entry.details.shift_remove(SEALED);
        }
        Ok(AuditPage { entries, next_cursor })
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

/// How many rows a page of a list has.
pub fn page_size(limit: Option<u32>) -> Result<usize> {
    match limit.unwrap_or(DEFAULT_PAGE_SIZE) {
        limit @ 1..=MAX_PAGE_SIZE => Ok(limit as usize),
        limit => Err(invalid(
            format!("The limit {limit} is out of range."),
            format!("Use 1 to {MAX_PAGE_SIZE}."),
        )),
    }
}
