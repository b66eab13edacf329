//! Figures that viem produced, and that a chain accepted.

use alloy_primitives::{B256, U256};
use alloy_sol_types::SolCall;
use serde_json::json;
use sovr_evm::{Fees, Signature, Transaction};
use sovr_keys::Phrase;

use super::*;
use crate::WalletSettings;
use crate::btc::fixtures::Identity;

const PAYEE: &str = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8";

fn wallet(words: usize, last: &str) -> UsdcWallet {
    let phrase = Phrase::parse(&format!("{}{last}", "abandon ".repeat(words - 1))).unwrap();
    let settings = WalletSettings::parse("{}", "file", &|_| None).unwrap();
    UsdcWallet::open(&Identity::new(false).dir, &Keys::derive(&phrase).unwrap(), &settings.usdc)
}

#[test]
fn addresses() {
    assert_eq!(
        wallet(12, "about").address().unwrap(),
        "0x9858EfFD232B4033E47d90003D41EC34EcaEda94"
    );
    assert_eq!(wallet(24, "art").address().unwrap(), "0xF278cF59F82eDcf871d630F28EcC8056f25C1cdb");
}

#[test]
fn an_authorization() {
    let wallet = wallet(12, "about");
    let entry = json!({
        "scheme": "exact", "network": "eip155:84532", "amount": "10000", "payTo": PAYEE,
        "asset": wallet.settings.token, "extra": { "name": "USDC", "version": "2" },
    });
    let demand = Demand::read(None, &json!({ "x402Version": 2, "accepts": [entry] }).to_string());
    let offer = wallet.choose(&demand.unwrap()).unwrap();
    let digest = authorization::digest(
        &wallet,
        &offer,
        wallet.me().unwrap(),
        4_102_444_800,
        B256::repeat_byte(0x11),
    );
    assert_eq!(
        digest.to_string(),
        "0x3f65b479be95282a6cb7b781055a55cb6eb7b4fefa4d5e92a98856e4d63f9ade"
    );
    assert_eq!(
        Signature::of(digest, &wallet.keys.signing_key(KEY_PATH).unwrap()).to_bytes().to_string(),
        "0x9a3bf8f398221f5fa446c4b82f624b3b4b6a700322230795f7d2aec2cbf9e85d\
         1c2ba866ab47921129ffbd2275216b45eb3d4fe1d1313ff1195e48e16565f4a41b"
    );
}

#[test]
fn a_transfer() {
    let wallet = wallet(12, "about");
    let call = token::transferCall { to: PAYEE.parse().unwrap(), value: U256::from(250_000) };
    let transaction = Transaction {
        chain_id: wallet.settings.chain_id,
        nonce: 0,
        fees: Fees { tip: 1_000_000, max: 2_000_000_000 },
        gas: 100_000,
        to: wallet.settings.token,
        value: U256::ZERO,
        data: call.abi_encode().into(),
    };
    let hash = transaction.sign(&wallet.keys.signing_key(KEY_PATH).unwrap()).hash();
    assert_eq!(
        hash.to_string(),
        "0x2bf5670d82de4e2ff0247b3bbef9fcce89f856a986c30ff18a7cf932ed999ce1"
    );
}

#[test]
fn a_receipt_names_its_transfer_only_as_the_payer_signed_it() {
    let (wallet, txid) = (wallet(12, "about"), B256::repeat_byte(7).to_string());
    let (invoice, other) = ("1".repeat(32), "2".repeat(32));
    let text = wallet.receipt(invoice.parse().unwrap(), &txid).unwrap();
    let label = PayerReceipt::label_of(&txid, &wallet.address().unwrap());
    assert_eq!(PayerReceipt::check(&text).unwrap().label, label);
    assert!(
        PayerReceipt::check(&text.replace(&invoice, &other)).is_none_or(|it| it.label != label)
    );
}
