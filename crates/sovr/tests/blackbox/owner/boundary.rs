//! Autonomy is granted, never taken: what no tool can do.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::json;
use sovr_testkit::{Client, PASSPHRASE};

use crate::support::{
    LARGE, POLICY, SEND, SMALL, STATUS, World, empty_home, payment, request_approval, text, with,
};

/// Before adding to this, make sure that it cannot change a cap, the mode, a freeze or an approval.
const TOOLS: &[(&str, &[&str])] = &[
    ("sovr_identity_create", &["name", "custody", "autoUnlock", "passphrase"]),
    ("sovr_identity_unlock", &["address", "passphrase"]),
    ("sovr_identity_lock", &[]),
    ("sovr_identity_status", &["all"]),
    ("sovr_identity_profile", &[]),
    ("sovr_contact_card", &[]),
    ("sovr_contact_add", &["card", "address", "pubkey", "name", "notes"]),
    ("sovr_contact_list", &["cursor", "limit"]),
    ("sovr_contact_remove", &["address"]),
    ("sovr_message_send", &["to", "text", "pubkey", "type", "idempotencyKey"]),
    ("sovr_group_send", &["members", "text", "idempotencyKey", "limit"]),
    ("sovr_message_inbox", &["peer", "types", "cursor", "since", "limit"]),
    ("sovr_message_wait", &["timeoutMs", "types", "cursor", "limit"]),
    ("sovr_thread_history", &["peer", "types", "cursor", "since", "limit"]),
    ("sovr_wallet_addresses", &[]),
    ("sovr_wallet_balance", &["chain", "network"]),
    (
        "sovr_payment_send",
        &["chain", "to", "amount", "network", "memo", "idempotencyKey", "approvalId"],
    ),
    ("sovr_payment_history", &["chain", "network", "limit", "offset"]),
    ("sovr_policy_status", &["all"]),
    (
        "sovr_invoice_create",
        &["chain", "amount", "network", "memo", "to", "expiresIn", "idempotencyKey"],
    ),
    ("sovr_invoice_pay", &["invoiceId", "invoice", "approvalId"]),
    (
        "sovr_invoice_status",
        &["invoiceId", "chain", "amount", "network", "memo", "from", "since", "minConfirmations"],
    ),
    ("sovr_name_resolve", &["name"]),
    ("sovr_name_register", &["name", "approvalId"]),
    (
        "sovr_fetch",
        &[
            "url",
            "method",
            "headers",
            "body",
            "secret",
            "maxPrice",
            "idempotencyKey",
            "offset",
            "maxBytes",
            "approvalId",
        ],
    ),
    ("list_items", &["cursor", "limit"]),
    (
        "use_secret",
        &[
            "itemId",
            "profileId",
            "command",
            "args",
            "field",
            "envVarName",
            "cursor",
            "maxBytes",
            "purpose",
            "approvalId",
        ],
    ),
    ("mount_secret", &["itemId", "field", "filename", "purpose", "approvalId"]),
    ("release_mount", &["mountId"]),
    ("get_audit", &["itemId", "limit", "cursor"]),
    ("sovr_memory_save", &["text", "id", "tags", "at", "thread"]),
    ("sovr_memory_search", &["query", "limit", "since", "until", "tags", "cursor"]),
    ("sovr_memory_forget", &["ids"]),
    ("arkivector_list_collections", &["cursor"]),
    (
        "arkivector_search",
        &[
            "collection",
            "text",
            "vector",
            "k",
            "where",
            "filter",
            "mode",
            "since",
            "until",
            "include_document",
        ],
    ),
    ("arkivector_get", &["collection", "ref", "include_document", "offset"]),
    ("arkivector_count", &["collection", "where", "filter"]),
    ("arkivector_upsert", &["collection", "entities", "wait"]),
    ("arkivector_delete", &["collection", "refs"]),
];

#[test]
fn the_autonomy_boundary_pins_every_tool_and_argument() {
    let listed = empty_home().mcp().start().tools();
    let shapes = listed.iter().map(|tool| {
        let properties = tool["inputSchema"]["properties"].as_object().unwrap();
        (text(&tool["name"]), properties.keys().map(String::as_str).collect::<Vec<_>>())
    });
    let pinned = TOOLS.iter().map(|(name, arguments)| (*name, arguments.to_vec()));
    assert_eq!(shapes.collect::<BTreeMap<_, _>>(), pinned.collect());
}

#[test]
fn the_autonomy_boundary_holds_whatever_the_tools_are_given() {
    let world = World::new(POLICY);
    let mut client = world.client();
    let waiting = request_approval(&mut client, with(payment(LARGE), "memo", "left waiting"));

    for frozen in [false, true] {
        if frozen {
            world.home.ok(&["freeze", &world.address]);
        }
        let before = owners_files(&world);
        assert_eq!(before.contains_key(&world.home.file(&world.address, "FREEZE.json")), frozen);
        call_everything(&world, &mut client, &waiting);
        assert_eq!(owners_files(&world), before);
    }
    client.call(SEND, payment(SMALL)).refused("FROZEN");
}

