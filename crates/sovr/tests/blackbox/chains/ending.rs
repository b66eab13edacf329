//! Every payment ends, on proof, and one that cannot says so.

use serde_json::{Value, json};
use sovr_core::{DAY_MS, MINUTE_MS};
use sovr_home::FileLock;
use sovr_testkit::Client;
use sovr_testkit::echo::EchoServer;

use crate::support::chains::{Payer, StandIn, Trouble};
use crate::support::{SEND, assert_mentions, eventually, text, with};

const PAY: &str = "sovr_invoice_pay";

pub fn a_call_that_is_cancelled_before_its_commit_signs_nothing<N: StandIn>() {
    let alice = Payer::<N>::new();
    let paused = alice.home.scratch("paused");
    let mut client = alice.faulty_client(&format!("pause:send.drafted:{}", paused.display()));
    let calls = ["a", "b", "c"].map(|key| client.begin(SEND, alice.keyed(key)));
    eventually("the first is drafted", || paused.exists());
    let commits = FileLock::acquire(&alice.home.file(&alice.address, "commit.lock")).unwrap();
    std::fs::remove_file(&paused).unwrap();
    calls.into_iter().for_each(|call| client.cancel(call));
    client.tools();
    drop(commits);

    let log = || std::fs::read_to_string(alice.home.file(&alice.address, "audit.jsonl")).unwrap();
    eventually("all three have ended", || log().matches("payment.refused").count() == 3);
    assert_eq!((alice.spent(&mut client), alice.node.payments().len()), (0, 0));
}

pub fn an_evicted_payment_is_sent_again_and_followed_until_it_is_final<N: StandIn>() {
    let alice = Payer::<N>::new();
    let paid = alice.client().call(SEND, alice.keyed("rent")).ok();
    alice.node.evict();
    let _server = alice.busy_client();
    eventually("it is sent again", || alice.node.payments() == [text(&paid["txid"])]);
    alice.node.finalise();
    eventually("it is final", || alice.ledger().contains("\"step\":\"confirmed\""));
    let listed = alice.listed(&paid);
    assert_eq!((&listed["state"], &listed["final"]), (&json!("confirmed"), &json!(true)));
}

pub fn a_payment_whose_block_is_undone_is_sent_again<N: StandIn>() {
    let mut alice = Payer::<N>::new();
    let mut buyer = alice.client();
    let (mut seller, invoice) = invoiced(&mut alice);
    let mut pay = || buyer.call(PAY, json!({ "invoice": invoice["invoice"] })).ok();
    pay();
    alice.node.confirm();
    let mined = pay();
    assert_eq!((&mined["state"], &mined["final"]), (&json!("confirmed"), &json!(false)));

    alice.node.reorganise();
    assert_eq!((is_settled(&mut seller, &invoice), alice.node.payments().len()), (false, 0));
    let _server = alice.busy_client();
    eventually("it is sent again", || alice.node.payments() == [text(&mined["txid"])]);
    assert_eq!(pay()["state"], "submitted");
    alice.node.finalise();
    assert_eq!((is_settled(&mut seller, &invoice), &pay()["final"]), (true, &json!(true)));
}

pub fn a_payment_that_the_node_has_pruned_is_never_paid_again<N: StandIn>() {
    let mut alice = Payer::<N>::new();
    let invoice = json!({ "invoice": invoiced(&mut alice).1["invoice"] });
    let paid = alice.client().call(PAY, invoice.clone()).ok();
    alice.node.finalise();
    alice.node.prune();
    alice.home.shift_clocks(11 * MINUTE_MS, 11 * MINUTE_MS);

    let mut client = alice.client();
    let again = client.call(PAY, invoice.clone()).ok();
    assert_eq!((&again["duplicate"], &again["txid"]), (&json!(true), &paid["txid"]));
    assert_eq!((&again["state"], alice.node.payments().len()), (&json!("stuck"), 1), "{again}");
    assert_mentions(&again["note"], "sovr payment close");
    // It holds up no other.
    assert_eq!(client.call(SEND, alice.keyed("next")).ok()["state"], "submitted");

    let closed =
        alice.home.json(&["payment", "close", text(&paid["paymentId"]), "--paid", "--yes"]);
    assert_eq!(closed["state"], "confirmed");
    assert_eq!(client.call(PAY, invoice).ok()["duplicate"], true);
}

pub fn a_payment_that_a_lower_cap_holds_back_is_stuck_for_all_to_see<N: StandIn>() {
    let (alice, inbox) = (Payer::<N>::new(), EchoServer::start());
    let mut client = alice.client();
    let large = with(alice.payment(2 * N::SMALL), "idempotencyKey", "large");
    alice.node.cause(Trouble::Rejected);
    let first = client.call(SEND, large.clone()).ok();
    let cap = json!({ N::CHAIN.name: alice.decimal(N::SMALL) });
    let policy = json!({
        "spending": { "per_tx_max": cap, "daily_max": { N::CHAIN.name: alice.decimal(9 * N::SMALL) } },
        "approval": { "notify_url": inbox.url("/topic") },
    });
    alice.home.write_policy(&alice.address, &policy.to_string());
    alice.node.heal();

    let stuck = client.call(SEND, large.clone()).ok();
    assert_eq!(stuck["state"], "stuck", "{stuck}");
    let status = client.call("sovr_policy_status", json!({})).ok();
    assert_eq!(status["unresolvedPayments"][0]["state"], "stuck");
    let doctor = alice.home.run(&["doctor"]);
    assert_eq!(doctor.code, Some(1));
    eventually("a notice goes out", || !inbox.seen().is_empty());
    let cancel = format!("sovr payment cancel {}", text(&first["paymentId"]));
    for shown in [
        stuck["note"].to_string(),
        status.to_string(),
        alice.home.ok(&["status"]),
        alice.home.ok(&["payment", "list"]),
        doctor.stdout,
        inbox.seen()[0].body.clone(),
    ] {
        ["stuck", "per_tx_max", &cancel].iter().for_each(|part| assert_mentions(&shown, part));
    }

    let later = client.call(SEND, alice.keyed("later"));
    assert_eq!(later.body["stuckPaymentId"], first["paymentId"], "{later:?}");
    assert_eq!((alice.node.payments().len(), inbox.seen().len()), (0, 1));

    alice.set_caps(&[]);
    assert_eq!(client.call(SEND, large).ok()["state"], "submitted");
    assert_eq!(alice.node.payments(), [text(&first["txid"])]);
}

