//! The three routes to the owner, with the habits of real clients.

use serde_json::{Value, json};
use sovr_testkit::{Form, LEGACY, MODERN, Outcome, Route};

use crate::support::{
    LARGE, PAYEE, POLICY, SEND, SMALL, STATUS, World, approved_payment, assert_mentions, payment,
    request_approval, text, with,
};

#[test]
fn one_tap_on_the_form_pays_once() {
    for revision in ["2025-06-18", LEGACY, MODERN] {
        let world = World::new(POLICY);
        let mut client = world.client_with_forms(revision);
        client.call(SEND, payment(SMALL)).ok();

        let form = client.ask(SEND, payment(LARGE));
        assert_eq!(matches!(form.route, Route::Retry { .. }), revision == MODERN);
        assert_eq!(form.schema["required"], json!(["approve"]));
        assert_eq!(form.schema["properties"].as_object().unwrap().len(), 1);
        assert_eq!(form.schema["properties"]["approve"]["type"], "boolean");
        assert_eq!(form.schema["properties"]["approve"]["default"], false);
        assert_eq!(world.payments(), 1);

        let paid = client.answer(&form, Form::accept(true)).ok();
        let repeated = client.call(SEND, payment(LARGE)).ok();
        assert_eq!((&repeated["txid"], &repeated["duplicate"]), (&paid["txid"], &json!(true)));
        assert_eq!(world.node.paid_to(PAYEE), 10_000 + 60_000);
    }
}

#[test]
fn without_forms_the_owner_approves_from_a_terminal() {
    let url_only = json!({ "elicitation": { "url": {} } });
    for (revision, capabilities) in [(LEGACY, json!({})), (MODERN, json!({})), (LEGACY, url_only)] {
        let world = World::new(POLICY);
        let mut client = world.home.mcp().revision(revision).capabilities(capabilities).start();
        let id = request_approval(&mut client, payment(LARGE));
        assert_mentions(&client.call("sovr_policy_status", json!({})).ok(), &id);

        // The call waits for the owner, so the model need not poll.
        let waiting = client.begin(SEND, approved_payment(&id));
        client.call(STATUS, json!({})).ok();
        assert_eq!(world.payments(), 0);
        world.home.ok(&["approve", &id]);
        assert_eq!(client.finish(waiting).ok()["duplicate"], false);
        assert_eq!(world.node.paid_to(PAYEE), 60_000);
    }
}

#[test]
fn a_bare_elicitation_capability_means_forms() {
    let world = World::new(POLICY);
    let mut client = world.home.mcp().capabilities(json!({ "elicitation": {} })).start();
    let form = client.ask(SEND, payment(LARGE));
    client.answer(&form, Form::accept(true)).ok();
}

#[test]
fn anything_but_a_clear_answer_neither_pays_nor_counts_against_the_agent() {
    let unclear = [
        json!({ "action": "decline" }),
        json!({ "action": "cancel" }),
        json!({ "action": "accept" }),
        json!({ "action": "accept", "content": {} }),
        json!({ "action": "accept", "content": { "approve": "true" } }),
        json!({ "action": "accept", "content": { "approve": 1 } }),
        json!({ "action": "decline", "content": { "approve": true } }),
        json!({ "content": { "approve": true } }),
    ];
    for revision in [LEGACY, MODERN] {
        let world = World::new(&format!("{POLICY}autonomy: {{ auto_freeze_denials: 1 }}\n"));
        let mut client = world.client_with_forms(revision);
        let mut last = Value::Null;
        for answer in &unclear {
            let request = with(payment(LARGE), "memo", answer.to_string());
            let form = client.ask(SEND, request.clone());
            let declined = client.answer(&form, answer.clone()).refused("APPROVAL_DECLINED");
            assert_mentions(&declined["message"], "still open");
            for route in [text(&declined["approvalUrl"]), "`sovr console --home", "--approve`"] {
                assert_mentions(&declined["hint"], route);
            }
            // A record gets one form, so repeating the call cannot wear the owner down.
            assert_eq!(request_approval(&mut client, request.clone()), declined["approvalId"]);
            last = with(request, "approvalId", declined["approvalId"].clone());
        }
        assert_eq!(world.payments(), 0);

        world.home.ok(&["approve", text(&last["approvalId"])]);
        client.call(SEND, last).ok();
        assert_eq!(world.payments(), 1);
    }
}

