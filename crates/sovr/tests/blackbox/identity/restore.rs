//! A restore brings back every coin, pays no invoice again, and mixes no invoice up with an older one.

use serde_json::{Value, json};
use sovr_core::DAY_MS;
use sovr_testkit::esplora::MockEsplora;
use sovr_testkit::{Client, MockWalletRpc, Ran, TestHome};

use crate::support::{POLICY, SMALL, World, empty_home, text};

const MILLI: u64 = 100_000;

/// An identity in one home, until that home is lost.
struct Installation {
    agent: Client,
    home: TestHome,
}

impl Installation {
    fn from_the_words(node: &MockEsplora) -> Self {
        let home = connected(node);
        Self::restore_words(&home);
        Self { agent: home.mcp().start(), home }
    }

    fn restore_words(home: &TestHome) {
        let words = format!("{}about", "abandon ".repeat(11));
        assert_eq!(Ran::of(home.command("sovr").arg("restore"), &words).code, Some(0));
    }

    fn from_archive(node: &MockEsplora, archive: &str) -> Self {
        let home = connected(node);
        home.ok(&["restore", "--from", archive]);
        Self { agent: home.mcp().start(), home }
    }

    fn fresh(node: &MockEsplora) -> Self {
        let home = connected(node);
        home.init("seller");
        Self { agent: home.mcp().start(), home }
    }

    fn bill(&mut self) -> Value {
        self.agent.call("sovr_invoice_create", json!({"chain": "btc", "amount": "0.001"})).ok()
    }

    fn state(&mut self, invoice: &Value) -> Value {
        let query = json!({"invoiceId": invoice["invoiceId"]});
        self.agent.call("sovr_invoice_status", query).ok()["state"].take()
    }

    fn balance(&mut self) -> Value {
        self.agent.call("sovr_wallet_balance", json!({"chain": "btc"})).ok()["confirmed"].take()
    }
}

fn connected(node: &MockEsplora) -> TestHome {
    let mut home = empty_home();
    home.use_esplora("regtest", node.url());
    home
}

fn back_up(home: &TestHome) -> String {
    let archive = home.scratch("backup.age").display().to_string();
    home.ok(&["backup", "--out", &archive]);
    archive
}

fn pay(node: &MockEsplora, invoice: &Value) {
    node.fund(text(&invoice["address"]), MILLI);
}

#[test]
fn a_second_restore_finds_every_coin_and_uses_no_paid_address_again() {
    let node = MockEsplora::start();
    let mut first = Installation::from_the_words(&node);
    assert_eq!(first.balance(), "0");
    let archive = back_up(&first.home);
    let paid: Vec<_> = (0..30).map(|_| first.bill()).collect();
    paid.iter().for_each(|invoice| pay(&node, invoice));

    let mut second = Installation::from_archive(&node, &archive);
    assert_eq!(second.balance(), "0.03");
    let invoice = second.bill();
    assert!(paid.iter().all(|old| old["address"] != invoice["address"]));
    pay(&node, &invoice);
    assert_eq!(second.state(&invoice), "settled");

    // Into the folder that has not heard of the second life, which also shows the gap to be short.
    let Installation { agent, home } = first;
    drop(agent);
    Installation::restore_words(&home);
    assert_eq!(Installation { agent: home.mcp().start(), home }.balance(), "0.031");
}

#[test]
fn an_older_invoices_payment_is_counted_at_once_and_settles_no_new_invoice() {
    let node = MockEsplora::start();
    let mut lost = Installation::fresh(&node);
    let archive = back_up(&lost.home);
    let older: Vec<_> = (0..12).map(|_| lost.bill()).collect();
    pay(&node, &older[5]);

    let mut restored = Installation::from_archive(&node, &archive);
    let invoice = restored.bill();
    restored.home.shift_clocks(29 * DAY_MS, 29 * DAY_MS);
    [0, 6, 11].iter().for_each(|&number| pay(&node, &older[number]));
    assert_eq!((restored.balance(), restored.state(&invoice)), (json!("0.004"), json!("expired")));

    // Once no older invoice can be open, their addresses cost nothing more.
    restored.home.shift_clocks(31 * DAY_MS, 31 * DAY_MS);
    node.mine();
    restored.balance();
    node.mine();
    let before = node.requests();
    assert_eq!(restored.balance(), "0.004");
    assert!(node.requests() - before <= 15);
}

#[test]
fn an_address_that_must_be_used_again_settles_nothing_by_itself() {
    let node = MockEsplora::start();
    let mut first = Installation::from_the_words(&node);
    first.bill();
    let archive = back_up(&first.home);

    // The first life may have gone on to give out every address within the gap.
    let mut second = Installation::from_archive(&node, &archive);
    let doubtful = second.bill();
    pay(&node, &doubtful);
    assert_eq!(second.state(&doubtful), "ambiguous");
    let fresh = second.bill();
    pay(&node, &fresh);
    assert_eq!(second.state(&fresh), "settled");
    assert_eq!(Installation::from_the_words(&node).balance(), "0.002");
}

#[test]
fn a_restored_monero_wallet_gets_fresh_subaddresses_within_its_lookahead() {
    let rpc = MockWalletRpc::start();
    let [lost, home] = [(); 2].map(|()| {
        let mut home = empty_home();
        home.set_env("SOVR_XMR_WALLET_RPC_URL", rpc.url());
        home
    });
    lost.init("seller");
    lost.ok(&["xmr", "setup"]);
    let archive = back_up(&lost);
    let bill = |life: &mut Installation| {
        life.agent.call("sovr_invoice_create", json!({"chain": "xmr", "amount": "0.001"})).ok()
    };
    let pay = |invoice: &Value| rpc.fund(text(&invoice["address"]), 1_000_000_000);
    let mut lost = Installation { agent: lost.mcp().start(), home: lost };
    let older = bill(&mut lost);

    home.ok(&["restore", "--from", &archive]);
    let mut restored = Installation { agent: home.mcp().start(), home };
    let invoice = bill(&mut restored);
    assert!((151..=199).contains(&rpc.index_of(text(&invoice["address"])).unwrap()));
    pay(&older);
    assert_eq!(restored.state(&invoice), "unpaid");
    pay(&invoice);
    assert_eq!(restored.state(&invoice), "settled");
}

#[test]
fn an_invoice_that_was_paid_after_the_backup_is_not_paid_again() {
    let world = World::new(POLICY);
    let archive = back_up(&world.home);
    let request = json!({"chain": "btc", "amount": SMALL});
    let mut seller = Installation::fresh(&world.node);
    let invoices = [(); 2].map(|()| seller.agent.call("sovr_invoice_create", request.clone()).ok());
    let settle = |agent: &mut Client, number: usize| {
        agent.call("sovr_invoice_pay", json!({"invoice": invoices[number]["invoice"]})).ok()
    };
    let mut buyer = world.client();
    let mined = settle(&mut buyer, 0);
    world.node.mine();
    let waiting = settle(&mut buyer, 1);
    drop(buyer);

    let mut restored = Installation::from_archive(&world.node, &archive);
    for (number, first) in [mined, waiting].iter().enumerate() {
        let again = settle(&mut restored.agent, number);
        assert_eq!((&again["duplicate"], &again["txid"]), (&json!(true), &first["txid"]));
    }
    assert_eq!(world.payments(), 2);
}
