//! EIP-1559 transactions that call an address and have no access list.

use alloy_consensus::{SignableTransaction, TxEip1559};
use alloy_primitives::{Address, B256, Bytes, Signature, keccak256};
use sovr_core::Error;

use crate::signer_of;

/// Wei per unit of gas.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fees {
    pub tip: u128,
    pub max: u128,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signed {
    pub transaction: TxEip1559,
    pub from: Address,
    pub raw: Bytes,
}

impl Fees {
    pub fn of(transaction: &TxEip1559) -> Self {
        Self { tip: transaction.max_priority_fee_per_gas, max: transaction.max_fee_per_gas }
    }

    /// The same transaction, offering these fees.
    pub fn on(self, transaction: TxEip1559) -> TxEip1559 {
        TxEip1559 { max_priority_fee_per_gas: self.tip, max_fee_per_gas: self.max, ..transaction }
    }
}

/// The most that a transaction's gas can cost, in wei.
pub fn fee_limit(transaction: &TxEip1559) -> u128 {
    transaction.max_fee_per_gas.saturating_mul(transaction.gas_limit.into())
}

impl Signed {
    /// `signature` is of the transaction's `signature_hash`.
    pub fn new(transaction: TxEip1559, signature: &[u8; 65]) -> Result<Self, Error> {
        let signature = Signature::from_raw_array(signature).map_err(Error::internal)?;
        Self::decode(encode(&transaction.into_signed(signature))).map_err(Error::internal)
    }

    /// Takes only the one canonical form. The error ends a sentence about the bytes.
    pub fn decode(raw: Bytes) -> Result<Self, &'static str> {
        let signed = (alloy_consensus::Signed::<TxEip1559>::eip2718_decode(&mut &raw[..]).ok())
            .filter(|it| it.tx().to.is_call() && it.tx().access_list.is_empty())
            .filter(|it| encode(it) == raw)
            .ok_or("is not a canonical EIP-1559 call without an access list")?;
        let from = signer_of(signed.signature_hash(), &signed.signature().as_bytes())
            .ok_or("has no valid signature with a low s")?;
        Ok(Self { transaction: signed.strip_signature(), from, raw })
    }

    pub fn hash(&self) -> B256 {
        keccak256(&self.raw)
    }
}

impl From<&Signed> for sovr_gate::Signed {
    fn from(signed: &Signed) -> Self {
        Self { txid: signed.hash().to_string(), bytes: signed.raw.to_vec() }
    }
}

fn encode(signed: &alloy_consensus::Signed<TxEip1559>) -> Bytes {
    let mut bytes = Vec::new();
    signed.eip2718_encode(&mut bytes);
    bytes.into()
}

#[cfg(test)]
mod tests {
    use alloy_primitives::{TxKind, U256};
    use sovr_keys::SigningKey;

    use super::*;

    const CURVE_ORDER: &str = "0xfffffffffffffffffffffffffffffffebaaedce6af48a03bbfd25e8cd0364141";

    fn call() -> TxEip1559 {
        Fees { tip: 1, max: 300 }.on(TxEip1559 {
            chain_id: 1,
            gas_limit: 21_000,
            to: Address::repeat_byte(7).into(),
            value: U256::from(5),
            input: Bytes::from_static(b"call"),
            ..TxEip1559::default()
        })
    }

    fn signature(transaction: &TxEip1559) -> [u8; 65] {
        let key = SigningKey::from_hex(&"11".repeat(32)).unwrap();
        key.sign_recoverable(transaction.signature_hash().0)
    }

    #[test]
    fn no_changed_byte_passes_for_the_same_sender() {
        let signed = Signed::new(call(), &signature(&call())).unwrap();
        assert_eq!(Signed::decode(signed.raw.clone()).as_ref(), Ok(&signed));
        for at in 0..signed.raw.len() {
            assert!(Signed::decode(signed.raw.slice(..at)).is_err());
            for bit in 0..8 {
                let mut raw = signed.raw.to_vec();
                raw[at] ^= 1 << bit;
                assert!(!Signed::decode(raw.into()).is_ok_and(|other| other.from == signed.from));
            }
        }
        assert!(Signed::decode([&signed.raw[..], &[0]].concat().into()).is_err());
    }

    #[test]
    fn the_mirror_image_of_a_signature_is_refused() {
        let valid = Signature::from_raw_array(&signature(&call())).unwrap();
        let high_s = CURVE_ORDER.parse::<U256>().unwrap() - valid.s();
        let mirrored = call().into_signed(Signature::new(valid.r(), high_s, !valid.v()));
        assert!(Signed::decode(encode(&mirrored)).unwrap_err().contains("low s"));
    }

    #[test]
    fn a_contract_creation_and_an_access_list_are_refused() {
        let mut listing = call();
        listing.access_list.0.push(Default::default());
        for other in [TxEip1559 { to: TxKind::Create, ..call() }, listing] {
            let refusal = Signed::new(other.clone(), &signature(&other)).unwrap_err();
            assert!(refusal.message.contains("not a canonical"), "{refusal}");
        }
    }
}