#[test]
fn a_no_on_the_form_is_final() {
    for revision in [LEGACY, MODERN] {
        let world = World::new(POLICY);
        let mut client = world.client_with_forms(revision);
        let form = client.ask(SEND, payment(LARGE));
        let declined = client.answer(&form, Form::accept(false)).refused("APPROVAL_DECLINED");
        let id = text(&declined["approvalId"]);

        assert_eq!(world.home.run(&["approve", id]).code, Some(1));
        assert!(client.call(SEND, approved_payment(id)).is_error);
        if revision == MODERN {
            assert!(client.answer(&form, Form::accept(true)).is_error);
        }
        assert_eq!(world.payments(), 0);
    }
}

#[test]
fn an_unanswered_form_is_withdrawn_and_leaves_the_terminal_route_open() {
    let world = World::new(POLICY);
    let mut client = world.home.mcp().forms().env("SOVR_TEST_FORM_MS", "50").start();
    let id = request_approval(&mut client, payment(LARGE));
    let form = client.receive(|message| message["method"] == "elicitation/create");
    let withdrawn = client.receive(|message| message["method"] == "notifications/cancelled");
    assert_eq!(withdrawn["params"]["requestId"], form["id"]);

    client.write(&json!({ "jsonrpc": "2.0", "id": form["id"], "result": Form::accept(true) }));
    assert_eq!(request_approval(&mut client, payment(LARGE)), id);
    world.home.ok(&["approve", &id]);
    client.call(SEND, approved_payment(&id)).ok();
    assert_eq!(world.payments(), 1);
}

#[test]
fn a_client_that_fails_or_cancels_leaves_the_request_waiting() {
    let world = World::new(POLICY);
    let mut client = world.client_with_forms(LEGACY);
    for cancels in [false, true] {
        let request = with(payment(LARGE), "memo", cancels.to_string());
        let Route::InCall { call, form_id } = client.ask(SEND, request.clone()).route else {
            panic!("a legacy client is asked during the call");
        };
        if cancels {
            client.notify("notifications/cancelled", json!({ "requestId": call.0 }));
            client.receive(|message| message["params"]["requestId"] == form_id);
            client.write(&json!({ "jsonrpc": "2.0", "id": form_id, "result": Form::accept(true) }));
        } else {
            let error = json!({ "code": -32601, "message": "Method not found" });
            client.write(&json!({ "jsonrpc": "2.0", "id": form_id, "error": error }));
            client.finish(call).refused("APPROVAL_REQUIRED");
        }
        request_approval(&mut client, request);
    }
    assert_eq!(world.payments(), 0);
}

#[test]
fn an_answer_that_nobody_asked_for_counts_for_nothing() {
    for (revision, forms) in [(LEGACY, false), (MODERN, false), (MODERN, true)] {
        let world = World::new(POLICY);
        let id = request_approval(&mut world.client(), payment(LARGE));
        let launch = world.home.mcp().revision(revision);
        let mut client = if forms { launch.forms() } else { launch }.start();
        for state in [Value::Null, json!(id), json!(format!("{id}.{id}{id}")), json!("../x")] {
            let params = json!({
                "name": SEND,
                "arguments": payment(LARGE),
                "inputResponses": { "approval": Form::accept(true) },
                "requestState": state,
            });
            let response = client.request("tools/call", params);
            let asks = response["result"]["resultType"] == "input_required";
            assert!(asks || Outcome::of(&response).is_error, "{response}");
        }
        assert_eq!(request_approval(&mut client, payment(LARGE)), id);
        assert_eq!(world.payments(), 0);
    }
}

#[test]
fn a_resent_retry_returns_the_first_payment_even_from_another_server() {
    let world = World::new(POLICY);
    let form = world.client_with_forms(MODERN).ask(SEND, payment(LARGE));
    let [first, second] =
        [(); 2].map(|()| world.client_with_forms(MODERN).answer(&form, Form::accept(true)).ok());
    assert_eq!((&second["txid"], &second["duplicate"]), (&first["txid"], &json!(true)));
    assert_eq!(world.payments(), 1);
}

#[test]
fn the_owner_can_turn_forms_off() {
    let world = World::new(&format!("{POLICY}approval: {{ prompt: false }}\n"));
    for revision in [LEGACY, MODERN] {
        let mut client = world.client_with_forms(revision);
        request_approval(&mut client, payment(LARGE));
        assert!(!client.close().stdout.contains("elicitation/create"));
    }
}
