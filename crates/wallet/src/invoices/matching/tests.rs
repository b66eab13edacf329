use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sovr_core::{DAY_MS, Id};

use super::super::Terms;
use super::super::book::Book;
use super::*;
use crate::btc::fixtures::{ABANDON, Identity, OURS, keys, network};

const MADE: i64 = 100 * DAY_MS;

fn issued(nonce: u8, start: Option<Start>) -> Issued {
    let terms = Terms {
        card: None,
        network: network("regtest").into(),
        address: OURS.to_owned(),
        amount: Amount(1_000),
        memo: None,
        created_at: MADE,
        expires_at: MADE + DAY_MS,
        nonce: Id([nonce; 8]),
    };
    Issued {
        invoice: Invoice::sign(&keys(ABANDON), terms).unwrap(),
        position: 1,
        start,
        reused: false,
    }
}

fn paid(txid: &str, amount: u64, height: Option<u64>) -> Inbound {
    let (txid, confirmations) = (txid.to_owned(), height.is_some().into());
    Inbound { txid, amount: Amount(amount), height, confirmations, ..Inbound::default() }
}

#[test]
fn what_came_before_an_invoice_never_pays_it_wherever_it_is_mined() {
    let before = vec![paid("old", 1, Some(9)), paid("recent", 1, Some(100)), paid("sent", 1, None)];
    let invoice = issued(0, Some(Start::after(&Received { tip: 100, payments: before })));
    let accepts = |txid, height| invoice.accepts(&paid(txid, 1, Some(height)), Marking::Address);
    assert!(!accepts("old", 9) && !accepts("recent", 101) && !accepts("sent", 101));
    assert!(accepts("new", 101) && accepts("new, in a rival of the tip", 100));

    let offline = issued(0, None);
    let at = |ts| Inbound { ts: Some(ts), ..paid("a", 1, Some(1)) };
    assert!(offline.accepts(&at(MADE - MINUTE_MS), Marking::Address));
    assert!(!offline.accepts(&at(MADE - DAY_MS), Marking::Address));
}

#[test]
fn where_payments_have_memos_one_without_matches_nothing() {
    let (invoice, other) = (issued(0, None), issued(1, None));
    let memo = invoice.invoice.id.to_string();
    let bare = paid("bare", 1_000, Some(1));
    let marked = Inbound { memo: Some(memo.clone()), ..bare.clone() };
    assert!(invoice.accepts(&marked, Marking::Memo) && !other.accepts(&marked, Marking::Memo));
    assert!(!invoice.accepts(&bare, Marking::Memo));

    let search =
        Search { amount: bare.amount, memo: Some(memo), from: None, since: None, depth: 1 };
    let find = |payment: &Inbound, marking| {
        let found = search.among(std::slice::from_ref(payment), Chain::Scrt, marking);
        (found.settled, found.matched_by)
    };
    assert_eq!(find(&bare, Marking::Memo), (false, MatchedBy::Memo));
    assert_eq!(find(&marked, Marking::Memo), (true, MatchedBy::Memo));
    assert_eq!(find(&bare, Marking::Address), (true, MatchedBy::Amount));
}

#[test]
fn a_payment_is_late_only_if_neither_we_nor_a_block_saw_it_in_time() {
    let (invoice, after) = (issued(0, None).invoice, MADE + 2 * DAY_MS);
    for (first_seen, mined, late) in
        [(MADE, after, false), (after, MADE, false), (after, after, true)]
    {
        let payment = Inbound { ts: Some(mined), ..paid("a", 1_000, Some(1)) };
        let status =
            Settlement::of(&invoice, &[Claim { payment, first_seen }], Marking::Address, 1, after);
        assert_eq!((status.settled, status.late), (true, late));
    }
}

#[tokio::test]
async fn on_a_shared_address_each_invoice_takes_one_output_and_keeps_it() {
    let identity = Identity::new(false);
    let book = Book::new(&identity.dir, &identity.keys);
    let invoices = [0, 1, 2].map(|nonce| issued(nonce, None));
    for invoice in &invoices {
        book.add(invoice, None).await.unwrap();
    }
    let payments = ["a", "a", "b"].map(|txid| paid(txid, 1_000, Some(1))).to_vec();
    for (at, expected) in [(1, "a"), (0, "b"), (2, ""), (1, "a"), (0, "b")] {
        let claims = book.claim(&invoices[at].invoice, payments.clone(), Marking::Amount, MADE);
        let txids: String = claims.await.unwrap().iter().map(|c| &*c.payment.txid).collect();
        assert_eq!(txids, expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn only_deep_and_unlocked_parts_settle(
        parts in prop::collection::vec((1..700u64, 0..4u32, prop::bool::weighted(0.2)), 0..6),
        depth in 0..4u32,
    ) {
        let part = |&(amount, confirmations, locked)| {
            Inbound { confirmations, locked, ..paid("a", amount, None) }
        };
        let payments: Vec<_> = parts.iter().map(part).collect();
        let status = Settlement::sum(Chain::Btc, Amount(1_000), payments.iter().collect(), depth);
        let firm: u64 = parts.iter().filter(|p| p.1 >= depth && !p.2).map(|p| p.0).sum();
        prop_assert_eq!(status.settled, firm >= 1_000);
        prop_assert!(!status.settled || status.confirmations >= Some(depth));
    }
}
