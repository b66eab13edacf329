//! Arguments as real clients send them.

use serde_json::{Value, json};
use sovr_testkit::Outcome;

use crate::support::{
    LARGE, PAYEE, POLICY, SEND, SMALL, STATUS, World, approved_payment, assert_mentions,
    empty_home, payment, request_approval, with,
};

#[test]
fn strings_stand_for_numbers_and_booleans_and_null_for_nothing() {
    let home = empty_home();
    let arguments = json!({ "custody": "ENV", "autoUnlock": "true", "name": null });
    let created = home.mcp().start().call("sovr_identity_create", arguments).ok();
    assert_eq!((&created["custody"], &created["autoUnlock"]), (&json!("env"), &json!(true)));

    let world = World::new(POLICY);
    let mut client = world.client();
    client.call(STATUS, Value::Null).ok();
    client.call(SEND, with(with(payment(SMALL), "approvalId", ""), "memo", Value::Null)).ok();
    for (limit, records) in [(json!("1"), 1), (json!(1.0), 1), (Value::Null, 2)] {
        let history = client.call("sovr_payment_history", json!({ "limit": limit })).ok();
        assert_eq!(history["btc"]["records"].as_array().unwrap().len(), records);
    }
}

#[test]
fn what_a_client_adds_is_no_part_of_a_request() {
    let world = World::new(POLICY);
    let mut client = world.client();
    let added = |mut arguments: Value, call: u8| {
        for name in ["toolCallId", "sessionId", "chatInput", "random_string"] {
            arguments[name] = format!("call_{call}").into();
        }
        with(with(arguments, "wait_for_previous", call == 1), "action", "sendMessage")
    };
    client.call(STATUS, added(json!({}), 1)).ok();
    for arguments in [payment(SMALL), with(payment(SMALL), "idempotencyKey", "one")] {
        client.call(SEND, added(arguments.clone(), 1)).ok();
        assert_eq!(client.call(SEND, added(arguments, 2)).ok()["duplicate"], true);
    }
    let id = request_approval(&mut client, added(payment(LARGE), 1));
    world.home.ok(&["approve", &id]);
    client.call(SEND, added(approved_payment(&id), 2)).ok();

    for (name, value) in [("idempotency_key", "one"), ("action", "estimate")] {
        let arguments = with(added(payment("0.0002"), 1), name, value);
        assert_mentions(&client.call(SEND, arguments).refused("INVALID_INPUT")["message"], name);
    }
    assert_eq!(world.payments(), 3);
}

#[test]
fn an_amount_written_as_a_number_is_paid_exactly_or_not_at_all() {
    let world = World::new(POLICY);
    let mut client = world.client();
    let mut pay = |number: &str| {
        let params = json!({ "name": SEND, "arguments": payment("NUMBER") });
        let call = json!({ "jsonrpc": "2.0", "id": "a", "method": "tools/call", "params": params });
        client.write(&call.to_string().replace("\"NUMBER\"", number));
        Outcome::of(&client.receive(|message| message["id"] == "a"))
    };
    assert_eq!(pay("0.00012345").ok()["amount"], "0.00012345");
    assert_eq!(pay("5e-05").ok()["amount"], "0.00005");
    for number in ["0.00010000000000000000000001", "1e-9", "-0.0001", "0", "true"] {
        pay(number).refused("INVALID_INPUT");
    }
    assert_eq!(world.node.paid_to(PAYEE), 12_345 + 5_000);
}

#[test]
fn a_bad_argument_is_named_before_any_network_call() {
    let world = World::new(POLICY);
    let mut client = world.client();
    client.call(STATUS, json!({})).ok();
    let requests = world.node.requests();
    for (name, value, named) in [
        ("idempotency_key", json!("k"), "idempotency_key"),
        ("to", Value::Null, "to is missing"),
        ("to", json!([PAYEE]), "to must be a string"),
        ("to", json!("bc1qw508d6qejxtdg4y5r3zarvary0c5xw7kv8f3t4"), "regtest"),
        ("amount", json!("1e-7"), "1e-7"),
        ("amount", json!("0.000000001"), "8 decimals"),
        ("chain", json!("doge"), "doge"),
        ("memo", json!("é".repeat(129)), "256"),
    ] {
        let refusal = client.call(SEND, with(payment(SMALL), name, value)).refused("INVALID_INPUT");
        assert_mentions(&refusal, named);
    }
    assert_eq!(world.node.requests(), requests);
}
