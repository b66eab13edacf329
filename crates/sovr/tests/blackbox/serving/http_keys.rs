//! API keys: what each scope reaches, and that keys never turn themselves off.

use std::fs;

use serde_json::json;
use sovr_testkit::HttpClient;

use crate::support::{await_and_resume, empty_home, pause_at, text};

const SCOPES: [&str; 9] = [
    "read",
    "write",
    "admin",
    "identity",
    "contacts",
    "messaging",
    "wallet",
    "secrets",
    "operator",
];
const COLLECTIONS: &str = "/v1/collections";

#[test]
fn every_tool_needs_its_scope() {
    let home = empty_home();
    home.init("alice");
    let tools = home.mcp().start().tools();
    let server = home.serve(&[]);
    let try_all = |client: HttpClient, held: &str, names_identity: bool| {
        let listed = tool_names(&client);
        for name in tools.iter().map(|tool| text(&tool["name"])) {
            let arguments =
                if name.ends_with("_wait") { json!({ "timeoutMs": 0 }) } else { json!({}) };
            let refused = client.call(name, arguments).body.to_string().contains("sovr key add");
            let needed = scope_of_tool(name);
            // An identity's own notes also need a key that names it, which is tested below.
            if names_identity || !name.starts_with("sovr_memory_") {
                assert_eq!(!refused, covers(held, needed), "{name} under {held}");
            }
            let shown = covers(held, if needed == "write" { "read" } else { needed });
            assert_eq!(listed.iter().any(|other| other == name), shown, "{name} under {held}");
        }
        let inbox = client.rpc("resources/read", json!({ "uri": "sovr://inbox" })).json();
        assert_eq!(inbox.get("result").is_some(), held == "messaging", "{inbox}");
    };
    // With no key at all, memory is open and nothing else is.
    try_all(server.client(), "admin", false);
    for scope in SCOPES {
        home.init(scope);
        let client = server.with_key(&home.key(scope, scope, &["--identity", scope]));
        match scope {
            "operator" => drop(client.rpc("ping", json!({})).problem(403, "forbidden")),
            _ => try_all(client, scope, true),
        }
    }
    server.client().rpc("ping", json!({})).problem(401, "unauthorized");
}

#[test]
fn every_route_needs_its_scope() {
    let home = empty_home();
    home.init("alice");
    let keys = SCOPES.map(|scope| (scope, home.key(scope, scope, &[])));
    let server = home.serve(&[]);
    let document = server.client().get("/openapi.json").json();
    let paths = document["paths"].as_object().unwrap();
    assert!(paths.len() > 12);
    for (path, methods) in paths {
        for method in methods.as_object().unwrap().keys().map(|name| name.to_uppercase()) {
            let (url, needed) = (path.replace(['{', '}'], ""), scope_of_route(&method, path));
            let body = if method == "POST" { "{}" } else { "" };
            let status = |client: HttpClient| client.send(&method, &url, body).status;
            for stranger in [server.client(), server.with_key("sovr_unknown")] {
                assert_eq!(status(stranger) == 401, needed.is_some(), "{method} {path}");
            }
            for (held, key) in &keys {
                let allowed = needed.is_none_or(|needed| covers(held, needed));
                assert_eq!(status(server.with_key(key)) != 403, allowed, "{method} {path} {held}");
            }
        }
    }
}

#[test]
fn the_private_collection_needs_a_key_that_names_its_identity() {
    let home = empty_home();
    home.init("alice");
    let server = home.serve(&[]);
    let count =
        |client: HttpClient| client.call("arkivector_count", json!({ "collection": "memory" }));
    assert!(count(server.client()).is_error);
    for (tool, arguments) in [
        ("sovr_memory_save", json!({ "text": "a note" })),
        ("sovr_memory_search", json!({})),
        ("sovr_memory_forget", json!({ "ids": ["a"] })),
    ] {
        assert!(server.client().call(tool, arguments).body.to_string().contains("sovr key add"));
    }
    assert!(count(server.with_key(&home.key("all", "admin", &[]))).is_error);
    let own = server.with_key(&home.key("own", "read", &["--identity", "alice"]));
    assert_eq!(count(own).ok()["count"], 0);
}

#[test]
fn read_only_hides_the_writing_tools() {
    let home = empty_home();
    let server = home.serve(&["--read-only"]);
    let names = tool_names(&server.client());
    assert_eq!(names.len(), 5, "{names:?}");
    for name in ["arkivector_upsert", "arkivector_delete", "sovr_memory_save", "sovr_memory_forget"]
    {
        let reply = server.client().rpc("tools/call", json!({ "name": name }));
        assert_eq!(reply.json()["error"]["code"], -32602);
    }
    server.client().post(COLLECTIONS, "{}").problem(403, "write_disabled");
}

