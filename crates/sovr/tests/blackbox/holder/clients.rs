//! What a client gets through a holder, and which clients it serves.

use std::fs;

use serde_json::json;
use sovr_testkit::{Form, LEGACY, Launch, MODERN, MockEsplora};

use crate::support::holder::{in_human_custody, is_unlocked, unlock};
use crate::support::messaging::{Pair, WRITE, to};
use crate::support::owner::{owner, under_one_passphrase};
use crate::support::secrets::add_and_grant;
use crate::support::{LARGE, POLICY, SEND, SMALL, STATUS, assert_mentions, empty_home, payment};

#[test]
fn a_client_follows_each_unlock_and_lock_without_a_restart() {
    let world = under_one_passphrase(POLICY);
    let mut clients = [LEGACY, MODERN].map(|it| world.home.mcp().revision(it).start());
    for _ in 0..2 {
        for client in &mut clients {
            let refusal = client.call(SEND, payment(SMALL)).refused("LOCKED");
            assert_mentions(&refusal["hint"], "sovr unlock");
        }
        unlock(&world.home, &[]);
        assert_eq!(clients.each_mut().map(is_unlocked), [true, true]);
        assert_mentions(&world.home.ok(&["lock"]), "Locked alice");
    }
    assert_eq!(world.payments(), 0);
}

#[test]
fn a_form_approves_through_a_holder_and_through_the_next_one() {
    for revision in [LEGACY, MODERN] {
        let world = in_human_custody(POLICY);
        unlock(&world.home, &[]);
        let mut client = world.client_with_forms(revision);
        for amount in [LARGE, "0.0007"] {
            let form = client.ask(SEND, payment(amount));
            client.answer(&form, Form::accept(true)).ok();
            unlock(&world.home, &[]);
        }
        assert_eq!(world.payments(), 2);
    }
}

#[test]
fn a_subscription_to_the_inbox_carries_over_to_the_next_holder() {
    let inbox = "sovr://inbox";
    for revision in [LEGACY, MODERN] {
        let pair = Pair::new();
        unlock(&pair.home, &["bob"]);
        let mut bob = pair.launch("bob").env("SOVR_PASSPHRASE", "").revision(revision).start();
        if revision == LEGACY {
            assert!(bob.request("resources/subscribe", json!({ "uri": inbox }))["error"].is_null());
        } else {
            let wanted = json!({ "notifications": { "resourceSubscriptions": [inbox] } });
            let _open_ended = bob.send("subscriptions/listen", wanted);
        }
        let mut alice = pair.start("alice");
        for text in ["to the first", "to the second"] {
            assert!(is_unlocked(&mut bob));
            alice.call(WRITE, to("bob", text)).ok();
            let update = bob.receive(|it| it["method"] == "notifications/resources/updated");
            assert_eq!(update["params"]["uri"], inbox);
            unlock(&pair.home, &["bob"]);
        }
    }
}

#[test]
fn a_client_of_another_version_or_with_other_settings_is_not_served_and_is_told_why() {
    let (world, other_node) = (in_human_custody(POLICY), MockEsplora::start());
    unlock(&world.home, &[]);
    let assert_refused = |launch: Launch, why: &str| {
        let mut client = launch.start();
        let refusal = client.call(SEND, payment(SMALL)).refused("LOCKED");
        assert_mentions(&refusal["message"], why);
        assert_mentions(&client.log(), why);
        assert!(!refusal.to_string().contains(other_node.url()), "a URL may hold a key");
    };
    let with = |name, value| world.home.mcp().env(name, value);
    assert_refused(with("SOVR_TEST_VERSION", "99.0.0"), "this is sovr 99.0.0");
    assert_refused(with("SOVR_BTC_ESPLORA_URL", other_node.url()), "SOVR_BTC_ESPLORA_URL");
    assert_refused(with("SOVR_BTC_NETWORK", "sandbox"), "SOVR_BTC_NETWORK");
    assert_refused(with("SOVR_EMBED_KEY", "only the client has it"), "SOVR_EMBED_KEY");
    assert!(is_unlocked(&mut world.client()));

    let wallet_file = world.home.file(&world.address, "sovr-wallet.json");
    fs::write(wallet_file, json!({ "btc": { "esploraUrl": other_node.url() } }).to_string())
        .unwrap();
    assert_refused(world.home.mcp(), "sovr-wallet.json");
    assert_eq!((world.payments(), other_node.requests()), (0, 0));
}

#[test]
fn each_identity_has_its_own_holder_and_a_client_never_changes_identity() {
    let home = empty_home();
    let [alice, bob] = ["alice", "bob"]
        .map(|name| home.json(&["init", "--name", name, "--custody", "human"])["address"].take());
    unlock(&home, &["bob"]);
    let mut unpinned = home.mcp().start();
    assert_eq!(unpinned.call(STATUS, json!({})).ok()["address"], bob);
    let mut pinned = home.mcp().args(&["--identity", "alice"]).start();
    assert!(!is_unlocked(&mut pinned));

    unlock(&home, &["alice"]);
    let profile = "sovr_identity_profile";
    assert_eq!(pinned.call(profile, json!({})).ok()["address"], alice);
    assert_mentions(&home.mcp().start().call(profile, json!({})).refused("LOCKED"), "Several");

    home.ok(&["lock", "bob"]);
    assert_eq!([&mut pinned, &mut unpinned].map(is_unlocked), [true, false]);
}

#[test]
fn any_command_runs_in_the_clients_folder_with_the_clients_variables() {
    let mut world = under_one_passphrase(POLICY);
    add_and_grant(&world.home, &["--any-command"]);
    world.home.set_env("OF_THE_OWNER", "the owner's");
    owner(&world.home, &["unlock"]);
    world.home.unset_env("OF_THE_OWNER");

    let folder = world.home.scratch("project");
    fs::create_dir(&folder).unwrap();
    let mut command = world.home.command("sovr");
    command.arg("mcp").current_dir(&folder).env("OF_THE_CLIENT", "the client's");
    let script = r#"echo "$(pwd -P) $OF_THE_CLIENT$OF_THE_OWNER$SOVR_MCP_HOME" > ~/seen"#;
    let call = json!({ "itemId": "api", "command": "/bin/sh", "args": ["-c", script] });
    Launch::new(command).start().call("use_secret", call).ok();
    let expected = format!("{} the client's\n", folder.canonicalize().unwrap().display());
    assert_eq!(fs::read_to_string(world.home.scratch("seen")).unwrap(), expected);
}
