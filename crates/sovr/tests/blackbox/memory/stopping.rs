//! A freeze or a cancellation stops a write to memory, also one that is under way.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::{fs, io, thread};

use serde_json::{Value, json};
use sovr_testkit::embeddings::{DIMENSIONS, Fault};
use sovr_testkit::{Client, MockEmbeddings, TestHome};

use crate::support::memory::{Rest, definition, pets, with_embedder};
use crate::support::{assert_mentions, empty_home, eventually, pause_at};

const UPSERT: &str = "arkivector_upsert";
const ENTITIES: &str = "/v1/collections/notes/entities";

#[test]
fn freeze_all_stops_every_write_by_any_key_or_none_in_a_home_without_identities() {
    let home = empty_home();
    let mut rest = pets(&home);
    let mut client = home.mcp().start();
    let fish = json!({ "entities": [{ "id": "fish", "vector": [0, 0, 1, 0] }] });
    home.ok(&["freeze", "--all"]);
    for has_key in [false, true] {
        rest.key = has_key.then(|| home.key("k", "admin", &[]));
        for (method, path, body) in [
            ("POST", "", definition("cars").to_string()),
            ("DELETE", "pets", String::new()),
            ("POST", "pets/entities", fish.to_string()),
            ("DELETE", "pets/entities/cat", String::new()),
            ("POST", "pets/entities:delete", json!({ "where": "age > 0" }).to_string()),
            ("POST", "pets/entities:extend", r#"{"refs":["cat"],"ttl":{"days":1}}"#.to_owned()),
        ] {
            let answer = rest.send(method, &format!("/v1/collections/{path}"), &[], body);
            assert_mentions(&answer.refused(403, "forbidden")["hint"], "sovr unfreeze @home");
        }
        let arguments =
            json!({ "collection": "pets", "entities": fish["entities"], "refs": ["cat"] });
        for tool in [UPSERT, "arkivector_delete"] {
            client.call(tool, arguments.clone()).refused("FROZEN");
            let over_http = rest.send("POST", "/mcp", &[], call(tool, &arguments));
            assert_mentions(&over_http.ok()["result"], "FROZEN");
        }
        assert_eq!(rest.count("pets"), 2);
    }
    home.ok(&["unfreeze", "@home"]);
    rest.post("pets/entities", fish).ok();
}

#[test]
fn a_freeze_of_the_home_or_the_caller_stops_a_write_that_has_come_to_its_commit() {
    let mut home = empty_home();
    drop(pets(&home));
    home.init("alice");
    let key = home.key("k", "write", &["--identity", "alice"]);
    let paused = pause_at(&mut home, "memory.written");
    let mut rest = Rest::start(&home, &[]);
    rest.key = Some(key);
    for frozen in ["@home", "alice"] {
        thread::scope(|scope| {
            let fish = json!({ "entities": [{ "id": "fish", "vector": [0, 0, 1, 0] }] });
            let write = scope.spawn(|| rest.post("pets/entities", fish));
            eventually("it is at its commit", || paused.exists());
            home.ok(&["freeze", frozen]);
            fs::remove_file(&paused).unwrap();
            assert_mentions(&write.join().unwrap().refused(403, "forbidden"), "frozen");
        });
        home.ok(&["unfreeze", frozen]);
    }
    assert_eq!(rest.count("pets"), 2);
}

#[test]
fn a_freeze_stops_an_operators_change_that_is_under_way() {
    let mut home = empty_home();
    let key = home.key("k", "operator", &[]);
    let paused = pause_at(&mut home, "operator.admitted");
    let server = home.serve(&[]);
    let item = json!({ "payload": { "label": "late", "fields": { "value": "planted-value" } } });
    thread::scope(|scope| {
        let adding = scope.spawn(|| server.with_key(&key).post("/v1/items", &item));
        eventually("it is admitted", || paused.exists());
        home.ok(&["freeze", "--all"]);
        fs::remove_file(&paused).unwrap();
        assert_eq!(adding.join().unwrap().json()["code"], "FROZEN");
    });
    assert!(!home.json(&["secret", "list"]).to_string().contains("late"));
}

#[test]
fn a_cancelled_upsert_stops_embedding_and_writes_nothing() {
    let (home, embedder) = with_notes();
    let mut client = home.mcp().start();
    embedder.inject(Fault::Stalled);
    let cancelled = client.begin(UPSERT, notes("cancelled", 100));
    eventually("it is embedding", || !embedder.texts().is_empty());
    client.cancel(cancelled);
    eventually("it has hung up on the embedder", || embedder.waiting() == 0);
    embedder.heal();
    client.call(UPSERT, notes("wanted", 1)).ok();
    assert_eq!((count(&mut client), embedder.texts().len()), (1, 32 + 1));
}

#[test]
fn a_cancelled_upsert_or_search_does_not_wait_for_the_embedder() {
    let (home, embedder) = with_notes();
    let server = home.serve(&[]);
    embedder.inject(Fault::Stalled);
    let params = json!({ "requestId": 1 });
    let notice = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": params });
    let search = json!({ "collection": "notes", "text": "late" });
    for (tool, arguments) in [(UPSERT, notes("late", 1)), ("arkivector_search", search)] {
        thread::scope(|scope| {
            let call = scope.spawn(|| server.client().call(tool, arguments));
            eventually("it is embedding", || embedder.waiting() == 1);
            server.client().post("/mcp", &notice);
            assert_mentions(&call.join().unwrap().refused("not_ready"), "cancelled");
        });
        eventually("it has hung up on the embedder", || embedder.waiting() == 0);
    }
}

#[test]
fn a_client_that_hangs_up_stops_its_embedding() {
    let (home, embedder) = with_notes();
    let server = home.serve(&[]);
    embedder.inject(Fault::Stalled);
    let upsert = notes("abandoned", 100);
    let bodies = [json!({ "entities": upsert["entities"] }).to_string(), call(UPSERT, &upsert)];
    for (path, body) in [ENTITIES, "/mcp"].into_iter().zip(bodies) {
        let connection = begin(&server.address, path, &body);
        eventually("it is embedding", || embedder.waiting() == 1);
        hang_up(connection);
        eventually("it has hung up on the embedder", || embedder.waiting() == 0);
    }
    assert_eq!(embedder.texts().len(), 2 * 32);
}

#[test]
fn a_write_whose_client_hangs_up_at_its_commit_is_rolled_back() {
    let (mut home, _embedder) = with_notes();
    let paused = pause_at(&mut home, "memory.written");
    let server = home.serve(&[]);
    let body = json!({ "entities": notes("abandoned", 1)["entities"] }).to_string();
    let connection = begin(&server.address, ENTITIES, &body);
    eventually("it is at its commit", || paused.exists());
    hang_up(connection);
    fs::remove_file(&paused).unwrap();
    // Writes take turns, so this one comes after it.
    let deletion = server.client().send("DELETE", &format!("{ENTITIES}/abandoned-0"), "");
    deletion.problem(404, "entity_not_found");
}

#[test]
fn an_upsert_that_runs_out_of_time_goes_on_embedding_and_the_same_call_picks_it_up() {
    let (home, embedder) = with_notes();
    let mut client = home.mcp().env("SOVR_TEST_PATIENCE_MS", "300").start();
    embedder.inject(Fault::Stalled);
    let late = client.call(UPSERT, notes("slow", 100)).refused("not_ready");
    assert_eq!((&late["retryable"], &late["documents"]), (&json!(true), &json!(100)));
    embedder.heal();
    eventually("all are embedded", || embedder.texts().len() == 100);
    assert_eq!(count(&mut client), 0);
    eventually("it is picked up", || !client.call(UPSERT, notes("slow", 100)).is_error);
    assert_eq!((count(&mut client), embedder.texts().len()), (100, 100));
}

#[test]
fn embedding_that_a_freeze_ended_starts_afresh_once_that_is_lifted() {
    let (home, embedder) = with_notes();
    let mut client = home.mcp().env("SOVR_TEST_PATIENCE_MS", "300").start();
    // A freeze is noticed between two documents of this size.
    let mut upsert = notes("long", 2);
    upsert["entities"][1]["document"] = "word ".repeat(7000).into();
    embedder.inject(Fault::Stalled);
    client.call(UPSERT, upsert.clone()).refused("not_ready");
    eventually("it is embedding", || embedder.waiting() == 1);
    home.ok(&["freeze", "@home"]);
    embedder.heal();
    eventually("the first is embedded", || embedder.waiting() == 0);
    client.call(UPSERT, notes("other", 1)).refused("FROZEN");
    home.ok(&["unfreeze", "@home"]);
    eventually("it is written", || {
        let answer = client.call(UPSERT, upsert.clone());
        !answer.is_error || answer.refused("not_ready").is_null()
    });
    assert_eq!(count(&mut client), 2);
}

fn with_notes() -> (TestHome, MockEmbeddings) {
    let (home, embedder) = with_embedder();
    let mut notes = definition("notes");
    notes["column"]["dimensions"] = DIMENSIONS.into();
    Rest::start(&home, &[]).post("", notes).expect(201);
    (home, embedder)
}

fn notes(word: &str, count: usize) -> Value {
    let note = |n| json!({ "id": format!("{word}-{n}"), "document": format!("{word} {n}") });
    json!({ "collection": "notes", "entities": Vec::from_iter((0..count).map(note)) })
}

fn count(client: &mut Client) -> u64 {
    let counted = client.call("arkivector_count", json!({ "collection": "notes" })).ok();
    counted["count"].as_u64().unwrap()
}

fn call(tool: &str, arguments: &Value) -> String {
    let params = json!({ "name": tool, "arguments": arguments });
    json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }).to_string()
}

fn begin(address: &str, path: &str, body: &str) -> TcpStream {
    let mut connection = TcpStream::connect(address).unwrap();
    let head = format!("content-type: application/json\r\ncontent-length: {}", body.len());
    write!(connection, "POST {path} HTTP/1.1\r\nhost: {address}\r\n{head}\r\n\r\n{body}").unwrap();
    connection
}

/// Returns once the server has noticed.
fn hang_up(mut connection: TcpStream) {
    connection.shutdown(Shutdown::Write).unwrap();
    io::copy(&mut connection, &mut io::sink()).ok();
}
