//! Every payment ends: eviction, replacement, cancelling and reorganisation.

use sovr_gate::Unsigned;

use super::*;

const AN_HOUR: Urgency = Urgency::Waited(3_600_000);

/// A payment to `PAYEE`, as the gate holds it.
struct Open<'a> {
    wallet: &'a BtcWallet,
    transfer: Transfer,
    versions: Vec<Signed>,
}

impl<'a> Open<'a> {
    async fn send(wallet: &'a BtcWallet, sats: u64, others: &[&Self]) -> Self {
        let versions = vec![sent(wallet, sats, &latest_of(others)).await];
        Self { wallet, transfer: wallet.transfer(PAYEE, sats), versions }
    }

    fn latest(&self) -> &Signed {
        self.versions.last().unwrap()
    }

    async fn outcome(&self) -> Outcome {
        self.wallet.outcome(&self.versions).await.unwrap()
    }

    /// The fee of the new version, if there is one. It is not broadcast.
    async fn replace(
        &mut self,
        urgency: Urgency,
        cancels: bool,
        others: &[&Self],
    ) -> Result<Option<u64>> {
        self.outcome().await;
        let (transfer, versions, in_flight) = (&self.transfer, &self.versions, &latest_of(others));
        let fee_limit = Amount(50_000);
        let wanted = Replacement { transfer, versions, in_flight, cancels, urgency, fee_limit };
        let Some(draft) = self.wallet.build_replacement(wanted).await? else { return Ok(None) };
        let fee = draft.fee().to_u64().unwrap();
        self.versions.push(draft.sign_unpermitted(&self.transfer, cancels));
        Ok(Some(fee))
    }

    async fn raise(&mut self, urgency: Urgency, others: &[&Self]) -> Option<u64> {
        self.replace(urgency, false, others).await.unwrap()
    }

    async fn broadcast(&self) -> Result<()> {
        self.wallet.submit(self.latest()).await
    }
}

fn latest_of(payments: &[&Open]) -> Vec<Signed> {
    payments.iter().map(|payment| payment.latest().clone()).collect()
}

#[tokio::test]
async fn an_evicted_payment_is_raised_to_the_going_rate_and_final_at_six_blocks() {
    for server in [Server::Blockstream, Server::MempoolSpace, Server::MempoolOnElectrum] {
        let (node, wallet, _identity) = funded();
        node.serve_as(server);
        let mut payment = Open::send(&wallet, 10_000, &[]).await;
        node.clear_mempool();
        assert_eq!(payment.raise(Urgency::Refused, &[]).await, None, "it pays what others do");
        node.set_going_rate(20);
        assert_refused(payment.broadcast().await, Code::Unavailable, "min fee");
        assert_eq!(payment.raise(Urgency::Refused, &[]).await, Some(20 * 141));
        payment.broadcast().await.unwrap();
        for depth in 1..=6 {
            node.mine();
            assert_eq!(payment.outcome().await, mined(payment.latest(), depth == 6));
        }
        assert_eq!(node.paid_to(PAYEE), 10_000);
        assert_eq!(held(&wallet, &[]).await, (90_000 - 20 * 141, 0));
    }
}

#[tokio::test]
async fn a_waiting_payment_is_raised_after_a_while_and_either_version_counts_once() {
    let (node, wallet, _identity) = funded();
    let mut payment = Open::send(&wallet, 10_000, &[]).await;
    node.set_going_rate(5);
    assert_eq!(payment.raise(Urgency::Waited(60_000), &[]).await, None);
    assert_eq!(payment.raise(AN_HOUR, &[]).await, Some(705));
    assert_eq!(payment.outcome().await, Outcome::Unseen);
    assert_eq!(held(&wallet, &latest_of(&[&payment])).await, (0, 90_000 - 705));
    payment.broadcast().await.unwrap();
    assert_eq!(payment.raise(AN_HOUR, &[]).await, None);
    assert_eq!(wallet.history(9, true).await.unwrap().records.len(), 2);

    node.mine_old(&payment.versions[0].txid);
    assert_eq!(payment.outcome().await, mined(&payment.versions[0], false));
    assert_eq!(held(&wallet, &payment.versions[..1]).await, (90_000 - 282, 0));
    assert_refused(payment.replace(Urgency::Owner, true, &[]).await, Code::InvalidInput, "block");
}

