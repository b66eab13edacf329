//! Where a form must not approve, a link leads the owner to the console, and one tap ends the call.

use serde_json::json;
use sovr_testkit::echo::EchoServer;
use sovr_testkit::{Form, LEGACY, MODERN};

use crate::support::console::Browser;
use crate::support::holder::unlock;
use crate::support::owner::{OWNER_PASSPHRASE, under_one_passphrase};
use crate::support::{
    LARGE, PAYEE, POLICY, SEND, World, approved_payment, assert_mentions, eventually, id_in,
    payment, text,
};

/// Long enough for any test to tap.
const PATIENT: &str = "45000";
const HASTY: &str = "1";

/// Unlocked, with the owner logged in. Calls wait this many milliseconds for a tap.
fn attended(policy: &str, wait: &str) -> (World, Browser<()>) {
    let mut world = under_one_passphrase(policy);
    world.home.set_env("SOVR_TEST_OWNER_WAIT_MS", wait);
    unlock(&world.home, &[]);
    let mut browser = Browser::at_holder(&world.home);
    assert_eq!(browser.log_in(OWNER_PASSPHRASE), 200);
    (world, browser)
}

#[test]
fn a_tap_completes_the_call_that_waits_and_a_denial_ends_it() {
    let (world, browser) = attended(POLICY, PATIENT);
    let mut client = world.client_with_forms(LEGACY);
    let call = client.begin(SEND, payment(LARGE));
    browser.tap("approve");
    client.finish(call).ok();

    let call = client.begin(SEND, payment("0.0007"));
    browser.tap("deny");
    client.finish(call).refused("APPROVAL_DECLINED");
    assert_eq!(world.payments(), 1);
    assert!(!client.close().stdout.contains("elicitation/create"));
}

#[test]
fn a_client_that_opens_links_is_given_the_request_and_the_tap_completes_its_call() {
    for revision in [LEGACY, MODERN] {
        let (world, browser) = attended(POLICY, PATIENT);
        let mut client = world.home.mcp().revision(revision).links().start();
        let link = client.ask(SEND, payment(LARGE));
        let path = link.url.as_ref().unwrap().strip_prefix(&browser.origin).unwrap();
        assert_mentions(&browser.client.get(path).text, "0.0006");

        let call = client.begin_answer(&link, json!({ "action": "accept" }));
        browser.tap("approve");
        client.finish(call).ok();
        assert_eq!(world.payments(), 1);
    }
}

#[test]
fn after_a_notice_the_tap_alone_completes_a_call_that_would_have_returned_its_link() {
    let inbox = EchoServer::start();
    let policy = format!("{POLICY}approval: {{ notify_url: '{}' }}\n", inbox.url("/topic"));
    let (world, browser) = attended(&policy, PATIENT);
    let mut client = world.home.mcp().revision(MODERN).links().start();
    let call = client.begin(SEND, payment(LARGE));
    browser.tap("approve");
    client.finish(call).ok();
    assert_eq!(world.payments(), 1);
}

#[test]
fn a_tap_after_the_client_has_gone_pays_nothing() {
    let (world, browser) = attended(POLICY, PATIENT);
    let mut killed = world.home.mcp().links().start();
    let link = killed.ask(SEND, payment(LARGE));
    let _call = killed.begin_answer(&link, json!({ "action": "accept" }));
    drop(killed);
    let mut next = world.client();
    browser.tap("approve");
    let id = link.url.as_ref().unwrap().rsplit('/').next().unwrap();
    // Long enough for a call that still waited to have seen the tap.
    next.call("sovr_message_wait", json!({ "timeoutMs": 1000 })).ok();
    assert_eq!(world.payments(), 0);
    next.call(SEND, approved_payment(id)).ok();
}

#[test]
fn accepting_a_link_approves_nothing() {
    let mut world = under_one_passphrase(POLICY);
    // How long a call waits once its link was accepted.
    world.home.set_env("SOVR_TEST_FORM_MS", "500");
    unlock(&world.home, &[]);
    for revision in [LEGACY, MODERN] {
        let mut client = world.home.mcp().revision(revision).links().start();
        let link = client.ask(SEND, payment(LARGE));
        let refusal = client.answer(&link, Form::accept(true)).refused("APPROVAL_REQUIRED");
        assert_eq!(refusal["approvalUrl"], json!(link.url));
    }
    assert_eq!(world.payments(), 0);
}

#[test]
fn the_refusal_and_the_notice_link_to_the_request() {
    let inbox = EchoServer::start();
    let policy = format!("{POLICY}approval: {{ notify_url: '{}' }}\n", inbox.url("/topic"));
    let (world, browser) = attended(&policy, HASTY);
    let refusal = world.client().call(SEND, payment(LARGE)).refused("APPROVAL_REQUIRED");
    let path = format!("/requests/{}", id_in(&refusal));
    let link = format!("{}{path}", browser.origin);
    assert_eq!(refusal["approvalUrl"], link);
    assert_mentions(&refusal["hint"], &link);
    eventually("it is announced", || !inbox.seen().is_empty());
    assert_eq!(inbox.seen()[0].headers["click"], link);

    assert_mentions(&browser.client.get(&path).text, &PAYEE[PAYEE.len() - 4..]);
    world.client().call(SEND, approved_payment(&id_in(&refusal))).refused("APPROVAL_REQUIRED");
}

#[test]
fn no_link_that_a_model_could_write_leads_to_a_passphrase_prompt() {
    let (world, owner) = attended(POLICY, HASTY);
    let refusal = world.client().call(SEND, payment(LARGE)).refused("APPROVAL_REQUIRED");
    let request = text(&refusal["approvalUrl"]).strip_prefix(&owner.origin).unwrap();
    let stranger = Browser::at_holder(&world.home);
    let spent = format!("/login?link={}", owner.link);
    for (browser, path, status) in [
        (&owner, request, 200),
        (&stranger, request, 401),
        (&stranger, "/login", 403),
        (&stranger, "/login?link=0123456789abcdef", 403),
        (&stranger, &spent, 403),
    ] {
        let page = browser.client.get(path);
        assert!(page.status == status && !page.text.contains("\"password\""), "{page:?}");
        assert_eq!(page.text.contains("0.0006"), status == 200);
    }
    let real = stranger.client.get(&format!("/login?link={}", stranger.link));
    assert_mentions(&real.text, "\"password\"");
}
