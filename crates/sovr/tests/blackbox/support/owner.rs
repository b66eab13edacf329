//! Homes with an owner key, and commands that are given the owner's passphrase.

use std::fs;

use sovr_testkit::{Ran, TestHome};

use super::World;
use super::terminal::Terminal;

pub const OWNER_PASSPHRASE: &str = "only the owner knows 5521";

/// Runs a command with the owner's passphrase, as a Windows editor would save it.
pub fn by_owner(home: &TestHome, args: &[&str]) -> Ran {
    with_passphrase(home, &format!("\u{feff}{OWNER_PASSPHRASE}\r\n\r\n"), args)
}

#[track_caller]
pub fn owner(home: &TestHome, args: &[&str]) -> String {
    let ran = by_owner(home, args);
    assert_eq!(ran.code, Some(0), "sovr {args:?}: {ran:?}");
    ran.stdout
}

pub fn guarded(policy: &str) -> World {
    let mut world = World::new(policy);
    world.home.set_env("SOVR_TEST_OWNER_WAIT_MS", "1");
    owner(&world.home, &["owner", "init"]);
    world
}

/// As [`guarded`], with alice and a vault in human custody under the owner's passphrase.
pub fn under_one_passphrase(policy: &str) -> World {
    let mut world = World::new(policy);
    upgrade(&world.home, &["claude-code"]).finish(0);
    world.home.unset_env("SOVR_PASSPHRASE");
    world.home.set_env("SOVR_TEST_OWNER_WAIT_MS", "1");
    world
}

/// Runs `sovr setup` at a terminal, and takes its offer of one passphrase.
#[track_caller]
pub fn upgrade(home: &TestHome, args: &[&str]) -> Terminal {
    let mut terminal = Terminal::run(home, &[&["setup"], args].concat());
    terminal.answer("[Y/n]", "");
    choose_passphrase(&mut terminal);
    terminal
}

#[track_caller]
pub fn choose_passphrase(terminal: &mut Terminal) {
    terminal.answer("Choose the owner's passphrase", OWNER_PASSPHRASE);
    terminal.answer("again", OWNER_PASSPHRASE);
}

/// The flag that gives a command the owner's passphrase.
pub fn owner_flag(home: &TestHome) -> String {
    let file = home.scratch("owner-passphrase");
    fs::write(&file, OWNER_PASSPHRASE).unwrap();
    format!("--owner-passphrase-file={}", file.display())
}

pub fn with_passphrase(home: &TestHome, passphrase: &str, args: &[&str]) -> Ran {
    let file = home.scratch("owner-passphrase");
    fs::write(&file, passphrase).unwrap();
    home.run(&[args, &["--owner-passphrase-file", file.to_str().unwrap()]].concat())
}
