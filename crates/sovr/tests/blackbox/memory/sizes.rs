//! The memory tools keep to 12 KB unless they are asked for more, and say how to get the rest.

use serde_json::{Value, json};
use sovr_core::result_size::{RESULT_BYTES, json_bytes};
use sovr_testkit::Client;

use crate::support::memory::{Rest, definition, ids, pets, with_embedder};
use crate::support::{assert_mentions, empty_home, text, with};

const SEARCH: &str = "arkivector_search";
const GET: &str = "arkivector_get";
const UPSERT: &str = "arkivector_upsert";

#[test]
fn long_documents_come_as_passages_and_can_be_read_to_the_end() {
    let (home, _embedder) = with_embedder();
    home.init("alice");
    let mut client = home.mcp().start();
    let long = format!("walrus {}", "é\"\u{1}🦭x".repeat(3000));
    let note =
        |n| json!({ "id": format!("n{n}"), "document": if n == 0 { "walrus" } else { &long } });
    let entities = Vec::from_iter((0..20).map(note));
    client.call(UPSERT, json!({ "collection": "memory", "entities": entities })).ok();

    let ask = json!({ "collection": "memory", "text": "walrus" });
    let found = small(&mut client, SEARCH, ask.clone());
    let (short, cut) = (&found["results"][0], &found["results"][9]);
    assert_eq!((&short["document"], short.get("passage")), (&json!("walrus"), None));
    assert_eq!(cut["document_bytes"], long.len());
    assert!(cut.get("document").is_none() && text(&cut["passage"]["text"]).starts_with("walrus"));

    let (mut read, mut part) = (String::new(), json!({ "document": "", "next_offset": 0 }));
    loop {
        read += text(&part["document"]);
        let Some(offset) = part.get("next_offset") else { break };
        let next = json!({ "collection": "memory", "ref": cut["id"], "offset": offset });
        part = small(&mut client, GET, next)["entity"].take();
    }
    assert!(read == long);
    let one = json!({ "collection": "memory", "ref": "n1" });
    for wrong in [8, long.len() + 1] {
        client.call(GET, with(one.clone(), "offset", wrong)).refused("invalid_argument");
    }

    assert_eq!(ids(&client.call(SEARCH, with(ask.clone(), "k", 20)).ok()["results"]).len(), 20);
    let whole = client.call(SEARCH, with(ask, "include_document", true)).ok();
    assert!(whole["results"][9]["document"] == long && whole.get("hint").is_none());
    assert!(
        client.call(GET, with(one, "include_document", true)).ok()["entity"]["document"] == long
    );
}

#[test]
fn a_search_over_ten_notes_of_12_kb_gives_the_passages_that_matched() {
    let (home, _embedder) = with_embedder();
    home.init("alice");
    let mut client = home.mcp().start();
    let filler = "Plain remarks about other matters fill this page. ".repeat(120);
    let long = format!("{filler}The walrus has tusks. {filler}");
    let entities =
        Vec::from_iter((0..10).map(|n| json!({ "id": format!("n{n}"), "document": long })));
    client.call(UPSERT, json!({ "collection": "memory", "entities": entities })).ok();
    for (tool, ask, place) in [
        (SEARCH, json!({ "collection": "memory", "text": "walrus tusks" }), "/passage/text"),
        ("sovr_memory_search", json!({ "query": "walrus tusks" }), "/text"),
    ] {
        let hits = small(&mut client, tool, ask)["results"].take();
        assert_eq!(ids(&hits).len(), 10);
        for hit in hits.as_array().unwrap() {
            assert_mentions(hit.pointer(place).unwrap(), "The walrus has tusks.");
        }
    }
}

#[test]
fn large_attributes_are_left_out_whole_and_rest_gives_everything() {
    let home = empty_home();
    let (rest, mut client) = (pets(&home), home.mcp().start());
    let photo = json!({ "type": "bytes", "value": "abcd".repeat(10_000) });
    let cat = json!({ "id": "cat", "attributes": { "photo": photo } });
    rest.post("pets/entities", json!({ "entities": [cat] })).ok();

    let ask = json!({ "collection": "pets", "ref": "cat", "vector": [1, 0, 0, 0] });
    for (tool, place) in [(GET, "/entity"), (SEARCH, "/results/0")] {
        let found = small(&mut client, tool, ask.clone());
        let cat = found.pointer(place).unwrap();
        assert_eq!(
            (&cat["attributes"]["age"]["value"], &cat["attributes_omitted"]),
            (&json!(3), &json!(1))
        );
        let whole = client.call(tool, with(ask.clone(), "include_document", true)).ok();
        assert!(whole.pointer(place).unwrap()["attributes"]["photo"] == photo);
    }
    assert!(rest.get("pets/entities/cat").ok()["entity"]["attributes"]["photo"] == photo);
}

#[test]
fn a_large_upsert_reports_on_every_entity() {
    let home = empty_home();
    let (_rest, mut client) = (pets(&home), home.mcp().start());
    for (width, last_has_id) in [(36, true), (128, false)] {
        let entity = |n| json!({ "id": format!("{n:0width$}"), "vector": [1, 0, 0, 0] });
        let entities = Vec::from_iter((0..100).map(entity));
        let written =
            small(&mut client, UPSERT, json!({ "collection": "pets", "entities": entities }));
        let last = &written["results"][99];
        assert_eq!((&last["op"], last["id"].is_string()), (&json!("create"), last_has_id));
        assert_mentions(&written["hint"], "All are written");
    }
}

#[test]
fn many_collections_come_in_pages() {
    let home = empty_home();
    let rest = Rest::start(&home, &[]);
    let names = Vec::from_iter((0..30).map(|n| format!("c{n:02}")));
    for name in &names {
        rest.post("", definition(name)).expect(201);
    }
    let (mut client, mut listed, mut cursor) = (home.mcp().start(), Vec::new(), Value::Null);
    while listed.is_empty() || cursor.is_string() {
        let params =
            json!({ "name": "arkivector_list_collections", "arguments": { "cursor": cursor } });
        let mut result = client.request("tools/call", params)["result"].take();
        let page = result["structuredContent"].take();
        assert!(json_bytes(&page) <= RESULT_BYTES);
        cursor = page["next_cursor"].clone();
        assert_eq!(text(&result["content"][0]["text"]).contains("cursor"), cursor.is_string());
        listed.extend(page["collections"].as_array().unwrap().iter().map(|it| it["name"].clone()));
    }
    assert_eq!(listed, names);
}

#[track_caller]
fn small(client: &mut Client, tool: &str, arguments: Value) -> Value {
    let result = client.call(tool, arguments).ok();
    assert!(json_bytes(&result) <= RESULT_BYTES, "{} bytes", json_bytes(&result));
    result
}
