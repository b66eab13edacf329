use bitcoin::sighash::SighashCache;
use bitcoin::{EcdsaSighashType, Witness, ecdsa};
use sovr_gate::{Outcome, Rail};

use super::*;
use crate::btc::account::Slot;
use crate::btc::decode;
use crate::btc::fixtures::{Identity, OURS, PAYEE, signer};
use crate::{Direction, Wallet};

#[tokio::test]
async fn a_payment_confirms_at_once_for_every_process() {
    let identity = Identity::new(false);
    let gift = faucet(identity.dir.home(), OURS, Amount(100_000)).unwrap();
    let wallet = identity.wallet("sandbox", "");
    let signed = wallet.signed(60_000, &[]).await.unwrap();
    let conflict = wallet.signed(50_000, &[]).await.unwrap();
    assert_eq!(wallet.outcome(std::slice::from_ref(&signed)).await.unwrap(), Outcome::Unseen);
    wallet.submit(&signed).await.unwrap();

    let other = identity.wallet("sandbox", "");
    other.submit(&signed).await.unwrap();
    assert!(other.submit(&conflict).await.unwrap_err().message.contains("already spent"));
    assert_eq!(
        other.outcome(std::slice::from_ref(&signed)).await.unwrap(),
        Outcome::Mined { txid: signed.txid.clone(), is_final: true }
    );
    assert_eq!(
        other.outcome(std::slice::from_ref(&conflict)).await.unwrap(),
        Outcome::Failed { is_final: true }
    );
    assert_eq!(
        other.balance(std::slice::from_ref(&signed)).await.unwrap().confirmed.to_u64().unwrap(),
        39_718
    );
    let history = other.history(10, true).await.unwrap().records;
    let told: Vec<_> = history.iter().map(|r| (&r.txid, r.direction, r.confirmations)).collect();
    assert_eq!(told, [(&signed.txid, Direction::Out, 1), (&gift, Direction::In, 2)]);
}

#[tokio::test]
async fn invalid_transactions_are_refused() {
    let identity = Identity::new(false);
    faucet(identity.dir.home(), OURS, Amount(100_000)).unwrap();
    let wallet = identity.wallet("sandbox", "");
    let valid = decode(&wallet.signed(60_000, &[]).await.unwrap()).unwrap();
    let secp = sovr_keys::secp();
    let resign = |tx: &mut Transaction, slot: Slot| {
        let key = slot.key(&signer()).unwrap();
        let script = wallet.account.address(slot).unwrap().script_pubkey();
        for index in 0..tx.input.len() {
            let (value, all) = (bitcoin::Amount::from_sat(100_000), EcdsaSighashType::All);
            let hash = SighashCache::new(&*tx).p2wpkh_signature_hash(index, &script, value, all);
            let signature = secp.sign_ecdsa(&hash.unwrap().into(), key.expose());
            let signature = ecdsa::Signature::sighash_all(signature);
            tx.input[index].witness = Witness::p2wpkh(&signature, &key.expose().public_key(secp));
        }
    };
    fn pay(tx: &mut Transaction, sats: u64) {
        tx.output[0].value = bitcoin::Amount::from_sat(sats);
    }
    type Case = (fn(&mut Transaction), Option<Slot>, &'static str);
    let cases: [Case; 10] = [
        (|tx| pay(tx, 60_001), None, "signature"),
        (|tx| tx.input[0].witness.clear(), None, "signature"),
        (|_| (), Some(Slot::CHANGE), "signature"),
        (|tx| pay(tx, 60_283), Some(Slot::RECEIVE), "more than it spends"),
        (|tx| pay(tx, u64::MAX), Some(Slot::RECEIVE), "more than it spends"),
        (|tx| pay(tx, 60_282), Some(Slot::RECEIVE), "fee"),
        (|tx| pay(tx, 293), Some(Slot::RECEIVE), "dust"),
        (|tx| tx.input.push(tx.input[0].clone()), Some(Slot::RECEIVE), "already spent"),
        (|tx| tx.input[0].previous_output.vout = 7, Some(Slot::RECEIVE), "does not exist"),
        (|tx| tx.input.clear(), None, "needs an input"),
    ];
    let sandbox = Sandbox::new(identity.dir.home());
    for (spoil, signer, reason) in cases {
        let mut tx = valid.clone();
        spoil(&mut tx);
        signer.into_iter().for_each(|slot| resign(&mut tx, slot));
        let refusal = sandbox.broadcast(&tx).await.unwrap_err();
        assert!(refusal.message.contains(reason), "{reason}: {refusal}");
    }
    assert_eq!(sandbox.tip_height().await.unwrap(), 1);
    sandbox.broadcast(&valid).await.unwrap();
}

#[test]
fn the_faucet_checks_before_it_writes() {
    let folder = tempfile::tempdir().unwrap();
    let home = Home::at(folder.path());
    let mainnet = "bc1qcr8te4kr609gcawutmrza0j4xv80jy8z306fyu";
    for (to, sats) in [(mainnet, 1_000), (PAYEE, 293), (PAYEE, MAX_FAUCET_AMOUNT.to_sat() + 1)] {
        assert_eq!(
            faucet(&home, to, Amount::from(sats)).unwrap_err().code,
            sovr_core::Code::InvalidInput
        );
    }
    assert!(!path(&home).exists());
    let give = || faucet(&home, PAYEE, Amount(1_000)).unwrap();
    assert_ne!(give(), give());
}
