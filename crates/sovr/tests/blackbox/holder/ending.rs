//! Each way in which an unlock ends.

use serde_json::json;
use sovr_testkit::{Client, signal};

use crate::support::console::Browser;
use crate::support::holder::{await_end, is_unlocked, unlock};
use crate::support::messaging::WAIT;
use crate::support::owner::{OWNER_PASSPHRASE, owner, under_one_passphrase};
use crate::support::secrets::add_and_grant;
use crate::support::{POLICY, SEND, SMALL, World, assert_mentions, eventually, payment};

const HOUR_MS: i64 = 3_600_000;

/// A holder's process id, and a client that it serves.
fn unlocked(world: &World, args: &[&str]) -> (u32, Client) {
    let (holder, mut client) = (unlock(&world.home, args), world.client());
    assert!(is_unlocked(&mut client));
    (holder, client)
}

#[test]
fn a_lock_by_the_owner_or_by_the_tool_ends_the_holder_for_every_client() {
    let world = under_one_passphrase(POLICY);
    for by_tool in [false, true] {
        let (holder, mut client) = unlocked(&world, &[]);
        if by_tool {
            world.client().call("sovr_identity_lock", json!({})).ok();
        } else {
            world.home.ok(&["lock"]);
        }
        await_end(holder);
        client.call(SEND, payment(SMALL)).refused("LOCKED");
        client.call("list_items", json!({})).refused("LOCKED");
        client.call("sovr_identity_unlock", json!({})).refused("LOCKED");
    }
    assert_mentions(&world.home.ok(&["lock"]), "Nothing was unlocked");
}

#[test]
fn a_freeze_ends_the_holder_and_unfreezing_does_not_unlock() {
    let world = under_one_passphrase(POLICY);
    let (holder, mut client) = unlocked(&world, &[]);
    world.home.ok(&["freeze", "alice"]);
    await_end(holder);
    client.call(SEND, payment(SMALL)).refused("FROZEN");
    assert_mentions(&world.home.run(&["unlock"]).stderr, "sovr unfreeze");

    assert_mentions(&owner(&world.home, &["unfreeze", "alice"]), "unlock");
    client.call(SEND, payment(SMALL)).refused("LOCKED");
    unlock(&world.home, &[]);
    client.call(SEND, payment(SMALL)).ok();
}

#[test]
fn an_unlock_for_a_span_ends_when_either_clock_has_passed_it() {
    for (wall, monotonic) in [(9 * HOUR_MS, 0), (-HOUR_MS, 9 * HOUR_MS)] {
        let world = under_one_passphrase(POLICY);
        let (holder, mut client) = unlocked(&world, &["--for", "8h"]);
        world.home.shift_clocks(7 * HOUR_MS, 7 * HOUR_MS);
        assert!(is_unlocked(&mut world.client()) && is_unlocked(&mut client));
        world.home.shift_clocks(wall, monotonic);
        await_end(holder);
        client.call(SEND, payment(SMALL)).refused("LOCKED");
    }
}

#[test]
fn after_a_crash_an_open_call_fails_and_the_hint_says_to_unlock_again() {
    let world = under_one_passphrase(POLICY);
    let (holder, mut client) = unlocked(&world, &[]);
    let open = client.begin(WAIT, json!({}));
    assert!(is_unlocked(&mut client));
    signal(holder, "KILL");
    await_end(holder);
    assert_mentions(&client.finish(open).refused("UNAVAILABLE"), "may have taken effect");
    for client in [&mut client, &mut world.client()] {
        let refusal = client.call(SEND, payment(SMALL)).refused("LOCKED");
        assert_mentions(&refusal["hint"], "`sovr unlock` again");
    }
    unlock(&world.home, &[]);
    client.call(SEND, payment(SMALL)).ok();
}

#[test]
fn the_vault_is_locked_and_unlocked_apart_from_the_identity() {
    let world = under_one_passphrase(POLICY);
    let (_, mut client) = unlocked(&world, &[]);
    add_and_grant(&world.home, &["--run", "/bin/true"]);
    for stop in ["freeze", "lock"] {
        assert_eq!(client.call("list_items", json!({})).ok()["items"][0]["label"], "api");
        world.home.ok(&[stop, "@home"]);
        if stop == "freeze" {
            client.call("list_items", json!({})).refused("FROZEN");
            owner(&world.home, &["unfreeze", "@home"]);
        }
        client.call("list_items", json!({})).refused("LOCKED");
        assert!(is_unlocked(&mut client));
        owner(&world.home, &["unlock", "@home"]);
    }
    client.call("list_items", json!({})).ok();
}

#[test]
fn after_a_freeze_the_console_stays_for_an_owner_who_is_logged_in_until_a_lock() {
    let world = under_one_passphrase(POLICY);
    let (holder, mut client) = unlocked(&world, &[]);
    let mut browser = Browser::at_holder(&world.home);
    browser.log_in(OWNER_PASSPHRASE);
    world.home.ok(&["freeze", "alice"]);
    assert!(client.call(SEND, payment(SMALL)).is_error);
    let socket = world.home.path().join(format!("run/{}.holder", world.address));
    eventually("the holder stops serving", || !socket.exists());
    assert_eq!(browser.client.get("/agents/alice/unfreeze").status, 200);
    world.home.ok(&["lock"]);
    await_end(holder);
    assert_eq!(world.payments(), 0);
}
