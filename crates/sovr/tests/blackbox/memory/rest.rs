//! The memory REST API: its routes, its errors, and what it keeps.

use std::fs;

use serde_json::{Value, json};
use sovr_testkit::embeddings::DIMENSIONS;

use crate::support::memory::{Rest, definition, ids, pets, with_embedder};
use crate::support::{assert_mentions, empty_home, text};

const COLLECTIONS: &str = "/v1/collections";
const UPSERT: &str = "/v1/collections/pets/entities";

#[test]
fn searches_give_the_published_distances() {
    let home = empty_home();
    let rest = pets(&home);
    let query = json!({ "vector": [1, 0.05, 0, 0] });
    let answer = rest.post("pets/search/", query.clone());
    let block = answer.header("arkivector-as-of-block");
    let found = answer.ok();
    assert_eq!(block, found["as_of_block"].to_string());
    assert_eq!(ids(&found["results"]), ["cat", "dog"]);
    for (at, distance) in [0.001247, 0.001841].into_iter().enumerate() {
        assert!((found["results"][at]["distance"].as_f64().unwrap() - distance).abs() < 2e-6);
    }
    let old = json!({ "vector": [1, 0, 0, 0], "where": "age > 5" });
    let batch = rest.post("pets/search:batch", json!({ "searches": [query, old] })).ok();
    assert_eq!(batch["responses"][0]["results"], found["results"]);
    assert_eq!(ids(&batch["responses"][1]["results"]), ["dog"]);
}

#[test]
fn entities_are_patched_paged_and_deleted() {
    let home = empty_home();
    let rest = pets(&home);
    let odd = json!({ "id": "a/b é", "vector": [0, 0, 1, 0], "document": "fins" });
    let patch = json!({ "id": "cat", "vector": [1, 0, 0, 0], "attributes": { "tame": true } });
    let body = json!({ "entities": [odd, patch], "wait": "none" });
    let written = rest.post("pets/entities", body).expect(202);
    assert_eq!([&written["results"][0]["op"], &written["results"][1]["op"]], ["create", "patch"]);
    assert!(written["block_number"].is_null());

    let odd = rest.get("pets/entities/a%2Fb%20%C3%A9?include=document,vector&other=1").ok();
    assert!(odd["entity"]["document"] == "fins" && odd["entity"]["vector_bytes"].is_string());
    let cat = rest.get(&format!("pets/entities/{}", text(&written["results"][1]["key"]))).ok();
    assert_eq!(cat["entity"]["attributes"]["age"], json!({ "type": "i32", "value": 3 }));
    assert_eq!(cat["entity"]["expires_at_block"], (1u64 << 53) - 1);

    let first = rest.post("pets/scroll", json!({ "limit": 2 })).ok();
    let last = rest.post("pets/scroll", json!({ "cursor": first["next_cursor"] })).ok();
    assert_eq!((ids(&first["entities"]).len(), ids(&last["entities"]).len()), (2, 1));
    assert!(last["next_cursor"].is_null());

    assert_eq!(rest.send("DELETE", &format!("{UPSERT}/cat"), &[], "").ok()["affected"], 1);
    assert_eq!(
        rest.post("pets/entities:delete", json!({ "where": "age = 7" })).ok()["affected"],
        1
    );
    assert_eq!(rest.get("pets").ok()["stats"]["live_entities"], 1);
    assert_eq!(rest.send("GET", "/readyz", &[], "").ok()["collections"]["pets"], "live");
    assert_eq!(rest.send("GET", "/v1/sync", &[], "").ok()["collections"][0]["lag_blocks"], 0);
    rest.send("DELETE", "/v1/collections/pets", &[], "").expect(204);
    assert_eq!(rest.get("").ok()["collections"], json!([]));
}

