//! `sovr doctor` names what is wrong, says how to mend it, and goes on to the next check.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;
use sovr_testkit::esplora::Fault;
use sovr_testkit::{MockEsplora, MockEvm, MockLcd, MockWalletRpc, TestHome, monero};

use crate::support::{POLICY, SEND, SMALL, World, assert_mentions, empty_home, payment, text};

/// Every finding, of the home and then of each identity.
struct Report(Vec<Value>);

impl Report {
    #[track_caller]
    fn of(home: &TestHome) -> Self {
        let ran = home.run(&["--json", "doctor"]);
        let whole: Value = serde_json::from_str(&ran.stdout).unwrap();
        let parts = [&whole].into_iter().chain(whole["identities"].as_array().unwrap());
        let report =
            Self(parts.flat_map(|it| it["findings"].as_array().unwrap().clone()).collect());
        let sound = report.problems().is_empty();
        assert_eq!((&whole["ok"], ran.code), (&sound.into(), Some(i32::from(!sound))));
        report
    }

    fn problems(&self) -> Vec<&str> {
        let problems = self.0.iter().filter(|finding| finding["level"] == "problem");
        problems.map(|finding| text(&finding["check"])).collect()
    }

    #[track_caller]
    fn find(&self, check: &str, level: &str) -> &Value {
        let found = self.0.iter().find(|it| it["check"] == check && it["level"] == level);
        found.unwrap_or_else(|| panic!("no {level} for {check} in {:#?}", self.0))
    }
}

/// A world in which every endpoint answers.
fn healthy() -> (World, (MockLcd, MockEvm)) {
    let (mut world, lcd) = (World::new(POLICY), MockLcd::start());
    world.home.set_env("SOVR_SCRT_LCD_URL", lcd.url());
    let evm = MockEvm::start();
    world.home.set_env("SOVR_USDC_RPC_URL", evm.url());
    (world, (lcd, evm))
}

#[test]
fn a_sound_home_passes_and_an_absent_one_is_not_made() {
    let home = empty_home();
    assert_mentions(&home.ok(&["doctor"]), "sovr init");
    assert!(!home.path().exists());

    let (world, _lcd) = healthy();
    world.client().call(SEND, payment(SMALL)).ok();
    let policy = world.home.file(&world.address, "sovr-policy.yaml");
    fs::set_permissions(policy, Permissions::from_mode(0o600)).unwrap();
    let report = Report::of(&world.home);
    assert_eq!(report.problems(), [""; 0]);
    for check in ["files", "relay", "custody", "policy", "ledger", "audit", "btc", "scrt"] {
        report.find(check, "ok");
    }
    assert_mentions(report.find("backup", "warning"), "sovr backup");
}

#[test]
fn every_fault_is_reported_in_one_run_with_its_remedy() {
    let (world, _lcd) = healthy();
    world.client().call(SEND, payment(SMALL)).ok();
    world.home.ok(&["freeze"]);
    let edit = |name, from, to| {
        let path = world.home.file(&world.address, name);
        fs::write(&path, fs::read_to_string(&path).unwrap().replacen(from, to, 1)).unwrap();
    };
    edit("sovr-policy.yaml", "daily_max", "daily_mx");
    edit("spend-ledger.jsonl", "\"10000\"", "\"1\"");
    edit("audit.jsonl", "identity", "idemtity");
    edit("keystore.json", "{", "[");
    fs::write(world.home.file(&world.address, "sovr-wallet.json"), r#"{"bct": {}}"#).unwrap();
    fs::set_permissions(world.home.path(), Permissions::from_mode(0o755)).unwrap();

    let report = Report::of(&world.home);
    let expected = [
        ("files", "chmod -R go-rwx"),
        ("custody", "sovr restore"),
        ("freeze", "sovr unfreeze"),
        ("policy", "daily_mx"),
        ("ledger", "spend-ledger.jsonl"),
        ("audit", "audit.jsonl"),
        ("settings", "bct"),
    ];
    assert_eq!(report.problems(), expected.map(|(check, _)| check));
    let shown = world.home.run(&["doctor"]).stdout;
    for (check, words) in expected {
        assert_mentions(report.find(check, "problem"), words);
        assert_mentions(&shown, words);
    }
}

#[test]
fn each_endpoint_is_judged_by_itself_even_without_keys() {
    let ((mut world, _lcd), impostor) = (healthy(), MockEsplora::start());
    impostor.inject(Fault::WrongGenesis);
    let with_login = impostor.url().replace("//", "//me:hunter2@");
    world.home.use_esplora("regtest", &format!("{},{with_login}", world.node.url()));
    world.home.unset_env("SOVR_PASSPHRASE");

    let report = Report::of(&world.home);
    assert_eq!(report.problems(), ["btc"]);
    assert_mentions(report.find("btc", "ok"), world.node.url());
    assert_mentions(report.find("btc", "problem"), "is not on the network regtest");
    assert_mentions(report.find("custody", "warning"), "SOVR_PASSPHRASE");
    assert!(!world.home.run(&["doctor"]).stdout.contains("hunter2"));
}

#[test]
fn a_mainnet_without_a_backup_is_a_problem() {
    let (mut world, _lcd) = healthy();
    world.home.set_env("SOVR_BTC_NETWORK", "mainnet");
    assert_eq!(Report::of(&world.home).problems(), ["backup", "btc"]);
}

#[test]
fn a_relay_that_hangs_up_and_a_folder_that_is_a_file_are_problems() {
    let (mut home, listener) = (empty_home(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (url, file) = (format!("ws://{}", listener.local_addr().unwrap()), home.scratch("file"));
    std::thread::spawn(move || listener.incoming().for_each(drop));
    fs::write(&file, "").unwrap();
    home.set_env("SOVR_RELAY_URL", format!("local,{url},file://{}", file.display()));

    let report = Report::of(&home);
    assert_eq!(report.problems(), ["relay", "relay"]);
    assert_mentions(report.find("relay", "ok"), "local");
    assert_mentions(report.find("relay", "problem"), &url);
}

#[test]
fn a_monero_wallet_that_asks_for_no_login_is_warned_of() {
    let ((mut world, _lcd), rpc) = (healthy(), MockWalletRpc::start());
    world.home.set_env("SOVR_XMR_WALLET_RPC_URL", rpc.url());
    assert_mentions(Report::of(&world.home).find("xmr", "problem"), "sovr xmr setup");

    world.home.ok(&["xmr", "setup"]);
    assert!(!world.home.run(&["doctor"]).stdout.contains("--rpc-login"));
    rpc.inject(monero::Fault::NoLogin);
    assert_mentions(Report::of(&world.home).find("xmr", "warning"), "--rpc-login");

    world.home.unset_env("SOVR_PASSPHRASE");
    assert_mentions(Report::of(&world.home).find("xmr", "warning"), "was not checked");
}