#[test]
fn keys_never_turn_off_once_one_was_made() {
    let home = empty_home();
    let server = home.serve(&[]);
    assert_eq!(server.client().get(COLLECTIONS).status, 200);
    let key = home.key("only", "read", &[]);
    assert!(home.files().values().all(|bytes| !String::from_utf8_lossy(bytes).contains(&key)));
    server.client().get(COLLECTIONS).problem(401, "unauthorized");
    assert_eq!(server.with_key(&key).get(COLLECTIONS).status, 200);
    assert_eq!(home.run(&["key", "add", "only", "--scopes", "admin"]).code, Some(1));

    home.ok(&["key", "revoke", "only"]);
    assert!(home.json(&["key", "list"])["keys"][0]["revokedAt"].is_i64());
    server.with_key(&key).get(COLLECTIONS).problem(401, "unauthorized");
    home.serve(&[]).client().get(COLLECTIONS).problem(401, "unauthorized");

    let store = home.path().join("api-keys.json");
    fs::write(&store, "").unwrap();
    server.client().get(COLLECTIONS).problem(503, "not_ready");
    assert!(home.run(&["serve", "--listen", "127.0.0.1:0"]).stderr.contains("is damaged"));
    fs::remove_file(store).unwrap();
    server.client().get(COLLECTIONS).problem(401, "unauthorized");
}

#[test]
fn revoking_ends_a_wait() {
    let mut home = empty_home();
    let paused = pause_at(&mut home, "message.waiting");
    home.init("alice");
    let key = home.key("inbox", "messaging", &[]);
    let server = home.serve(&[]);
    let client = server.with_key(&key);
    let call = json!({ "name": "sovr_message_wait", "arguments": { "timeoutMs": 30_000 } });
    let waiting = std::thread::spawn(move || client.rpc("tools/call", call));
    await_and_resume(&paused);
    home.ok(&["key", "revoke", "inbox"]);
    waiting.join().unwrap().problem(401, "unauthorized");
}

#[test]
fn a_keys_file_holds_secrets_or_digests() {
    let mut home = empty_home();
    let file = home.scratch("keys.toml");
    home.set_env("ARKIVECTOR_SERVER_API_KEYS_FILE", &file);
    let start = || home.run(&["serve", "--listen", "127.0.0.1:0"]).stderr;
    assert!(start().contains("no keys file"));
    fs::write(&file, "[[keys]]\nkey = \"planted\nid = 'a'").unwrap();
    assert!(start().contains("line 2") && !start().contains("planted"));

    let of_abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let entry =
        |id, secret| format!("[[keys]]\r\nid = '{id}'\r\n{secret}\r\nscopes = ['read']\r\n");
    let both = entry("a", "key = 'plain'".into()) + &entry("b", format!("sha256 = '{of_abc}'"));
    fs::write(&file, format!("\u{feff}{both}")).unwrap();
    let server = home.serve(&[]);
    let status = |key| server.with_key(key).get(COLLECTIONS).status;
    assert_eq!(["plain", "abc", of_abc].map(status), [200, 200, 401]);
    fs::write(&file, "").unwrap();
    assert_eq!(status("plain"), 401);
}

fn tool_names(client: &HttpClient) -> Vec<String> {
    let listed = client.rpc("tools/list", json!({})).json();
    let tools = listed["result"]["tools"].as_array().unwrap();
    tools.iter().map(|tool| text(&tool["name"]).to_owned()).collect()
}

fn covers(held: &str, needed: &str) -> bool {
    let rank = |scope| SCOPES[..3].iter().position(|&memory| memory == scope);
    held == needed || rank(needed).is_some() && rank(held) > rank(needed)
}

fn scope_of_tool(name: &str) -> &'static str {
    match name.split('_').collect::<Vec<_>>()[..2] {
        ["arkivector", "upsert" | "delete"] => "write",
        ["arkivector", _] => "read",
        ["sovr", "memory"] if name.ends_with("_search") => "read",
        ["sovr", "memory"] => "write",
        ["sovr", "identity"] => "identity",
        ["sovr", "contact"] => "contacts",
        ["sovr", "message" | "group" | "thread"] => "messaging",
        ["sovr", "wallet" | "payment" | "policy" | "invoice" | "name"] => "wallet",
        ["sovr", "fetch"] | [_, "items" | "secret" | "mount" | "audit"] => "secrets",
        _ => panic!("say which scope {name} needs"),
    }
}

fn scope_of_route(method: &str, path: &str) -> Option<&'static str> {
    match (method, path) {
        (_, "/healthz" | "/readyz" | "/metrics" | "/v1/version") => None,
        ("GET", _) => Some("read"),
        _ if path.contains("/entities") => Some("write"),
        _ if path.starts_with("/v1/collections/{name}/") => Some("read"),
        _ => Some("admin"),
    }
}
