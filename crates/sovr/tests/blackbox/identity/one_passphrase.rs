//! At a terminal, one passphrase guards the owner key, every identity and the vault.

use std::collections::BTreeSet;

use serde_json::Value;
use sovr_testkit::{PASSPHRASE, Ran, TestHome};

use crate::support::owner::{
    OWNER_PASSPHRASE, by_owner, choose_passphrase, owner, owner_flag, with_passphrase,
};
use crate::support::terminal::Terminal;
use crate::support::{assert_mentions, empty_home, text};

const OTHER: &str = "another heron passphrase 9034";

/// It has no keychain and no passphrase in a variable.
fn headless() -> TestHome {
    let mut home = empty_home();
    home.unset_env("SOVR_PASSPHRASE");
    home
}

fn initialised() -> TestHome {
    let home = headless();
    let mut terminal = Terminal::run(&home, &["init", "--name", "alice"]);
    choose_passphrase(&mut terminal);
    let screen = terminal.finish(0);
    assert_mentions(&screen, "run --identity alice");
    home
}

/// Runs a command that asks for the passphrase once. A second question would go unanswered.
#[track_caller]
fn asked_once(home: &TestHome, line: &str) -> String {
    let mut terminal = Terminal::run_line(home, line);
    terminal.answer("assphrase", OWNER_PASSPHRASE);
    terminal.finish(0)
}

/// The protection, and the kinds of custody of all keystores.
fn guards(home: &TestHome) -> (String, Vec<String>) {
    let profiles = home.files().into_iter().filter(|(path, _)| path.ends_with("identity.json"));
    let custody = |(_, bytes): (_, Vec<u8>)| {
        text(&serde_json::from_slice::<Value>(&bytes).unwrap()["custody"]).to_owned()
    };
    let kinds = BTreeSet::from_iter(profiles.map(custody));
    (text(&home.json(&["status"])["protection"]).to_owned(), Vec::from_iter(kinds))
}

#[track_caller]
fn assert_guards(home: &TestHome, protection: &str, custody: &[&str]) {
    let found = guards(home);
    assert!(found.0 == protection && found.1 == custody, "{found:?}");
}

#[test]
fn init_asks_once_and_guards_the_identity_the_vault_and_approvals() {
    let home = initialised();
    assert_guards(&home, "owner-key", &["human"]);
    assert_eq!(home.run(&["unlock"]).code, Some(1));
    assert_mentions(&owner(&home, &["unlock"]), "and the vault");
}

#[test]
fn passphrases_that_differ_or_are_too_short_make_nothing() {
    let home = headless();
    for (first, second) in [(OWNER_PASSPHRASE, OTHER), ("short", "short")] {
        let mut terminal = Terminal::run(&home, &["init"]);
        terminal.answer("Choose the owner's passphrase", first);
        terminal.answer("again", second);
        terminal.finish(1);
        assert_guards(&home, "model", &[]);
    }
}

