//! What may reach the public chain, who is told so, and what never leaves the process.

use std::fs;

use serde_json::{Value, json};
use sovr_testkit::MockArkiv;

use super::{FOLLOW, Notes, PARTNER, US, definition, member, note};
use crate::support::memory::{Rest, with_embedder};
use crate::support::{assert_mentions, empty_home, eventually, with};

const UPSERT: &str = "arkivector_upsert";
const ACCESS_KEY: &str = "planted-access-key-4417";

/// Over HTTP, since a server on stdio always has its identity's collection to write to.
fn upsert_tool(rest: &Rest) -> Option<Value> {
    let list = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" }).to_string();
    let accept = [("accept", "application/json, text/event-stream")];
    let listed = rest.send("POST", "/mcp", &accept, list).ok();
    listed["result"]["tools"]
        .as_array()
        .unwrap()
        .iter()
        .find(|tool| tool["name"] == UPSERT)
        .cloned()
}

#[test]
fn without_a_signer_a_collection_is_read_only() {
    let notes = Notes::start();
    assert_mentions(&upsert_tool(&notes.rest).unwrap()["description"], "public");
    let notes = notes.restart(|home, _| home.unset_env("ARKIV_PRIVATE_KEY"));
    notes.plant(PARTNER, member("cat"));
    assert_eq!(notes.ids(), ["cat"]);
    notes.upsert([note("dog")]).refused(403, "write_disabled");
    notes.post("entities:delete", json!({ "refs": ["cat"] })).refused(403, "write_disabled");
    assert_eq!(upsert_tool(&notes.rest), None);

    notes.rest.post("", crate::support::memory::definition("local")).expect(201);
    assert!(upsert_tool(&notes.rest).is_some());
}

#[test]
fn the_tools_write_and_follow_without_a_server() {
    let Notes { rest, home, node } = Notes::start();
    drop(rest);
    let mut client = home.mcp().start();
    client.call(UPSERT, json!({ "collection": "notes", "entities": [note("cat")] })).ok();
    let mut count = || client.call("arkivector_count", json!({ "collection": "notes" })).ok();
    assert_eq!(count()["count"], 1);
    node.write(PARTNER, &[member("dog")]);
    eventually("the partner's write is seen", || count()["count"] == 2);
}

#[test]
fn only_a_collection_on_the_chain_is_published() {
    let ((mut home, _embedder), node) = (with_embedder(), MockArkiv::start());
    home.use_arkiv(&node);
    home.use_arkiv_signer(US);
    home.init("alice");
    let rest = Rest::start(&home, &[]);
    rest.post("", with(definition(), "name", "local")).expect(201);
    rest.send("POST", FOLLOW, &[], json!({ "definition": definition() }).to_string()).expect(201);
    eventually("it is live", || rest.get("notes").ok()["sync"]["state"] == "live");

    let mut client = home.mcp().start();
    for (collection, entity) in [
        ("memory", json!({ "id": "one", "document": "kept private" })),
        ("local", with(note("two"), "document", "kept at home")),
        ("notes", with(note("three"), "document", "told to all")),
    ] {
        client.call(UPSERT, json!({ "collection": collection, "entities": [entity] })).ok();
    }
    assert!(node.has_heard("told to all"));
    assert!(!node.has_heard("kept private") && !node.has_heard("kept at home"));
}

#[test]
fn a_settings_file_gives_nodes_that_are_tried_in_order_and_their_key() {
    let (home, picky, node) = (empty_home(), MockArkiv::start(), MockArkiv::start());
    picky.require_access_key("another");
    node.require_access_key(ACCESS_KEY);
    node.write(PARTNER, &[member("cat")]);
    let (file, urls) = (home.scratch("arkivector.toml"), [picky.url(), node.url()]);
    let settings = format!(
        "\u{feff}[arkiv]\r\nrpc_urls = {urls:?}\r\nws_url = ''\r\naccess_key = '{ACCESS_KEY}'\r\n"
    );
    fs::write(&file, settings).unwrap();
    let rest = Rest::start(&home, &["--config", file.to_str().unwrap()]);
    rest.send("POST", FOLLOW, &[], json!({ "definition": definition() }).to_string()).expect(201);
    eventually("it is followed", || rest.post("notes/count", json!({})).body["count"] == 1);
}

#[test]
fn no_error_shows_an_access_key() {
    let node = MockArkiv::start();
    let url = format!("{}/{ACCESS_KEY}", node.url());
    let keys = [("ARKIVECTOR_ARKIV_RPC_URLS", &*url), ("ARKIVECTOR_ARKIV_ACCESS_KEY", ACCESS_KEY)];
    let notes = Notes::following(node, definition(), &keys);
    notes.node.require_access_key("another");
    eventually("it is degraded", || notes.sync()["state"] == "degraded");
    let refusal = notes.upsert([note("cat")]).refused(502, "arkiv_rpc_error");

    let mut client = notes.home.mcp().start();
    let arguments = json!({ "collection": "notes", "entities": [note("cat")] });
    let told = client.call(UPSERT, arguments).refused("arkiv_rpc_error");
    let shown = format!("{refusal} {told} {} {}", notes.sync(), client.close().stderr);
    assert!(!shown.contains(ACCESS_KEY), "{shown}");
    for (path, content) in notes.home.files() {
        assert!(!String::from_utf8_lossy(&content).contains(ACCESS_KEY), "{}", path.display());
    }
}
