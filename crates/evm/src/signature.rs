//! Addresses, from public keys and from signatures.

use alloy_primitives::{Address, B256, Signature};
use sovr_keys::PublicKey;

pub fn address_of(key: &PublicKey) -> Address {
    Address::from_raw_public_key(&key.serialize_uncompressed()[1..])
}

/// `signature` is as contracts take it: r, a low s, and 27 or 28.
pub fn signer_of(hash: B256, signature: &[u8; 65]) -> Option<Address> {
    let canonical = Signature::from_raw_array(signature).ok()?.normalized_s().as_bytes();
    let key = sovr_keys::recover(hash.0, signature).filter(|_| canonical == *signature)?;
    Some(address_of(&key))
}
