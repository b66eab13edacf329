//! Approvals, caps, the freeze, the ledger and the audit log, beside a running server.

use std::fs;

use serde_json::json;
use sovr_testkit::Ran;
use sovr_testkit::esplora::MockEsplora;

use super::{FundedHome, assert_contains, home, refused};

#[test]
fn sovr_mcp_approve_takes_every_documented_command_line() {
    let mut funded = FundedHome::open();
    let (yes, no) = (funded.request("0.0006"), funded.request("0.0007"));
    let (root, buyer) = (funded.home.path(), funded.buyer.clone());
    let run = |funded: &FundedHome, line: String| {
        let ran = Ran::of(funded.home.command("sovr-mcp-approve").args(line.split(' ')), "");
        assert_eq!(ran.code, Some(0), "{line}: {ran:?}");
        ran.stdout
    };
    assert_contains(run(&funded, "list".into()), &no);
    let approve = format!("--home {} --id {yes} --approve", root.display());
    assert_contains(run(&funded, approve), &funded.payee);
    run(&funded, format!("--id {no} --deny"));
    funded.pay_with("0.0006", &yes).ok();
    funded.pay_with("0.0007", &no).refused("APPROVAL_DECLINED");

    run(&funded, format!("set-autonomy {buyer} --mode sovereign"));
    run(&funded, format!("set-autonomy {buyer} --raise-cap scrt per_tx_max 20"));
    run(&funded, format!("set-autonomy {buyer} --auto-freeze-denials 5"));
    funded.pay("0.0008").ok();
    run(&funded, format!("freeze {buyer} --wipe --yes --reason why"));
    run(&funded, format!("unfreeze {buyer}"));
}

#[test]
fn a_denial_is_final_and_an_old_request_cannot_be_approved() {
    let mut funded = FundedHome::open();
    let (denied, late) = (funded.request("0.0006"), funded.request("0.0007"));
    funded.home.ok(&["deny", &denied]);
    refused(&funded.home, &["approve", &denied], "APPROVAL_DECLINED");
    refused(&funded.home, &["approve", "0123456789abcdef"], "NOT_FOUND");
    funded.home.shift_clocks(16 * 60_000, 0);
    assert_contains(refused(&funded.home, &["approve", &late], "APPROVAL_INVALID"), "expired");
    assert_eq!(funded.home.json(&["approvals"])["approvals"], json!([]));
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
    let mut funded = FundedHome::open();
    let id = funded.request("0.0006");
    funded.home.ok(&["approve", &id]);
    funded.home.ok(&["freeze", "buyer", "--reason", "odd orders"]);
    funded.pay("0.0001").refused("FROZEN");
    assert_contains(funded.home.ok(&["status"]), "odd orders");

    funded.home.ok(&["unfreeze", "buyer"]);
    funded.agent.call("sovr_identity_unlock", json!({})).ok();
    funded.pay_with("0.0006", &id).refused("APPROVAL_INVALID");
    funded.pay("0.0001").ok();
}

#[test]
fn freeze_lists_payments_beyond_recall() {
    let mut funded = FundedHome::open();
    let node = MockEsplora::start();
    funded.home.use_esplora("regtest", node.url());
    funded.agent = funded.home.mcp().args(&["--identity", "buyer"]).start();
    let addresses = funded.agent.call("sovr_wallet_addresses", json!({})).ok();
    node.fund(addresses["btc"]["address"].as_str().unwrap(), 1_000_000);
    let other = funded.home.json(&["init", "--name", "other"]);
    funded.payee = other["btcAddress"].as_str().unwrap().into();
    let paid = funded.pay("0.0001").ok();
    assert_contains(funded.home.ok(&["freeze", "buyer"]), paid["txid"].as_str().unwrap());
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
    let mut funded = FundedHome::open();
    funded.pay("0.0001").ok();
    refused(&funded.home, &["ledger", "reset", "buyer"], "INVALID_INPUT");

    let ledger = funded.home.file(&funded.buyer, "spend-ledger.jsonl");
    let damaged = fs::read_to_string(&ledger).unwrap().replace("\"10000\"", "\"1\"");
    fs::write(&ledger, &damaged).unwrap();
    let reset = funded.home.json(&["ledger", "reset", "buyer"]);
    assert_eq!(fs::read_to_string(reset["setAside"].as_str().unwrap()).unwrap(), damaged);
    assert_contains(funded.home.ok(&["audit", "buyer"]), "owner.ledger_reset");
    funded.pay("0.0002").ok();

    fs::remove_file(&ledger).unwrap();
    funded.pay("0.0003").refused("CORRUPT");
    funded.home.ok(&["ledger", "reset", "buyer"]);
    funded.pay("0.0003").ok();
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
