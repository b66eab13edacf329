//! The broker's lists, trimmed to what a model needs and cut to the size of a result.

use serde_json::{Value, json};
use sovr_core::Result;
use sovr_core::result_size::{RESULT_BYTES, fitting, fitting_start, json_bytes};
use sovr_secrets::Refusal;

/// What the rest of a result leaves for its rows.
const ROOM: usize = RESULT_BYTES - 500;
/// Of a text in a row that is too long by itself.
const SHORTENED_BYTES: usize = 1000;
const OMITTED_FROM_ITEMS: [&str; 4] = ["cryptoVersion", "contentVersion", "createdAt", "updatedAt"];
const OMITTED_FROM_ENTRIES: [&str; 1] = ["organizationId"];

/// One page of `{items}`. A cursor is the id of the last item that was seen.
pub(super) fn items(mut list: Value, cursor: Option<&str>, limit: Option<usize>) -> Result<Value> {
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
    Ok(page(list, "items", rows, limit))
}

/// `{entries, nextCursor}`, or as much of it as fits.
pub(super) fn entries(mut list: Value, limit: Option<usize>) -> Value {
    let rows = take_rows(&mut list["entries"], &OMITTED_FROM_ENTRIES);
    drop_if(&mut list, |name, value| name == "nextCursor" && value.is_null());
    page(list, "entries", rows, limit)
}

pub(super) fn bad_cursor() -> sovr_core::Error {
    Refusal::ValidationError
        .error("The cursor names nothing in this list.", "Start again without one.")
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
