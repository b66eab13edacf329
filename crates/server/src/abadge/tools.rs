//! What abadge's tools return: its lists, trimmed to what a model needs and cut to the size of a result.

use serde_json::{Value, json};
use sovr_agent::broker::{AuditQuery, Refusal};
use sovr_agent::secrets::{Listed, Secrets};
use sovr_core::result_size::{RESULT_BYTES, fitting, fitting_start, json_bytes};
use sovr_core::{Error, Result};

use super::bad_cursor;

const MAX_AUDIT_ENTRIES: usize = 100;
/// The bytes of a result that its rows may take.
const ROOM: usize = RESULT_BYTES - 500;
/// Each text is cut to this in a row that does not fit by itself.
const SHORTENED_BYTES: usize = 1000;
const NO_VAULT: &str = "The owner adds secrets with `sovr secret add` or `sovr secret import`.";
const OMITTED_FROM_ITEMS: [&str; 4] = ["cryptoVersion", "contentVersion", "createdAt", "updatedAt"];
const OMITTED_FROM_ENTRIES: [&str; 1] = ["organizationId"];

/// One page of `{items}`. A cursor is the id of the last item that was seen.
pub(crate) async fn items(
    secrets: &Secrets,
    cursor: Option<String>,
    limit: Option<usize>,
) -> Result<Value> {
    let mut list = match secrets.list().await? {
        Listed::NoVault => json!({ "items": [], "hint": NO_VAULT }),
        Listed::Local(all) => json!({ "items": Value::from_iter(all.iter().map(super::granted)) }),
        Listed::Relayed(list) => list,
    };
    let mut rows = take_rows(&mut list["items"], &OMITTED_FROM_ITEMS);
    list["total"] = rows.len().into();
    if let Some(cursor) = cursor {
        let last = rows.iter().position(|row| row["id"] == cursor).ok_or_else(bad_cursor)?;
        rows.drain(..=last);
    }
    for row in &mut rows {
        drop_if(row, |name, value| name == "storageMode" && value == "server_managed");
        for grant in row.get_mut("grants").and_then(Value::as_array_mut).into_iter().flatten() {
            drop_if(grant, |_, value| value.is_null() || value == false);
        }
    }
    Ok(page(list, "items", rows, limit.filter(|limit| *limit > 0)))
}

/// `{entries, nextCursor}`, or as much of it as fits.
pub(crate) async fn audit(
    secrets: &Secrets,
    item_id: Option<String>,
    limit: Option<usize>,
    cursor: Option<String>,
) -> Result<Value> {
    let cursor = cursor.map(|text| text.parse().map_err(|_| bad_cursor())).transpose()?;
    if limit.is_some_and(|limit| !(1..=MAX_AUDIT_ENTRIES).contains(&limit)) {
        let message = format!("The limit must be from 1 to {MAX_AUDIT_ENTRIES}.");
        return Refusal::ValidationError.fail(message, "Leave it out for 50.");
    }
    let query =
        AuditQuery { item_id, cursor, limit: limit.map(|n| n as u32), ..Default::default() };
    let mut list = match secrets.audit(query).await? {
        Listed::NoVault => json!({ "entries": [] }),
        Listed::Local(page) => super::audit(page),
        Listed::Relayed(list) => list,
    };
    let rows = take_rows(&mut list["entries"], &OMITTED_FROM_ENTRIES);
    drop_if(&mut list, |name, value| name == "nextCursor" && value.is_null());
    Ok(page(list, "entries", rows, limit))
}

/// abadge's tools have the message in `error` too.
pub(crate) fn refusal(error: Error) -> Value {
    let mut body = super::with_brokers_code(&error);
    body["error"] = error.message.into();
    body
}

/// With a limit, that many rows, whatever their size.
fn page(mut list: Value, name: &str, mut rows: Vec<Value>, limit: Option<usize>) -> Value {
    let count = limit.unwrap_or_else(|| fitting(&rows, ROOM));
    if rows.len() > count {
        rows.truncate(count);
        let id = rows.last().map(|row| &row["id"]);
        list["nextCursor"] =
            json!(id.map(|id| id.as_str().map_or_else(|| id.to_string(), Into::into)));
    }
    if let ([row], None) = (rows.as_mut_slice(), limit)
        && json_bytes(row) > ROOM
    {
        shorten(row);
        list["truncated"] = true.into();
        list["hint"] = "This one is shortened. Repeat the call with limit 1 for all of it.".into();
    }
    list[name] = rows.into();
    list
}

fn take_rows(list: &mut Value, omitted: &[&str]) -> Vec<Value> {
    let Value::Array(mut rows) = list.take() else { return Vec::new() };
    for row in &mut rows {
        drop_if(row, |name, value| value.is_null() || omitted.contains(&name));
    }
    rows
}

fn drop_if(object: &mut Value, is_unwanted: impl Fn(&str, &Value) -> bool) {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|name, value| !is_unwanted(name, value));
    }
}

fn shorten(value: &mut Value) {
    match value {
        Value::String(text) if json_bytes(text) > SHORTENED_BYTES + 2 => {
            *text = format!("{}…", fitting_start(text, SHORTENED_BYTES));
        }
        Value::Array(all) => {
            all.iter_mut().for_each(shorten);
            all.truncate(fitting(&*all, ROOM - 2 * SHORTENED_BYTES));
        }
        Value::Object(fields) => fields.values_mut().for_each(shorten),
        _ => {}
    }
}
