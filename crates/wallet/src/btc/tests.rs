//! The wallet against a stand-in Esplora, honest and otherwise.

mod cost;
mod ending;

use std::slice::from_ref;

use bdk_wallet::KeychainKind::{External, Internal};
use serde_json::json;
use sovr_core::Code;
use sovr_gate::Urgency;
use sovr_testkit::esplora::{Fault, MockEsplora, Server};

use super::fixtures::{Identity, OURS, PAYEE};
use super::*;

fn funded() -> (MockEsplora, BtcWallet, Identity) {
    let (node, identity) = (MockEsplora::start(), Identity::new(false));
    node.fund(OURS, 100_000);
    let wallet = identity.wallet("regtest", node.url());
    (node, wallet, identity)
}

async fn held(wallet: &BtcWallet, in_flight: &[Signed]) -> (u64, u64) {
    let Balance { confirmed, unconfirmed, .. } = wallet.balance(in_flight).await.unwrap();
    (confirmed.to_u64().unwrap(), unconfirmed.to_u64().unwrap())
}

async fn outcome(wallet: &BtcWallet, signed: &Signed) -> Outcome {
    wallet.outcome(from_ref(signed)).await.unwrap()
}

fn mined(signed: &Signed, is_final: bool) -> Outcome {
    Outcome::Mined { txid: signed.txid.clone(), is_final }
}

async fn sent(wallet: &BtcWallet, sats: u64, in_flight: &[Signed]) -> Signed {
    let signed = wallet.signed(sats, in_flight).await.unwrap();
    wallet.submit(&signed).await.unwrap();
    signed
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, code: Code, cause: &str) {
    let error = result.err().unwrap_or_else(|| panic!("no error about {cause}"));
    assert!(error.code == code && error.message.contains(cause), "{cause}: {error:?}");
}

#[tokio::test]
async fn a_payment_is_followed_from_signing_to_a_block() {
    let (node, wallet, _identity) = funded();
    assert_eq!((node.requests(), wallet.address().unwrap().as_str()), (0, OURS));
    let signed = wallet.signed(60_000, &[]).await.unwrap();
    assert_eq!(outcome(&wallet, &signed).await, Outcome::Unseen);
    assert_eq!(held(&wallet, from_ref(&signed)).await, (0, 39_718));
    wallet.submit(&signed).await.unwrap();
    assert_eq!(outcome(&wallet, &signed).await, Outcome::Pending);
    assert_eq!(held(&wallet, from_ref(&signed)).await, (0, 39_718));
    node.mine();
    wallet.submit(&signed).await.unwrap();
    assert_eq!(outcome(&wallet, &signed).await, mined(&signed, false));
    assert_eq!(held(&wallet, from_ref(&signed)).await, (39_718, 0));
    assert_eq!(node.paid_to(PAYEE), 60_000);
    assert_eq!(
        json!(wallet.history(1, true).await.unwrap().records),
        json!([{
            "txid": signed.txid, "direction": "out", "amount": "0.0006", "amountBase": "60000",
            "fee": "0.00000282", "counterparty": PAYEE, "confirmed": true, "confirmations": 1,
            "ts": 1_700_001_200_000_i64,
        }])
    );
}

#[tokio::test]
async fn a_lying_or_failing_node_gives_an_error_and_never_a_balance() {
    for (fault, cause) in [
        (Fault::WrongGenesis, "is not on the network regtest"),
        (Fault::AlteredValue, "that transaction differs"),
        (Fault::ForeignTxid, "that transaction differs"),
        (Fault::EndlessBody, "80 MiB"),
        (Fault::Redirect, "answered 307"),
        (Fault::Down, "answered 503"),
    ] {
        let (node, wallet, _identity) = funded();
        node.inject(fault);
        assert_refused(wallet.balance(&[]).await, Code::Unavailable, cause);
        assert_refused(wallet.signed(1_000, &[]).await, Code::Unavailable, cause);
        node.heal();
        assert_eq!(held(&wallet, &[]).await, (100_000, 0));
    }
}

