//! From a jail the keys are reached only by MCP, as the identity and with the tools of the run.

use serde_json::json;
use sovr_testkit::{Form, LEGACY, MODERN, PASSPHRASE};

use crate::support::console::Browser;
use crate::support::holder::{await_end, in_human_custody, is_unlocked, unlock};
use crate::support::jail::{PATH, home_of_alice, mcp, ok, plant, run};
use crate::support::owner::{OWNER_PASSPHRASE, under_one_passphrase};
use crate::support::secrets::add_and_grant;
use crate::support::terminal::Terminal;
use crate::support::{
    LARGE, POLICY, SEND, SMALL, STATUS, World, assert_mentions, payment, request_approval,
};

#[test]
#[ignore = "needs bubblewrap"]
fn the_owners_commands_do_not_work_even_in_a_home_without_an_owner_key() {
    let world = World::new(POLICY);
    add_and_grant(&world.home, &["--run", "/bin/true"]);
    let id = request_approval(&mut world.client(), payment(LARGE));
    for words in ["secret show api", &format!("approve {id}"), "console", "run -- true"] {
        let script = format!("SOVR_PASSPHRASE='{PASSPHRASE}' sovr --home ~/home {words}");
        let ran = run(&world.home, &[], &script);
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(1), ""));
        assert_mentions(&ran.stderr, "This is the jail");
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_form_never_approves_whatever_the_policy_says() {
    let mut world = World::new(&format!("{POLICY}approval: {{ prompt: true }}\n"));
    world.home.set_env("SOVR_TEST_OWNER_WAIT_MS", "1");
    for revision in [LEGACY, MODERN] {
        let mut client = mcp(&world.home, &[], "").revision(revision).forms().start();
        assert_eq!(client.call(STATUS, json!({})).ok()["protection"], "jail");
        let refusal = client.call(SEND, payment(LARGE)).refused("APPROVAL_REQUIRED");
        assert_mentions(&refusal["approvalUrl"], "/requests/");
        assert!(!client.close().stdout.contains("elicitation/create"));
    }
    assert_eq!(world.payments(), 0);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_form_that_came_up_outside_cannot_be_answered_from_inside() {
    let mut world = World::new(POLICY);
    world.home.set_env("SOVR_TEST_OWNER_WAIT_MS", "1");
    unlock(&world.home, &[]);
    let form = world.client_with_forms(MODERN).ask(SEND, payment(LARGE));
    let mut inside = mcp(&world.home, &[], "").revision(MODERN).forms().start();
    inside.answer(&form, Form::accept(true)).refused("APPROVAL_REQUIRED");
    assert_eq!(world.payments(), 0);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_tap_in_the_console_completes_a_call_from_the_jail() {
    let world = World::new(POLICY);
    let mut client = mcp(&world.home, &[], "").start();
    let mut browser = Browser::at_holder(&world.home);
    browser.log_in("");
    let call = client.begin(SEND, payment(LARGE));
    browser.tap("approve");
    client.finish(call).ok();
    assert_eq!(world.payments(), 1);
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_identity_and_the_tools_cannot_be_widened_from_inside() {
    let home = home_of_alice();
    home.init("bob");
    let flags = ["--identity", "alice", "--tools", "identity,contacts"];
    assert_mentions(&run(&home, &flags, "sovr mcp --identity bob").stderr, "This jail acts as");

    let mut client = mcp(&home, &flags, "--tools identity,wallet").start();
    let names = Vec::from_iter(client.tools().into_iter().map(|mut tool| tool["name"].take()));
    let offered = [STATUS, SEND, "sovr_contact_add"].map(|name| names.contains(&name.into()));
    assert_eq!(offered, [true, false, false]);
    client.call("sovr_identity_unlock", json!({ "address": "bob" })).refused("POLICY_DENIED");
    client.call("sovr_identity_create", json!({})).refused("POLICY_DENIED");
    assert_eq!(client.call("sovr_identity_profile", json!({})).ok()["name"], "alice");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_lock_holds_until_the_owner_unlocks_and_then_the_run_goes_on() {
    for world in [World::new(POLICY), in_human_custody(POLICY)] {
        let mut client = mcp(&world.home, &[], "").start();
        assert!(is_unlocked(&mut client));
        world.home.ok(&["lock"]);
        // The run's own process has the passphrase in its variables, and must not use it.
        for arguments in [json!({}), json!({ "passphrase": PASSPHRASE })] {
            client.call("sovr_identity_unlock", arguments).refused("LOCKED");
        }
        client.call(SEND, payment(SMALL)).refused("LOCKED");
        unlock(&world.home, &[]);
        client.call(SEND, payment(SMALL)).ok();
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_holder_that_a_run_started_ends_with_the_last_run_and_the_owners_stays() {
    let world = in_human_custody(POLICY);
    let [first, mut second] = [(); 2].map(|()| mcp(&world.home, &[], "").start());
    let holder = world.home.json(&["status"])["holders"][&world.address]["pid"].take();
    assert_eq!(first.close().code, Some(0));
    assert!(is_unlocked(&mut second));
    assert_eq!(second.close().code, Some(0));
    await_end(serde_json::from_value(holder).unwrap());

    unlock(&world.home, &[]);
    ok(&world.home, &[], ":");
    assert!(is_unlocked(&mut world.client()));
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_run_asks_for_the_passphrase_once_and_without_a_terminal_says_to_unlock() {
    let mut world = under_one_passphrase(POLICY);
    world.home.set_env("PATH", PATH);
    plant(&world.home, "project/greeting", "from the jail");
    assert_mentions(&run(&world.home, &[], ":").stderr, "sovr unlock");

    let line = r#"cd ~/project; "$0" run -- cat greeting"#;
    let mut terminal = Terminal::run_line(&world.home, line);
    terminal.answer("Passphrase of", OWNER_PASSPHRASE);
    assert_mentions(&terminal.finish(0), "from the jail");
}