pub fn an_invoice_is_paid_once_by_hand_and_by_its_tool_in_either_order<N: StandIn>() {
    let mut alice = Payer::<N>::new();
    let mut buyer = alice.client();
    let (mut seller, _) = invoiced(&mut alice);
    for (order, pause) in [([0, 1], 0), ([1, 0], 0), ([0, 1], 2 * DAY_MS)] {
        let request = json!({ "chain": N::CHAIN, "amount": alice.decimal(N::SMALL), "expiresIn": 9 * 86_400 });
        let invoice = seller.call("sovr_invoice_create", request).ok();
        let mut by_hand =
            with(alice.keyed(text(&invoice["invoiceId"])), "to", text(&invoice["address"]));
        if N::CHAIN != sovr_wallet::XMR {
            by_hand["memo"] = text(&invoice["invoiceId"]).to_uppercase().into();
        }
        let routes = [(SEND, by_hand), (PAY, json!({ "invoice": invoice["invoice"] }))];
        let mut take = |route: usize| buyer.call(routes[route].0, routes[route].1.clone()).ok();

        let first = take(order[0]);
        assert_eq!(first["duplicate"], false);
        alice.node.finalise();
        assert!(is_settled(&mut seller, &invoice));
        alice.home.shift_clocks(pause, pause);
        let second = take(order[1]);
        assert_eq!((&second["duplicate"], &second["txid"]), (&json!(true), &first["txid"]));
        assert_eq!(take(order[1])["txid"], first["txid"]);
    }
    assert_eq!(alice.node.payments().len(), 3);
}

pub fn an_invoice_that_is_paid_by_hand_in_parts_or_rounded_up_is_not_paid_again<N: StandIn>() {
    let mut alice = Payer::<N>::new();
    let mut buyer = alice.client();
    let invoice = invoiced(&mut alice).1;
    let mut pay_by_hand_and_then_by_tool = |amount| {
        let mut by_hand = with(alice.payment(amount), "to", text(&invoice["address"]));
        if N::CHAIN != sovr_wallet::XMR {
            by_hand["memo"] = invoice["invoiceId"].clone();
        }
        assert_eq!(buyer.call(SEND, by_hand).ok()["duplicate"], false);
        alice.node.finalise();
        buyer.call(PAY, json!({ "invoice": invoice["invoice"] }))
    };
    let refusal = pay_by_hand_and_then_by_tool(N::SMALL / 4).refused("INVALID_INPUT");
    assert_mentions(&refusal["hint"], &format!("missing {}", alice.decimal(N::SMALL / 4 * 3)));
    assert_eq!(pay_by_hand_and_then_by_tool(N::SMALL + 1).ok()["duplicate"], true);
    assert_eq!(alice.node.payments().len(), 2);
}

#[test]
fn a_usdc_transfer_that_names_nothing_stands_for_one_invoice_until_another_names_that() {
    let mut alice = Payer::<sovr_testkit::MockEvm>::new();
    let mut buyer = alice.client();
    let (mut seller, a) = invoiced(&mut alice);
    let request = json!({ "chain": "usdc", "amount": a["amount"] });
    let [b, c] = [(); 2].map(|()| seller.call("sovr_invoice_create", request.clone()).ok());
    let plain = json!({ "chain": "usdc", "amount": a["amount"], "to": a["address"] });
    let by_tool = |invoice: &Value| json!({ "invoice": invoice["invoice"] });
    let unnamed = buyer.call(SEND, plain.clone()).ok();

    let guessed = buyer.call(PAY, by_tool(&b)).ok();
    assert_eq!(guessed["txid"], unnamed["txid"]);
    assert_mentions(&guessed["note"], "names no invoice");
    assert_eq!(buyer.call(PAY, by_tool(&c)).ok()["duplicate"], false);
    assert_eq!(
        buyer.call(SEND, with(plain, "memo", text(&b["invoiceId"]))).ok()["duplicate"],
        false
    );
    assert_eq!(buyer.call(PAY, by_tool(&a)).ok()["txid"], unnamed["txid"]);

    alice.node.finalise();
    assert_eq!([a, b, c].map(|invoice| is_settled(&mut seller, &invoice)), [true; 3]);
    assert_eq!(alice.node.payments().len(), 3);
}

/// Bob's server, and an invoice of his.
pub fn invoiced<N: StandIn>(alice: &mut Payer<N>) -> (Client, Value) {
    let own = alice.home.environment();
    alice.node.enrol(&mut alice.home, "bob");
    let mut seller = alice.home.mcp().args(&["--identity", "bob"]).start();
    own.into_iter().for_each(|(name, value)| alice.home.set_env(&name, value));
    let request = json!({ "chain": N::CHAIN, "amount": alice.decimal(N::SMALL) });
    let invoice = seller.call("sovr_invoice_create", request).ok();
    (seller, invoice)
}

fn is_settled(seller: &mut Client, invoice: &Value) -> bool {
    let query = json!({ "invoiceId": invoice["invoiceId"] });
    seller.call("sovr_invoice_status", query).ok()["settled"] == true
}
