//! Signatures from which the signer's address follows.

use alloy_primitives::{Address, B256, FixedBytes, U256};
use bitcoin::secp256k1::ecdsa::{RecoverableSignature, RecoveryId};
use bitcoin::secp256k1::{Message, PublicKey, Secp256k1};
use sovr_keys::SigningKey;

const EVEN_Y: u8 = 27;
const ODD_Y: u8 = 28;

pub struct Signature {
    pub(crate) odd_y: bool,
    pub(crate) r: U256,
    pub(crate) s: U256,
}

impl Signature {
    pub fn of(hash: B256, key: &SigningKey) -> Self {
        let digest = Message::from_digest(hash.0);
        let signature = Secp256k1::signing_only().sign_ecdsa_recoverable(&digest, key.expose());
        let (id, pair) = signature.serialize_compact();
        let (r, s) = (U256::from_be_slice(&pair[..32]), U256::from_be_slice(&pair[32..]));
        Self { odd_y: id.to_i32() == 1, r, s }
    }

    /// As contracts take it: r, s, and 27 or 28.
    pub fn to_bytes(&self) -> FixedBytes<65> {
        let v = FixedBytes([if self.odd_y { ODD_Y } else { EVEN_Y }]);
        B256::from(self.r).concat_const::<32, 64>(self.s.into()).concat_const(v)
    }

    pub fn from_bytes(bytes: FixedBytes<65>) -> Option<Self> {
        let (r, s) = (U256::from_be_slice(&bytes[..32]), U256::from_be_slice(&bytes[32..64]));
        matches!(bytes[64], EVEN_Y | ODD_Y).then_some(Self { odd_y: bytes[64] == ODD_Y, r, s })
    }

    pub fn signer(&self, hash: B256) -> Option<Address> {
        let pair = [self.r.to_be_bytes::<32>(), self.s.to_be_bytes()].concat();
        let id = RecoveryId::from_i32(self.odd_y.into()).ok()?;
        let signature = RecoverableSignature::from_compact(&pair, id).ok()?;
        let (secp, digest) = (Secp256k1::verification_only(), Message::from_digest(hash.0));
        let key = secp.recover_ecdsa(&digest, &signature).ok()?;
        // Recovery takes a high s, and verifying does not.
        secp.verify_ecdsa(&digest, &signature.to_standard(), &key).ok()?;
        Some(address(&key))
    }
}

pub fn address_of(key: &SigningKey) -> Address {
    address(&key.expose().public_key(&Secp256k1::signing_only()))
}

fn address(key: &PublicKey) -> Address {
    Address::from_raw_public_key(&key.serialize_uncompressed()[1..])
}
