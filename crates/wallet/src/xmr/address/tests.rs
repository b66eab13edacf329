use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use sovr_keys::{MasterKey, Phrase};

use super::*;

/// Public test words, with what monero-wallet-rpc and Cake Wallet's own tests make of them.
fn vectors() -> Vec<Value> {
    serde_json::from_str(include_str!("vectors.json")).unwrap()
}

#[test]
fn derives_what_monero_wallets_derive() {
    for vector in vectors() {
        let master =
            MasterKey::derive(&Phrase::parse(vector["words"].as_str().unwrap()).unwrap()).unwrap();
        let private = master.monero().unwrap();
        assert_eq!(vector["spendKey"], *private.spend);
        assert!(vector.get("viewKey").is_none_or(|key| *key == *private.view));
        for network in XmrNetwork::ALL {
            for (kind, index) in [("address", 0), ("subaddress", 1)] {
                if let Some(expected) = vector["networks"][network.name()][kind].as_str() {
                    assert_eq!(derive(master.keys(), network, index).unwrap(), expected);
                }
            }
        }
    }
}

#[test]
fn an_address_of_any_kind_passes_on_its_own_network_only() {
    for (name, kinds) in vectors()[0]["networks"].as_object().unwrap() {
        for text in kinds.as_object().unwrap().values().filter_map(Value::as_str) {
            for network in XmrNetwork::ALL {
                match parse(text, network) {
                    Ok(parsed) => assert_eq!((parsed.as_str(), network.name()), (text, &**name)),
                    Err(error) => assert!(network.name() != name && error.message.contains(name)),
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(18), ..ProptestConfig::default() })]

    #[test]
    fn no_changed_character_passes(at in 0..95usize, new in "[ -~é]{0,2}") {
        let good = vectors()[0]["networks"]["mainnet"]["address"].as_str().unwrap().to_owned();
        let mut changed = good.clone();
        changed.replace_range(at..=at, &new);
        prop_assert_eq!(parse(&changed, XmrNetwork::MAINNET).is_ok(), changed.trim() == good);
    }
}
