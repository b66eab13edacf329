//! Limits of size, number and time, tried just past them by a program that has little memory and time.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;

use serde_json::json;
use sovr_testkit::{Client, Launch, Ran, Served, TestHome};

use crate::support::messaging::{Pair, WRITE, to};
use crate::support::{
    POLICY, SEND, SMALL, STATUS, World, assert_mentions, empty_home, payment, request_approval,
    with,
};

const MIB: usize = 1 << 20;

/// `sovr`, with 512 MiB of data and 60 seconds of processor time.
fn confined(home: &TestHome, args: &[&str]) -> Command {
    let mut command = home.command("/bin/sh");
    command.args(["-c", r#"ulimit -d 524288 && ulimit -t 60 && exec "$0" "$@""#]);
    // Each thread's stack counts as data.
    command.envs([("TOKIO_WORKER_THREADS", "2"), ("RAYON_NUM_THREADS", "2")]);
    command.arg(env!("CARGO_BIN_EXE_sovr")).args(args);
    command
}

fn alice(home: &TestHome) -> Client {
    Launch::new(confined(home, &["mcp", "--identity", "alice"])).start()
}

#[test]
fn a_message_and_a_group() {
    let pair = Pair::new();
    let mut alice = alice(&pair.home);
    alice.call(WRITE, to("bob", &"x".repeat(16 << 10))).ok();
    let long = alice.call(WRITE, to("bob", &"x".repeat((16 << 10) + 1)));
    assert_mentions(&long.refused("INVALID_INPUT"), "16");
    let crowd = json!({ "members": vec!["bob"; 257], "text": "hi" });
    assert_mentions(&alice.call("sovr_group_send", crowd).refused("INVALID_INPUT"), "256");
}

#[test]
fn a_line_in_size_and_depth() {
    let home = empty_home();
    home.init("alice");
    let mut alice = alice(&home);
    let deep = "[".repeat(64) + &"]".repeat(64);
    for (params, limit) in
        [(format!("\"{}\"", "x".repeat(32 * MIB)), "32 MiB"), (deep, "64 levels")]
    {
        alice.write(&format!(r#"{{"jsonrpc":"2.0","id":"a","method":"ping","params":{params}}}"#));
        assert_mentions(&alice.receive(|message| message["error"].is_object())["error"], limit);
    }
    alice.call(STATUS, json!({})).ok();
}

#[test]
fn the_values_inside_strings() {
    let home = empty_home();
    home.init("alice");
    let mut alice = alice(&home);
    let list = |item: &str, count| format!("[{}{item}]", format!("{item},").repeat(count));
    let object = |count| format!(r#"{{"a":{}}}"#, list("[0]", count));
    let entity = json!({ "id": "a", "attributes": object(20_000) });
    let deep = r#"{"a":"#.repeat(65) + "0" + &"}".repeat(65);
    for (tool, name, value, limit) in [
        ("arkivector_upsert", "entities", json!(list("{}", 28_000_000 / 3)), "500000 values"),
        ("arkivector_upsert", "entities", json!(vec![object(20_000); 20]), "500000 values"),
        ("arkivector_upsert", "entities", json!(vec![entity; 20]), "500000 values"),
        ("arkivector_delete", "refs", json!(list("1", 500_000)), "500000 values"),
        ("arkivector_count", "filter", json!(object(250_000)), "500000 values"),
        ("arkivector_count", "filter", json!(deep), "64 levels"),
    ] {
        let answer = alice.call(tool, with(json!({ "collection": "memory" }), name, value));
        assert_mentions(&answer.refused("INVALID_INPUT"), limit);
    }

    // Few commas, and many values.
    let nested = list(&("[".repeat(50) + &"]".repeat(50)), 10_001);
    alice.write(&format!(r#"{{"jsonrpc":"2.0","id":"a","method":"ping","params":{nested}}}"#));
    assert_mentions(&alice.receive(|it| it["error"].is_object())["error"], "500000 values");
    alice.call(STATUS, json!({})).ok();
}

#[test]
fn the_values_of_an_http_body() {
    let home = empty_home();
    let server = Served::start(confined(&home, &["serve", "--listen", "127.0.0.1:0"]));
    let client = server.client();
    let searches = format!(r#"{{"searches":[{}{{}}]}}"#, "{},".repeat(3_000_000));
    let many = client.post("/v1/collections/pets/search:batch", searches);
    assert_mentions(&many.problem(413, "payload_too_large"), "250000 objects");
    let numbers = format!(r#"{{"vector":[{}0]}}"#, "0,".repeat(500_000));
    assert_mentions(&client.post("/v1/agents/enroll", &numbers).text, "500000 values");
    client.post("/v1/collections/pets/search", numbers).problem(404, "collection_not_found");
}

#[test]
fn an_http_body_in_size_and_depth() {
    let home = empty_home();
    let server = Served::start(confined(&home, &["serve", "--listen", "127.0.0.1:0"]));
    let client = server.client();
    // Refused before a byte of it is sent.
    let announcing = client.header("content-length", &(32 * MIB + 1).to_string());
    assert_mentions(&announcing.post("/mcp", "").text, "32 MiB");
    assert_mentions(&client.post("/mcp", "[".repeat(65) + &"]".repeat(65)).text, "64 levels");
    assert_eq!(client.get("/healthz").status, 200);
}

#[test]
fn a_memo_and_the_approvals_that_wait() {
    let world = World::new(POLICY);
    let mut alice = alice(&world.home);
    let wordy = alice.call(SEND, with(payment(SMALL), "memo", "x".repeat(257)));
    assert_mentions(&wordy.refused("INVALID_INPUT"), "256");
    for number in 0..20 {
        request_approval(&mut alice, payment(&format!("0.0006{number:02}")));
    }
    assert_mentions(&alice.call(SEND, payment("0.0007")).refused("RATE_LIMITED"), "20");
    assert_eq!(world.payments(), 0);
}

#[test]
fn unpaid_invoices() {
    let home = empty_home();
    home.init("alice");
    let (mut alice, terms) = (alice(&home), json!({ "chain": "btc", "amount": SMALL }));
    for _ in 0..200 {
        alice.call("sovr_invoice_create", terms.clone()).ok();
    }
    assert_mentions(&alice.call("sovr_invoice_create", terms).refused("RATE_LIMITED"), "200");
}

#[test]
fn settings_files_and_a_secret() {
    let home = empty_home();
    let address = home.init("alice");
    let refused = |args: &[&str], input: &str, limit| {
        let ran = Ran::of(&mut confined(&home, args), input);
        assert_eq!(ran.code, Some(1), "{ran:?}");
        assert_mentions(&(ran.stdout + &ran.stderr), limit);
    };
    refused(&["secret", "add", "api"], &"x".repeat((64 << 10) + 1), "65536");
    for (file, command) in [
        (home.file(&address, "sovr-policy.yaml"), ["policy", "check"]),
        (home.file(&address, "sovr-wallet.json"), ["doctor", "alice"]),
    ] {
        fs::write(&file, format!("{{}}{}", " ".repeat(MIB - 1))).unwrap();
        refused(&command, "", "1 MiB");
        fs::remove_file(file).unwrap();
    }
}

/// A home whose node and whose one granted site are `peer`, and its URL.
fn home_that_asks(peer: &TcpListener) -> (TestHome, String) {
    let (mut home, url) = (empty_home(), format!("http://{}/v1", peer.local_addr().unwrap()));
    home.use_esplora("regtest", &url);
    home.init("alice");
    Ran::of(home.command("sovr").args(["secret", "add", "api"]), "a value of some length");
    home.ok(&["secret", "grant", "api", "--url", &url]);
    (home, url)
}

#[test]
fn a_node_and_a_site_that_never_answer() {
    let peer = TcpListener::bind("127.0.0.1:0").unwrap();
    let (home, url) = home_that_asks(&peer);
    let mut alice = alice(&home);
    let calls = [
        alice.begin("sovr_wallet_balance", json!({ "chain": "btc" })),
        alice.begin("sovr_fetch", json!({ "url": url })),
    ];
    for call in calls {
        assert_mentions(&alice.finish(call).refused("UNAVAILABLE"), "30 s");
    }
}

#[test]
fn a_nodes_reply_and_a_fetched_body_that_never_end() {
    let peer = TcpListener::bind("127.0.0.1:0").unwrap();
    let (home, url) = home_that_asks(&peer);
    std::thread::spawn(move || {
        for mut asker in peer.incoming().flatten() {
            let _ = asker.read(&mut [0; 4096]).and(asker.write_all(b"HTTP/1.1 200 OK\r\n\r\n"));
            while asker.write_all(&[b'0'; 4096]).is_ok() {}
        }
    });
    let mut alice = alice(&home);
    let balance = alice.call("sovr_wallet_balance", json!({ "chain": "btc" }));
    assert_mentions(&balance.refused("UNAVAILABLE"), "80 MiB");
    let fetched = alice.call("sovr_fetch", json!({ "url": url, "maxBytes": MIB })).ok();
    assert_eq!(fetched["truncated"], true);
    assert!((MIB - 4096..=MIB).contains(&fetched["body"].as_str().unwrap().len()));
}
