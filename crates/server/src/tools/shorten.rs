//! Brings a report within a result's size by dropping the ends of its longest lists.

use serde::Serialize;
use serde_json::{Map, Value, json};
use sovr_agent::arguments;
use sovr_core::result_size::{RESULT_BYTES, json_bytes};
use sovr_core::{Error, Result};

use super::{Reply, reply};

arguments! {
    pub(super) struct Extent {
        all: Option<bool> = "Cut no list.",
    }
}

/// A list that is the member of an object.
struct List {
    /// A JSON pointer to that object.
    parent: String,
    name: String,
    item_bytes: Vec<usize>,
    bytes: usize,
    left_out: usize,
}

pub(super) fn report(report: impl Serialize, Extent { all }: Extent) -> Reply {
    match all {
        Some(true) => reply(report),
        _ => reply(shorten(report, "Repeat this call with all: true.")?),
    }
}

/// A list `x` that is cut gets `xLeftOut`, a count, and `more` beside it.
pub(super) fn shorten(report: impl Serialize, more: &str) -> Result<Value> {
    let mut report = serde_json::to_value(report).map_err(Error::internal)?;
    let (mut bytes, mut lists) = (json_bytes(&report), Vec::new());
    report.as_object().into_iter().for_each(|root| find_lists(root, "", &mut lists));
    while bytes > RESULT_BYTES
        && let Some(longest) = lists.iter_mut().max_by_key(|list| list.bytes)
        && let Some(last) = longest.item_bytes.pop()
    {
        if longest.left_out == 0 {
            bytes += json_bytes(&json!({ longest.count_name(): u32::MAX, "more": more }));
        }
        (longest.bytes, longest.left_out) = (longest.bytes - last, longest.left_out + 1);
        bytes -= last;
    }
    for list in lists.iter().filter(|list| list.left_out > 0) {
        let Some(parent) = report.pointer_mut(&list.parent) else { continue };
        if let Some(items) = parent[&list.name].as_array_mut() {
            items.truncate(list.item_bytes.len());
        }
        parent[list.count_name()] = list.left_out.into();
        parent["more"] = more.into();
    }
    Ok(report)
}

fn find_lists(object: &Map<String, Value>, parent: &str, lists: &mut Vec<List>) {
    for (name, member) in object {
        match member {
            Value::Object(inner) => find_lists(inner, &format!("{parent}/{name}"), lists),
            Value::Array(items) => {
                let item_bytes = Vec::from_iter(items.iter().map(|item| json_bytes(item) + 1));
                let (parent, name, bytes) = (parent.into(), name.clone(), item_bytes.iter().sum());
                lists.push(List { parent, name, item_bytes, bytes, left_out: 0 });
            }
            _ => {}
        }
    }
}

impl List {
    fn count_name(&self) -> String {
        format!("{}LeftOut", self.name)
    }
}
