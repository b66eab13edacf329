//! Who may reach an identity's notes, and what they leave behind.

use std::fs;

use serde_json::{Value, json};
use sovr_testkit::MockArkiv;
use sovr_testkit::arkiv::Signer;
use sovr_testkit::embeddings::Fault;

use super::{Alice, FORGET, SAVE, SEARCH, note, query};
use crate::support::memory::{ids, with_embedder};
use crate::support::{assert_mentions, eventually, text};

fn calls() -> [(&'static str, Value); 3] {
    [(SEARCH, json!({})), (SAVE, note("new", "New.")), (FORGET, json!({ "ids": ["kept"] }))]
}

#[test]
fn a_lock_or_a_freeze_stops_all_three_tools() {
    let mut alice = Alice::start();
    alice.save(note("kept", "Kept."));
    alice.client.call("sovr_identity_lock", json!({})).ok();
    for (tool, arguments) in calls() {
        alice.client.call(tool, arguments).refused("LOCKED");
    }
    alice.client.call("sovr_identity_unlock", json!({})).ok();

    alice.embedder.inject(Fault::Stalled);
    let under_way = alice.client.begin(SAVE, note("late", "Late."));
    eventually("it is embedding", || alice.embedder.waiting() == 1);
    alice.home.ok(&["freeze", "alice"]);
    alice.embedder.heal();
    assert!(alice.client.finish(under_way).is_error);
    for (tool, arguments) in calls() {
        alice.client.call(tool, arguments).refused("FROZEN");
    }
    alice.home.ok(&["unfreeze", "alice"]);
    alice.client = alice.home.mcp().start();
    assert_eq!(alice.found(json!({})), ["kept"]);
}

#[test]
fn over_http_a_key_must_name_the_identity_and_have_the_scope() {
    let mut alice = Alice::start();
    alice.save(note("kept", "Kept."));
    alice.home.init("bob");
    let (home, server) = (&alice.home, alice.home.serve(&[]));
    let key = |scope, owner| home.key(&format!("{owner}-{scope}"), scope, &["--identity", owner]);
    let allowed = |key: &str| calls().map(|it| !server.with_key(key).call(it.0, it.1).is_error);
    assert_eq!(allowed(&home.key("nobody", "admin", &[])), [false; 3]);
    assert_eq!(allowed(&key("wallet", "alice")), [false; 3]);
    assert_eq!(allowed(&key("read", "alice")), [true, false, false]);
    assert_eq!(allowed(&key("write", "bob")), [true; 3]);

    let (writer, read_only) = (key("write", "alice"), home.serve(&["--read-only"]));
    let reader = read_only.with_key(&writer);
    for (name, arguments) in calls().into_iter().skip(1) {
        let reply = reader.rpc("tools/call", json!({ "name": name, "arguments": arguments }));
        assert_mentions(&reply.json()["error"], "read-only");
    }
    assert_eq!(ids(&reader.call(SEARCH, json!({})).ok()["results"]), ["kept"]);
    assert_eq!(allowed(&writer), [true; 3]);
    assert_eq!(alice.found(json!({})), ["new"]);
}

#[test]
fn each_call_is_audited_and_no_file_or_log_has_a_word_of_a_note() {
    let (home, embedder) = with_embedder();
    let (address, mut client) = (home.init("alice"), home.mcp().start());
    let log = || fs::read_to_string(home.file(&address, "audit.jsonl")).unwrap();
    let planted = |id| json!({ "id": id, "text": "zygote_text", "tags": ["zygotetag"], "thread": "zygotethread" });
    let mut files = Vec::new();
    embedder.inject(Fault::Down);
    for (tool, arguments, action) in [
        (SAVE, planted("zygote-deferred"), "memory.write"),
        (SEARCH, query("zygote zygotequery"), "memory.read"),
        (SAVE, planted("zygote-embedded"), "memory.write"),
        (FORGET, json!({ "ids": ["zygote-embedded"] }), "memory.delete"),
    ] {
        let before = log().matches(action).count();
        client.call(tool, arguments).ok();
        assert!(log().matches(action).count() > before, "{tool}");
        embedder.heal();
        files.extend(home.files());
    }
    assert!(!client.close().stderr.contains("zygot"));
    // The stem and the first five letters are terms too.
    for (path, content) in files.into_iter().chain(home.files()) {
        assert!(!String::from_utf8_lossy(&content).contains("zygot"), "{path:?}");
    }
}

#[test]
fn notes_stay_off_the_chain_and_their_tools_carry_no_warning_of_it() {
    let ((mut home, _embedder), node) = (with_embedder(), MockArkiv::start());
    home.use_arkiv(&node);
    home.use_arkiv_signer(Signer(1));
    home.init("alice");
    let mut client = home.mcp().start();
    let tools = client.tools();
    for (name, is_public) in [("arkivector_upsert", true), (SAVE, false), (FORGET, false)] {
        let tool = tools.iter().find(|tool| tool["name"] == name).unwrap();
        assert_eq!(text(&tool["description"]).contains("Arkiv chain"), is_public, "{name}");
        assert_eq!(tool["annotations"]["openWorldHint"], is_public, "{name}");
    }
    client.call(SAVE, note("one", "kept private")).ok();
    assert!(!node.has_heard("kept private"));
}
