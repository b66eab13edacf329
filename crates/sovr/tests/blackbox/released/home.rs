//! A home that a release wrote opens whole, and its agents carry on.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use serde_json::{Value, json};
use sovr_testkit::{Ran, TestHome};

use super::{read_json, releases, write_json};
use crate::support::memory::with_embedder;
use crate::support::messaging::{ADD, WRITE, card, column, next_texts, to};
use crate::support::owner::{owner, upgrade};
use crate::support::{
    LARGE, POLICY, SEND, SMALL, assert_mentions, budget, request_approval, text, with,
};

const SECRET: &str = "a value that only this test knows";

#[test]
fn a_released_home_opens_whole() {
    for release in releases(record) {
        let (home, _embedder) = with_embedder();
        assert_whole(&home, &restore(&home, &release));
    }
}

#[test]
fn a_released_home_goes_under_one_passphrase_with_nothing_lost() {
    for release in releases(|_| ()) {
        let (mut home, _embedder) = with_embedder();
        let facts = restore(&home, &release);
        let wallets = |home: &TestHome| {
            agents(home).map(|mut agent| {
                let addresses = agent.call("sovr_wallet_addresses", json!({})).ok();
                (addresses, agent.call("sovr_wallet_balance", json!({ "chain": "btc" })).ok())
            })
        };
        let before = wallets(&home);
        upgrade(&home, &["claude-code", "alice", "--write"]).finish(0);
        assert_eq!(home.run(&["secret", "show", "api"]).code, Some(1));
        home.unset_env("SOVR_PASSPHRASE");
        for name in ["alice", "bob"] {
            owner(&home, &["unlock", name]);
        }
        assert_eq!(wallets(&home), before);
        assert_whole(&home, &facts);
    }
}

/// Gives the release's facts.
fn restore(home: &TestHome, release: &Path) -> Value {
    let facts = read_json(&release.join("facts.json"));
    home.restore_from(&release.join("home"));
    // Budgets and approvals last only so long.
    let back = facts["at"].as_i64().unwrap() - now_ms();
    home.shift_clocks(back, back);
    facts
}

fn assert_whole(home: &TestHome, facts: &Value) {
    let [mut alice, mut bob] = agents(home);

    let again = alice.call(SEND, facts["payment"].clone()).ok();
    assert_eq!((&again["txid"], &again["duplicate"]), (&facts["txid"], &json!(true)));
    assert_eq!(budget(&mut alice)["spent"], facts["spent"]);
    assert_eq!(
        bob.call("sovr_invoice_status", json!({ "invoiceId": facts["invoiceId"] })).ok()["state"],
        facts["invoiceState"]
    );
    assert_mentions(&home.ok(&["approvals"]), text(&facts["approvalId"]));

    // The relay goes by the real clock, and would refuse a message from then as expired.
    home.shift_clocks(0, 0);
    let thread = alice.call("sovr_thread_history", json!({ "peer": "bob" })).ok();
    assert_eq!(column(&thread, "text"), ["before"]);
    alice.call(WRITE, to("bob", "after")).ok();
    assert_eq!(next_texts(&mut bob, 1), ["after"]);

    assert_eq!(owner(home, &["secret", "show", "api"]), SECRET);
    let items = alice.call("list_items", json!({})).ok()["items"].take();
    for part in ["/0/id", "/0/label", "/0/profileId", "/0/grants/0/use", "/1"] {
        assert_eq!(items.pointer(part), facts["items"].pointer(part));
    }
    let server = home.serve(&[]);
    let count = server
        .with_key(text(&facts["key"]))
        .call("arkivector_count", json!({ "collection": "notes" }));
    assert_eq!(count.ok()["count"], 1);
    let recalled =
        alice.call("arkivector_search", json!({ "collection": "memory", "text": "tea" })).ok();
    assert_eq!(recalled["results"][0]["document"], "Bob likes tea");
    for request in [json!({ "query": "Who liked teas?" }), json!({})] {
        let note = &alice.call("sovr_memory_search", request).ok()["results"][0];
        assert_eq!((text(&note["id"]), text(&note["text"])), ("b", "Bob likes tea"));
        assert!(note["at"].as_i64().unwrap().abs_diff(facts["at"].as_i64().unwrap()) < 60_000);
    }
    let by_words = json!({ "collection": "memory", "text": "liked", "mode": "keyword" });
    assert_eq!(alice.call("arkivector_search", by_words).ok()["results"][0]["id"], "b");

    for name in ["alice", "bob", "@home"] {
        home.ok(&["audit", "verify", name]);
    }
}

fn record(folder: &Path) {
    let (home, _embedder) = with_embedder();
    home.write_policy(&home.init("alice"), POLICY);
    home.init("bob");
    home.ok(&["faucet", "alice", "0.01"]);
    home.ok(&["memory", "create", "notes", "--dimensions", "2"]);
    Ran::of(home.command("sovr").args(["secret", "add", "api"]), SECRET);
    home.ok(&["secret", "grant", "api", "--to", "alice", "--url", "https://example.com/v1"]);
    let [mut alice, mut bob] = agents(&home);

    alice.call(ADD, card(&mut bob)).ok();
    bob.call(ADD, card(&mut alice)).ok();
    alice.call(WRITE, to("bob", "before")).ok();
    assert_eq!(next_texts(&mut bob, 1), ["before"]);
    let invoice = bob.call("sovr_invoice_create", json!({ "chain": "btc", "amount": SMALL })).ok();
    let plain = json!({ "chain": "btc", "to": invoice["address"], "amount": SMALL });
    let payment = with(plain.clone(), "idempotencyKey", "first");
    for (collection, entity) in [
        ("notes", json!({ "id": "a", "vector": [1, 2] })),
        ("memory", json!({ "id": "b", "document": "Bob likes tea" })),
    ] {
        alice
            .call("arkivector_upsert", json!({ "collection": collection, "entities": [entity] }))
            .ok();
    }
    let facts: Value = json!({
        "txid": alice.call(SEND, payment.clone()).ok()["txid"],
        "payment": payment,
        "spent": budget(&mut alice)["spent"],
        "invoiceId": invoice["invoiceId"],
        "invoiceState": bob.call("sovr_invoice_status", json!({ "invoiceId": invoice["invoiceId"] })).ok()["state"],
        "approvalId": request_approval(&mut alice, with(plain, "amount", LARGE)),
        "items": alice.call("list_items", json!({})).ok()["items"],
        "key": home.key("reader", "read", &[]),
        "at": now_ms(),
    });
    for agent in [alice, bob] {
        assert_eq!(agent.close().code, Some(0));
    }
    write_json(&folder.join("facts.json"), &facts);
    for (path, content) in home.files() {
        let copy = folder.join("home").join(path.strip_prefix(home.path()).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::write(copy, content).unwrap();
    }
}

fn agents(home: &TestHome) -> [sovr_testkit::Client; 2] {
    ["alice", "bob"].map(|name| home.mcp().args(&["--identity", name]).start())
}

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}
