//! EIP-1559 transactions: reading signed ones, and signing as a client with its own wallet would.

use alloy_primitives::{Address, B256, U256, hex, keccak256};
use alloy_rlp::{Encodable, Header, PayloadView};
use bitcoin::secp256k1::ecdsa::{RecoverableSignature, RecoveryId};
use bitcoin::secp256k1::{Message, PublicKey, Secp256k1, SecretKey};
use serde_json::Value;

const EIP_1559: u8 = 2;
const UNSIGNED_FIELDS: usize = 9;

/// A call to a contract that carries no value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Transaction {
    pub hash: B256,
    pub sender: Address,
    pub nonce: u64,
    pub tip: u128,
    pub max_fee: u128,
    pub gas: u64,
    pub calldata: Vec<u8>,
}

/// An account whose private key is this small number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Signer(pub u8);

impl Transaction {
    /// Fails with a node's words.
    pub(crate) fn decode(raw: &[u8], chain_id: u64, to: Address) -> Result<Self, &'static str> {
        let (transaction, called) = Self::decode_any(raw, chain_id)?;
        (called == to).then_some(transaction).ok_or("the stand-in has only one contract")
    }

    /// Also gives the address that it calls.
    pub(crate) fn decode_any(raw: &[u8], chain_id: u64) -> Result<(Self, Address), &'static str> {
        let mut rest = raw.strip_prefix(&[EIP_1559]).ok_or("transaction type not supported")?;
        let fields = match Header::decode_raw(&mut rest) {
            Ok(PayloadView::List(fields)) if fields.len() == 12 && rest.is_empty() => fields,
            _ => return Err(UNREADABLE),
        };
        if field::<u64>(fields[0])? != chain_id {
            return Err("invalid chain ID");
        }
        if field::<u128>(fields[6])? != 0 {
            return Err("the stand-in takes only calls without value");
        }
        let digest = digest(&fields[..UNSIGNED_FIELDS].concat());
        let [r, s] = [fields[10], fields[11]].map(scalar);
        let sender = recover(&digest, field(fields[9])?, &[r?, s?].concat());
        let transaction = Self {
            hash: keccak256(raw),
            sender: sender.ok_or("invalid transaction signature")?,
            nonce: field(fields[1])?,
            tip: field(fields[2])?,
            max_fee: field(fields[3])?,
            gas: field(fields[4])?,
            calldata: field::<alloy_rlp::Bytes>(fields[7])?.into(),
        };
        Ok((transaction, field::<[u8; 20]>(fields[5])?.into()))
    }
}

impl Signer {
    pub fn private_key(self) -> String {
        format!("{:#066x}", self.0)
    }

    pub fn address(self) -> Address {
        address_of(&self.secret().public_key(&Secp256k1::signing_only()))
    }

    /// Signs a transaction in the form that `entities:prepare` gives, and returns it in hex.
    pub fn sign(self, prepared: &Value) -> String {
        let bytes = |name| hex::decode(prepared[name].as_str().expect(name)).expect(name);
        let number = |name: &str| match &prepared[name] {
            Value::String(quantity) => quantity.parse::<U256>().expect(name).to::<u128>(),
            other => other.as_u64().expect(name).into(),
        };
        let mut fields = Vec::new();
        for name in ["chain_id", "nonce", "max_priority_fee_per_gas", "max_fee_per_gas", "gas"] {
            number(name).encode(&mut fields);
        }
        bytes("to").as_slice().encode(&mut fields);
        number("value").encode(&mut fields);
        bytes("data").as_slice().encode(&mut fields);
        fields.push(alloy_rlp::EMPTY_LIST_CODE);

        let signature = Secp256k1::new().sign_ecdsa_recoverable(&digest(&fields), &self.secret());
        let (parity, compact) = signature.serialize_compact();
        (parity.to_i32() == 1).encode(&mut fields);
        for half in compact.chunks(32) {
            U256::from_be_slice(half).to_be_bytes_trimmed_vec().as_slice().encode(&mut fields);
        }
        hex::encode_prefixed(envelope(&fields))
    }

    fn secret(self) -> SecretKey {
        SecretKey::from_slice(&B256::with_last_byte(self.0).0).expect("a key above zero")
    }
}

const UNREADABLE: &str = "failed to decode signed transaction";

fn field<T: alloy_rlp::Decodable>(encoded: &[u8]) -> Result<T, &'static str> {
    alloy_rlp::decode_exact(encoded).map_err(|_| UNREADABLE)
}

fn scalar(encoded: &[u8]) -> Result<[u8; 32], &'static str> {
    let bytes: alloy_rlp::Bytes = field(encoded)?;
    let minimal = bytes.len() <= 32 && bytes.first() != Some(&0);
    minimal.then(|| B256::left_padding_from(&bytes).0).ok_or(UNREADABLE)
}

fn envelope(fields: &[u8]) -> Vec<u8> {
    let mut bytes = vec![EIP_1559];
    Header { list: true, payload_length: fields.len() }.encode(&mut bytes);
    bytes.extend(fields);
    bytes
}

fn digest(fields: &[u8]) -> Message {
    Message::from_digest(keccak256(envelope(fields)).0)
}

fn recover(digest: &Message, odd: bool, compact: &[u8]) -> Option<Address> {
    let parity = RecoveryId::from_i32(odd.into()).ok()?;
    let signature = RecoverableSignature::from_compact(compact, parity).ok()?;
    let curve = Secp256k1::verification_only();
    let key = curve.recover_ecdsa(digest, &signature).ok()?;
    // Unlike recovery, verifying refuses a high `s`.
    curve.verify_ecdsa(digest, &signature.to_standard(), &key).ok()?;
    Some(address_of(&key))
}

fn address_of(key: &PublicKey) -> Address {
    Address::from_raw_public_key(&key.serialize_uncompressed()[1..])
}
