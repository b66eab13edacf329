//! A home from the words alone, with the old wallet or with a new one.

use serde_json::json;
use sovr_testkit::{MockWalletRpc, TestHome};

use super::{Funded, POLICY, URL_VAR, XMR, xmr};
use crate::support::{assert_mentions, empty_home, restore_from_words, with};

const PAY: &str = "sovr_invoice_pay";

fn restored(rpc: &MockWalletRpc) -> TestHome {
    let mut home = empty_home();
    home.set_env(URL_VAR, rpc.url());
    home.write_policy(&restore_from_words(&home), POLICY);
    home.ok(&["xmr", "setup"]);
    home
}

#[test]
fn the_first_balance_has_the_coins_of_every_subaddress() {
    let rpc = MockWalletRpc::start();
    for index in (0..=5).map(|step| step * 199) {
        rpc.fund_subaddress(index, XMR);
    }
    let home = restored(&rpc);
    let balance = || home.mcp().start().call("sovr_wallet_balance", xmr()).ok()["confirmed"].take();
    assert_eq!(balance(), "6");
    let scans = rpc.calls("rescan_blockchain");
    rpc.fund_subaddress(1100, XMR);
    assert_eq!((balance(), rpc.calls("rescan_blockchain")), (json!("7"), scans));
}

#[test]
fn an_invoice_that_may_have_been_paid_is_not_paid_again() {
    let (mut shop, rpc) = (Funded::new(), MockWalletRpc::start());
    let mut invoice = |amount: &str| {
        let made = shop.agent.call("sovr_invoice_create", with(xmr(), "amount", amount)).ok();
        json!({"invoice": made["invoice"]})
    };
    let (paid, alike, other) = (invoice("0.1"), invoice("0.1"), invoice("0.2"));
    for _ in 0..4 {
        rpc.fund_subaddress(0, XMR);
    }
    let once_blocks_have_come = |home: &TestHome| home.shift_clocks(1_260_000, 1_260_000);
    let home = restored(&rpc);
    // Its wallet is new, and could not see an earlier payment that waits for a block.
    let too_soon = home.mcp().start().call(PAY, paid.clone()).refused("UNAVAILABLE");
    assert_mentions(&too_soon["message"], "not yet in a block");
    once_blocks_have_come(&home);
    let first = home.mcp().start().call(PAY, paid.clone()).ok();

    let home = restored(&rpc);
    once_blocks_have_come(&home);
    let mut buyer = home.mcp().start();
    let again = buyer.call(PAY, paid.clone()).ok();
    assert_eq!((&again["txid"], &again["duplicate"]), (&first["txid"], &json!(true)));
    assert_eq!(buyer.call(PAY, alike).ok()["duplicate"], false);
    drop(buyer);

    rpc.mine();
    rpc.lose_wallet();
    let home = restored(&rpc);
    let mut buyer = home.mcp().start();
    let refusal = buyer.call(PAY, paid).refused("UNAVAILABLE");
    assert_mentions(&refusal["message"], "whose recipient it no longer knows");
    assert_mentions(&refusal["hint"], "Ask the payee");
    once_blocks_have_come(&home);
    assert_eq!(buyer.call(PAY, other).ok()["duplicate"], false);
    assert_eq!(rpc.accepted().len(), 3);

    // A payment from before an invoice was made cannot be for it.
    [&shop.home, &home].iter().for_each(|home| home.shift_clocks(86_400_000, 86_400_000));
    assert_eq!(buyer.call(PAY, invoice("0.1")).ok()["duplicate"], false);
}
