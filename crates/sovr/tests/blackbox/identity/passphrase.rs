//! The owner never has to show the model a passphrase, and no secret comes back out.

use serde_json::json;
use sovr_testkit::{Client, PASSPHRASE, Ran, TestHome};

use crate::support::{POLICY, SMALL, STATUS, assert_mentions, empty_home, payment, text};

const CREATE: &str = "sovr_identity_create";
const UNLOCK: &str = "sovr_identity_unlock";
const TYPED: &str = "typed narwhal passphrase 2846";
const WORDS: &str = "legal winner thank year wave sausage worth useful legal winner thank yellow";

#[test]
fn without_a_passphrase_the_tools_point_to_the_terminal() {
    let home = empty_home();
    let mut client = without_variable(&home);
    let refusal = client.call(CREATE, json!({}));
    assert!(refusal.is_error);
    assert_mentions(&refusal.body["hint"], " init");

    home.ok(&["init", "--custody", "human"]);
    assert_mentions(&client.call(UNLOCK, json!({})).refused("LOCKED")["hint"], " unlock");
    home.ok(&["unlock"]);
    assert_eq!(client.call(STATUS, json!({})).ok()["unlocked"], true);
    assert_kept_secret(&home, client, &[PASSPHRASE]);
}

#[test]
fn a_passphrase_that_went_through_the_model_works_with_a_warning() {
    let home = empty_home();
    let mut client = without_variable(&home);
    let address = client.call(CREATE, json!({ "passphrase": TYPED })).ok()["address"].take();
    client.call("sovr_identity_lock", json!({})).ok();
    for (tool, arguments) in [
        (UNLOCK, json!({ "passphrase": format!("{TYPED}?") })),
        ("sovr_identity_profile", json!({})),
    ] {
        let hint = client.call(tool, arguments).refused("LOCKED")["hint"].take();
        assert_mentions(&hint, "`sovr unlock` in a terminal. Do not ask for the passphrase");
    }
    client.call(UNLOCK, json!({ "address": address, "passphrase": TYPED })).ok();
    assert_mentions(&client.call(STATUS, json!({})).ok()["warnings"], "passwd");
    assert_kept_secret(&home, client, &[TYPED]);
}

#[test]
fn a_passphrase_in_the_wrong_place_is_refused_and_not_repeated() {
    let home = empty_home();
    home.init("alice");
    let mut client = home.mcp().env("SOVR_LOG", "trace").start();
    for (tool, arguments) in [
        (CREATE, json!({ "custody": "env", "passphrase": TYPED })),
        (CREATE, json!({ "custody": "keychain", "passphrase": TYPED })),
        (CREATE, json!({ "password": TYPED })),
        (CREATE, json!({ "passphrase": [TYPED] })),
        (CREATE, json!({ "autoUnlock": TYPED })),
        (UNLOCK, json!({ "address": "alice", "passphrase": TYPED })),
    ] {
        client.call(tool, arguments).refused("INVALID_INPUT");
    }
    let malformed = json!({ "name": CREATE, "arguments": format!("passphrase={TYPED}") });
    assert_eq!(client.request("tools/call", malformed)["error"]["code"], -32602);
    assert_kept_secret(&home, client, &[TYPED, PASSPHRASE]);
}

#[test]
fn no_tool_log_or_file_shows_the_recovery_words() {
    let home = empty_home();
    let restore = ["--json", "restore", "--custody", "env"];
    let restored = Ran::of(home.command("sovr").args(restore), WORDS);
    assert_eq!(restored.code, Some(0), "{restored:?}");
    let mut client = home.mcp().env("SOVR_LOG", "trace").start();
    let address = client.call(UNLOCK, json!({})).ok()["address"].take();
    home.write_policy(text(&address), POLICY);
    for tool in client.tools() {
        for arguments in [json!({}), json!({ "chain": "btc" }), payment(SMALL)] {
            client.call(text(&tool["name"]), arguments);
            client.call(UNLOCK, json!({ "address": address })).ok();
        }
    }
    assert_kept_secret(&home, client, &["sausage", PASSPHRASE]);
}

/// A server that logs all it can, and cannot find a passphrase by itself.
fn without_variable(home: &TestHome) -> Client {
    home.mcp().env("SOVR_PASSPHRASE", "").env("SOVR_LOG", "trace").start()
}

#[track_caller]
fn assert_kept_secret(home: &TestHome, client: Client, secrets: &[&str]) {
    let Ran { stdout, stderr, .. } = client.close();
    let streams = [("stdout".into(), stdout.into()), ("stderr".into(), stderr.into())];
    for (place, content) in home.files().into_iter().chain(streams) {
        let content = String::from_utf8_lossy(&content);
        for secret in secrets {
            let leak = content.lines().find(|line| line.contains(secret));
            assert_eq!(leak, None, "in {}", place.display());
        }
    }
}

#[test]
fn guessing_a_passphrase_is_slowed() {
    let home = empty_home();
    home.ok(&["init", "--custody", "human"]);
    let mut client = without_variable(&home);
    (0..5).for_each(|_| assert!(client.call(UNLOCK, json!({ "passphrase": TYPED })).is_error));
    client.call(UNLOCK, json!({ "passphrase": PASSPHRASE })).refused("RATE_LIMITED");
    home.shift_clocks(60_000, 60_000);
    client.call(UNLOCK, json!({ "passphrase": PASSPHRASE })).ok();
}
