//! No public node is asked that the owner has not named. Every request for one lands at a proxy of
//! the test's own, which counts it and hangs up.

use std::fs;

use serde_json::json;
use sovr_testkit::TestHome;

use crate::support::{STATUS, World, assert_mentions, empty_home, text};

const BTC_ONLY: &str = "spending: { per_tx_max: { btc: 1 }, daily_max: { btc: 1 } }\n";
const EVERY_CHAIN: &str = "spending: { per_tx_max: { btc: 1, scrt: 1, xmr: 1, usdc: 1 } }\n";

fn use_default_nodes(home: &mut TestHome) {
    let dead_end = home.environment().remove("SOVR_SCRT_LCD_URL").unwrap();
    home.set_env("HTTPS_PROXY", dead_end);
    home.unset_env("SOVR_SCRT_LCD_URL");
    home.unset_env("SOVR_USDC_RPC_URL");
}

fn look_at_everything(home: &TestHome) {
    for command in [&["status"][..], &["doctor"], &["payment", "list"]] {
        home.ok(command);
    }
    let mut client = home.mcp().start();
    for tool in [STATUS, "sovr_policy_status", "sovr_wallet_addresses", "sovr_payment_history"] {
        client.call(tool, json!({})).ok();
    }
}

#[test]
fn a_sandbox_identity_is_offline_and_has_no_mainnet_address() {
    let mut home = empty_home();
    use_default_nodes(&mut home);
    home.unset_env("SOVR_BTC_NETWORK");
    home.unset_env("SOVR_BTC_ESPLORA_URL");
    let address = text(&home.json(&["init", "--sandbox"])["address"]).to_owned();
    home.write_policy(&address, EVERY_CHAIN);
    look_at_everything(&home);

    let mut client = home.mcp().start();
    let addresses = client.call("sovr_wallet_addresses", json!({})).ok();
    assert_eq!(addresses["xmr"]["network"], "stagenet");
    assert!(!addresses.to_string().contains("mainnet"));
    assert_mentions(&home.ok(&["status"]), "xmr stagenet");
    let payees = [("scrt", &*address), ("usdc", "0x1111111111111111111111111111111111111111")];
    for (chain, to) in payees {
        for (tool, arguments) in [
            ("sovr_wallet_balance", json!({ "chain": chain })),
            ("sovr_invoice_status", json!({ "chain": chain, "amount": "1" })),
            ("sovr_payment_send", json!({ "chain": chain, "to": to, "amount": "1" })),
        ] {
            let refusal = client.call(tool, arguments).refused("NOT_CONFIGURED");
            assert_mentions(&refusal["message"], "sandbox");
        }
    }
    assert_eq!(home.dead_end_visits(), 0);

    let named = r#"{"btc": {"network": "sandbox"}, "usdc": {"network": "base-sepolia"}}"#;
    fs::write(home.file(&address, "sovr-wallet.json"), named).unwrap();
    home.mcp().start().call("sovr_wallet_balance", json!({"chain": "usdc"})).refused("UNAVAILABLE");
    assert_ne!(home.dead_end_visits(), 0);
}

#[test]
fn a_chain_that_nothing_names_is_contacted_only_when_asked_for() {
    let mut world = World::new(BTC_ONLY);
    use_default_nodes(&mut world.home);
    let before = world.home.dead_end_visits();
    look_at_everything(&world.home);
    assert_eq!(world.home.dead_end_visits(), before);

    world.client().call("sovr_wallet_balance", json!({ "chain": "scrt" })).refused("UNAVAILABLE");
    assert_ne!(world.home.dead_end_visits(), before);
}
