//! Missing caps, fee budgets and payee lists. Each cap's edge is tested in `chains`.

use serde_json::json;

use crate::support::{
    OTHER_PAYEE, PAYEE, POLICY, SEND, SMALL, World, assert_mentions, budget, empty_home,
    eventually, payment, text, with,
};

#[test]
fn another_process_takes_over_from_a_killed_lock_holder() {
    let world = World::new(POLICY);
    let paused = world.home.scratch("paused");
    let mut other = world.client();
    budget(&mut other);
    let fault = format!("pause:send.reserved:{}", paused.display());
    let mut holder = world.home.mcp().env("SOVR_TEST_FAULT", fault).start();
    let _never_answered = holder.begin(SEND, payment("0.0002"));
    eventually("both locks are held", || paused.exists());

    let waiting = other.begin(SEND, payment(SMALL));
    drop(holder);
    other.finish(waiting).ok();
    assert_eq!(budget(&mut other)["spent"], SMALL);
}

#[test]
fn a_mainnet_needs_both_caps_and_a_test_network_warns() {
    let mut home = empty_home();
    home.write_policy(&home.init("alice"), "spending: { per_tx_max: { btc: 0.001 } }");
    let status = home.mcp().start().call("sovr_identity_status", json!({})).ok();
    assert_mentions(&status["warnings"], "daily_max");

    home.set_env("SOVR_BTC_NETWORK", "mainnet");
    let mut client = home.mcp().start();
    let to = "bc1qcr8te4kr609gcawutmrza0j4xv80jy8z306fyu";
    let denied = client.call(SEND, with(payment(SMALL), "to", to)).refused("POLICY_DENIED");
    assert_mentions(&denied["message"], "daily_max");
    let addresses = client.call("sovr_wallet_addresses", json!({})).ok();
    assert_mentions(&addresses["btc"]["warning"], "sovr backup");
    assert_eq!(home.dead_end_visits(), 0);
}

#[test]
fn an_empty_policy_denies() {
    let world = World::new("");
    world.client().call(SEND, payment(SMALL)).refused("POLICY_DENIED");
}

#[test]
fn a_wild_fee_estimate_is_refused_and_is_no_strike() {
    let world = World::new(&format!("{POLICY}autonomy: {{ auto_freeze_denials: 1 }}"));
    let mut client = world.client();
    world.node.set_fee_rate(50_000.0);
    assert_mentions(&client.call(SEND, payment(SMALL)).refused("UNAVAILABLE"), "sat/vB");
    world.node.set_fee_rate(1_000.0);
    assert_mentions(&client.call(SEND, payment(SMALL)).refused("POLICY_DENIED"), "fee_max");
    world.node.set_fee_rate(2.0);
    client.call(SEND, payment(SMALL)).ok();
}

#[test]
fn tiny_sends_stop_at_the_daily_fee_budget() {
    let world = World::new(&format!("{POLICY}  daily_fee_max: {{ btc: 0.00001 }}"));
    let mut client = world.client();
    let mut tiny = |n: u32| client.call(SEND, with(payment("0.000003"), "memo", n.to_string()));
    let fees: u64 = (0..3).map(|n| text(&tiny(n).ok()["feeBase"]).parse::<u64>().unwrap()).sum();
    assert_mentions(&tiny(3).refused("POLICY_DENIED"), "daily_fee_max");
    assert!(fees <= 1000 && fees + fees / 3 > 1000, "{fees}");
}

#[test]
fn a_payee_list_admits_only_its_addresses_in_any_spelling() {
    let world = World::new(&format!("{POLICY}  payees: {{ btc: [{}] }}", PAYEE.to_uppercase()));
    let mut client = world.client();
    client.call(SEND, with(payment(SMALL), "to", OTHER_PAYEE)).refused("POLICY_DENIED");
    client.call(SEND, payment(SMALL)).ok();
}

#[test]
fn dust_is_refused_before_any_request() {
    let world = World::new(POLICY);
    let (mut client, before) = (world.client(), world.node.requests());
    client.call(SEND, payment("0.00000001")).refused("INVALID_INPUT");
    assert_eq!((world.node.requests(), world.audited("payment.refused")), (before, 1));
}
