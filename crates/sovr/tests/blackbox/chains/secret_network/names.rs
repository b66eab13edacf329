//! `.sovr` names: resolving, registering through the gate, and paying by name.

use serde_json::{Value, json};
use sovr_testkit::lcd::{CODE_HASH, Fault, NAMES_CONTRACT, NETWORK_KEY};

use super::{Alice, PAYEE, payment};
use crate::support::{SEND, STATUS, assert_mentions, text, with};

const RESOLVE: &str = "sovr_name_resolve";
const REGISTER: &str = "sovr_name_register";
const USURPER: &str = "secret1gkle2qetd47g4qlruxu8kx4m97875t66qsgr0p";

/// `bob.sovr` points to [`PAYEE`].
fn world() -> Alice {
    let mut world = Alice::new();
    world.home.set_env("SOVR_SCRT_CONTRACT_NAMES", NAMES_CONTRACT);
    world.node.set_name("bob.sovr", PAYEE);
    world
}

fn named(name: &str) -> Value {
    json!({"name": name})
}

fn to_bob(amount: &str) -> Value {
    with(payment(amount), "to", "Bob.sovr")
}

#[test]
fn names_fail_closed_without_a_contract() {
    let world = Alice::new();
    let mut client = world.client();
    for (tool, arguments) in [(RESOLVE, named("a")), (REGISTER, named("a")), (SEND, to_bob("1"))] {
        let refusal = client.call(tool, arguments).refused("NOT_CONFIGURED");
        assert_mentions(&refusal, "SOVR_SCRT_CONTRACT_NAMES");
    }
    assert_eq!(world.node.requests(), 0);
}

#[test]
fn a_name_that_is_free_taken_or_refused_says_so() {
    let world = world();
    let mut client = world.client();
    assert_eq!(client.call(RESOLVE, named("BOB")).ok()["address"], PAYEE);
    client.call(RESOLVE, named("carol")).refused("NOT_FOUND");
    client.call(SEND, with(payment("1"), "to", "carol.sovr")).refused("NOT_FOUND");
    client.call(SEND, with(to_bob("1"), "chain", "btc")).refused("INVALID_INPUT");
    assert_mentions(&client.call(REGISTER, named("bob")).refused("INVALID_INPUT"), PAYEE);
    assert_mentions(&client.call(REGISTER, named("admin")).refused("INVALID_INPUT"), "reserved");
    assert!(world.node.accepted().is_empty());
}

#[test]
fn pins_stop_a_node_with_its_own_key_or_another_contract() {
    let mut world = world();
    assert_mentions(&world.client().call(STATUS, json!({})).ok()["warnings"], "networkKey");
    world.home.set_env("SOVR_SCRT_NETWORK_KEY", NETWORK_KEY);
    world.home.set_env("SOVR_SCRT_NAMES_CODE_HASH", "00".repeat(32));
    let refusal = world.client().call(RESOLVE, named("bob")).refused("UNAVAILABLE");
    assert_mentions(&refusal, "namesCodeHash");

    world.home.set_env("SOVR_SCRT_NAMES_CODE_HASH", CODE_HASH);
    let mut client = world.client();
    client.call(RESOLVE, named("bob")).ok();
    world.node.inject(Fault::ForeignKey);
    assert_mentions(&client.call(SEND, to_bob("1")).refused("UNAVAILABLE"), "networkKey");
}

#[test]
fn a_registration_is_made_once_and_keeps_the_name_off_the_chain() {
    let world = world();
    let mut client = world.client();
    world.node.inject(Fault::DropBroadcastReply);
    let first = client.call(REGISTER, named("alice")).ok();
    assert_eq!([&first["state"], &first["amount"], &first["fee"]], ["unknown", "0", "0.02"]);
    world.node.heal();
    world.node.mine();
    world.node.set_name_price(1);

    let again = client.call(REGISTER, named("Alice.sovr")).ok();
    assert_eq!((&again["txid"], text(&again["state"])), (&first["txid"], "confirmed"));
    assert_eq!(client.call(RESOLVE, named("alice")).ok()["address"], world.address);
    assert_eq!(world.node.accepted().iter().map(|tx| &tx.memo).collect::<Vec<_>>(), [""]);
}

