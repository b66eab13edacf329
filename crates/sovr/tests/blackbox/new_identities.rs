//! Which Bitcoin network an identity starts on. Nothing here asks a node.

use serde_json::{Value, json};
use sovr_testkit::{Client, Ran, TestHome};

use crate::owner_key::owner;
use crate::world::{STATUS, empty_home};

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
