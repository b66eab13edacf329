//! Keeps the memory tools' results to the size that clients pass on whole. Each cut is marked where
//! it is made, and the result's `hint` says how to get the rest.

use serde_json::{Map, Value, json};
use sovr_agent::memory::Fault;
use sovr_agent::memory::api::Collection;
use sovr_core::Result;
use sovr_core::result_size::{RESULT_BYTES, fitting, fitting_start, json_bytes};

/// A caller who asks for more hits than these gets as much room for each.
const DEFAULT_HITS: usize = 10;
/// For `total` and `next_cursor`, or for the marks on one entity.
const MARK_BYTES: usize = 120;
const CUT_HINT: &str = "Some of this is cut. arkivector_get reads a document on from its \
    next_offset, given as offset. include_document: true without offset cuts nothing.";
const WRITTEN_HINT: &str = "All are written, and results are in their order. The later ones leave out \
    key, and then id; arkivector_get gives an id's key.";

/// Keeps those that fit, and gives the cursor for the rest.
pub(super) fn first_page(collections: &mut Vec<Collection>) -> Option<String> {
    let count = fitting(collections.iter(), RESULT_BYTES - 2 * MARK_BYTES);
    let has_more = count < collections.len();
    collections.truncate(count);
    collections.last().filter(|_| has_more).map(|last| last.definition.name.clone())
}

/// A passage that is all of its document is given as `document`.
pub(super) fn unwrap_whole_passage(hit: &mut Value) {
    let size = hit["passage"]["text"].as_str().map(str::len);
    let is_whole = size.is_some_and(|size| hit["document_bytes"] == size);
    let Some(fields) = hit.as_object_mut().filter(|_| is_whole) else { return };
    fields.shift_remove("document_bytes");
    let mut passage = fields.shift_remove("passage").unwrap_or_default();
    fields.insert("document".into(), passage["text"].take());
}

/// Every hit stays. Short ones stay whole, and the others share the room that is left.
pub(super) fn shorten_hits(found: &mut Value) {
    let count = found["results"].as_array().map_or(0, Vec::len);
    let limit = RESULT_BYTES * count.max(DEFAULT_HITS) / DEFAULT_HITS;
    if json_bytes(found) <= limit {
        return;
    }
    found["hint"] = CUT_HINT.into();
    let around = json_bytes(found) - json_bytes(&found["results"]) + count + 1;
    let mut room = limit.saturating_sub(around);
    let mut hits = Vec::from_iter(found["results"].as_array_mut().into_iter().flatten());
    hits.sort_by_cached_key(json_bytes);
    for (place, hit) in hits.into_iter().enumerate() {
        shorten(hit, 0, room / (count - place));
        shorten_passage(hit, room / (count - place));
        room = room.saturating_sub(json_bytes(hit));
    }
}

/// With the document from the byte `offset` on.
pub(super) fn shorten_entity(found: &mut Value, offset: usize) -> Result<()> {
    let document = found["entity"]["document"].as_str().unwrap_or_default();
    if !document.is_char_boundary(offset) {
        let size = document.len();
        let detail = format!(
            "No character starts at byte {offset} of the document, which has {size} bytes."
        );
        return Err(Fault::InvalidArgument.at("/offset", detail, "Give 0, or a next_offset."));
    }
    if offset == 0 && json_bytes(found) <= RESULT_BYTES {
        return Ok(());
    }
    let around = json_bytes(found) - json_bytes(&found["entity"]);
    let room = RESULT_BYTES.saturating_sub(around + json_bytes(&json!({ "hint": CUT_HINT })));
    let entity = &mut found["entity"];
    shorten(entity, offset, room);
    if ["next_offset", "attributes_omitted"].iter().any(|mark| entity.get(mark).is_some()) {
        found["hint"] = CUT_HINT.into();
    }
    Ok(())
}

pub(super) fn shorten_written(written: &mut Value) {
    if json_bytes(written) <= RESULT_BYTES {
        return;
    }
    written["hint"] = WRITTEN_HINT.into();
    let mut size = json_bytes(written);
    for field in ["key", "id"] {
        for result in written["results"].as_array_mut().into_iter().flatten().rev() {
            if size > RESULT_BYTES {
                size -= json_bytes(result);
                result.as_object_mut().and_then(|fields| fields.shift_remove(field));
                size += json_bytes(result);
            }
        }
    }
}

/// The attributes get up to half of the room, and whatever the document does not need.
fn shorten(entity: &mut Value, offset: usize, room: usize) {
    if offset == 0 && json_bytes(entity) <= room {
        return;
    }
    let Some(fields) = entity.as_object_mut() else { return };
    let mut take = |name: &str| fields.get_mut(name).map(Value::take).unwrap_or_default();
    let (attributes, document) = (take("attributes"), take("document"));
    let mut room = room.saturating_sub(json_bytes(fields) + MARK_BYTES);
    let rest = document.as_str().and_then(|text| text.get(offset..));

    if let Value::Object(all) = attributes {
        let for_document = rest.map_or(0, |rest| json_bytes(&rest)).min(room / 2);
        let (kept, omitted) = shortest(all, room - for_document);
        room = room.saturating_sub(json_bytes(&kept));
        fields.insert("attributes".into(), kept.into());
        if omitted > 0 {
            fields.insert("attributes_omitted".into(), omitted.into());
        }
    }
    let Some(rest) = rest else { return };
    let part = fitting_start(rest, room);
    fields.insert("document".into(), part.into());
    if offset > 0 || part.len() < rest.len() {
        fields.insert("document_bytes".into(), (offset + rest.len()).into());
    }
    if part.len() < rest.len() {
        fields.insert("next_offset".into(), (offset + part.len()).into());
    }
}

/// It is still a passage, whose `offset` leads to the rest.
fn shorten_passage(hit: &mut Value, room: usize) {
    let excess = json_bytes(hit).saturating_sub(room);
    if let Some(Value::String(text)) = hit.pointer_mut("/passage/text") {
        let kept = fitting_start(text, json_bytes(text).saturating_sub(excess + 2)).len();
        text.truncate(kept);
    }
}

/// As many attributes as fit, each of them whole, and the number of the others.
fn shortest(all: Map<String, Value>, mut room: usize) -> (Map<String, Value>, usize) {
    let (count, mut all) = (all.len(), Vec::from_iter(all));
    all.sort_by_cached_key(json_bytes);
    let fits = |attribute: &(String, Value)| {
        room.checked_sub(json_bytes(attribute)).map(|left| room = left).is_some()
    };
    let mut kept = Map::from_iter(all.into_iter().take_while(fits));
    kept.sort_keys();
    let omitted = count - kept.len();
    (kept, omitted)
}
