use std::sync::LazyLock;

use bitcoin::hashes::Hash;
use bitcoin::{OutPoint, Txid};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sovr_core::Code;

use super::*;
use crate::btc::coins::CoinState::{Confirmed, Waiting};
use crate::btc::coins::{CoinState, Coins};
use crate::btc::fixtures::{ABANDON, PAYEE, keys, master, network, transfer};
use crate::btc::selection::{Price, Selector};
use crate::btc::{decode, total};

static ACCOUNT: LazyLock<Arc<Account>> = LazyLock::new(account);

fn account() -> Arc<Account> {
    Arc::new(Account::new(&keys(ABANDON), network("regtest")).unwrap())
}

fn coin(vout: u32, sats: u64, state: CoinState) -> Coin {
    let slot = if vout.is_multiple_of(2) { Slot::RECEIVE } else { Slot::CHANGE };
    let script_pubkey = ACCOUNT.address(slot).unwrap().script_pubkey();
    let output = TxOut { value: bitcoin::Amount::from_sat(sats), script_pubkey };
    Coin { outpoint: OutPoint::new(Txid::hash(b"parent"), vout), output, slot, state }
}

fn paying(sats: u64) -> Transfer {
    transfer(ACCOUNT.network, PAYEE, sats)
}

fn draft(coins: Vec<Coin>, sats: u64, change: Slot, rate: u32) -> Result<BtcDraft> {
    let (coins, price) = (Coins::of(coins), Price { rate: rate.into(), ..Price::default() });
    let selector = Selector::new(&coins, price, ACCOUNT.address(change)?.script_pubkey());
    build(&ACCOUNT, selector.pay(&ACCOUNT.payment(&paying(sats))?)?, change, None)
}

fn simple_draft() -> BtcDraft {
    draft(vec![coin(0, 100_000, Confirmed)], 60_000, Slot::CHANGE, 2).unwrap()
}

/// These bytes come from @scure/btc-signer, and Bitcoin Knots mined them.
#[test]
fn a_spend_matches_another_signer_byte_for_byte() {
    let outpoint = "d591de4be2207391e1a09e21a845823eab09a4c5eb6fb37cccfc929f693145d1:1";
    let coin = Coin { outpoint: outpoint.parse().unwrap(), ..coin(0, 100_000_000, Confirmed) };
    let draft = draft(vec![coin], 60_000, Slot::RECEIVE, 2).unwrap();
    assert_eq!(draft.fee(), Amount(282));
    let signed = draft.sign_unpermitted(&paying(60_000), false);
    assert_eq!(signed.txid, "203bca9266244130bc74be37e9a8e01d7dc4909e9c6d161878af96ccc594e3b6");
    assert_eq!(
        hex::encode(signed.bytes),
        "02000000000101d14531699f92fccc7cb36febc5a409ab3e8245a8219ea0e1917320e24bde91d501000000\
         00fdffffff0260ea0000000000001600145d8e5de55dc968ddfc31227f5014930f0c7d9a5c86f5f4050000\
         0000160014d0c4a3ef09e997b6e99e397e518fe3e41a118ca102483045022100d0af468a77bb75b4934555\
         6a2bc3aac47830af4e66f545b5162efea0604f6ae902203993ee61d4e715c0360ef2d7e00c3ea3ddf9e6d8\
         f9aad70d6662a59c5f151745012102e7ab2537b5d49e970309aae06e9e49f36ce1c9febbd44ec8e0d1cca0\
         b4f9c31900000000"
    );
}

#[test]
fn signs_nothing_but_what_was_permitted() {
    let fee = simple_draft().fee();
    for (permitted, fee) in [
        (paying(59_999), fee),
        (paying(60_000), fee.minus(Amount(1))),
        (Transfer { to: crate::btc::fixtures::OURS.to_owned(), ..paying(60_000) }, fee),
        (transfer(network("sandbox"), PAYEE, 60_000), fee),
    ] {
        assert!(
            simple_draft().check_against(&permitted, fee, false).is_err(),
            "{permitted:?} {fee:?}"
        );
    }
    assert!(simple_draft().check_against(&paying(60_000), fee, true).is_err());
    let mut diverted = simple_draft();
    diverted.selection.outputs[1].script_pubkey = ScriptBuf::new();
    assert!(diverted.check_against(&paying(60_000), fee, false).is_err());
    let cancelled = ACCOUNT.payment(&paying(60_000)).ok();
    assert!(
        BtcDraft { cancelled, ..simple_draft() }
            .check_against(&paying(60_000), fee, false)
            .is_err()
    );
}

#[test]
fn a_lock_reaches_a_draft() {
    let master = master(ABANDON);
    let (draft, signer) = (simple_draft(), master.signer(ACCOUNT.path));
    master.keys().wipe();
    assert_eq!(draft.sign_with(&signer).err().unwrap().code, Code::Locked);
}

#[test]
fn change_that_would_be_dust_is_counted_as_fee() {
    let fee =
        |sats| draft(vec![coin(0, sats, Confirmed)], 1_000, Slot::CHANGE, 2).map(|d| d.fee().0);
    assert_eq!([1_220, 1_575, 1_576].map(|sats| fee(sats).unwrap()), [220, 575, 282]);
    let short = fee(1_219).unwrap_err();
    assert!(short.message.contains("needs 0.0000122 BTC, and 0.00001219 BTC can"), "{short}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96, rng_seed: RngSeed::Fixed(84), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_payment_is_exact_valid_and_fairly_priced(
        values in prop::collection::vec((1..3_000u64, 0..3u32, any::<bool>()), 0..10),
        sats in 294..300_000u64,
        rate in 1..40u32,
    ) {
        let coins: Vec<_> = (0..).zip(values).map(|(vout, (value, scale, confirmed))| {
            coin(vout, value * 10u64.pow(scale), if confirmed { Confirmed } else { Waiting })
        }).collect();
        let built = draft(coins.clone(), sats, Slot::CHANGE, rate);
        let rate = u64::from(rate);
        let usable = coins.iter().filter(|coin| coin.state == Confirmed);
        let net: u64 = usable.map(|c| c.output.value.to_sat().saturating_sub(68 * rate)).sum();
        prop_assert_eq!(built.is_ok(), net >= sats + 42 * rate);
        let Ok(draft) = built else { return Ok(()) };

        let fee = draft.fee().to_u64().unwrap();
        let tx = decode(&draft.sign_unpermitted(&paying(sats), false)).unwrap();
        let mut funds = 0;
        let coin_of = |input: &TxIn| &coins[input.previous_output.vout as usize];
        let spent = Vec::from_iter(tx.input.iter().map(|input| coin_of(input).output.clone()));
        for (index, coin) in tx.input.iter().map(coin_of).enumerate() {
            prop_assert!(witness::is_signed(&tx, index, &spent));
            prop_assert_eq!(coin.state, Confirmed);
            funds += coin.output.value.to_sat();
        }
        prop_assert_eq!(tx.output[0].value.to_sat(), sats);
        prop_assert!(tx.output.iter().all(|out| out.value >= out.script_pubkey.minimal_non_dust()));
        prop_assert_eq!(funds, total(tx.output.iter().map(|out| out.value)).to_sat() + fee);
        let (size, inputs) = (tx.vsize() as u64, tx.input.len() as u64);
        let dropped_change = if tx.output.len() == 1 { 31 * rate + 293 } else { 0 };
        prop_assert!((size * rate..=(size + inputs) * rate + dropped_change).contains(&fee));
    }
}
