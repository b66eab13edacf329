//! Requests follow what is new, and what is remembered stays true.

use super::*;

async fn cost<T>(node: &MockEsplora, work: impl Future<Output = T>) -> usize {
    let before = node.requests();
    work.await;
    node.requests() - before
}

async fn invoice(wallet: &BtcWallet, position: u32, sats: u64) -> String {
    let address = wallet.invoice_address(position, i64::MAX).await.unwrap();
    wallet.expect(position, Amount::from(sats)).await.unwrap();
    address
}

/// Invoices 1 to `count`, each paid 10,000 without the wallet hearing of it.
async fn paid_invoices(node: &MockEsplora, wallet: &BtcWallet, count: u32) {
    for position in 1..=count {
        node.fund_unconfirmed(&invoice(wallet, position, 10_000).await, 10_000);
    }
    node.mine();
}

#[tokio::test]
async fn paid_invoices_cost_one_request_each_and_then_none() {
    let (node, wallet, identity) = funded();
    paid_invoices(&node, &wallet, 300).await;
    assert_eq!(held(&wallet, &[]).await, (3_100_000, 0));

    let wallet = identity.wallet("regtest", node.url());
    node.mine();
    assert!(cost(&node, held(&wallet, &[])).await <= 15);
    node.mine();
    assert!(cost(&node, async { wallet.history(1_000, true).await.unwrap().records }).await <= 15);
    node.mine();
    assert!(cost(&node, sent(&wallet, 500_000, &[])).await <= 15);
    node.mine();
    assert_eq!(wallet.history(1_000, true).await.unwrap().records.len(), 302);
    assert_eq!(held(&wallet, &[]).await.0, 2_600_000 - node.fee_of(&node.mined()[0]));
}

#[tokio::test]
async fn a_sweep_finds_late_coins_on_resting_addresses() {
    let (node, wallet, _identity) = funded();
    paid_invoices(&node, &wallet, 20).await;
    assert_eq!(held(&wallet, &[]).await, (300_000, 0));
    for position in 1..=20 {
        node.fund(&wallet.account.address(Slot::invoice(position)).unwrap().to_string(), 5_000);
    }
    let (amount, draft) = wallet.draft_all(PAYEE, &[]).await.unwrap();
    assert_eq!(amount.to_u64().unwrap() + draft.fee().to_u64().unwrap(), 400_000);
}

#[tokio::test]
async fn open_invoices_are_asked_about_once_a_block_until_they_are_paid_in_full() {
    let (node, wallet, _identity) = funded();
    for position in 1..=40 {
        invoice(&wallet, position, 10_000).await;
    }
    for part in 1..=2 {
        node.fund(&invoice(&wallet, 33, 10_000).await, 5_000);
        assert!(cost(&node, async { wallet.signed(1_000, &[]).await.unwrap() }).await <= 15);
        assert_eq!(held(&wallet, &[]).await.0, 100_000 + part * 5_000);
        assert!(cost(&node, held(&wallet, &[])).await <= 15);
    }
    node.fund(&invoice(&wallet, 20, 900_000).await, 900_000);
    sent(&wallet, 800_000, &[]).await;
}

#[tokio::test]
async fn a_reorganisation_takes_back_coins_at_addresses_that_are_at_rest() {
    let (node, wallet, _identity) = funded();
    for position in 1..=30 {
        node.fund(&invoice(&wallet, position, 10_000).await, 10_000);
    }
    assert_eq!(held(&wallet, &[]).await, (400_000, 0));
    (0..20).for_each(|_| node.undo_block());
    node.clear_mempool();
    (0..25).for_each(|_| node.mine());
    assert_eq!(held(&wallet, &[]).await, (200_000, 0));
}

#[tokio::test]
async fn coins_that_another_wallet_has_spent_are_neither_spent_nor_counted() {
    let (node, identity, elsewhere) =
        (MockEsplora::start(), Identity::new(false), Identity::new(false));
    let [wallet, twin] = [&identity, &elsewhere].map(|it| it.wallet("regtest", node.url()));
    paid_invoices(&node, &wallet, 30).await;
    assert_eq!(held(&wallet, &[]).await.0, 300_000);
    for position in 1..=30 {
        invoice(&twin, position, 10_000).await;
    }
    // Exactly 20 coins, so that no change gives it away.
    let spend = sent(&twin, 200_000 - 2 * (42 + 20 * 68), &[]).await;
    assert_eq!(decode(&spend).unwrap().output.len(), 1);
    node.mine();
    let own = sent(&wallet, 50_000, &[]).await;
    node.mine();
    assert_eq!(held(&wallet, &[]).await, (50_000 - node.fee_of(&own.txid), 0));
}

#[tokio::test]
async fn dust_leaves_the_other_coins_of_its_address_usable() {
    for server in [Server::Blockstream, Server::MempoolOnElectrum] {
        let (node, wallet, _identity) = funded();
        node.serve_as(server);
        for _ in 0..501 {
            node.fund_unconfirmed(OURS, 294);
        }
        node.mine();
        assert_eq!(held(&wallet, &[]).await, (100_000 + 501 * 294, 0));
        assert!(cost(&node, held(&wallet, &[])).await <= 15);
        assert!(cost(&node, sent(&wallet, 60_000, &[])).await <= 15);
        assert_eq!(node.accepted()[0].input.len(), 1);
    }
}

#[tokio::test]
async fn a_payment_is_followed_through_a_flood_of_unconfirmed_dust() {
    let (node, wallet, _identity) = funded();
    let signed = sent(&wallet, 10_000, &[]).await;
    let change = wallet.account.address(Slot::CHANGE).unwrap().to_string();
    for _ in 0..60 {
        node.fund_unconfirmed(&change, 294);
    }
    assert_eq!(outcome(&wallet, &signed).await, Outcome::Pending);
    node.mine();
    assert_eq!(outcome(&wallet, &signed).await, mined(&signed, false));
}

#[tokio::test]
async fn waiting_payments_share_the_nodes_answers() {
    let (node, wallet, _identity) = funded();
    let mut in_flight = Vec::new();
    for _ in 0..20 {
        in_flight.push(sent(&wallet, 1_000, &in_flight).await);
    }
    let round = async {
        for signed in &in_flight {
            assert_eq!(outcome(&wallet, signed).await, Outcome::Pending);
        }
    };
    assert!(cost(&node, round).await < 10);
}

#[tokio::test]
async fn a_slow_answer_does_not_undo_a_later_one() {
    let (node, wallet, _identity) = funded();
    let signed = sent(&wallet, 10_000, &[]).await;
    let (store, change) = (&wallet.store, wallet.account.address(Slot::CHANGE).unwrap());
    let asked = store.before_page(Slot::CHANGE, None).await.unwrap();
    let page = wallet.nodes.ask(|node| node.page(&change, None)).await.unwrap();
    node.mine();
    assert_eq!(outcome(&wallet, &signed).await, mined(&signed, false));
    assert!(store.save_page(asked, change.script_pubkey(), page).await.unwrap().is_none());
}

#[tokio::test]
async fn a_probe_tries_the_routes_that_the_wallet_needs() {
    let (node, wallet, _identity) = funded();
    node.serve_as(Server::MempoolOnElectrum);
    assert!(wallet.probe().await[0].outcome.is_ok());
    node.serve_as(Server::MempoolOnBitcoind);
    assert_refused(wallet.probe().await.remove(0).outcome, Code::Unavailable, "Address lookups");
}