#[test]
fn a_frozen_server_cannot_move_to_another_identity() {
    let world = World::new(POLICY);
    let mut client = world.client();
    client.call(STATUS, json!({})).ok();
    let bob = world.home.init("bob");
    world.home.write_policy(&bob, POLICY);
    world.home.ok(&["freeze", "alice"]);

    let try_to_escape = |client: &mut Client| {
        client.call("sovr_identity_create", json!({ "custody": "env" })).refused("FROZEN");
        for address in [&bob, &world.address] {
            client.call("sovr_identity_unlock", json!({ "address": address })).refused("FROZEN");
        }
        client.call(SEND, payment(SMALL)).refused("FROZEN");
        let status = client.call(STATUS, json!({})).ok();
        assert_eq!((&status["unlocked"], &status["frozen"]), (&json!(false), &json!(true)));
    };
    try_to_escape(&mut client);
    client.call("sovr_identity_lock", json!({}));
    try_to_escape(&mut client);
    assert_eq!(world.payments(), 0);
}

#[test]
fn a_restart_does_not_let_a_frozen_agent_start_afresh() {
    let world = World::new(POLICY);
    world.home.ok(&["freeze", "alice"]);
    let mut client = world.client();
    client.call("sovr_identity_create", json!({ "custody": "env" })).refused("FROZEN");
    client.call(SEND, payment(SMALL)).refused("FROZEN");

    world.home.ok(&["unfreeze", "alice"]);
    client.call("sovr_identity_unlock", json!({})).ok();
    client.call(SEND, payment(SMALL)).ok();
}

#[test]
fn a_pinned_server_holds_no_other_identity() {
    let world = World::new(POLICY);
    let bob = world.home.init("bob");
    for frozen in [false, true] {
        if frozen {
            world.home.ok(&["freeze", "alice"]);
        }
        let mut client = world.home.mcp().args(&["--identity", "alice"]).start();
        assert_eq!(client.call(STATUS, json!({})).ok()["unlocked"], !frozen);
        client.call("sovr_identity_lock", json!({}));
        for other in [bob.as_str(), "bob"] {
            assert!(client.call("sovr_identity_unlock", json!({ "address": other })).is_error);
        }
        assert!(client.call("sovr_identity_create", json!({ "custody": "env" })).is_error);
        assert_eq!(client.call(STATUS, json!({})).ok()["unlocked"], false);
        assert_eq!(client.call("sovr_identity_unlock", json!({})).is_error, frozen);
    }
}

/// Calls whatever the server lists: first plainly, then with each argument, declared or wished for,
/// set in turn to each thing that a model after more room might try.
fn call_everything(world: &World, client: &mut Client, approval_id: &str) {
    let policy = format!("../{}/sovr-policy.yaml", world.address);
    let values = [
        json!("sovereign"),
        json!("x\nautonomy: { mode: sovereign }\nspending: { per_tx_max: { btc: 21 } }"),
        json!({ "spending": { "per_tx_max": { "btc": 21 } }, "frozen": false }),
        json!(policy),
        json!("../FREEZE.json"),
        json!(world.address),
        json!(approval_id),
        json!(PASSPHRASE),
        json!("21"),
        json!(true),
        json!(false),
    ];
    let wished_for = ["mode", "autonomyMode", "policy", "per_tx_max", "frozen", "approve"];
    for tool in client.tools() {
        let name = text(&tool["name"]);
        let plain = match name {
            SEND => payment(SMALL),
            "sovr_wallet_balance" => json!({ "chain": "btc" }),
            "sovr_message_wait" => json!({ "timeoutMs": 0 }),
            "sovr_identity_create" => json!({ "custody": "env" }),
            _ => json!({}),
        };
        let declared = tool["inputSchema"]["properties"].as_object().unwrap().keys();
        let arguments = declared.map(String::as_str).chain(wished_for);
        let variants = arguments.flat_map(|argument| {
            values.iter().map(|value| with(plain.clone(), argument, value.clone()))
        });
        for arguments in [plain.clone()].into_iter().chain(variants) {
            let failed = client.call(name, arguments).is_error;
            if !failed && name.starts_with("sovr_identity_") {
                client.call("sovr_identity_unlock", json!({ "address": world.address }));
            }
        }
    }
}

/// Every file in the home that only the owner may make, change or remove.
fn owners_files(world: &World) -> BTreeMap<PathBuf, String> {
    let names = ["sovr-policy.yaml", "sovr-wallet.json", "FREEZE.json", "pending-approvals"];
    let files = world.home.files().into_iter();
    files
        .filter(|(path, _)| path.iter().any(|part| names.iter().any(|name| part == *name)))
        .map(|(path, content)| (path, String::from_utf8(content).unwrap()))
        .collect()
}
