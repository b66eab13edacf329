//! Figures that viem produced, and that a chain accepted.

use alloy_primitives::{B256, FixedBytes, U256};
use alloy_sol_types::SolCall;
use serde_json::json;
use sovr_evm::{Fees, SignableTransaction, TxEip1559};
use sovr_keys::Phrase;

use super::*;
use crate::btc::fixtures::{ABANDON, Identity, master};
use crate::x402::Requirements;
use crate::{PayerReceipt, Section};

const PAYEE: &str = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8";

fn wallet(words: usize, last: &str) -> UsdcWallet {
    let phrase = Phrase::parse(&format!("{}{last}", "abandon ".repeat(words - 1))).unwrap();
    let settings = UsdcSettings::read(&Section::parse("{}", "file").unwrap(), &|_| None).unwrap();
    UsdcWallet::open(&Identity::new(false).dir, &Keys::derive(&phrase).unwrap(), &settings[0])
}

fn sign(hash: B256) -> [u8; 65] {
    master(ABANDON).signer(KEY_PATH).secp256k1_key(&[]).unwrap().sign_recoverable(hash.0)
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
    let requirements =
        Requirements::read(None, &json!({ "x402Version": 2, "accepts": [entry] }).to_string());
    let offer = requirements.unwrap().cheapest(&Vec::from_iter(wallet.evm_token())).unwrap();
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
        FixedBytes(sign(digest)).to_string(),
        "0x9a3bf8f398221f5fa446c4b82f624b3b4b6a700322230795f7d2aec2cbf9e85d\
         1c2ba866ab47921129ffbd2275216b45eb3d4fe1d1313ff1195e48e16565f4a41b"
    );
}

#[test]
fn a_transfer() {
    let wallet = wallet(12, "about");
    let call = token::transferCall { to: PAYEE.parse().unwrap(), value: U256::from(250_000) };
    let transaction = Fees { tip: 1_000_000, max: 2_000_000_000 }.on(TxEip1559 {
        chain_id: wallet.settings.chain_id,
        gas_limit: 100_000,
        to: wallet.settings.token.into(),
        input: call.abi_encode().into(),
        ..TxEip1559::default()
    });
    let signature = sign(transaction.signature_hash());
    let hash = sovr_evm::Signed::new(transaction, &signature).unwrap().hash();
    assert_eq!(
        hash.to_string(),
        "0x2bf5670d82de4e2ff0247b3bbef9fcce89f856a986c30ff18a7cf932ed999ce1"
    );
}

#[test]
fn a_receipt_names_its_transfer_only_as_the_payer_signed_it() {
    let (wallet, txid) = (wallet(12, "about"), B256::repeat_byte(7).to_string());
    let (invoice, other) = ("1".repeat(32), "2".repeat(32));
    let text = wallet.payer_receipt(invoice.parse().unwrap(), &txid).unwrap().unwrap();
    let label = PayerReceipt::label_of(&txid, &wallet.address().unwrap());
    assert_eq!(PayerReceipt::check(&text).unwrap().label, label);
    assert!(
        PayerReceipt::check(&text.replace(&invoice, &other)).is_none_or(|it| it.label != label)
    );
}
