//! Passphrases and recovery words: the owner is never locked out.

use std::fs;

use serde_json::{Value, json};
use sovr_testkit::{PASSPHRASE, Ran, TestHome};

use super::{FundedHome, Terminal, assert_contains, home, refused};

const NEW_PASSPHRASE: &str = "another planted passphrase";

/// The numbered words, as `sovr backup` shows them.
fn back_up(home: &TestHome, name: &str) -> String {
    let screen = Terminal::run(home, &["backup", name]).finish(0);
    screen.lines().filter(|line| line.starts_with("  ")).collect::<Vec<_>>().join("\r\n")
}

fn restore(home: &TestHome, words: &str) -> Value {
    let ran = Ran::of(home.command("sovr").args(["restore", "--json"]), words);
    assert_eq!(ran.code, Some(0), "{ran:?}");
    serde_json::from_str(&ran.stdout).unwrap()
}

fn profile(home: &TestHome, address: &str) -> Value {
    serde_json::from_slice(&fs::read(home.file(address, "identity.json")).unwrap()).unwrap()
}

#[test]
fn the_words_bring_back_the_same_addresses_after_the_home_is_lost() {
    let home = home();
    let made = home.json(&["init", "--name", "agent"]);
    let address = made["address"].as_str().unwrap();
    let words = back_up(&home, "agent");
    assert_eq!(profile(&home, address)["backedUp"], true);
    assert_contains(home.ok(&["audit"]), "owner.backup");

    fs::remove_dir_all(home.path()).unwrap();
    let restored = restore(&home, &words);
    assert_eq!(restored["address"], made["address"]);
    assert_eq!(restored["btcAddress"], made["btcAddress"]);
    let profile = profile(&home, address);
    assert_eq!((&profile["restored"], &profile["backedUp"]), (&json!(true), &json!(true)));
}

#[test]
fn words_typed_at_a_terminal_give_the_published_addresses() {
    let mut home = home();
    home.set_env("SOVR_BTC_NETWORK", "mainnet");
    let mut terminal = Terminal::run(&home, &["restore"]);
    terminal.answer("Recovery words", &format!("{}about", "abandon ".repeat(11)));
    let screen = terminal.finish(0);
    assert_contains(&screen, "secret1gkle2qetd47g4qlruxu8kx4m97875t66qsgr0p");
    assert_contains(&screen, "bc1qcr8te4kr609gcawutmrza0j4xv80jy8z306fyu");
}

#[test]
fn backup_refuses_a_pipe() {
    let home = home();
    let address = home.init("agent");
    assert_contains(&refused(&home, &["backup"], "INVALID_INPUT")["message"], "terminal");
    assert_eq!(profile(&home, &address)["backedUp"], false);
}

#[test]
fn a_kill_during_init_leaves_no_identity() {
    let home = home();
    let mut init = home.command("sovr");
    init.args(["init", "--name", "agent"]).env("SOVR_TEST_FAULT", "crash:identity.drafted");
    let killed = Ran::of(&mut init, "");
    assert_eq!((killed.code, killed.stdout.as_str()), (None, ""));
    assert_eq!(home.json(&["status"])["identities"], json!([]));
    home.init("agent");
    assert_eq!(fs::read_dir(home.path().join("identities")).unwrap().count(), 1);
}

#[test]
fn no_backup_is_made_past_a_log_that_is_merely_out_of_reach() {
    let home = home();
    let (log, out) = (home.file(&home.init("agent"), "audit.jsonl"), home.scratch("agent.age"));
    fs::remove_file(&log).and_then(|()| fs::create_dir(&log)).unwrap();
    refused(&home, &["backup", "--out", out.to_str().unwrap()], "UNAVAILABLE");
    assert!(!out.exists());
}

