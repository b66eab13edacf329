//! USDC on several networks at once, under one policy.

use serde_json::{Value, json};
use sovr_testkit::MockEvm;
use sovr_testkit::evm::{PRICE, SELLER, TOKEN};

use super::Alice;
use crate::support::chains::{StandIn, Trouble};
use crate::support::{SEND, assert_mentions, eventually, text, with};

const SMALL: u64 = MockEvm::SMALL;
const PAYEE: &str = MockEvm::PAYEE;

/// Alice's first network is a test network. These two have ids that count as real money.
fn with_two_real_networks() -> (Alice, [MockEvm; 2]) {
    let (alice, nodes) = (Alice::new(), [MockEvm::start(), MockEvm::start()]);
    let addresses = alice.client().call("sovr_wallet_addresses", json!({})).ok();
    let entries = [("north", 901), ("south", 902)].iter().zip(&nodes).map(|((name, id), node)| {
        node.chain().id = Some(*id);
        node.fund(text(&addresses["usdc"]["address"]), 1000 * SMALL);
        json!({ "network": name, "chainId": id, "rpcUrl": node.url(), "token": TOKEN })
    });
    let settings = json!({ "usdc": { "otherNetworks": Value::from_iter(entries) } });
    std::fs::write(alice.home.file(&alice.address, "sovr-wallet.json"), settings.to_string())
        .unwrap();
    (alice, nodes)
}

fn on(network: &str, call: Value) -> Value {
    with(call, "network", network)
}

#[test]
fn parallel_payments_on_two_real_networks_stop_at_one_cap() {
    let (alice, [north, south]) = with_two_real_networks();
    alice.set_caps(&[("daily_max", 3 * SMALL)]);
    let mut clients = [alice.client(), alice.client()];
    let send = |n: usize| on(["north", "south"][n % 2], alice.keyed(&n.to_string()));
    let calls = Vec::from_iter((0..20).map(|n| clients[n % 2].begin(SEND, send(n))));
    let outcomes = calls.into_iter().enumerate().map(|(n, call)| clients[n % 2].finish(call));
    assert_eq!(outcomes.filter(|it| it.body["code"] == "POLICY_DENIED").count(), 17);
    assert_eq!(north.paid_to(PAYEE) + south.paid_to(PAYEE), 3 * SMALL);

    let spending = clients[0].call("sovr_policy_status", json!({})).ok()["spending"].take();
    let spent = |key: &str| text(&spending[key]["spent"]).to_owned();
    let real = [901, 902].map(|id| spent(&format!("usdc@eip155:{id}:{TOKEN}")));
    assert_eq!((spent("usdc"), real), ("0".to_owned(), ["0.3", "0.3"].map(str::to_owned)));
    clients[0].call(SEND, alice.payment(3 * SMALL)).ok();
    assert_eq!(alice.node.paid_to(PAYEE), 3 * SMALL);
}

#[test]
fn fees_on_two_real_networks_share_one_cap() {
    let (alice, [_north, south]) = with_two_real_networks();
    alice.set_caps(&[("daily_fee_max", MockEvm::FEE)]);
    let mut client = alice.client();
    client.call(SEND, on("north", alice.keyed("first"))).ok();
    let refusal = client.call(SEND, on("south", alice.keyed("second"))).refused("POLICY_DENIED");
    assert_mentions(&refusal, "daily_fee_max");
    assert_eq!(south.payments().len(), 0);
}

#[test]
fn one_key_is_one_payment_whichever_network_is_named() {
    let (alice, [north, south]) = with_two_real_networks();
    let mut clients = [("north", alice.client()), ("south", alice.client())];
    let calls = clients.each_mut().map(|(name, it)| it.begin(SEND, on(name, alice.keyed("rent"))));
    let outcomes = clients.iter_mut().zip(calls).map(|((_, client), call)| client.finish(call));
    assert_eq!(outcomes.filter(|it| it.body["code"] == "IDEMPOTENCY_CONFLICT").count(), 1);
    assert_eq!(north.payments().len() + south.payments().len(), 1);
}

