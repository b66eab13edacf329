//! The memory tools, and the collection that only its identity can read.

use std::fs;

use serde_json::{Value, json};
use sovr_testkit::{Client, TestHome};

use crate::support::memory::{Rest, ids, pets, with_embedder};
use crate::support::{assert_mentions, empty_home};

const LIST: &str = "arkivector_list_collections";
const SEARCH: &str = "arkivector_search";
const GET: &str = "arkivector_get";
const COUNT: &str = "arkivector_count";
const UPSERT: &str = "arkivector_upsert";
const DELETE: &str = "arkivector_delete";

#[test]
fn the_homes_collections_need_no_identity_and_answer_as_rest_does() {
    let home = empty_home();
    let rest = pets(&home);
    let mut client = home.mcp().start();
    let listed = client.request("tools/call", json!({ "name": LIST }));
    assert_eq!(
        listed["result"]["content"][0]["text"],
        "1 collection(s)\n- pets: halfvec(4), index hnsw halfvec_cosine_ops, 2 live entities, sync live"
    );

    let query = json!({ "vector": [1, 0.05, 0, 0] });
    let lax = json!({
        "collection": "pets", "vector": "[1,0.05,0,0]", "text": "ignored", "k": null, "where": "",
        "filter": null, "mood": "curious",
    });
    let found = client.call(SEARCH, lax).ok();
    assert_eq!(found["results"], rest.post("pets/search", query).ok()["results"]);
    assert_eq!(found["untrusted"], true);
    assert_eq!(found["origin"], json!({ "collection": "pets", "private": false }));

    let old = json!({ "collection": "pets", "filter": r#"{"gte": {"age": 5}}"# });
    assert_eq!(client.call(COUNT, old).ok()["count"], 1);
    let short = json!({ "collection": "pets", "vector": [1] });
    assert_eq!(client.call(SEARCH, short).refused("dimension_mismatch")["status"], 422);
    let many = json!({ "collection": "pets", "vector": [1, 0, 0, 0], "k": 51 });
    assert_eq!(client.call(SEARCH, many).refused("invalid_argument")["field"], "/k");
    let gap = json!({ "collection": "pets", "vector": [1, null, 0, 0] });
    assert_eq!(client.call(SEARCH, gap).refused("bad_request")["status"], 400);
    let typo = json!({ "collection": "pets", "entities": [{ "id": "a", "ttl": { "day": 1 } }] });
    assert_eq!(client.call(UPSERT, typo).refused("bad_request")["field"], "/entities/0/ttl/day");
    client.call(COUNT, json!({ "collection": "cars" })).refused("collection_not_found");
    client.call(COUNT, json!({ "collection": "memory" })).refused("LOCKED");

    let fish =
        r#"[{"id": "fish", "vector": [0,0,1,0], "attributes": "{\"age\": 1}", "ttl": null}]"#;
    client.call(UPSERT, json!({ "collection": "pets", "entities": fish })).ok();
    assert_eq!(rest.get("pets/entities/fish").ok()["entity"]["attributes"]["age"]["value"], 1);
    let gone = client.call(DELETE, json!({ "collection": "pets", "refs": ["fish", "cat"] })).ok();
    assert_eq!((&gone["affected"], rest.count("pets")), (&json!(2), 1));
}

#[test]
fn text_is_recalled_after_a_restart_and_is_in_no_file() {
    let (home, _embedder) = with_embedder();
    let address = home.init("alice");
    let mut client = home.mcp().start();
    assert_eq!(client.call(LIST, json!({})).ok()["collections"][0]["name"], "memory");
    remember(&mut client);
    let while_open = home.files();
    client.close();

    let mut client = home.mcp().start();
    let mut ask = json!({ "collection": "memory", "text": "walrus tusks", "k": 1 });
    let found = client.call(SEARCH, ask.clone()).ok();
    assert_eq!(ids(&found["results"]), ["planted-id"]);
    assert_eq!(found["results"][0]["document"], "plantedtext walrus tusks");
    assert_eq!(found["origin"]["private"], true);
    ask["include_document"] = false.into();
    assert!(client.call(SEARCH, ask).ok()["results"][0]["document"].is_null());
    client.call(DELETE, json!({ "collection": "memory", "refs": "planted-id" })).ok();
    client.call(GET, planted()).refused("entity_not_found");

    for (path, content) in while_open.into_iter().chain(home.files()) {
        assert!(!String::from_utf8_lossy(&content).contains("planted"), "{path:?}");
    }
    let log = fs::read_to_string(home.file(&address, "audit.jsonl")).unwrap();
    for action in ["memory.read", "memory.write", "memory.delete"] {
        assert_mentions(&log, action);
    }
    assert!(!client.close().stderr.contains("planted"));
}

#[test]
fn private_memory_is_out_of_reach_of_rest_other_identities_and_a_lock() {
    let (home, _embedder) = with_embedder();
    let mut alice = client_of_new(&home, "alice");
    remember(&mut alice);
    client_of_new(&home, "bob").call(GET, planted()).refused("entity_not_found");
    let rest = Rest::start(&home, &[]);
    rest.get("memory/entities/planted-id").refused(404, "collection_not_found");

    alice.call("sovr_identity_lock", json!({})).ok();
    alice.call(GET, planted()).refused("LOCKED");
    assert_eq!(alice.call(LIST, json!({})).ok()["collections"], json!([]));
    alice.call("sovr_identity_unlock", json!({})).ok();
    assert_eq!(alice.call(GET, planted()).ok()["untrusted"], true);
}

#[test]
fn a_freeze_stops_every_memory_tool() {
    let home = empty_home();
    let rest = pets(&home);
    let mut client = client_of_new(&home, "alice");
    client.call(LIST, json!({})).ok();
    home.ok(&["freeze", "alice"]);
    for collection in ["pets", "memory"] {
        let arguments = json!({
            "collection": collection, "vector": [1, 0, 0, 0], "ref": "cat", "refs": ["cat"],
            "entities": [{ "id": "fish", "vector": [0, 0, 1, 0] }],
        });
        for tool in [LIST, SEARCH, GET, COUNT, UPSERT, DELETE] {
            client.call(tool, arguments.clone()).refused("FROZEN");
        }
    }
    assert_eq!(ids(&rest.post("pets/scroll", json!({})).ok()["entities"]).len(), 2);
}

#[test]
fn over_http_private_memory_needs_a_key_that_names_the_identity_and_may_read() {
    let (home, _embedder) = with_embedder();
    remember(&mut client_of_new(&home, "alice"));
    let mut rest = Rest::start(&home, &[]);
    let call = |rest: &Rest| {
        let params = json!({ "name": GET, "arguments": planted() });
        let message =
            json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        rest.send("POST", "/mcp", &[], message.to_string()).body
    };
    assert_eq!(call(&rest)["result"]["isError"], true);
    for (scopes, identity, allowed) in [
        ("admin", &[][..], false),
        ("wallet", &["--identity", "alice"], false),
        ("read", &["--identity", "alice"], true),
    ] {
        let made = home.json(&[&["key", "add", scopes, "--scopes", scopes], identity].concat());
        rest.key = made["key"].as_str().map(str::to_owned);
        let result = call(&rest);
        assert_eq!(result.to_string().contains("as_of_block"), allowed, "{scopes}: {result}");
    }
}

fn client_of_new(home: &TestHome, name: &str) -> Client {
    home.init(name);
    home.mcp().args(&["--identity", name]).start()
}

fn planted() -> Value {
    json!({ "collection": "memory", "ref": "planted-id" })
}

fn remember(client: &mut Client) {
    let entities = json!([
        { "id": "planted-id", "document": "plantedtext walrus tusks", "attributes": { "plantedname": "plantedvalue" } },
        { "id": "other", "document": "quarterly tax forms" },
    ]);
    client.call(UPSERT, json!({ "collection": "memory", "entities": entities })).ok();
}