#[tokio::test]
async fn a_raise_adds_a_confirmed_coin_and_never_pays_the_payee_less() {
    let (node, wallet, _identity) = funded();
    let mut payment = Open::send(&wallet, 99_700, &[]).await;
    node.set_going_rate(10);
    node.fund_unconfirmed(OURS, 50_000);
    assert_refused(payment.replace(AN_HOUR, false, &[]).await, Code::InsufficientFunds, "0.000997");
    node.mine();
    assert_eq!(payment.raise(AN_HOUR, &[]).await, Some(10 * 209));
    payment.broadcast().await.unwrap();
    node.mine_old(&payment.versions[0].txid);
    assert_eq!(payment.outcome().await, mined(&payment.versions[0], false));
    assert_eq!((node.paid_to(PAYEE), held(&wallet, &[]).await), (99_700, (50_000, 0)));
}

#[tokio::test]
async fn only_the_last_of_a_chain_is_raised_and_it_pays_for_all() {
    for evicted in [false, true] {
        let (node, wallet, _identity) = funded();
        let mut parent = Open::send(&wallet, 10_000, &[]).await;
        let mut child = Open::send(&wallet, 20_000, &[&parent]).await;
        assert!(wallet.waits_for(child.latest(), parent.latest()));
        assert!(!wallet.waits_for(parent.latest(), child.latest()));
        node.set_going_rate(10);
        let urgency = if evicted { Urgency::Refused } else { AN_HOUR };
        if evicted {
            node.clear_mempool();
            assert!(parent.broadcast().await.is_err() && child.broadcast().await.is_err());
        }
        assert_eq!(parent.raise(urgency, &[&child]).await, None);
        let bump = parent.replace(Urgency::Owner, false, &[&child]).await;
        assert_refused(bump, Code::InvalidInput, &child.latest().txid);
        assert_eq!(child.raise(urgency, &[&parent]).await, Some(2 * 1_410 - 282));
        child.broadcast().await.unwrap();
        node.mine();
        assert_eq!(node.mined(), [&parent, &child].map(|it| it.latest().txid.clone()));
    }
}

#[tokio::test]
async fn no_fee_is_raised_behind_two_evicted_parents_and_nothing_is_built_on_them() {
    let (node, wallet, _identity) = funded();
    let first = Open::send(&wallet, 10_000, &[]).await;
    let second = Open::send(&wallet, 10_000, &[&first]).await;
    let mut third = Open::send(&wallet, 10_000, &[&first, &second]).await;
    node.set_going_rate(10);
    node.clear_mempool();
    assert_eq!(third.raise(Urgency::Refused, &[&first, &second]).await, None);
    let next = wallet.signed(1_000, &latest_of(&[&first, &second, &third])).await;
    assert_refused(next, Code::InsufficientFunds, &third.latest().txid);
}

#[tokio::test]
async fn a_new_payment_pays_for_the_cheap_one_whose_change_it_spends() {
    let (node, wallet, _identity) = funded();
    let first = sent(&wallet, 10_000, &[]).await;
    node.set_going_rate(10);
    let second = sent(&wallet, 20_000, from_ref(&first)).await;
    node.mine();
    assert_eq!((node.fee_of(&second.txid), node.mined().len()), (2 * 1_410 - 282, 2));
}

#[tokio::test]
async fn a_chain_is_cancelled_from_its_end() {
    for evicted in [false, true] {
        let (node, wallet, _identity) = funded();
        let mut parent = Open::send(&wallet, 10_000, &[]).await;
        let mut child = Open::send(&wallet, 20_000, &[&parent]).await;
        node.set_going_rate(10);
        if evicted {
            node.clear_mempool();
        }
        let early = parent.replace(Urgency::Owner, true, &[&child]).await;
        assert_refused(early, Code::InvalidInput, &child.latest().txid);
        child.replace(Urgency::Owner, true, &[&parent]).await.unwrap().unwrap();
        assert_eq!(child.broadcast().await.is_err(), evicted);
        let fee = parent.replace(Urgency::Owner, true, &[&child]).await.unwrap().unwrap();
        parent.broadcast().await.unwrap();
        assert_eq!(held(&wallet, &latest_of(&[&parent, &child])).await, (0, 100_000 - fee));
        assert_eq!(child.raise(Urgency::Refused, &[&parent]).await, None);
        node.finalise();
        assert_eq!(parent.outcome().await, mined(parent.latest(), true));
        assert_eq!(child.outcome().await, Outcome::Failed { is_final: true });
        assert_eq!((node.paid_to(PAYEE), held(&wallet, &[]).await), (0, (100_000 - fee, 0)));
    }
}