#[tokio::test]
async fn an_earlier_honest_answer_earns_no_trust() {
    for fault in [Fault::WrongGenesis, Fault::AlteredValue] {
        let (node, wallet, _identity) = funded();
        held(&wallet, &[]).await;
        node.inject(fault);
        assert_refused(wallet.signed(1_000, &[]).await, Code::Unavailable, "The node at");
    }
}

#[tokio::test]
async fn history_is_paged_and_a_repeated_page_is_an_error() {
    for server in [Server::Blockstream, Server::MempoolOnElectrum] {
        let (node, wallet, _identity) = funded();
        node.serve_as(server);
        let mut txids: Vec<_> = (0..60).map(|_| node.fund(OURS, 1_000)).collect();
        txids.extend((0..12).map(|_| node.fund_unconfirmed(OURS, 1_000)));
        txids.reverse();
        node.inject(Fault::RepeatingPages);
        assert_refused(wallet.history(50, true).await, Code::Unavailable, "repeated a page");
        node.heal();
        let history = wallet.history(usize::MAX, true).await.unwrap().records;
        assert_eq!(history.len(), 73);
        assert!(history.iter().map(|record| &record.txid).take(72).eq(&txids));
        assert_eq!((history[0].confirmations, history[0].ts, &history[0].fee), (0, None, &None));
    }
}

#[tokio::test]
async fn the_next_node_takes_over_from_one_that_fails_or_lies() {
    let (good, _, identity) = funded();
    let bad = [Fault::Down, Fault::WrongGenesis, Fault::AlteredValue].map(|fault| {
        let node = MockEsplora::start();
        node.fund(OURS, 100_000);
        node.inject(fault);
        node
    });
    let urls = bad.iter().chain([&good]).map(|node| node.url().replace("//", "//me:hunter2@"));
    let urls = format!("{},{}", bad[0].url(), urls.collect::<Vec<_>>().join(","));
    let wallet = identity.wallet("regtest", &urls);
    let signed = wallet.signed(60_000, &[]).await.unwrap();
    let asked = bad[0].requests();
    wallet.submit(&signed).await.unwrap();
    assert_eq!((good.paid_to(PAYEE), bad[0].requests()), (60_000, asked));
    assert_eq!(bad[1].requests(), 1, "a node of another network learns no address");
    drop(good);
    let message = wallet.balance(&[]).await.unwrap_err().message;
    assert!(message.matches("The node at").count() == 5 && !message.contains("hunter2"));
}

#[tokio::test]
async fn a_rate_limit_is_waited_out() {
    let (node, wallet, _identity) = funded();
    let signed = wallet.signed(60_000, &[]).await.unwrap();
    node.inject(Fault::RateLimited);
    wallet.submit(&signed).await.unwrap();
    assert_eq!(outcome(&wallet, &signed).await, Outcome::Pending);
}

#[tokio::test]
async fn odd_fee_estimates_are_survived() {
    let (node, wallet, _identity) = funded();
    for body in ["{}", r#"{"6": -1, "x": 9, "3": "NaN", "2": null}"#, r#"{"1008": 1.5}"#] {
        node.set_fee_estimates(body);
        let draft = wallet.draft(&wallet.transfer(PAYEE, 1_000), &[]).await.unwrap();
        assert_eq!(draft.fee(), Amount(282));
    }
    for body in [r#"{"6": 50000}"#, r#"{"6": 1e300}"#, r#"{"6": NaN}"#, "[]"] {
        node.set_fee_estimates(body);
        assert_refused(wallet.signed(1_000, &[]).await, Code::Unavailable, "fee");
    }
}

#[tokio::test]
async fn a_strangers_unconfirmed_coin_is_not_spent_even_at_the_change_address() {
    let (node, wallet, _identity) = funded();
    node.fund_unconfirmed(OURS, 500_000);
    node.fund_unconfirmed(&wallet.account.address(Slot::CHANGE).unwrap().to_string(), 500_000);
    assert_eq!(held(&wallet, &[]).await, (100_000, 1_000_000));
    assert_refused(
        wallet.signed(200_000, &[]).await,
        Code::InsufficientFunds,
        "0.01 BTC is waiting",
    );
}

