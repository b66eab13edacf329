//! `sovr serve`: the protocol, and what guards every route.

use serde_json::{Value, json};
use sovr_testkit::Outcome;

use crate::support::{
    LARGE, PAYEE, POLICY, SEND, SMALL, STATUS, World, assert_mentions, empty_home, eventually,
    pause_at, payment,
};

#[test]
fn mcp_answers_a_plain_client_without_a_session() {
    let home = empty_home();
    let server = home.serve(&[]);
    let client = server.client();
    let known = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"].map(|same| (same, same));
    for (asked, agreed) in known.into_iter().chain([("1999-01-01", "2025-06-18")]) {
        let info = json!({ "name": "curl", "version": "1" });
        let hello = json!({ "protocolVersion": asked, "capabilities": {}, "clientInfo": info });
        let reply = client.rpc("initialize", hello);
        assert_eq!(reply.json()["result"]["protocolVersion"], agreed);
        assert_eq!(reply.headers["content-type"], "application/json");
        assert!(!reply.headers.contains_key("mcp-session-id"));
    }
    assert_eq!(client.rpc("ping", json!({})).json()["result"], json!({}));
    for method in ["GET", "DELETE"] {
        assert_eq!(client.send(method, "/mcp", "").status, 405);
    }
    for unasked in [r#""method":"notifications/initialized""#, r#""id":1,"result":{}"#] {
        let reply = client.post("/mcp", format!(r#"{{"jsonrpc":"2.0",{unasked}}}"#));
        assert_eq!((reply.status, reply.text.as_str()), (202, ""));
    }
}

#[test]
fn a_bad_message_gets_its_json_rpc_error() {
    let home = empty_home();
    let server = home.serve(&[]);
    let client = server.client();
    let deep = format!("{}{}", "[".repeat(70), "]".repeat(70));
    for (body, code) in
        [("{", -32700), ("", -32700), ("[]", -32600), ("7", -32600), (&deep, -32600)]
    {
        let reply = client.post("/mcp", body);
        assert_eq!((reply.status, &reply.json()["error"]["code"]), (400, &json!(code)), "{body}");
        assert_eq!(reply.json().get("id"), Some(&Value::Null));
    }
    for (method, params, code) in [
        ("nothing", json!({}), -32601),
        ("tools/call", json!({ "name": "nothing" }), -32602),
        ("tools/call", json!({}), -32602),
        ("tools/call", json!({ "name": "arkivector_count", "arguments": 1 }), -32602),
    ] {
        let reply = client.rpc(method, params);
        assert_eq!(
            (reply.status, &reply.json()["error"]["code"]),
            (200, &json!(code)),
            "{reply:?}"
        );
    }
    client.post("/v1/collections", deep).problem(400, "bad_request");
    client.header("content-length", "33554433").post("/mcp", "").problem(413, "payload_too_large");
}

#[test]
fn web_pages_reach_no_route() {
    let home = empty_home();
    let server = home.serve(&[]);
    let client = server.client();
    for path in ["/mcp", "/v1/collections", "/healthz", "/readyz", "/metrics", "/openapi.json"] {
        for host in ["a.example", "localhost.example", "127.0.0.1.example:80", "a@localhost"] {
            client.header("host", host).get(path).problem(403, "forbidden");
        }
        for origin in ["null", "http://localhost.example", "https://a.example", "localhost"] {
            client.header("origin", origin).get(path).problem(403, "forbidden");
        }
    }
    for origin in ["", "http://localhost:3000", "https://127.0.0.1", "app://[::1]:1"] {
        assert_eq!(client.header("origin", origin).get("/v1/collections").status, 200, "{origin}");
    }
    let plain = client.header("content-type", "text/plain");
    plain.post("/mcp", "{}").problem(415, "unsupported_media_type");

    let keyed = server.with_key(&home.key("page", "read", &[]));
    assert_eq!(keyed.header("origin", "https://a.example").get("/v1/collections").status, 200);
    keyed.header("host", "a.example").get("/v1/collections").problem(403, "forbidden");
}

#[test]
fn responses_are_labelled_limited_and_counted() {
    let home = empty_home();
    let server = home.serve(&[]);
    let client = server.client();
    let health = client.header("x-request-id", "mine.1").get("/healthz/");
    assert_eq!(health.json(), json!({ "status": "ok" }));
    assert_eq!(health.headers["x-request-id"], "mine.1");
    let version = client.get("/v1/version").json();
    assert_eq!(version["api_version"], health.headers["arkivector-api-version"]);
    let lost = client.header("x-request-id", "a b").get("/nowhere").problem(404, "route_not_found");
    assert_eq!(lost["request_id"].as_str().unwrap().len(), 26);
    assert!(client.get("/metrics").text.contains("sovr_http_responses_total{status=\"404\"} 1\n"));

    let limited = home.serve(&["--rate", "1"]);
    let mut replies = (0..100).map(|_| limited.client().get("/v1/version"));
    let refused = replies.find(|reply| reply.status != 200).unwrap();
    refused.problem(429, "rate_limited");
    assert_eq!(refused.headers["retry-after"], "1");
    assert_eq!(limited.client().get("/healthz").status, 200);
}

#[test]
fn an_amount_keeps_its_digits() {
    let world = World::new(POLICY);
    let server = world.home.serve(&[]);
    let client = server.with_key(&world.home.key("pay", "wallet", &[]));
    let send = |amount: &str| {
        let arguments = format!(r#"{{"chain":"btc","to":"{PAYEE}","amount":{amount}}}"#);
        let params = format!(r#"{{"name":"{SEND}","arguments":{arguments}}}"#);
        let call = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#);
        Outcome::of(&client.post("/mcp", call).json())
    };
    send("0.00010000000000000000001").refused("INVALID_INPUT");
    send(SMALL).ok();
    assert_eq!(world.payments(), 1);
}

#[test]
fn only_a_key_that_opts_in_approves_by_form() {
    let world = World::new(POLICY);
    let plain = world.home.key("plain", "wallet", &[]);
    let trusted = world.home.key("trusted", "wallet", &["--forms"]);
    let server = world.home.serve(&[]);
    let (plain, trusted) = (server.with_key(&plain), server.with_key(&trusted));
    let mut call = json!({ "name": SEND, "arguments": payment("0.0007") });
    Outcome::of(&plain.call_with_forms(call.clone())).refused("APPROVAL_REQUIRED");

    call["arguments"] = payment(LARGE);
    call["requestState"] = trusted.call_with_forms(call.clone())["result"]["requestState"].take();
    call["inputResponses"] = json!({ "approval": sovr_testkit::Form::accept(true) });
    Outcome::of(&plain.call_with_forms(call.clone())).refused("APPROVAL_REQUIRED");
    assert_eq!(world.payments(), 0);
    Outcome::of(&trusted.call_with_forms(call)).ok();
    assert_eq!(world.payments(), 1);
}

#[test]
fn the_owner_unlocks_a_keys_identity() {
    let mut home = empty_home();
    home.json(&["init", "--name", "alice", "--custody", "human"]);
    let key = home.key("alice", "identity", &[]);
    home.unset_env("SOVR_PASSPHRASE");
    let server = home.serve(&[]);
    assert_eq!(server.with_key(&key).call(STATUS, json!({})).ok()["unlocked"], false);
    home.set_env("SOVR_PASSPHRASE", sovr_testkit::PASSPHRASE);
    home.ok(&["unlock"]);
    assert_eq!(server.with_key(&key).call(STATUS, json!({})).ok()["unlocked"], true);
}

#[test]
fn a_stop_lets_a_payment_finish() {
    let mut world = World::new(POLICY);
    let key = world.home.key("pay", "wallet", &[]);
    let paused = pause_at(&mut world.home, "send.stored");
    let server = world.home.serve(&[]);
    let client = server.with_key(&key);
    let paying = std::thread::spawn(move || client.call(SEND, payment(SMALL)).ok());
    eventually("the payment is stored", || paused.exists());
    server.terminate();
    eventually("it stops listening", || std::net::TcpStream::connect(&server.address).is_err());
    std::fs::remove_file(paused).unwrap();
    assert_eq!(paying.join().unwrap()["state"], "submitted");
    assert_eq!((server.exit_code(), world.payments()), (Some(0), 1));
}

/// Another user is in the interop suite, which can act as one.
#[test]
fn without_keys_a_request_through_a_proxy_is_refused_and_told_to_get_one() {
    let home = empty_home();
    let server = home.serve(&[]);
    let proxied = server.client().header("x-forwarded-for", "192.0.2.1");
    for path in ["/v1/collections", "/mcp", "/v1/agents/enroll", "/v1/items"] {
        assert_mentions(&proxied.post(path, "{}").problem(403, "forbidden"), "sovr key add");
    }
    assert_eq!(proxied.get("/healthz").status, 200);
    let key = home.key("k", "read", &[]);
    let keyed = server.with_key(&key).header("x-forwarded-for", "192.0.2.1");
    assert_eq!(keyed.get("/v1/collections").status, 200);
}
