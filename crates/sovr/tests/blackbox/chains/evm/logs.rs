//! Requests to the node follow what is new, and an answer that lacks blocks says so.

use serde_json::{Value, json};
use sovr_testkit::MockEvm;

use super::{Alice, Seller, pay};
use crate::support::chains::StandIn;
use crate::support::{SEND, assert_mentions, eventually, text};

const DAY: u64 = 24 * 3600;

fn like_base(node: &MockEvm) {
    node.chain().limits.log_blocks = 500;
}

fn counting<T>(node: &MockEvm, work: impl FnOnce() -> T) -> (T, usize) {
    let before = node.requests();
    (work(), node.requests() - before)
}

fn amounts(history: &Value) -> Vec<&str> {
    history["records"].as_array().unwrap().iter().map(|it| text(&it["amount"])).collect()
}

#[test]
fn an_empty_wallets_history_takes_a_few_requests_at_any_age() {
    let node = MockEvm::start();
    like_base(&node);
    let mut bob = Seller::on(&node);
    for age in [2, 365 * DAY] {
        bob.wait(&node, age);
        let (history, requests) =
            counting(&node, || bob.client.call("sovr_payment_history", json!({})).ok());
        assert_eq!(history["usdc"], json!({ "records": [] }));
        assert!(requests <= 10, "{requests}");
    }
    node.fund(&bob.address, 1_000_000);
    assert_eq!(amounts(&bob.history()), ["1"]);
}

#[test]
fn a_wallet_that_is_up_to_date_takes_at_most_15_requests_a_call_a_day_or_a_year_on() {
    let alice = Alice::new();
    let (node, chain) = (&alice.node, json!({ "chain": "usdc" }));
    for (round, age) in [DAY, 364 * DAY].into_iter().enumerate() {
        node.chain().limits.log_blocks = u64::MAX;
        node.chain().age(age);
        let history = alice.client().call("sovr_payment_history", chain.clone()).ok();
        assert_eq!(history["usdc"]["partial"], Value::Null);
        assert_eq!(amounts(&history["usdc"]).len(), 1 + round);

        like_base(node);
        node.chain().age(300);
        let mut client = alice.client();
        for (tool, arguments) in [
            ("sovr_payment_history", chain.clone()),
            ("sovr_wallet_balance", chain.clone()),
            (SEND, alice.keyed(&round.to_string())),
        ] {
            let (_, requests) = counting(node, || client.call(tool, arguments).ok());
            assert!(requests <= 15, "{tool}: {requests}");
        }
        node.finalise();
        client.call("sovr_payment_history", chain.clone()).ok();
    }
}

#[test]
fn an_invoice_16_days_old_gets_an_answer_which_says_while_it_is_partial() {
    let alice = Alice::new();
    let (node, mut bob) = (&alice.node, Seller::on(&alice.node));
    like_base(node);
    let (paid, unpaid) = (bob.bill("2"), bob.bill("2"));
    pay(&mut alice.client(), &paid);
    node.confirm();
    bob.wait(node, 16 * DAY);

    let status = bob.status(&paid);
    assert_eq!((&status["settled"], &status["partial"]), (&json!(true), &Value::Null));
    // Another process goes on where this one stopped.
    bob.client = bob.home.mcp().start();
    let (status, requests) = counting(node, || bob.status(&unpaid));
    assert_eq!(status["state"], "unpaid");
    assert_mentions(&status["partial"], "Repeat this call");
    assert!(requests < 450, "{requests}");

    node.chain().limits.log_blocks = u64::MAX;
    let (status, requests) = counting(node, || bob.status(&unpaid));
    assert_eq!((&status["state"], &status["partial"]), (&json!("expired"), &Value::Null));
    assert!(requests < 100, "pages grow again: {requests}");
}

#[test]
fn a_node_that_keeps_a_day_of_logs_gives_answers_and_200_old_invoices_stop_no_new_one() {
    let node = MockEvm::start();
    let mut bob = Seller::on(&node);
    node.chain().limits.kept_logs = DAY / 2;
    let old = bob.bill("2");
    node.fund(&bob.address, 2_000_000);
    for _ in 0..200 {
        bob.bill("5");
    }
    bob.wait(&node, 16 * DAY);
    let new = bob.bill("3");
    node.fund(&bob.address, 3_000_000);
    assert_eq!(bob.state(&new), "settled");
    let status = bob.status(&old);
    assert_eq!(status["state"], "unpaid");
    assert_mentions(&status["partial"], "keeps older logs");
    node.chain().age(300);
    let (history, requests) = counting(&node, || bob.history());
    assert_eq!(amounts(&history), ["3"]);
    assert_mentions(&history["partial"], "keeps older logs");
    assert!(requests <= 15, "{requests}");

    node.chain().limits.kept_logs = u64::MAX;
    assert_eq!(bob.state(&old), "settled");
}

#[test]
fn logs_that_a_node_drops_without_a_word_are_missed_in_the_balance() {
    let node = MockEvm::start();
    let mut bob = Seller::on(&node);
    let invoice = bob.bill("2");
    node.fund(&bob.address, 2_000_000);
    node.finalise();
    node.prune();
    assert_mentions(&bob.status(&invoice)["partial"], "do not add up");
    node.heal();
    assert_eq!(bob.state(&invoice), "settled");
    assert_eq!(bob.history()["partial"], Value::Null);
}

#[test]
fn a_running_server_reads_on_by_itself_and_keeps_what_it_found_sealed() {
    let alice = Alice::new();
    let (node, mut bob) = (&alice.node, Seller::on(&alice.node));
    bob.client = bob.home.mcp().env("SOVR_TEST_RECONCILE_MS", "20").start();
    let invoice = bob.bill("2");
    let paid = pay(&mut alice.client(), &invoice);
    node.finalise();
    // A round takes about twelve requests, so that the first has ended after these.
    let before = node.requests();
    eventually("the server has read on", || {
        bob.wait(node, 20);
        node.requests() > before + 30
    });
    node.prune();
    assert_eq!(bob.status(&invoice)["txid"], paid["txid"]);

    let secrets = [text(&paid["txid"]), &bob.address].map(|it| it[2..].to_lowercase());
    for (path, bytes) in bob.home.files() {
        let content = String::from_utf8_lossy(&bytes).to_lowercase();
        let is_store = path.to_string_lossy().contains("usdc.db");
        assert!(!is_store || secrets.iter().all(|it| !content.contains(it)), "{path:?}");
    }
}

#[test]
fn another_chain_under_the_same_id_starts_the_history_afresh() {
    let (node, fresh) = (MockEvm::start(), MockEvm::start());
    let mut bob = Seller::on(&node);
    node.fund(&bob.address, 1_000_000);
    node.finalise();
    assert_eq!(amounts(&bob.history()), ["1"]);

    fresh.fund(&bob.address, 2_000_000);
    fresh.finalise();
    fresh.connect(&mut bob.home);
    bob.client = bob.home.mcp().start();
    assert_eq!(amounts(&bob.history()), ["2"]);
}