#[tokio::test]
async fn a_payment_that_the_node_lacks_keeps_its_coins_and_its_change() {
    let (node, wallet, _identity) = funded();
    node.inject(Fault::RejectButKeep);
    let first = wallet.signed(60_000, &[]).await.unwrap();
    assert_refused(wallet.submit(&first).await, Code::Unavailable, "missingorspent");
    assert_eq!(outcome(&wallet, &first).await, Outcome::Unseen);
    assert_refused(
        wallet.signed(1_000, from_ref(&first)).await,
        Code::InsufficientFunds,
        &first.txid,
    );
    node.mine();
    assert_eq!(outcome(&wallet, &first).await, mined(&first, false));
}

#[tokio::test]
async fn a_lost_reply_is_an_error_and_the_payment_is_found() {
    let (node, wallet, _identity) = funded();
    node.inject(Fault::DropBroadcastReply);
    let signed = wallet.signed(60_000, &[]).await.unwrap();
    assert_refused(wallet.submit(&signed).await, Code::Unavailable, "gave no answer");
    assert_eq!(outcome(&wallet, &signed).await, Outcome::Pending);
}

#[tokio::test]
async fn change_is_spent_up_to_the_relay_limit_at_a_constant_cost() {
    let (node, wallet, _identity) = funded();
    let mut in_flight = Vec::new();
    for _ in 0..25 {
        let before = node.requests();
        let signed = wallet.signed(1_000, &in_flight).await.unwrap();
        wallet.submit(&signed).await.unwrap();
        assert!(node.requests() - before <= 8);
        in_flight.push(signed);
    }
    assert_refused(wallet.signed(1_000, &in_flight).await, Code::InsufficientFunds, "waiting");
    let newest_first = in_flight.iter().rev().map(|signed| &signed.txid);
    assert!(
        wallet
            .history(25, true)
            .await
            .unwrap()
            .records
            .iter()
            .map(|record| &record.txid)
            .eq(newest_first)
    );
    node.clear_mempool();
    assert_eq!(held(&wallet, &in_flight).await, (0, 100_000 - 25 * 1_282));
}

#[tokio::test]
async fn mined_payments_that_the_ledger_still_holds_open_do_not_lock_change() {
    let (node, wallet, _identity) = funded();
    let mut in_flight = Vec::new();
    for made in 1..=30 {
        let signed = wallet.signed(1_000, &in_flight).await.unwrap();
        wallet.submit(&signed).await.unwrap();
        in_flight.push(signed);
        if made == 20 {
            node.mine();
        }
    }
    assert_eq!(held(&wallet, &in_flight).await, (0, 100_000 - 30 * 1_282));
}

#[tokio::test]
async fn a_restored_wallet_finds_and_spends_coins_within_the_gap() {
    let (node, identity) = (MockEsplora::start(), Identity::new(true));
    let wallet = identity.wallet("regtest", node.url());
    for (keychain, index) in [(External, 249), (External, 499), (Internal, 7), (Internal, 258)] {
        let address = wallet.account.address(Slot { keychain, index }).unwrap();
        node.fund(&address.to_string(), 10_000);
    }
    let interrupt = async {
        while node.requests() < 300 {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        () = interrupt => (),
        _ = wallet.balance(&[]) => panic!("the search ended early"),
    }
    assert_eq!(held(&identity.wallet("regtest", node.url()), &[]).await, (30_000, 0));
    assert!(node.requests() < 750 + 258 + 60, "it resumed: {}", node.requests());

    let (later, before) = (identity.wallet("regtest", node.url()), node.requests());
    later.submit(&later.signed(25_000, &[]).await.unwrap()).await.unwrap();
    assert!(node.paid_to(PAYEE) == 25_000 && node.requests() - before <= 15);
}

#[tokio::test]
async fn the_store_shows_no_txid_or_script() {
    let (node, wallet, identity) = funded();
    let txid = node.fund(OURS, 5_000);
    held(&wallet, &[]).await;
    let script = wallet.account.address(Slot::RECEIVE).unwrap().script_pubkey();
    drop(wallet);
    let stored = std::fs::read(identity.dir.file("store/btc-regtest.db")).unwrap();
    let holds = |needle: &[u8]| stored.windows(needle.len()).any(|window| window == needle);
    assert!(holds(b"activity/") && !holds(txid.as_bytes()) && !holds(script.as_bytes()));
}
