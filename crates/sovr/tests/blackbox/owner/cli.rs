//! The owner's commands.

mod controls;
mod recovery;

use std::fs;

use serde_json::{Value, json};
use sovr_testkit::{Client, Outcome, Ran, TestHome};

use crate::support::terminal::Terminal;

fn home() -> TestHome {
    TestHome::new(env!("CARGO_BIN_EXE_sovr"))
}

/// A funded agent with the starter policy, and somebody to pay.
struct FundedHome {
    home: TestHome,
    buyer: String,
    payee: String,
    agent: Client,
}

impl FundedHome {
    fn open() -> Self {
        let home = home();
        let buyer = home.init("buyer");
        let payee = home.json(&["init", "--name", "seller"])["btcAddress"].as_str().unwrap().into();
        home.ok(&["faucet", "buyer", "0.01"]);
        let agent = home.mcp().args(&["--identity", "buyer"]).start();
        Self { home, buyer, payee, agent }
    }

    fn pay(&mut self, amount: &str) -> Outcome {
        let payment = json!({"chain": "btc", "to": self.payee, "amount": amount});
        self.agent.call("sovr_payment_send", payment)
    }

    fn pay_with(&mut self, amount: &str, approval: &str) -> Outcome {
        let payment =
            json!({"chain": "btc", "to": self.payee, "amount": amount, "approvalId": approval});
        self.agent.call("sovr_payment_send", payment)
    }

    /// Asks for a payment that needs the owner, and gives the approval's id.
    fn request(&mut self, amount: &str) -> String {
        self.pay(amount).refused("APPROVAL_REQUIRED")["approvalId"].as_str().unwrap().into()
    }
}

/// Runs a command that must fail, and gives its error.
#[track_caller]
fn refused(home: &TestHome, args: &[&str], code: &str) -> Value {
    let ran = home.run(&[&["--json"], args].concat());
    let error: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!((ran.code, &error["code"]), (Some(1), &json!(code)), "{ran:?}");
    error
}

#[track_caller]
fn assert_contains(text: impl ToString, part: &str) {
    assert!(text.to_string().contains(part), "no {part:?} in {}", text.to_string());
}

#[test]
fn the_demo_ignores_the_users_settings_and_leaves_nothing_behind() {
    let mut home = home();
    fs::create_dir(home.scratch("tmp")).unwrap();
    home.set_env("TMPDIR", home.scratch("tmp"));
    home.set_env("SOVR_BTC_NETWORK", "mainnet");
    home.set_env("SOVR_TOOLS", "memory");
    let story = home.ok(&["demo"]);
    for part in ["already paid", "$ sovr approve", "POLICY_DENIED", "has 0.0007 BTC", "intact"] {
        assert_contains(&story, part);
    }
    assert_eq!(fs::read_dir(home.scratch("tmp")).unwrap().count(), 0);
    assert!(!home.path().exists());
    assert_eq!(home.dead_end_visits(), 0);
}

#[test]
fn the_demo_takes_no_for_an_answer() {
    let home = home();
    let mut terminal = Terminal::run(&home, &["demo"]);
    terminal.answer("[y/N]", "no");
    let story = terminal.finish(0);
    assert_contains(&story, "APPROVAL_DECLINED");
    assert_contains(&story, "has 0.0001 BTC");
}

#[test]
fn init_writes_a_policy_unless_a_shared_one_exists() {
    let home = home();
    let first = home.json(&["init", "--name", "first"]);
    assert_eq!((&first["name"], &first["custody"]), (&json!("first"), &json!("env")));
    let own = home.file(first["address"].as_str().unwrap(), "sovr-policy.yaml");
    assert_eq!(first["policy"], own.to_str().unwrap());
    assert_eq!(home.json(&["policy", "check"])["policy"]["spending"]["btc"]["dailyMax"], "0.002");

    let shared = home.path().join("sovr-policy.yaml");
    fs::write(&shared, "spending: {per_tx_max: {btc: 1}}").unwrap();
    assert_eq!(home.json(&["init", "--name", "second"])["policy"], shared.to_str().unwrap());
    refused(&home, &["init", "--name", "FIRST"], "INVALID_INPUT");
}

#[test]
fn init_with_bad_settings_creates_nothing() {
    let mut home = home();
    home.set_env("SOVR_BTC_NETWORK", "mainet");
    assert_eq!(home.run(&["init"]).code, Some(1));
    home.set_env("SOVR_BTC_NETWORK", "sandbox");
    home.unset_env("SOVR_PASSPHRASE");
    assert_contains(&refused(&home, &["init", "--custody", "human"], "LOCKED")["hint"], "terminal");
    // Only on Linux can a test point the keychain at nothing.
    if cfg!(target_os = "linux") {
        assert_contains(&refused(&home, &["init"], "UNAVAILABLE")["hint"], "--custody human");
    }
    assert_eq!(home.json(&["status"])["identities"], json!([]));
}

#[test]
fn status_shows_what_it_can_without_a_node_or_a_passphrase() {
    let mut funded = FundedHome::open();
    funded.pay("0.0001").ok();
    let id = funded.request("0.0006");
    let status = funded.home.ok(&["status", "buyer"]);
    for part in ["0.0098", "0.0019", &id] {
        assert_contains(&status, part);
    }

    funded.home.unset_env("SOVR_PASSPHRASE");
    let locked = funded.home.ok(&["status", "buyer"]);
    for part in ["SOVR_PASSPHRASE", "0.0019", &id] {
        assert_contains(&locked, part);
    }

    funded.home.set_env("SOVR_PASSPHRASE", sovr_testkit::PASSPHRASE);
    funded.home.set_env("SOVR_BTC_NETWORK", "regtest");
    let offline = funded.home.json(&["status", "buyer"]);
    assert_eq!(offline["identities"][0]["wallets"][0]["error"]["code"], "UNAVAILABLE");
}

#[test]
fn wrong_usage_exits_with_2_and_as_json_when_asked() {
    let home = home();
    let ran = home.run(&["--json", "approve", "../x"]);
    assert_eq!(ran.code, Some(2));
    assert_contains(&serde_json::from_str::<Value>(&ran.stdout).unwrap()["message"], "16 hex");
    let id = "0123456789abcdef";
    for args in [&[][..], &["--id", id], &["--approve"], &["--id", id, "--approve", "--deny"]] {
        assert_eq!(Ran::of(home.command("sovr-mcp-approve").args(args), "").code, Some(2));
    }
    assert_eq!(home.run(&["set-autonomy"]).code, Some(2));
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let home = home();
    home.init("agent");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ran = Ran::of(home.command("sovr").arg("audit").stdout(writer), "");
    assert_eq!((ran.code, ran.stderr.as_str()), (Some(0), ""));
}
