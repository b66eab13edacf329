//! Homes with an owner key, and commands that are given the owner's passphrase.

use std::fs;

use sovr_testkit::{Ran, TestHome};

use super::World;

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

pub fn with_passphrase(home: &TestHome, passphrase: &str, args: &[&str]) -> Ran {
    let file = home.scratch("owner-passphrase");
    fs::write(&file, passphrase).unwrap();
    home.run(&[args, &["--owner-passphrase-file", file.to_str().unwrap()]].concat())
}
