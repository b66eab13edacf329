//! Approvals, caps, the freeze, the ledger and the audit log, beside a running server.

use std::fs;

use serde_json::json;
use sovr_testkit::Ran;
use sovr_testkit::esplora::MockEsplora;

use super::{Shop, assert_contains, home, refused};

#[test]
fn sovr_mcp_approve_takes_every_documented_command_line() {
    let mut shop = Shop::open();
    let (yes, no) = (shop.request("0.0006"), shop.request("0.0007"));
    let (root, buyer) = (shop.home.path(), shop.buyer.clone());
    let run = |shop: &Shop, line: String| {
        let ran = Ran::of(shop.home.command("sovr-mcp-approve").args(line.split(' ')), "");
        assert_eq!(ran.code, Some(0), "{line}: {ran:?}");
        ran.stdout
    };
    assert_contains(run(&shop, "list".into()), &no);
    let approve = format!("--home {} --id {yes} --approve", root.display());
    assert_contains(run(&shop, approve), &shop.payee);
    run(&shop, format!("--id {no} --deny"));
    shop.pay_with("0.0006", &yes).ok();
    shop.pay_with("0.0007", &no).refused("APPROVAL_DECLINED");

    run(&shop, format!("set-autonomy {buyer} --mode sovereign"));
    run(&shop, format!("set-autonomy {buyer} --raise-cap scrt per_tx_max 20"));
    run(&shop, format!("set-autonomy {buyer} --auto-freeze-denials 5"));
    shop.pay("0.0008").ok();
    run(&shop, format!("freeze {buyer} --wipe --yes --reason why"));
    run(&shop, format!("unfreeze {buyer}"));
}

#[test]
fn a_denial_is_final_and_an_old_request_cannot_be_approved() {
    let mut shop = Shop::open();
    let (denied, late) = (shop.request("0.0006"), shop.request("0.0007"));
    shop.home.ok(&["deny", &denied]);
    refused(&shop.home, &["approve", &denied], "APPROVAL_DECLINED");
    refused(&shop.home, &["approve", "0123456789abcdef"], "NOT_FOUND");
    shop.home.shift_clocks(16 * 60_000, 0);
    assert_contains(refused(&shop.home, &["approve", &late], "APPROVAL_INVALID"), "expired");
    assert_eq!(shop.home.json(&["approvals"])["approvals"], json!([]));
}

#[test]
fn set_autonomy_copies_the_shared_policy_and_keeps_its_form() {
    let home = home();
    let address = home.init("agent");
    let own = home.file(&address, "sovr-policy.yaml");
    let shared = home.path().join("sovr-policy.yaml");
    let before = "# Mine\r\nspending:\r\n  per_tx_max: { BTC: \"0.001\", xmr: 1 }  # small\r\n";
    fs::remove_file(&own).unwrap();
    fs::write(&shared, before).unwrap();

    home.ok(&["set-autonomy", "--raise-cap", "btc", "per_tx_max", "0.5", "--mode", "sovereign"]);
    let after = before.replace("\"0.001\"", "0.5") + "autonomy:\r\n  mode: sovereign\r\n";
    assert_eq!(fs::read_to_string(own).unwrap(), after);
    assert_eq!(fs::read_to_string(shared).unwrap(), before);
    assert_contains(home.ok(&["audit"]), "spending.per_tx_max.btc");
}

#[test]
fn set_autonomy_refuses_bad_values_and_side_effects() {
    let home = home();
    let address = home.init("agent");
    let linked = "spending:\n  per_tx_max: &caps { btc: 0.001 }\n  daily_max: *caps\n";
    home.write_policy(&address, linked);
    for [chain, key, value, named] in [
        ["btc", "per_tx_max", "0.5", "safely"],
        ["btc", "daily_mx", "1", "daily_mx"],
        ["doge", "daily_max", "1", "doge"],
        ["btc", "fee_max", "1, xmr: 9", "decimal"],
    ] {
        let args = ["set-autonomy", "--raise-cap", chain, key, value];
        assert_contains(&refused(&home, &args, "INVALID_INPUT")["message"], named);
    }
    assert_eq!(fs::read_to_string(home.file(&address, "sovr-policy.yaml")).unwrap(), linked);
}