#[test]
fn a_names_price_meets_the_caps_and_the_owner() {
    let world = world();
    let mut client = world.client();
    world.node.set_name_price(11_000_000);
    client.call(REGISTER, named("alice")).refused("POLICY_DENIED");
    world.node.set_name_price(6_000_000);
    let id =
        client.call(REGISTER, named("alice")).refused("APPROVAL_REQUIRED")["approvalId"].take();
    assert_mentions(&world.home.json(&["approvals"]), "Register the name alice.sovr");
    world.home.ok(&["approve", text(&id)]);

    client
        .call(REGISTER, with(named("other"), "approvalId", id.clone()))
        .refused("APPROVAL_INVALID");
    client.call(REGISTER, with(named("alice"), "approvalId", id)).ok();
    world.node.mine();
    assert_eq!(world.node.paid_to(NAMES_CONTRACT), 6_000_000);
}

#[test]
fn the_owner_approves_the_address_and_not_the_name() {
    let world = world();
    let mut client = world.client();
    let id = client.call(SEND, to_bob("6")).refused("APPROVAL_REQUIRED")["approvalId"].take();
    assert_mentions(&world.home.json(&["approvals"]), PAYEE);
    world.home.ok(&["approve", text(&id)]);
    let approved = with(to_bob("6"), "approvalId", id);

    world.node.set_name("bob.sovr", USURPER);
    assert_mentions(&client.call(SEND, approved.clone()).refused("UNAVAILABLE"), "moved");
    world.home.shift_clocks(660_000, 660_000);
    client.call(SEND, approved).refused("APPROVAL_INVALID");
    assert!(world.node.accepted().is_empty());
}

#[test]
fn a_retry_never_pays_a_name_that_has_moved() {
    let world = world();
    world.node.inject(Fault::DropBroadcastReply);
    let first = world.client().call(SEND, to_bob("1")).ok();
    world.node.mine();
    world.node.inject(Fault::Down);
    let mut client = world.client();
    assert_eq!(client.call(SEND, to_bob("1")).ok()["txid"], first["txid"]);

    world.node.heal();
    world.node.set_name("bob.sovr", USURPER);
    world.home.shift_clocks(3_600_000, 3_600_000);
    for retry in [to_bob("1"), with(to_bob("1"), "idempotencyKey", "invented")] {
        let again = client.call(SEND, retry).ok();
        assert_eq!((&again["txid"], &again["duplicate"]), (&first["txid"], &json!(true)));
        assert_mentions(&again["note"], USURPER);
    }
    assert_eq!(world.node.accepted().len(), 1);
    assert_eq!(client.call(SEND, to_bob("2")).ok()["to"], USURPER);
}

#[test]
fn a_key_that_was_answered_while_the_node_was_away_never_pays() {
    let world = world();
    let (mut client, keyed) = (world.client(), |key| with(to_bob("1"), "idempotencyKey", key));
    world.node.inject(Fault::DropBroadcastReply);
    let first = client.call(SEND, keyed("first")).ok();
    assert_mentions(&first["note"], "The cause");
    world.node.inject(Fault::Down);
    assert_eq!(client.call(SEND, keyed("second")).ok()["txid"], first["txid"]);
    world.node.heal();
    world.node.mine();
    assert_eq!(client.call(SEND, keyed("first")).ok()["state"], "confirmed");
    assert_eq!(client.call(SEND, keyed("second")).ok()["txid"], first["txid"]);
    world.node.inject(Fault::Down);
    assert_eq!(client.call(SEND, keyed("first")).ok()["txid"], first["txid"]);
}