#[test]
fn later_commands_ask_once_and_later_identities_share_the_passphrase() {
    let home = initialised();
    asked_once(&home, r#"printf 'a planted value' | "$0" secret add api"#);
    asked_once(&home, r#""$0" secret grant api --url https://api.example/"#);
    assert_mentions(&asked_once(&home, r#""$0" secret show api"#), "a planted value");
    asked_once(&home, r#""$0" init --name bob"#);
    asked_once(&home, r#""$0" unlock bob"#);
    let balances = asked_once(&home, r#""$0" status --balances"#);
    assert!(!balances.contains("without your passphrase"), "{balances}");
    assert_guards(&home, "owner-key", &["human"]);
}

#[test]
fn the_first_secret_sets_it_up_too() {
    for line in [
        r#"printf 'a planted value' | "$0" secret add api"#,
        r#"echo 'API=a-planted-value' | "$0" secret import -"#,
    ] {
        let home = headless();
        let mut terminal = Terminal::run_line(&home, line);
        choose_passphrase(&mut terminal);
        terminal.finish(0);
        assert_guards(&home, "owner-key", &["human"]);
    }
}

#[test]
fn a_restore_sets_it_up_too() {
    let home = headless();
    let mut terminal = Terminal::run(&home, &["restore"]);
    terminal.answer("words", &format!("{}wrong", "zoo ".repeat(11)));
    choose_passphrase(&mut terminal);
    terminal.finish(0);
    assert_guards(&home, "owner-key", &["human"]);
}

#[test]
fn init_moves_an_identity_that_unlocks_itself_only_if_the_owner_agrees() {
    for (answer, custody) in [("y", &["human"][..]), ("n", &["env", "human"])] {
        let mut home = empty_home();
        home.init("older");
        home.unset_env("SOVR_PASSPHRASE");
        let mut terminal = Terminal::run(&home, &["init", "--name", "newer"]);
        terminal.answer("[Y/n]", answer);
        terminal.answer("Passphrase of", PASSPHRASE);
        choose_passphrase(&mut terminal);
        terminal.finish(0);
        assert_guards(&home, "owner-key", custody);
    }
}

#[test]
fn a_script_a_sandbox_or_a_passphrase_in_a_variable_is_asked_nothing_new() {
    let home = empty_home();
    home.ok(&["init", "--name", "script"]);
    Terminal::run(&home, &["init", "--name", "play", "--sandbox"]).finish(0);
    Terminal::run(&home, &["init", "--name", "json", "--json"]).finish(0);
    let mut terminal = Terminal::run(&home, &["init", "--name", "variable"]);
    terminal.answer("[y/N]", "");
    terminal.finish(0);
    Terminal::run_line(&home, r#"printf 'a planted value' | "$0" secret add api"#).finish(0);
    assert_guards(&home, "model", &["env"]);

    let home = headless();
    assert_mentions(&home.run(&["init"]).stderr, "keychain");
    assert_mentions(&Terminal::run(&home, &["init", "--sandbox"]).finish(1), "keychain");
    assert_guards(&home, "model", &[]);
}

#[test]
fn no_owner_key_is_remembered() {
    let home = headless();
    for line in [
        r#""$0" init --no-owner-key"#,
        r#""$0" init --name second"#,
        r#"printf 'a planted value' | "$0" secret add api"#,
    ] {
        let mut terminal = Terminal::run_line(&home, line);
        terminal.answer("New passphrase", OTHER);
        terminal.answer("again", OTHER);
        terminal.finish(0);
    }
    Terminal::run(&home, &["setup", "claude-code", "second"]).finish(0);
    assert_guards(&home, "model", &["human"]);
}

#[test]
fn another_custody_gets_an_owner_key_and_never_the_owners_passphrase() {
    let mut home = headless();
    let mut terminal = Terminal::run(&home, &["init", "--custody", "keychain"]);
    choose_passphrase(&mut terminal);
    assert_mentions(&terminal.finish(1), "keychain");
    assert_guards(&home, "owner-key", &[]);

    home.set_env("SOVR_PASSPHRASE", OWNER_PASSPHRASE);
    assert_mentions(&by_owner(&home, &["init", "--custody", "env"]).stderr, "owner's passphrase");
    home.set_env("SOVR_PASSPHRASE", PASSPHRASE);
    owner(&home, &["init", "--custody", "env"]);
    assert_guards(&home, "owner-key", &["env"]);
}

#[test]
fn a_keystore_cannot_move_to_env_custody_under_the_owners_passphrase() {
    let mut home = initialised();
    home.set_env("SOVR_NEW_PASSPHRASE", OWNER_PASSPHRASE);
    for scope in ["alice", "@home"] {
        let ran = by_owner(&home, &["passwd", scope, "--custody", "env"]);
        assert_mentions(&ran.stderr, "no server may be given");
    }
    assert_guards(&home, "owner-key", &["human"]);
}

#[test]
fn owner_passwd_changes_all_that_shared_the_passphrase_even_after_a_crash() {
    let mut home = initialised();
    let flag = owner_flag(&home);
    Ran::of(home.command("sovr").args(["secret", "add", "api", &flag]), "a planted value");
    home.set_env("SOVR_NEW_PASSPHRASE", OTHER);
    let mut crashing = home.command("sovr");
    crashing.args(["owner", "passwd", &flag]).env("SOVR_TEST_FAULT", "crash:passwd.after_keystore");
    assert_ne!(Ran::of(&mut crashing, "").code, Some(0));
    owner(&home, &["owner", "passwd"]);

    for args in [&["unlock"][..], &["secret", "show", "api"], &["unfreeze"]] {
        let codes = [OWNER_PASSPHRASE, OTHER].map(|it| with_passphrase(&home, it, args).code);
        assert_eq!(codes, [Some(1), Some(0)], "{args:?}");
    }
}