#[test]
fn a_retry_without_a_key_on_another_real_network_gets_the_first_payment() {
    let (alice, [north, south]) = with_two_real_networks();
    let mut client = alice.client();
    let [first, again] =
        ["south", "north"].map(|name| client.call(SEND, on(name, alice.payment(SMALL))).ok());
    assert_eq!((&again["txid"], &again["duplicate"]), (&first["txid"], &json!(true)));
    assert_eq!([&north, &south].map(|it| it.paid_to(PAYEE)), [0, SMALL]);
}

#[test]
fn a_new_key_on_another_real_network_keeps_getting_a_payment_that_was_in_doubt() {
    let (alice, [north, south]) = with_two_real_networks();
    let mut client = alice.client();
    south.cause(Trouble::LostReply);
    let first = client.call(SEND, on("south", alice.keyed("first"))).ok();
    assert_eq!(first["state"], "unknown");
    for _ in 0..2 {
        let again = client.call(SEND, on("north", alice.keyed("made up"))).ok();
        assert_eq!((&again["txid"], &again["duplicate"]), (&first["txid"], &json!(true)));
    }
    assert_eq!(north.payments().len(), 0);
}

#[test]
fn an_offer_or_a_link_is_paid_once_on_the_network_that_it_names() {
    let (alice, [north, south]) = with_two_real_networks();
    let shop = format!("{}/shop", south.url());
    let caps = json!({ "usdc": 1 });
    let spending = json!({ "per_tx_max": caps, "daily_max": caps, "sellers": [shop] });
    alice.home.write_policy(&alice.address, &json!({ "spending": spending }).to_string());
    let mut client = alice.client();
    let order = json!({ "url": format!("{shop}/data"), "maxPrice": "0.1", "idempotencyKey": "k" });
    let [first, again] = [(); 2].map(|()| client.call("sovr_fetch", order.clone()).ok());
    assert_eq!((text(&first["body"]), &again["duplicate"]), ("the goods", &json!(true)));
    assert_eq!(south.paid_to(SELLER), PRICE);

    let link = format!("ethereum:{TOKEN}@901/transfer?address={PAYEE}");
    let call = with(alice.payment(SMALL), "to", link);
    assert_mentions(&client.call(SEND, on("south", call.clone())).refused("INVALID_INPUT"), "901");
    client.call(SEND, call).ok();
    assert_eq!([&alice.node, &north, &south].map(|it| it.paid_to(PAYEE)), [0, SMALL, 0]);
}

#[test]
fn every_network_is_followed_and_shown_and_one_that_is_down_hides_no_other() {
    let (alice, [north, south]) = with_two_real_networks();
    let mut client = alice.busy_client();
    let unknown = client.call(SEND, on("east", alice.payment(SMALL))).refused("INVALID_INPUT");
    assert_mentions(&unknown["hint"], "base-sepolia, eip155:901");
    north.cause(Trouble::Down);
    let paid = client.call(SEND, on("EIP155:902", alice.payment(SMALL))).ok();
    south.evict();
    eventually("it is sent again", || south.payments() == [text(&paid["txid"])]);

    let balance = client.call("sovr_wallet_balance", json!({ "chain": "usdc" })).ok();
    let others = &balance["otherNetworks"];
    assert_eq!([&balance["confirmed"], &others[1]["confirmed"]].map(text), ["100", "99.9"]);
    assert_eq!(others[0]["error"]["code"], "UNAVAILABLE");
    assert_mentions(&alice.home.ok(&["status"]), "99.9 USDC");
    let doctor = alice.home.run(&["doctor"]).stdout;
    assert_mentions(&doctor, &format!("eip155:902:{TOKEN}, served by"));
    assert_mentions(&doctor, "PROBLEM  usdc");
}
