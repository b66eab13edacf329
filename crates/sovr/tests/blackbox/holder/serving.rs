//! What goes on while no client runs, and `sovr serve` beside a holder.

use serde_json::{Value, json};

use crate::support::console::Browser;
use crate::support::holder::{in_human_custody, is_unlocked, unlock};
use crate::support::messaging::{Pair, WRITE, next_texts, states, to};
use crate::support::owner::{OWNER_PASSPHRASE, owner, owner_flag, under_one_passphrase};
use crate::support::terminal::Terminal;
use crate::support::{POLICY, SEND, SMALL, assert_mentions, eventually, payment, text};

#[test]
fn an_unlock_needs_no_server_and_outlasts_its_terminal() {
    let world = under_one_passphrase(POLICY);
    let mut terminal = Terminal::run(&world.home, &["unlock"]);
    terminal.answer("Passphrase of", OWNER_PASSPHRASE);
    assert_mentions(&terminal.finish(0), "and the vault, until `sovr lock`");

    world.client().call(SEND, payment(SMALL)).ok();
    assert!(is_unlocked(&mut world.client()));
    assert_mentions(&world.home.ok(&["status"]), "until `sovr lock`");
    assert_eq!(Browser::at_holder(&world.home).log_in(OWNER_PASSPHRASE), 200);
}

#[test]
fn a_payment_is_followed_after_its_client_has_gone() {
    let mut world = in_human_custody(POLICY);
    world.home.set_env("SOVR_TEST_RECONCILE_MS", "50");
    unlock(&world.home, &[]);
    let mut client = world.client();
    client.call(SEND, payment(SMALL)).ok();
    assert_eq!((client.close().code, world.audited("payment.confirmed")), (Some(0), 0));
    world.node.finalise();
    eventually("it is confirmed", || world.audited("payment.confirmed") == 1);
}

#[test]
fn mail_is_received_while_no_client_runs() {
    let pair = Pair::new();
    unlock(&pair.home, &["bob"]);
    let mut alice = pair.start("alice");
    alice.call(WRITE, to("bob", "while you were out")).ok();
    eventually("bob's holder acknowledges it", || states(&mut alice, "bob") == ["delivered"]);
    assert_eq!(next_texts(&mut pair.start("bob"), 1), ["while you were out"]);
}

#[test]
fn a_server_gets_the_one_passphrase_only_by_asking_for_it() {
    let world = under_one_passphrase(POLICY);
    let add = ["--json", "key", "add", "far", "--scopes", "wallet,secrets", "--identity", "alice"];
    let added: Value = serde_json::from_str(&owner(&world.home, &add)).unwrap();
    let (key, tools) = (text(&added["key"]), ["sovr_wallet_addresses", "list_items"]);

    let server = world.home.serve(&[]);
    assert_mentions(&owner(&world.home, &["unlock"]), "--unlock");
    for tool in tools {
        server.with_key(key).call(tool, json!({})).refused("LOCKED");
    }
    let flags = ["--unlock", "alice", "--unlock", "@home", &owner_flag(&world.home)];
    let server = world.home.serve(&flags);
    for tool in tools {
        server.with_key(key).call(tool, json!({})).ok();
    }
    world.home.ok(&["lock"]);
    for tool in tools {
        server.with_key(key).call(tool, json!({})).refused("LOCKED");
    }
}
