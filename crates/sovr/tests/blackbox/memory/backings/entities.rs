//! Writing, reading and ending entities.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Backing, Fixture};
use crate::support::memory::ids;
use crate::support::text;

on_every_backing! {
    a_second_write_merges,
    every_type_of_value_comes_back_as_written,
    a_scroll_meets_each_entity_once_in_key_order,
    a_refused_request_writes_nothing,
    entities_are_deleted_by_id_key_and_filter,
    a_ttl_ends_an_entity_and_is_never_shortened,
    an_idempotency_key_repeats_the_first_answer,
}

fn a_second_write_merges(backing: Backing) {
    let fixture = Fixture::plain(backing);
    let attributes = json!({ "age": 3, "coat": "grey" });
    let cat =
        json!({ "id": "cat", "vector": [1, 0], "document": "purrs", "attributes": attributes });
    let patch = json!({ "id": "cat", "vector": [0, 1], "attributes": { "age": 4 } });
    let written = [cat, patch.clone(), patch].map(|entity| fixture.write([entity]).remove(0));
    assert_eq!(written.each_ref().map(|result| text(&result["op"])), ["create", "patch", "noop"]);
    assert!(written.iter().all(|result| result["key"] == written[0]["key"]));

    let cat = fixture.entity(text(&written[0]["key"]));
    assert_eq!([&cat["id"], &cat["document"]], ["cat", "purrs"]);
    assert_eq!(cat["attributes"]["age"]["value"], 4);
    assert_eq!(cat["attributes"]["coat"]["value"], "grey");
    assert_eq!(fixture.search(json!({ "vector": [0, 1] }))[0]["distance"], 0.0);
    assert_eq!(fixture.count(), 1);
}

fn every_type_of_value_comes_back_as_written(backing: Backing) {
    let fixture = Fixture::plain(backing);
    let attributes = json!({
        "a": { "type": "bool", "value": true },
        "b": { "type": "i32", "value": i32::MIN },
        "c": { "type": "u64", "value": u64::MAX.to_string() },
        "d": { "type": "u256", "value": "9".repeat(77) },
        "e": { "type": "dec", "value": "-0.000000000000000001" },
        "f": { "type": "str", "value": "o'clock \"é\" \\ $1" },
        "g": { "type": "addr", "value": format!("0x{}", "12".repeat(20)) },
        "h": { "type": "key", "value": format!("0x{}", "ab".repeat(32)) },
        "i": { "type": "bytes", "value": "AP8A" },
    });
    let (id, document) = ("'; -- é", "a\0b\r\n\u{1f980}");
    fixture.write([
        json!({ "id": id, "vector": [1, -2], "document": document, "attributes": attributes }),
    ]);
    let entity = fixture.entity("%27%3B%20--%20%C3%A9");
    assert_eq!([&entity["id"], &entity["document"]], [id, document]);
    assert_eq!(entity["attributes"], attributes);
    assert_eq!(entity["vector_bytes"], "QVYRAAIAAAAAAIA/AAAAwA==");
}

fn a_scroll_meets_each_entity_once_in_key_order(backing: Backing) {
    let fixture = Fixture::plain(backing);
    fixture.write((0..25).map(numbered));
    let (mut request, mut met) = (json!({ "limit": 7, "where": "n >= 5" }), Vec::new());
    loop {
        let mut page = fixture.post("scroll", request.clone()).ok();
        assert!(ids(&page["entities"]).len() <= 7);
        met.append(page["entities"].as_array_mut().unwrap());
        match page["next_cursor"].take() {
            Value::Null => break,
            cursor => request["cursor"] = cursor,
        }
    }
    assert!(met.is_sorted_by(|a, b| text(&a["key"]) < text(&b["key"])));
    let numbers: BTreeSet<u32> = met.iter().map(|one| text(&one["id"]).parse().unwrap()).collect();
    assert_eq!(numbers, (5..25).collect());
}

fn a_refused_request_writes_nothing(backing: Backing) {
    let fixture = Fixture::plain(backing);
    fixture.write([numbered(0)]);
    let long = "x".repeat(131_072);
    for (bad, status, code) in [
        (json!({ "id": "x", "vector": [1] }), 422, "dimension_mismatch"),
        (json!({ "id": "x", "vector": "[NaN,0]" }), 422, "invalid_vector"),
        (json!({ "id": "x", "attributes": { "n": 1 } }), 422, "invalid_argument"),
        (json!({ "id": "x", "vector": [1, 0], "document": long }), 413, "payload_too_large"),
        (numbered(1), 422, "invalid_argument"),
    ] {
        fixture.post("entities", json!({ "entities": [numbered(1), bad] })).refused(status, code);
    }
    fixture.post("entities:delete", json!({ "refs": ["0", "1"] })).refused(404, "entity_not_found");
    assert_eq!(fixture.matching("n >= 0"), ["0"]);
}

fn entities_are_deleted_by_id_key_and_filter(backing: Backing) {
    let fixture = Fixture::plain(backing);
    let written = fixture.write((0..6).map(numbered));
    let by_reference = json!({ "refs": ["0", written[1]["key"]] });
    for (selection, affected) in
        [(by_reference, 2), (json!({ "where": "n > 3" }), 2), (json!({ "where": "n > 3" }), 0)]
    {
        assert_eq!(fixture.post("entities:delete", selection).ok()["affected"], affected);
    }
    assert_eq!(ids(&fixture.search(json!({ "vector": [0, 0] }))), ["2", "3"]);
    assert_eq!(fixture.write([numbered(0)])[0]["op"], "create");
}

fn a_ttl_ends_an_entity_and_is_never_shortened(backing: Backing) {
    let fixture = Fixture::plain(backing);
    let living = |id, blocks| json!({ "id": id, "vector": [1, 0], "ttl": { "blocks": blocks } });
    fixture.write([living("fly", 200), living("moth", 200), living("newt", 600)]);
    let extend = |id, blocks| {
        let request = json!({ "refs": [id], "ttl": { "blocks": blocks } });
        fixture.post("entities:extend", request).ok()["affected"].take()
    };
    assert_eq!([extend("moth", 600), extend("newt", 200)], [1, 0]);
    fixture.write([living("newt", 200)]);

    fixture.pass_blocks(400);
    assert_eq!(fixture.matching("NOT EXISTS(n)"), ["moth", "newt"]);
    assert_eq!(ids(&fixture.search(json!({ "vector": [1, 0] }))).len(), 2);
    fixture.get("entities/fly").refused(404, "entity_not_found");
    assert_eq!(fixture.write([living("fly", 200)])[0]["op"], "create");
}

fn an_idempotency_key_repeats_the_first_answer(backing: Backing) {
    let fixture = Fixture::plain(backing);
    let send = |n| {
        let body = json!({ "entities": [numbered(n)], "wait": "indexed" }).to_string();
        let path = "/v1/collections/things/entities";
        fixture.rest.send("POST", path, &[("idempotency-key", "once")], body)
    };
    let first = send(0).ok();
    assert_eq!(send(0).ok(), first);
    send(1).refused(409, "idempotency_conflict");
    assert_eq!(fixture.count(), 1);
}

fn numbered(n: u32) -> Value {
    json!({ "id": n.to_string(), "vector": [n, 0], "attributes": { "n": n } })
}
