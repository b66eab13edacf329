use std::collections::HashSet;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sovr_core::{DAY_MS, Id};

use super::super::evidence::{Evidence, by_address, by_amount, by_name};
use super::super::store::InvoiceStore;
use super::*;
use crate::btc::fixtures::{ABANDON, Identity, OURS, keys, network};
use crate::{BTC, SCRT};

const MADE: i64 = 100 * DAY_MS;

fn issued(nonce: u8, start: Option<Baseline>) -> Issued {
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

fn made_at(nonce: u8, height: u64) -> Issued {
    issued(nonce, Some(Baseline { height, outputs: Vec::new() }))
}

fn paid(txid: &str, amount: u64, height: Option<u64>) -> Inbound {
    let (txid, confirmations) = (txid.to_owned(), height.is_some().into());
    Inbound { txid, amount: Amount::from(amount), height, confirmations, ..Inbound::default() }
}

#[test]
fn what_came_before_an_invoice_never_pays_it_wherever_it_is_mined() {
    let before = vec![paid("old", 1, Some(9)), paid("recent", 1, Some(100)), paid("sent", 1, None)];
    let invoice = issued(
        0,
        Some(Baseline::after(&Received { tip: 100, payments: before, gaps: Default::default() })),
    );
    let timing = |txid, height| invoice.timing(&paid(txid, 1, Some(height)), Marking::Address);
    assert_eq!(
        [timing("old", 9), timing("recent", 101), timing("sent", 101)],
        [Timing::Earlier; 3]
    );
    assert_eq!([timing("new", 101), timing("in a rival of the tip", 100)], [Timing::Later; 2]);

    let offline = issued(0, None);
    let timings = |marking| {
        [DAY_MS, MINUTE_MS, 0].map(|early_by| {
            let payment = Inbound { ts: Some(MADE - early_by), ..paid("a", 1, Some(1)) };
            offline.timing(&payment, marking)
        })
    };
    assert_eq!(timings(Marking::Address), [Timing::Earlier, Timing::Unsure, Timing::Later]);
    assert_eq!(timings(Marking::Amount), [Timing::Earlier, Timing::Earlier, Timing::Later]);
}

#[test]
fn an_address_that_two_invoices_had_settles_neither_with_what_came_after_both() {
    let (old, new) = (made_at(0, 10), made_at(1, 20));
    let payments = vec![paid("between", 1, Some(15)), paid("after", 1, Some(25))];
    let evidence = |invoice: &Issued, sharing: &[Issued]| {
        Vec::from_iter(by_address(invoice, sharing, payments.clone()).iter().map(|it| it.1))
    };
    let both = [old.clone(), new.clone()];
    assert_eq!(evidence(&old, &both), [Evidence::Sole, Evidence::Shared]);
    assert_eq!(evidence(&new, &both), [Evidence::Shared]);
    assert_eq!(evidence(&Issued { reused: true, ..new }, &[]), [Evidence::Shared]);
}

#[test]
fn where_payments_have_memos_one_without_matches_nothing() {
    let (invoice, other) = (issued(0, None), issued(1, None));
    let memo = invoice.invoice.id.to_string();
    let bare = paid("bare", 1_000, Some(1));
    let marked = Inbound { memo: Some(memo.clone()), ..bare.clone() };
    let both = [bare.clone(), marked.clone()];
    assert_eq!([invoice, other].map(|it| by_name(it.invoice.id, &both).len()), [1, 0]);

    let search =
        Search { amount: bare.amount, memo: Some(memo), from: None, since: None, depth: 1 };
    let find = |payment: &Inbound, asset| {
        let found = search.best_match(std::slice::from_ref(payment), asset);
        (found.settled, found.matched_by)
    };
    assert_eq!(find(&bare, SCRT), (false, MatchedBy::Memo));
    assert_eq!(find(&marked, SCRT), (true, MatchedBy::Memo));
    assert_eq!(find(&bare, crate::BTC), (true, MatchedBy::Amount));
}

#[test]
fn a_payment_is_late_only_if_neither_we_nor_a_block_saw_it_in_time() {
    let (invoice, after) = (issued(0, None).invoice, MADE + 2 * DAY_MS);
    for (first_seen, mined, late) in
        [(MADE, after, false), (after, MADE, false), (after, after, true)]
    {
        let payment = Inbound { ts: Some(mined), ..paid("a", 1_000, Some(1)) };
        let status = Settlement::of(&invoice, &[Claim { payment, first_seen }], 1, after);
        assert_eq!((status.settled, status.late), (true, late));
    }
}

#[tokio::test]
async fn proof_takes_a_payment_from_the_invoice_that_guessed_at_it() {
    let identity = Identity::new(false);
    let store = InvoiceStore::new(&identity.dir, &identity.keys);
    let invoices = [0, 1].map(|nonce| issued(nonce, None));
    for invoice in &invoices {
        store.add(invoice, None).await.unwrap();
    }
    for (at, evidence, expected) in [
        (0, Evidence::Shared, (0, 1)),
        (0, Evidence::Sole, (1, 0)),
        (0, Evidence::Shared, (1, 0)),
        (0, Evidence::Open, (0, 1)),
        (1, Evidence::Sole, (0, 0)),
        (1, Evidence::Decisive, (1, 0)),
        (0, Evidence::Sole, (0, 0)),
    ] {
        let listed_twice = vec![(paid("a", 1_000, Some(1)), evidence); 2];
        let (own, open) = store.claim(&invoices[at].invoice, listed_twice, MADE).await.unwrap();
        assert_eq!((own.len(), open.len()), expected, "{at} {evidence:?}");
    }
}

static FOUR: LazyLock<Vec<Issued>> =
    LazyLock::new(|| (0..4).map(|n| made_at(n, 10 * u64::from(n))).collect());

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_transfer_settles_one_invoice_at_most_and_a_guess_only_the_one_it_can_mean(
        transfers in prop::collection::vec((1..50u64, prop::option::weighted(0.4, 0..4usize)), 0..6),
    ) {
        let mut payments = Vec::from_iter(transfers.iter().enumerate().map(|(n, &(at, named))| {
            let memo = named.map(|named| FOUR[named].invoice.id.to_string());
            Inbound { memo, ts: Some(MADE), ..paid(&n.to_string(), 1_000, Some(at)) }
        }));
        payments.sort_by_key(|payment| payment.height);
        let own = Vec::from_iter(FOUR.iter().map(|invoice| {
            let found = by_amount(invoice, &FOUR, &payments, &HashSet::new()).into_iter();
            Vec::from_iter(found.filter(|it| it.1 == Evidence::Decisive).map(|it| it.0))
        }));
        let mut counted = HashSet::new();
        for (invoice, own_payments) in FOUR.iter().zip(&own) {
            let id = invoice.invoice.id;
            let named = payments.iter().filter(|it| it.names(id)).count();
            prop_assert_eq!(own_payments.iter().filter(|it| it.names(id)).count(), named);
            for payment in own_payments {
                prop_assert!(counted.insert(payment.txid.clone()));
                if !payment.names(id) {
                    let is_after = |it: &Issued| it.timing(payment, Marking::Amount) == Timing::Later;
                    prop_assert!(payment.memo.is_none() && named == 0 && is_after(invoice));
                    prop_assert!(FOUR.iter().zip(&own).all(|(it, own)| !is_after(it) || !own.is_empty()));
                }
            }
        }
    }

    #[test]
    fn only_deep_and_unlocked_parts_settle(
        parts in prop::collection::vec((1..700u64, 0..4u32, prop::bool::weighted(0.2)), 0..6),
        depth in 0..4u32,
    ) {
        let part = |&(amount, confirmations, locked)| {
            Inbound { confirmations, locked, ..paid("a", amount, None) }
        };
        let payments: Vec<_> = parts.iter().map(part).collect();
        let status = Settlement::sum(BTC, Amount(1_000), payments.iter().collect(), depth);
        let firm: u64 = parts.iter().filter(|p| p.1 >= depth && !p.2).map(|p| p.0).sum();
        prop_assert_eq!(status.settled, firm >= 1_000);
        prop_assert!(!status.settled || status.confirmations >= Some(depth));
    }
}
