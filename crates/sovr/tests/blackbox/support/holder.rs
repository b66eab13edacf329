//! Starting a holder, and seeing whether it serves.

use serde_json::{Value, json};
use sovr_testkit::{Client, PASSPHRASE, TestHome};

use super::owner::owner;
use super::{STATUS, World, eventually, has_ended};

/// Alice does not unlock herself, and there is no owner key.
pub fn in_human_custody(policy: &str) -> World {
    let mut world = World::new(policy);
    world.home.set_env("SOVR_NEW_PASSPHRASE", PASSPHRASE);
    world.home.ok(&["passwd", "--custody", "human"]);
    world.home.unset_env("SOVR_NEW_PASSPHRASE");
    world
}

/// Runs `sovr unlock`, and gives the holder's process id.
#[track_caller]
pub fn unlock(home: &TestHome, args: &[&str]) -> u32 {
    let printed = owner(home, &[&["--json", "unlock"], args].concat());
    let mut result: Value = serde_json::from_str(&printed).unwrap();
    serde_json::from_value(result["holder"]["pid"].take()).unwrap()
}

#[track_caller]
pub fn await_end(pid: u32) {
    eventually("the holder ends", || has_ended(&pid.to_string()));
}

#[track_caller]
pub fn is_unlocked(client: &mut Client) -> bool {
    client.call(STATUS, json!({})).ok()["unlocked"] == true
}
