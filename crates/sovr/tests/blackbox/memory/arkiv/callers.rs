//! Gas is signed for a caller, and only while that caller may still have it.

use serde_json::{Value, json};
use sovr_testkit::arkiv::Fault;
use sovr_testkit::{Client, TestHome, Ticket};

use super::{Notes, US, definition, note};
use crate::support::{assert_mentions, eventually, text, with};

const UPSERT: &str = "arkivector_upsert";
/// Each turn at the signer's nonces starts by asking for them.
const NONCES: &str = "eth_getTransactionCount";

/// Each version differs, since a write that changes nothing is never signed.
fn write(version: u32) -> Value {
    let entity = json!({ "id": "cat", "vector": [1, version] });
    json!({ "collection": "notes", "entities": [entity], "wait": "none" })
}

fn permits(home: &TestHome) -> Vec<Value> {
    let log = std::fs::read_to_string(home.path().join("audit.jsonl")).unwrap();
    let entries = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    entries.filter(|it| it["action"] == "gas.permitted").map(|it| it["details"].clone()).collect()
}

/// Alice has one unmined write, and a second to the same entity that waits for it.
fn waiting() -> (Notes, Client, Ticket) {
    let notes = Notes::start();
    notes.home.init("alice");
    notes.node.inject(Fault::Stalled);
    let mut alice = notes.home.mcp().start();
    alice.call(UPSERT, write(1)).ok();
    let before = notes.node.calls(NONCES);
    let second = alice.begin(UPSERT, write(2));
    eventually("the second write waits", || notes.node.calls(NONCES) >= before + 6);
    (notes, alice, second)
}

#[test]
fn a_write_that_waits_while_its_caller_is_frozen_signs_no_gas() {
    let (notes, mut alice, second) = waiting();
    notes.home.ok(&["freeze", "alice"]);
    assert_mentions(&alice.finish(second).refused("FROZEN"), "unfreeze");

    // Another caller's turn finds the first overdue, and does not replace it.
    notes.node.mine(50);
    notes.post("entities", json!({ "entities": [note("dog")], "wait": "none" })).expect(202);
    let callers = Vec::from_iter(permits(&notes.home).iter().map(|it| it["identity"].is_string()));
    assert_eq!(callers, [true, false]);
}

#[test]
fn freeze_all_stops_following_preparing_submitting_and_the_outbox() {
    let notes = Notes::start();
    let prepare = json!({ "entities": [note("cat")], "from": US.address().to_string() });
    let signed = US.sign(&notes.post("entities:prepare", prepare.clone()).ok()["transactions"][0]);
    notes.node.inject(Fault::Stalled);
    notes.post("entities", json!({ "entities": [note("dog")], "wait": "none" })).expect(202);
    notes.home.ok(&["freeze", "--all"]);

    // A server that starts goes through its outbox, where the dog is overdue.
    let mut asked = 0;
    let notes = notes.restart(|_, node| {
        node.mine(50);
        asked = node.calls(NONCES);
    });
    eventually("it has looked at the outbox", || notes.node.calls(NONCES) >= asked + 2);
    for answer in [
        notes.post("entities:prepare", prepare),
        notes.post("entities:submit", json!({ "signed_transactions": [signed] })),
        notes.upsert([note("cat")]),
        notes.follow(json!({ "definition": with(definition(), "name", "others") })),
        notes.rest.send("DELETE", "/v1/collections/notes", &[], ""),
    ] {
        assert_mentions(&answer.refused(403, "forbidden"), "frozen");
    }
    assert_eq!(notes.node.calls("eth_sendRawTransaction"), 1);
}

#[test]
fn a_tool_answers_in_time_while_its_write_is_unmined() {
    let notes = Notes::start();
    notes.node.inject(Fault::Stalled);
    let mut client = notes.home.mcp().env("SOVR_TEST_PATIENCE_MS", "500").start();
    let write = with(write(1), "wait", "indexed");
    client.call(UPSERT, write.clone()).refused("timeout");
    notes.node.heal();
    eventually("the same call ends it", || !client.call(UPSERT, write.clone()).is_error);
    assert_eq!(notes.node.mined().len(), 1);
}

#[test]
fn a_write_that_is_cancelled_while_it_waits_signs_no_gas() {
    let (notes, mut alice, second) = waiting();
    alice.cancel(second);
    alice.tools();
    notes.node.heal();
    alice.call(UPSERT, with(write(3), "wait", "indexed")).ok();
    alice.close();
    assert_eq!((permits(&notes.home).len(), notes.node.mined().len()), (2, 2));
}

#[test]
fn the_log_names_the_key_and_its_identity() {
    let mut notes = Notes::start();
    let alice = notes.home.init("alice");
    let made =
        notes.home.json(&["key", "add", "scribe", "--scopes", "write", "--identity", "alice"]);
    notes.rest.key = Some(text(&made["key"]).to_owned());
    notes.upsert([note("cat")]).ok();
    let permit = &permits(&notes.home)[0];
    assert_eq!([&permit["key"], &permit["identity"]], ["scribe", &alice]);
}
