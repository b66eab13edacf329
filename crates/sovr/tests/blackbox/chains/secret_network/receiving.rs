//! What was received is read once, and stays.

use serde_json::{Value, json};
use sovr_testkit::Client;
use sovr_testkit::lcd::Fault;

use super::{Alice, payment};
use crate::support::{SEND, assert_mentions, text};

const CHECK: &str = "sovr_invoice_status";

fn invoice(client: &mut Client) -> Value {
    let made = client.call("sovr_invoice_create", json!({"chain": "scrt", "amount": "2"})).ok();
    json!({"invoiceId": made["invoiceId"]})
}

fn pay(world: &Alice, invoice: &Value) -> String {
    world.node.fund_with_memo(&world.address, 2_000_000, text(&invoice["invoiceId"]))
}

fn is_settled(client: &mut Client, invoice: &Value) -> bool {
    client.call(CHECK, invoice.clone()).ok()["settled"] == true
}

#[test]
fn an_invoice_is_found_behind_any_dust_and_requests_follow_what_is_new() {
    let world = Alice::new();
    let mut client = world.client();
    let [early, late] = [(); 2].map(|()| invoice(&mut client));
    let txid = pay(&world, &early);
    for _ in 0..2100 {
        world.node.fund(&world.address, 1);
    }
    assert!(is_settled(&mut client, &early));
    assert!(world.home.files().values().all(|it| !String::from_utf8_lossy(it).contains(&txid)));

    pay(&world, &late);
    let mut client = world.client();
    let calls = [
        (CHECK, late),
        (CHECK, early),
        ("sovr_wallet_balance", json!({"chain": "scrt"})),
        ("sovr_payment_history", json!({"chain": "scrt"})),
        (SEND, payment("1")),
    ];
    let requests = calls.map(|(tool, arguments)| {
        let before = world.node.requests();
        assert_ne!(client.call(tool, arguments).ok()["settled"], false);
        world.node.requests() - before
    });
    assert!(requests.iter().all(|count| *count <= 15), "{requests:?}");
    assert_eq!(requests[..4], [4, 3, 4, 4]);
}

#[test]
fn pruning_unsettles_nothing_and_a_fuller_node_fills_the_gap() {
    for fault in [None, Some(Fault::IndexOutlivesBlocks)] {
        let world = Alice::new();
        let mut client = world.client();
        let invoices = [(); 3].map(|()| invoice(&mut client));
        let mut settled = || invoices.each_ref().map(|invoice| is_settled(&mut client, invoice));
        pay(&world, &invoices[0]);
        assert_eq!(settled(), [true, false, false]);
        pay(&world, &invoices[1]);
        world.node.prune();
        fault.into_iter().for_each(|fault| world.node.inject(fault));
        pay(&world, &invoices[2]);
        assert_eq!(settled(), [true, false, true], "{fault:?}");
        world.node.heal();
        assert_eq!(settled(), [true; 3], "{fault:?}");
    }
}

#[test]
fn pages_that_repeat_are_an_error() {
    let world = Alice::new();
    let mut client = world.client();
    let invoice = invoice(&mut client);
    pay(&world, &invoice);
    world.node.inject(Fault::RepeatingPages);
    assert_mentions(&client.call(CHECK, invoice).refused("UNAVAILABLE"), "repeats");
}
