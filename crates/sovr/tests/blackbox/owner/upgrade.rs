//! At a terminal, `sovr setup` offers to put an older home under one passphrase.

use std::fs;

use serde_json::json;
use sovr_testkit::{PASSPHRASE, TestHome};

use crate::support::holder::{is_unlocked, unlock};
use crate::support::owner::{OWNER_PASSPHRASE, owner, upgrade};
use crate::support::secrets::{MARK, add_and_grant};
use crate::support::terminal::Terminal;
use crate::support::{assert_mentions, empty_home};

/// Alice and the vault unlock themselves.
fn older_home() -> TestHome {
    let home = empty_home();
    home.init("alice");
    add_and_grant(&home, &["--run", "/bin/true"]);
    home
}

/// The variable opens nothing, and the owner's passphrase opens all.
#[track_caller]
fn assert_upgraded(home: &TestHome) {
    assert_eq!(home.json(&["status"])["protection"], "owner-key");
    assert!(!is_unlocked(&mut home.mcp().start()));
    for args in [&["unlock"][..], &["secret", "show", "api"]] {
        assert_eq!(home.run(args).code, Some(1), "{args:?}");
    }
    assert_eq!(owner(home, &["secret", "show", "api"]), MARK);
    unlock(home, &[]);
    assert_eq!(home.mcp().start().call("list_items", json!({})).ok()["items"][0]["label"], "api");
}

#[test]
fn a_yes_guards_the_home_and_takes_the_old_passphrase_out_of_the_entry() {
    let home = older_home();
    let file = home.scratch(".claude.json");
    let variables = json!({ "SOVR_PASSPHRASE": PASSPHRASE, "MINE": "kept" });
    fs::write(&file, json!({ "mcpServers": { "sovr": { "env": variables } } }).to_string())
        .unwrap();
    let screen = upgrade(&home, &["claude-code", "--write"]).finish(0);
    assert_mentions(&screen, "Unset SOVR_PASSPHRASE");
    assert_upgraded(&home);
    let entry = fs::read_to_string(file).unwrap();
    assert!(entry.contains("kept") && !entry.contains("PASSPHRASE"), "{entry}");

    let again = Terminal::run(&home, &["setup", "codex"]).finish(0);
    assert!(!again.contains("PASSPHRASE"), "{again}");
}

#[test]
fn a_no_changes_nothing_and_still_passes_no_passphrase_to_a_shell() {
    let home = older_home();
    let before = home.files();
    for client in ["codex", "cursor", "gemini"] {
        let entry = || fs::read_to_string(home.scratch(client)).unwrap();
        let file = home.scratch(client);
        let args = ["setup", client, "--write", "--file", file.to_str().unwrap()];
        home.ok(&args);
        assert_mentions(&entry(), "SOVR_PASSPHRASE");

        let mut terminal = Terminal::run(&home, &args);
        terminal.answer("[Y/n]", "n");
        assert_mentions(&terminal.finish(0), "unlock alice");
        assert!(!entry().contains("PASSPHRASE"), "{}", entry());
    }
    assert_eq!(home.files(), before);
}

#[test]
fn a_client_without_a_shell_gets_no_offer() {
    let screen = Terminal::run(&older_home(), &["setup", "claude-desktop"]).finish(0);
    assert!(screen.contains("mcpServers") && !screen.contains("[Y/n]"), "{screen}");
}

#[test]
fn an_upgrade_that_is_cut_short_can_be_run_again() {
    for point in ["passwd.before_keystore", "passwd.after_keystore"] {
        let mut home = older_home();
        home.set_env("SOVR_TEST_FAULT", format!("crash:{point}"));
        upgrade(&home, &["claude-code"]).finish_by_signal();
        home.unset_env("SOVR_TEST_FAULT");

        let mut terminal = Terminal::run(&home, &["setup", "claude-code"]);
        terminal.answer("[Y/n]", "y");
        terminal.answer("assphrase: ", OWNER_PASSPHRASE);
        terminal.finish(0);
        assert_upgraded(&home);
    }
}
