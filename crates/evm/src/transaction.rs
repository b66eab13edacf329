//! EIP-1559 transactions that call an address and have no access list.

use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use alloy_rlp::{Decodable, EMPTY_LIST_CODE, Encodable, Header};
use sovr_keys::SigningKey;

use crate::{Fees, Signature, address_of};

const TYPE: u8 = 2;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Transaction {
    pub chain_id: u64,
    pub nonce: u64,
    pub fees: Fees,
    pub gas: u64,
    pub to: Address,
    pub value: U256,
    pub data: Bytes,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signed {
    pub transaction: Transaction,
    pub from: Address,
    pub raw: Bytes,
}

impl Transaction {
    /// The most that its gas can cost, in wei.
    pub fn fee_limit(&self) -> u128 {
        self.fees.max.saturating_mul(self.gas.into())
    }

    pub fn signing_hash(&self) -> B256 {
        keccak256(self.encode(None))
    }

    pub fn sign(self, key: &SigningKey) -> Signed {
        let raw = self.encode(Some(&Signature::of(self.signing_hash(), key))).into();
        Signed { transaction: self, from: address_of(key), raw }
    }

    fn encode(&self, signature: Option<&Signature>) -> Vec<u8> {
        let Self { chain_id, nonce, fees, gas, to, value, data } = self;
        let access_list: Vec<Address> = Vec::new();
        let mut fields: Vec<&dyn Encodable> =
            vec![chain_id, nonce, &fees.tip, &fees.max, gas, to, value, data, &access_list];
        if let Some(Signature { odd_y, r, s }) = signature {
            fields.extend([odd_y as &dyn Encodable, r, s]);
        }
        let mut bytes = vec![TYPE];
        alloy_rlp::encode_list::<_, dyn Encodable>(&fields, &mut bytes);
        bytes
    }

    fn decode(mut list: &[u8]) -> alloy_rlp::Result<(Self, Signature)> {
        let rest = &mut Header::decode_bytes(&mut list, true)?;
        let transaction = Self {
            chain_id: u64::decode(rest)?,
            nonce: u64::decode(rest)?,
            fees: Fees { tip: u128::decode(rest)?, max: u128::decode(rest)? },
            gas: u64::decode(rest)?,
            to: Address::decode(rest)?,
            value: U256::decode(rest)?,
            data: Bytes::decode(rest)?,
        };
        let no_access_list = rest.strip_prefix(&[EMPTY_LIST_CODE]);
        *rest = no_access_list.ok_or(alloy_rlp::Error::UnexpectedLength)?;
        let (odd_y, r, s) = (bool::decode(rest)?, U256::decode(rest)?, U256::decode(rest)?);
        Ok((transaction, Signature { odd_y, r, s }))
    }
}

impl Signed {
    /// Takes only the one canonical form. The error ends a sentence about the bytes.
    pub fn decode(raw: Bytes) -> Result<Self, &'static str> {
        let (transaction, signature) = (raw.strip_prefix(&[TYPE]))
            .and_then(|list| Transaction::decode(list).ok())
            .filter(|(transaction, signature)| transaction.encode(Some(signature)) == raw[..])
            .ok_or("is not a canonical EIP-1559 call without an access list")?;
        let from = (signature.signer(transaction.signing_hash()))
            .ok_or("has no valid signature with a low s")?;
        Ok(Self { transaction, from, raw })
    }

    pub fn hash(&self) -> B256 {
        keccak256(&self.raw)
    }
}

#[cfg(test)]
mod tests {
    use bitcoin::secp256k1::constants::CURVE_ORDER;

    use super::*;

    fn signed() -> Signed {
        let transaction = Transaction {
            chain_id: 1,
            nonce: 0,
            fees: Fees { tip: 1, max: 300 },
            gas: 21_000,
            to: Address::repeat_byte(7),
            value: U256::from(5),
            data: Bytes::from_static(b"call"),
        };
        transaction.sign(&SigningKey::from_hex(&"11".repeat(32)).unwrap())
    }

    #[test]
    fn no_changed_byte_passes_for_the_same_sender() {
        let signed = signed();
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
        let (transaction, Signature { odd_y, r, s }) =
            Transaction::decode(&signed().raw[1..]).unwrap();
        let mirrored = Signature { odd_y: !odd_y, r, s: U256::from_be_bytes(CURVE_ORDER) - s };
        let refusal = Signed::decode(transaction.encode(Some(&mirrored)).into()).unwrap_err();
        assert!(refusal.contains("low s"));
    }
}
