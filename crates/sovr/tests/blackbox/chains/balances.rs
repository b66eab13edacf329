//! Balances and invoices say only what is so.

use serde_json::{Value, json};
use sovr_testkit::Client;

use crate::support::chains::{Payer, StandIn, Trouble};
use crate::support::{SEND, text};

pub fn a_down_or_lying_node_gives_an_error_and_never_a_zero_balance<N: StandIn>() {
    let alice = Payer::<N>::new();
    let (chain, funds) = (json!({ "chain": N::CHAIN }), (1000 * N::SMALL).to_string());
    let mut running = alice.client();
    for trouble in [Trouble::Down, Trouble::Impostor] {
        assert_eq!(running.call("sovr_wallet_balance", chain.clone()).ok()["confirmedBase"], funds);
        alice.node.cause(trouble);
        for client in [&mut running, &mut alice.client()] {
            let balance = client.call("sovr_wallet_balance", chain.clone());
            assert!(balance.is_error, "{trouble:?}: {balance:?}");
            let history = client.call("sovr_payment_history", chain.clone()).ok();
            assert_eq!(history[N::CHAIN.name], json!({ "error": balance.body }), "{trouble:?}");
            assert!(client.call(SEND, alice.payment(N::SMALL)).is_error, "{trouble:?}");
            assert_eq!(alice.spent(client), 0);
        }
        let doctor = alice.home.run(&["doctor"]);
        assert!(doctor.stdout.contains(&format!("PROBLEM  {}", N::CHAIN)), "{doctor:?}");
        alice.node.heal();
    }
    assert_eq!(alice.node.payments().len(), 0);
    assert!(alice.home.run(&["doctor"]).stdout.contains(&format!("ok       {}", N::CHAIN)));
}

pub fn an_invoice_is_paid_once_and_settles_only_itself<N: StandIn>() {
    let mut alice = Payer::<N>::new();
    let mut buyer = alice.client();
    alice.node.enrol(&mut alice.home, "bob");
    let mut seller = alice.home.mcp().args(&["--identity", "bob"]).start();
    let request = json!({ "chain": N::CHAIN, "amount": alice.decimal(N::SMALL) });
    let [twin, invoice] =
        [(); 2].map(|()| seller.call("sovr_invoice_create", request.clone()).ok());
    assert_eq!(status(&mut seller, &invoice)["settled"], false);

    let mut pay = || buyer.call("sovr_invoice_pay", json!({ "invoice": invoice["invoice"] })).ok();
    let paid = pay();
    assert_eq!(status(&mut seller, &invoice)["settled"], false);
    alice.node.confirm();
    assert_eq!(status(&mut seller, &twin)["settled"], false);
    let settled = status(&mut seller, &invoice);
    assert_eq!(settled["settled"], true, "{settled}");
    assert_eq!(settled["matchedBy"], "invoice");
    assert_eq!(settled["txid"], alice.node.txid_for_payee(text(&paid["txid"])));

    assert_eq!(pay()["duplicate"], true);
    assert_eq!(alice.node.paid_to(text(&invoice["address"])), N::SMALL);
    let balance = seller.call("sovr_wallet_balance", json!({ "chain": N::CHAIN })).ok();
    assert_eq!(balance["confirmedBase"], N::SMALL.to_string());
}

fn status(seller: &mut Client, invoice: &Value) -> Value {
    seller.call("sovr_invoice_status", json!({ "invoiceId": invoice["invoiceId"] })).ok()
}