#[test]
fn each_mistake_has_its_code_and_writes_nothing() {
    let home = empty_home();
    let rest = pets(&home);
    let after_a_good_one =
        |bad: Value| json!({ "entities": [{ "id": "fish", "vector": [0, 0, 1, 0] }, bad] });
    let vector = |vector: Value| after_a_good_one(json!({ "id": "x", "vector": vector }));
    let long = json!({ "id": "x", "vector": [1, 0, 0, 0], "document": "x".repeat(131_072) });
    let later = json!({ "consistency": { "min_block": 1u64 << 40, "timeout_ms": 0 } });
    for (path, body, status, code) in [
        ("pets/count", json!({ "were": "age = 3" }), 400, "bad_request"),
        ("pets/count", json!({ "where": null }), 400, "bad_request"),
        ("cars/count", json!({}), 404, "collection_not_found"),
        ("pets/entities:delete", json!({ "refs": ["cat", "yeti"] }), 404, "entity_not_found"),
        ("pets/feed", json!({}), 404, "route_not_found"),
        ("", definition("pets"), 409, "collection_exists"),
        ("", definition("memory"), 409, "collection_exists"),
        ("pets/entities", after_a_good_one(long), 413, "payload_too_large"),
        ("pets/search", json!({}), 422, "invalid_argument"),
        ("pets/entities", vector(json!([1, 2])), 422, "dimension_mismatch"),
        ("pets/entities", vector(json!("[NaN,0,0,0]")), 422, "invalid_vector"),
        ("pets/entities", vector(json!([70_000, 0, 0, 0])), 422, "invalid_vector"),
        ("pets/entities:prepare", json!({}), 501, "not_implemented"),
        ("pets/entities:submit", json!({}), 501, "not_implemented"),
        ("pets/count", later, 504, "consistency_timeout"),
    ] {
        rest.post(path, body).refused(status, code);
    }
    let broken = rest.post("pets/count", json!({ "where": "age = 3 AND )" }));
    assert_eq!(broken.refused(422, "invalid_filter")["position"], 12);
    rest.get("pets/entities/cat?min_block=soon").refused(400, "bad_request");
    rest.get("pets/entities/%FF").refused(400, "bad_request");
    rest.get("pets/entities/cat?verify=true").refused(501, "not_implemented");
    rest.send("POST", "/v1/collections:follow", &[], "{}").refused(501, "not_implemented");

    let plain = [("content-type", "text/plain")];
    rest.send("POST", UPSERT, &plain, "{}").refused(415, "unsupported_media_type");
    let deep = format!(r#"{{"entities":[{{"id":"x","vector":{}"#, "[".repeat(100_000));
    rest.send("POST", UPSERT, &[], deep).refused(400, "bad_request");
    let huge = [("content-length", "33554433")];
    rest.send("POST", UPSERT, &huge, "").refused(413, "payload_too_large");
    assert_eq!(rest.count("pets"), 2);
}

#[test]
fn an_idempotency_key_repeats_the_first_answer_in_any_process() {
    let home = empty_home();
    let (first, second) = (pets(&home), Rest::start(&home, &[]));
    let key = [("idempotency-key", "once")];
    let answer = first.send("POST", UPSERT, &key, one("fish").to_string()).ok();
    assert_eq!(answer["results"][0]["op"], "create");
    assert_eq!(second.send("POST", UPSERT, &key, one("fish").to_string()).ok(), answer);
    second.send("POST", UPSERT, &key, one("eel").to_string()).refused(409, "idempotency_conflict");
    assert_eq!(second.count("pets"), 3);
}

#[test]
fn a_kill_keeps_what_was_acknowledged_and_nothing_else() {
    let mut home = empty_home();
    drop(pets(&home));
    let witness = Rest::start(&home, &[]);
    assert_eq!(witness.count("pets"), 2);
    home.set_env("SOVR_TEST_FAULT", "crash:memory.written");
    let doomed = Rest::start(&home, &[]);
    assert!(doomed.try_send("POST", UPSERT, &[], &one("fish").to_string()).is_none());
    assert_eq!(witness.count("pets"), 2);

    home.unset_env("SOVR_TEST_FAULT");
    Rest::start(&home, &[]).post("pets/entities", one("eel")).ok();
    let nearest = witness.post("pets/search", json!({ "vector": [0, 0, 1, 0], "k": 1 })).ok();
    assert_eq!(ids(&nearest["results"]), ["eel"]);
}

#[test]
fn a_ttl_ends_an_entity_unless_it_is_extended() {
    let home = empty_home();
    let rest = pets(&home);
    let brief = |id| json!({ "id": id, "vector": [0, 0, 1, 0], "ttl": { "days": 1 } });
    rest.post("pets/entities", json!({ "entities": [brief("fly"), brief("moth")] })).ok();
    let longer = json!({ "refs": ["moth"], "ttl": { "days": 3 } });
    assert_eq!(rest.post("pets/entities:extend", longer).ok()["affected"], 1);
    assert_eq!(rest.count("pets"), 4);
    home.shift_clocks(2 * 86_400_000, 0);
    rest.get("pets/entities/fly").refused(404, "entity_not_found");
    rest.get("pets/entities/moth").ok();
    assert_eq!(rest.count("pets"), 3);
}

#[test]
fn documents_are_found_by_text() {
    let (home, _embedder) = with_embedder();
    let rest = Rest::start(&home, &[]);
    let mut notes = definition("notes");
    notes["column"]["dimensions"] = DIMENSIONS.into();
    rest.post("", notes).expect(201);
    let entities =
        ["walrus tusks", "tax forms"].map(|note| json!({ "id": note, "document": note }));
    rest.post("notes/entities", json!({ "entities": entities })).ok();
    let found = rest.post("notes/search", json!({ "text": "tax", "k": 1 })).ok();
    assert_eq!(ids(&found["results"]), ["tax forms"]);
}

/// The interop suite runs this on PostgreSQL too, where the collection is in no local file.
#[test]
fn text_that_the_owner_imports_is_found_by_a_server() {
    let (home, _embedder) = with_embedder();
    let file = home.scratch("taxes.md");
    fs::write(&file, "tax forms").unwrap();
    home.ok(&["memory", "create", "notes"]);
    home.ok(&["memory", "import", "notes", file.to_str().unwrap()]);
    let found = Rest::start(&home, &[]).post("notes/search", json!({ "text": "tax" })).ok();
    assert_eq!(ids(&found["results"]), ["taxes.md"]);
}

#[test]
fn the_servers_settings_come_from_a_variable_before_the_file() {
    let mut home = empty_home();
    let file = home.scratch("arkivector.toml");
    let config = ["--config", file.to_str().unwrap()];
    let long = json!({ "where": " ".repeat(2000) });
    fs::write(&file, "[server]\nmax_body = 1024\n[log]\nlevel = 'info'").unwrap();
    Rest::start(&home, &config).post("pets/count", long.clone()).refused(413, "payload_too_large");
    home.set_env("ARKIVECTOR_SERVER_MAX_BODY", "4096");
    Rest::start(&home, &config).post("pets/count", long).refused(404, "collection_not_found");

    for (mistake, named) in [("threads = -1", "server.threads"), ("port = 1", "server.port")] {
        fs::write(&file, format!("[server]\n{mistake}")).unwrap();
        let ran = home.run(&["serve", "--listen", "127.0.0.1:0", config[0], config[1]]);
        assert_mentions(&ran.stderr, named);
    }
}

#[test]
fn every_documented_route_needs_its_scope_and_minds_read_only() {
    let home = empty_home();
    let (mut rest, mut read_only) = (Rest::start(&home, &[]), Rest::start(&home, &["--read-only"]));
    let document = rest.send("GET", "/openapi.json", &[], "").ok();
    for reference in document.to_string().split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(document["components"]["schemas"][name].is_object(), "{name}");
    }
    let scopes = ["read", "write", "admin"];
    let keys =
        scopes.map(|scope| home.json(&["key", "add", scope, "--scopes", scope])["key"].take());
    read_only.key = Some(text(&keys[2]).to_owned());
    let mut needing = [0; 3];
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let (method, path) = (method.to_uppercase(), path.replace(['{', '}'], ""));
            let send = |rest: &Rest| rest.send(&method, &path, &[], "{}");
            let scope = &operation["security"][0]["apiKey"][0];
            rest.key = None;
            let Some(needed) = scopes.iter().position(|name| scope == name) else {
                send(&rest).ok();
                continue;
            };
            needing[needed] += 1;
            send(&rest).refused(401, "unauthorized");
            for (held, key) in keys.iter().enumerate() {
                rest.key = Some(text(key).to_owned());
                assert_eq!(send(&rest).body["code"] == "forbidden", held < needed, "{path}");
            }
            assert_eq!(send(&read_only).body["code"] == "write_disabled", needed > 0, "{path}");
        }
    }
    assert_eq!(needing, [8, 6, 3]);
    let version = read_only.send("GET", "/v1/version", &[], "").ok();
    assert_eq!(version["writes_enabled"], false);
    assert_mentions(&version, "search.exact");
    assert!(!version["capabilities"].to_string().contains("write"));
    assert_eq!(read_only.send("GET", COLLECTIONS, &[], "").ok()["collections"], json!([]));
}

fn one(id: &str) -> Value {
    json!({ "entities": [{ "id": id, "vector": [0, 0, 1, 0] }] })
}