#[test]
fn freeze_stops_a_running_server_and_voids_its_approvals() {
    let mut shop = Shop::open();
    let id = shop.request("0.0006");
    shop.home.ok(&["approve", &id]);
    shop.home.ok(&["freeze", "buyer", "--reason", "odd orders"]);
    shop.pay("0.0001").refused("FROZEN");
    assert_contains(shop.home.ok(&["status"]), "odd orders");

    shop.home.ok(&["unfreeze", "buyer"]);
    shop.agent.call("sovr_identity_unlock", json!({})).ok();
    shop.pay_with("0.0006", &id).refused("APPROVAL_INVALID");
    shop.pay("0.0001").ok();
}

#[test]
fn freeze_lists_payments_beyond_recall() {
    let mut shop = Shop::open();
    let node = MockEsplora::start();
    shop.home.use_esplora("regtest", node.url());
    shop.agent = shop.home.mcp().args(&["--identity", "buyer"]).start();
    let addresses = shop.agent.call("sovr_wallet_addresses", json!({})).ok();
    node.fund(addresses["btc"]["address"].as_str().unwrap(), 1_000_000);
    let other = shop.home.json(&["init", "--name", "other"]);
    shop.payee = other["btcAddress"].as_str().unwrap().into();
    let paid = shop.pay("0.0001").ok();
    assert_contains(shop.home.ok(&["freeze", "buyer"]), paid["txid"].as_str().unwrap());
}

#[test]
fn freeze_all_goes_on_past_an_identity_that_fails() {
    let home = home();
    let mut addresses = [home.init("one"), home.init("two")];
    addresses.sort();
    let audit = home.file(&addresses[0], "audit.jsonl");
    fs::remove_file(&audit).unwrap();
    fs::create_dir(&audit).unwrap();
    let ran = home.run(&["freeze", "--all"]);
    assert_eq!(ran.code, Some(1));
    assert_contains(ran.stderr, &addresses[0]);
    assert!(addresses.iter().all(|address| home.file(address, "FREEZE.json").exists()));
}

#[test]
fn ledger_reset_replaces_only_a_damaged_or_missing_ledger() {
    let mut shop = Shop::open();
    shop.pay("0.0001").ok();
    refused(&shop.home, &["ledger", "reset", "buyer"], "INVALID_INPUT");

    let ledger = shop.home.file(&shop.buyer, "spend-ledger.jsonl");
    let damaged = fs::read_to_string(&ledger).unwrap().replace("\"10000\"", "\"1\"");
    fs::write(&ledger, &damaged).unwrap();
    let reset = shop.home.json(&["ledger", "reset", "buyer"]);
    assert_eq!(fs::read_to_string(reset["setAside"].as_str().unwrap()).unwrap(), damaged);
    assert_contains(shop.home.ok(&["audit", "buyer"]), "owner.ledger_reset");
    shop.pay("0.0002").ok();

    fs::remove_file(&ledger).unwrap();
    shop.pay("0.0003").refused("CORRUPT");
    shop.home.ok(&["ledger", "reset", "buyer"]);
    shop.pay("0.0003").ok();
}

#[test]
fn audit_verify_fails_on_an_edited_entry() {
    let home = home();
    let address = home.init("agent");
    home.ok(&["freeze", "--reason", "original"]);
    home.ok(&["unfreeze"]);
    home.ok(&["audit", "verify"]);
    let log = home.file(&address, "audit.jsonl");
    fs::write(&log, fs::read_to_string(&log).unwrap().replace("original", "doctored")).unwrap();
    refused(&home, &["audit", "verify"], "CORRUPT");
}