#[tokio::test]
async fn a_replacement_pays_whom_the_first_version_paid() {
    let (_node, wallet, _identity) = funded();
    let mut payment = Open::send(&wallet, 10_000, &[]).await;
    for altered in [wallet.transfer(OURS, 10_000), wallet.transfer(PAYEE, 10_001)] {
        payment.transfer = altered;
        let refusal = payment.replace(Urgency::Owner, false, &[]).await.unwrap_err();
        assert!(refusal.message.contains("another payee or amount"));
    }
}

#[tokio::test]
async fn a_payment_that_is_reorganised_away_is_unseen_again() {
    let (node, wallet, _identity) = funded();
    let signed = sent(&wallet, 10_000, &[]).await;
    node.mine();
    assert_eq!(outcome(&wallet, &signed).await, mined(&signed, false));
    let tip = wallet.tip().await.unwrap();
    node.reorganise();
    assert_ne!(wallet.tip().await.unwrap(), tip);
    assert_eq!(outcome(&wallet, &signed).await, Outcome::Unseen);
    assert_eq!(held(&wallet, from_ref(&signed)).await, (0, 90_000 - 282));
    wallet.submit(&signed).await.unwrap();
    node.finalise();
    assert_eq!(outcome(&wallet, &signed).await, mined(&signed, true));
}

#[tokio::test]
async fn a_payment_fails_only_when_a_rival_of_it_or_its_parent_is_mined() {
    for server in [Server::Blockstream, Server::MempoolOnElectrum] {
        let (node, wallet, _identity) = funded();
        let conflict = wallet.signed(2_000, &[]).await.unwrap();
        let parent = sent(&wallet, 1_000, &[]).await;
        let child = wallet.signed(2_000, from_ref(&parent)).await.unwrap();
        node.clear_mempool();
        node.fund(PAYEE, 1_000);
        node.inject(Fault::ForgedConflict);
        assert_refused(wallet.outcome(from_ref(&parent)).await, Code::Unavailable, "without proof");
        node.heal();
        node.serve_as(server);

        wallet.submit(&conflict).await.unwrap();
        let expect = async |expected: Outcome| {
            assert_eq!(outcome(&wallet, &parent).await, expected);
            assert_eq!(outcome(&wallet, &child).await, expected);
        };
        expect(Outcome::Unseen).await;
        node.mine();
        expect(Outcome::Failed { is_final: false }).await;
        assert_eq!(held(&wallet, &[parent.clone(), child.clone()]).await, (98_000 - 282, 0));
        node.finalise();
        expect(Outcome::Failed { is_final: true }).await;
    }
}

#[tokio::test]
async fn a_version_that_the_ledger_lacks_is_the_payment_all_the_same() {
    let (node, wallet, _identity) = funded();
    let mut payment = Open::send(&wallet, 10_000, &[]).await;
    assert_eq!(payment.raise(Urgency::Owner, &[]).await, Some(423));
    payment.broadcast().await.unwrap();
    node.mine();

    let identity = Identity::new(true);
    let restored = identity.wallet("regtest", node.url());
    assert_eq!(outcome(&restored, &payment.versions[0]).await, mined(payment.latest(), false));
    let found = restored.paid_before(&payment.transfer, 0).await.unwrap();
    let found: Vec<_> =
        found.iter().map(|it| (&it.txid, it.fee.to_u64().unwrap(), it.is_mined)).collect();
    assert_eq!(found, [(&payment.latest().txid, 423, true)]);
    assert!(restored.paid_before(&wallet.transfer(OURS, 10_000), 0).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_sweep_takes_every_coin_that_is_worth_its_fee() {
    let (node, wallet, _identity) = funded();
    node.fund(&wallet.invoice_address(1, i64::MAX).await.unwrap(), 200_000);
    node.fund(OURS, 100);
    let (amount, draft) = wallet.build_sweep(PAYEE, &[]).await.unwrap();
    assert_eq!((amount.0, draft.fee().0), (300_000 - 356, 356));
    let signed = draft.sign_unpermitted(&wallet.transfer(PAYEE, amount.to_u64().unwrap()), false);
    wallet.submit(&signed).await.unwrap();
    assert_eq!(wallet.history(1, true).await.unwrap().records[0].amount_base, amount);
    node.finalise();
    assert_eq!(outcome(&wallet, &signed).await, mined(&signed, true));
    assert_eq!(held(&wallet, &[]).await, (100, 0));
    assert_refused(wallet.build_sweep(PAYEE, &[]).await, Code::InsufficientFunds, "too small");
}