#[test]
fn the_only_keys_are_wiped_only_on_a_yes() {
    let home = home();
    let address = home.init("agent");
    let keystore = home.file(&address, "keystore.json");
    let error = refused(&home, &["freeze", "--wipe"], "INVALID_INPUT");
    assert_contains(&error["hint"], "--yes");
    assert!(home.file(&address, "FREEZE.json").exists() && keystore.exists());

    assert_eq!(home.json(&["freeze", "--wipe", "--yes"])["identities"][0]["wiped"], true);
    assert!(!keystore.exists());
}

#[test]
fn restoring_after_a_wipe_keeps_the_freeze_and_the_days_spending() {
    let mut funded = FundedHome::open();
    funded.pay("0.0004").ok();
    let words = back_up(&funded.home, "buyer");
    let wiped = funded.home.json(&["freeze", "buyer", "--wipe"]);
    assert_eq!(wiped["identities"][0]["backedUp"], true);
    assert!(!funded.home.file(&funded.buyer, "keystore.json").exists());
    fs::write(funded.home.file(&funded.buyer, "identity.json"), "{").unwrap();

    assert_eq!(restore(&funded.home, &words)["frozen"], true);
    funded.home.ok(&["unfreeze", &funded.buyer]);
    assert_contains(funded.home.ok(&["status", &funded.buyer]), "0.0016");
    funded.home.ok(&["audit", "verify", &funded.buyer]);
}

#[test]
fn human_custody_is_typed_twice_and_unlocked_from_the_terminal() {
    let mut home = home();
    home.unset_env("SOVR_PASSPHRASE");
    for (second, code) in [("a slip of the finger", 1), (PASSPHRASE, 0)] {
        let mut terminal = Terminal::run(&home, &["init", "--custody", "human", "--no-owner-key"]);
        terminal.answer("New passphrase", PASSPHRASE);
        terminal.answer("again", second);
        terminal.finish(code);
    }
    let mut agent = home.mcp().start();
    agent.call("sovr_wallet_addresses", json!({})).refused("LOCKED");
    for (typed, code) in [("not the passphrase", 1), (PASSPHRASE, 0)] {
        let mut terminal = Terminal::run(&home, &["unlock"]);
        terminal.answer("Passphrase of", typed);
        terminal.finish(code);
    }
    agent.call("sovr_wallet_addresses", json!({})).ok();
}

#[test]
fn an_interrupted_passwd_can_be_run_again() {
    for (point, works) in [("before_keystore", PASSPHRASE), ("after_keystore", NEW_PASSPHRASE)] {
        let mut home = home();
        let address = home.init("agent");
        home.set_env("SOVR_NEW_PASSPHRASE", NEW_PASSPHRASE);
        let mut passwd = home.command("sovr");
        passwd.args(["passwd", "--custody", "human"]);
        passwd.env("SOVR_TEST_FAULT", format!("crash:passwd.{point}"));
        assert_eq!(Ran::of(&mut passwd, "").code, None);

        home.unset_env("SOVR_PASSPHRASE");
        let mut terminal = Terminal::run(&home, &["passwd", "--custody", "human"]);
        terminal.answer("Passphrase of", works);
        terminal.finish(0);
        let profile = profile(&home, &address);
        assert_eq!((&profile["custody"], &profile["autoUnlock"]), (&json!("human"), &json!(false)));
        home.set_env("SOVR_PASSPHRASE", NEW_PASSPHRASE);
        back_up(&home, "agent");
    }
}

#[test]
fn only_a_different_passphrase_clears_the_mark_that_a_model_saw_it() {
    let mut home = home();
    let create = json!({"custody": "human", "passphrase": PASSPHRASE});
    let made = home.mcp().start().call("sovr_identity_create", create).ok();
    for (new, still_seen) in [(PASSPHRASE, true), (NEW_PASSPHRASE, false)] {
        home.set_env("SOVR_NEW_PASSPHRASE", new);
        home.ok(&["passwd"]);
        let profile = profile(&home, made["address"].as_str().unwrap());
        assert_eq!(profile["passphraseSeenByModel"], still_seen);
    }
    refused(&home, &["passwd"], "LOCKED");
}
