//! Which Bitcoin network an identity starts on. Nothing here asks a node.

use std::fs;

use serde_json::{Value, json};
use sovr_testkit::{Client, Ran, TestHome};

use crate::support::owner::{by_owner, owner};
use crate::support::{STATUS, assert_mentions, empty_home};

fn without_variables() -> TestHome {
    let mut home = empty_home();
    home.unset_env("SOVR_BTC_NETWORK");
    home.unset_env("SOVR_BTC_ESPLORA_URL");
    home
}

fn network(client: &mut Client) -> Value {
    client.call(STATUS, json!({})).ok()["networks"]["btc"].take()
}

#[test]
fn init_chooses_signet_unless_something_else_is_stated() {
    let mut home = without_variables();
    assert_eq!(home.json(&["init", "--name", "new"])["btcNetwork"], "signet");
    assert_eq!(home.json(&["init", "--name", "play", "--sandbox"])["btcNetwork"], "sandbox");
    let mut later =
        home.mcp().args(&["--identity", "new"]).env("SOVR_BTC_NETWORK", "sandbox").start();
    assert_eq!(network(&mut later), "sandbox");

    home.set_env("SOVR_BTC_ESPLORA_URL", "http://127.0.0.1:1");
    assert_eq!(home.json(&["init", "--name", "own-node"])["btcNetwork"], "testnet");
    home.set_env("SOVR_BTC_NETWORK", "regtest");
    assert_eq!(home.json(&["init", "--name", "stated"])["btcNetwork"], "regtest");
}

#[test]
fn signet_is_signed_under_an_owner_key() {
    let home = without_variables();
    owner(&home, &["owner", "init"]);
    owner(&home, &["init", "--name", "new"]);
    assert_eq!(network(&mut home.mcp().start()), "signet");
}

#[test]
fn a_tools_identity_stays_on_testnet_and_words_come_back_where_init_puts_them() {
    let home = without_variables();
    let mut client = home.mcp().start();
    client.call("sovr_identity_create", json!({ "name": "made", "custody": "env" })).ok();
    assert_eq!(network(&mut client), "testnet");

    let words = format!("{}about", "abandon ".repeat(11));
    let restored = Ran::of(home.command("sovr").args(["restore", "--json"]), &words);
    assert_eq!(serde_json::from_str::<Value>(&restored.stdout).unwrap()["btcNetwork"], "signet");
}

#[test]
fn the_homes_wallet_file_is_for_new_identities_and_doctor_names_a_conflict() {
    let home = without_variables();
    home.ok(&["init", "--name", "old", "--sandbox"]);
    let shared = home.path().join("sovr-wallet.json");
    let regtest =
        r#"{"BTC": {"network": "Regtest", "esploraUrl": "http://me:hunter2@127.0.0.1:1"}}"#;
    fs::write(&shared, format!("\u{feff}{regtest}\r\n")).unwrap();

    assert_eq!(home.json(&["init", "--name", "new"])["btcNetwork"], "regtest");
    assert_eq!(home.json(&["init", "--name", "play", "--sandbox"])["btcNetwork"], "sandbox");
    let mut client = home.mcp().start();
    assert_eq!(network(&mut client), "sandbox");
    client.call("sovr_identity_create", json!({ "name": "made", "custody": "env" })).ok();
    assert_eq!(network(&mut client), "regtest");

    let report = home.run(&["doctor", "old"]).stdout;
    assert_mentions(&report, "btc.network is Regtest there, and sandbox here");
    assert!(!report.contains("hunter2"));
    assert!(!home.run(&["doctor", "new"]).stdout.contains("only for new identities"));

    fs::write(&shared, r#"{"xmr": {"network": "stagenet"}}"#).unwrap();
    assert_eq!(home.json(&["init", "--name", "silent"])["btcNetwork"], "signet");

    fs::write(&shared, r#"{"btc": {"network": "moon"}}"#).unwrap();
    assert_eq!(network(&mut home.mcp().args(&["--identity", "new"]).start()), "regtest");
    assert_mentions(&home.run(&["init"]).stderr, &shared.to_string_lossy());
    assert_mentions(&home.run(&["doctor", "old"]).stdout, "moon");
}

#[test]
fn under_an_owner_key_the_homes_wallet_file_counts_only_as_signed() {
    let home = without_variables();
    owner(&home, &["owner", "init"]);
    fs::write(home.path().join("sovr-wallet.json"), r#"{"btc": {"network": "sandbox"}}"#).unwrap();
    assert_mentions(&by_owner(&home, &["init"]).stderr, "sovr policy sign @home");
    owner(&home, &["policy", "sign", "@home"]);
    owner(&home, &["init"]);
    assert_eq!(network(&mut home.mcp().start()), "sandbox");
}
