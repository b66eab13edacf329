//! A payment ends on proof, and an invoice is paid once, whatever a node has forgotten.

use serde_json::{Value, json};
use sovr_testkit::lcd::{Fault, MockLcd};
use sovr_testkit::{Client, TestHome};

use super::{Alice, PAYEE, POLICY, agent_on, balance, keyed, state};
use crate::support::{SEND, assert_mentions, empty_home, restore_from_words, text};

const PAY: &str = "sovr_invoice_pay";

/// Each call gives the same identity, in a home that knows nothing of its past.
fn restored(node: &MockLcd) -> (TestHome, String) {
    let mut home = empty_home();
    home.set_env("SOVR_SCRT_LCD_URL", node.url());
    let address = restore_from_words(&home);
    home.write_policy(&address, POLICY);
    (home, address)
}

fn invoice(seller: &mut Client) -> Value {
    let made = seller.call("sovr_invoice_create", json!({"chain": "scrt", "amount": "2"})).ok();
    json!({"invoice": made["invoice"]})
}

#[test]
fn a_payment_that_a_node_cannot_show_neither_fails_nor_is_paid_again() {
    for fault in [None, Some(Fault::IndexOutlivesBlocks), Some(Fault::NoIndex)] {
        let world = Alice::new();
        let first = world.client().call(SEND, keyed("1")).ok();
        world.node.mine();
        world.node.skip_blocks(5000);
        world.node.prune();
        fault.into_iter().for_each(|fault| world.node.inject(fault));
        world.home.shift_clocks(3_600_000, 3_600_000);

        let mut client = world.client();
        let again = client.call(SEND, keyed("1")).ok();
        assert_eq!((&again["txid"], text(&again["state"])), (&first["txid"], "stuck"), "{fault:?}");
        assert_mentions(&again["note"], "forgotten");
        assert_eq!(state(&mut client, "2"), "submitted");
        world.node.heal();
        assert_eq!(state(&mut client, "1"), "confirmed");
        assert_eq!(world.node.paid_to(PAYEE), 3_000_000);
    }
}

#[test]
fn the_owner_is_told_at_which_height_a_payment_expires() {
    let world = Alice::new();
    let paid = world.client().call(SEND, keyed("1")).ok();
    let height = world.node.accepted()[0].timeout_height;
    for command in ["bump", "cancel"] {
        let ran = world.home.run(&["payment", command, text(&paid["paymentId"]), "--yes"]);
        assert_eq!(ran.code, Some(1));
        assert_mentions(&ran.stderr, &format!("by height {height}, it expires by itself"));
    }
    assert_eq!(world.node.accepted().len(), 1);
}

#[test]
fn a_sweep_leaves_nothing() {
    let world = Alice::new();
    let sweep =
        |to| world.home.run(&["send", "--chain", "scrt", "--to", to, "--amount", "all", "--yes"]);
    assert_eq!(sweep(PAYEE).code, Some(0));
    world.node.mine();
    assert_eq!((world.node.paid_to(PAYEE), balance(&mut world.client())), (8_995_000, json!("0")));
    assert_mentions(&sweep(&world.address).stderr, "holds 0 SCRT");
}

#[test]
fn after_a_restore_an_invoice_is_paid_only_if_the_chain_shows_it_unpaid() {
    let node = MockLcd::start();
    node.mine_at_once();
    let (shop, payee) = agent_on(&node);
    let mut seller = shop.mcp().start();
    let [paid, unpaid] = [(); 2].map(|()| invoice(&mut seller));
    let (before, address) = restored(&node);
    node.fund(&address, 9_000_000);
    let first = before.mcp().start().call(PAY, paid.clone()).ok();

    let (after, _) = restored(&node);
    let mut buyer = after.mcp().start();
    node.inject(Fault::IndexLags);
    assert_mentions(&buyer.call(PAY, paid.clone()).refused("UNAVAILABLE"), "may have paid");
    node.heal();
    node.prune();
    assert_mentions(&buyer.call(PAY, paid.clone()).refused("UNAVAILABLE"), "scrt.lcdUrl");
    node.heal();
    let again = buyer.call(PAY, paid).ok();
    assert_eq!((&again["txid"], &again["duplicate"]), (&first["txid"], &json!(true)));
    assert_eq!(buyer.call(PAY, unpaid).ok()["duplicate"], false);
    assert_eq!(node.paid_to(&payee), 4_000_000);

    // What was pruned before an invoice was made cannot have paid it.
    node.prune();
    [&shop, &after].iter().for_each(|home| home.shift_clocks(86_400_000, 86_400_000));
    assert_eq!(buyer.call(PAY, invoice(&mut seller)).ok()["duplicate"], false);
}
