//! Bitcoin's tools on each kind of server, and under dust. Request counts are tested in the wallet.

use serde_json::json;
use sovr_testkit::esplora::{Fault, Server};

use crate::support::{
    PAYEE, POLICY, SEND, SMALL, World, assert_mentions, eventually, payment, text,
};

#[test]
fn a_self_hosted_mempool_serves_every_tool_under_dust() {
    let world = World::new(POLICY);
    world.node.serve_as(Server::MempoolOnElectrum);
    world.node.set_going_rate(7);
    let mut client = world.client();
    let addresses = client.call("sovr_wallet_addresses", json!({})).ok();
    for _ in 0..501 {
        world.node.fund_unconfirmed(text(&addresses["btc"]["address"]), 294);
    }
    let chain = json!({"chain": "btc"});
    let invoice = client.call("sovr_invoice_create", json!({"chain": "btc", "amount": SMALL})).ok();
    world.node.fund_unconfirmed(text(&invoice["address"]), 10_000);
    world.node.mine();

    let status = client.call("sovr_invoice_status", json!({"invoiceId": invoice["invoiceId"]}));
    assert_eq!(status.ok()["state"], "settled");
    assert_eq!(client.call("sovr_wallet_balance", chain.clone()).ok()["confirmed"], "1.00157294");
    let paid = client.call(SEND, payment(SMALL)).ok();
    assert_eq!(paid["feeBase"], (7 * 141).to_string());
    world.node.mine();
    assert_eq!(client.call(SEND, payment(SMALL)).ok()["state"], "confirmed");
    let history = client.call("sovr_payment_history", chain).ok();
    assert_eq!(history["btc"]["records"][0]["txid"], paid["txid"]);

    assert_mentions(&world.home.run(&["doctor"]).stdout, "ok       btc");
    world.node.serve_as(Server::MempoolOnBitcoind);
    assert_mentions(&world.home.run(&["doctor"]).stdout, "PROBLEM  btc");
}

#[test]
fn the_only_coin_is_spendable_again_once_its_evicted_payment_is_replaced() {
    let world = World::new(POLICY);
    world.node.serve_as(Server::MempoolSpace);
    let mut client = world.client();
    let first = client.call(SEND, payment(SMALL)).ok();
    world.node.set_going_rate(20);
    world.node.clear_mempool();

    let next = client.call(SEND, payment("0.0002")).ok();
    world.node.mine();
    let again = client.call(SEND, payment(SMALL)).ok();
    assert_eq!((&again["paymentId"], &again["state"]), (&first["paymentId"], &json!("confirmed")));
    assert_eq!(world.node.mined(), [text(&again["txid"]), text(&next["txid"])]);
    assert_eq!(again["feeBase"], (20 * 141).to_string());
}

#[test]
fn the_last_of_a_chain_is_raised_when_the_wallets_store_is_empty() {
    let world = World::new(POLICY);
    let mut client = world.client();
    let [parent, child] = [SMALL, "0.0002"].map(|amount| client.call(SEND, payment(amount)).ok());
    drop(client);
    for file in ["db", "db-wal", "db-shm"].map(|end| format!("store/btc-regtest.{end}")) {
        std::fs::remove_file(world.home.file(&world.address, &file)).unwrap();
    }
    world.node.set_going_rate(6);
    world.home.shift_clocks(3_600_000, 3_600_000);

    let _server = world.client();
    eventually("both are mined", || {
        world.node.mine();
        world.node.mined().len() == 2
    });
    let mined = world.node.mined();
    assert!(mined[0] == parent["txid"] && mined[1] != child["txid"], "{mined:?}");
}

#[test]
fn the_child_of_an_evicted_and_cancelled_payment_ends_even_after_a_power_cut() {
    let mut world = World::new(POLICY);
    world.home.set_env("SOVR_TEST_POWER_CUTS", "1");
    let mut client = world.client();
    let [parent, child] = [SMALL, "0.0002"].map(|amount| client.call(SEND, payment(amount)).ok());
    drop(client);
    world.home.cut_power(|_| 0);
    world.node.set_going_rate(6);
    world.node.inject(Fault::RejectBroadcast);
    world.node.clear_mempool();
    for payment in [child, parent] {
        world.home.ok(&["payment", "cancel", text(&payment["paymentId"]), "--yes"]);
    }
    world.node.heal();

    let _server = world.home.mcp().env("SOVR_TEST_RECONCILE_MS", "50").start();
    let ledger = world.home.file(&world.address, "spend-ledger.jsonl");
    eventually("both have ended", || {
        world.node.finalise();
        let steps = std::fs::read_to_string(&ledger).unwrap();
        let ends = ["cancelled", "failed"].map(|end| format!("\"step\":\"{end}\""));
        ends.iter().map(|end| steps.matches(end).count()).sum::<usize>() == 2
    });
    assert_eq!(world.node.paid_to(PAYEE), 0);
}
