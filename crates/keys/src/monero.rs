//! Monero keys, by Cake Wallet's rule for BIP39 words.

use curve25519_dalek::{EdwardsPoint, Scalar};
use monero_primitives::keccak256;
use sovr_core::Result;
use zeroize::Zeroizing;

use crate::{Keys, MasterKey};

pub const MONERO_PATH: &str = "m/44'/128'/0'/0/0";

/// An account's two keys, in one of their forms.
pub struct MoneroKeys<Key> {
    pub spend: Key,
    pub view: Key,
}

impl MasterKey {
    /// The private keys in hex, for the owner to hand to monero-wallet-rpc, which does the signing.
    pub fn monero(&self) -> Result<MoneroKeys<Zeroizing<String>>> {
        Ok(private_keys(self.keys())?.map(|key| Zeroizing::new(hex::encode(key.as_bytes()))))
    }
}

impl Keys {
    /// The compressed points of the main address at index 0, or else of a subaddress of account 0.
    pub fn monero_public_keys(&self, index: u32) -> Result<MoneroKeys<[u8; 32]>> {
        let private = private_keys(self)?;
        let mut public = private.map(|key| EdwardsPoint::mul_base(key));
        if index > 0 {
            let parts: [&[u8]; 4] =
                [b"SubAddr\0", private.view.as_bytes(), &0u32.to_le_bytes(), &index.to_le_bytes()];
            public.spend +=
                EdwardsPoint::mul_base(&hash_to_scalar(&Zeroizing::new(parts.concat())));
            public.view = public.spend * *private.view;
        }
        Ok(public.map(|point| point.compress().to_bytes()))
    }

    /// Encrypts the wallet file that monero-wallet-rpc keeps. It tells nothing of any other key.
    pub fn monero_file_password(&self) -> Result<Zeroizing<String>> {
        Ok(Zeroizing::new(hex::encode(self.subkey("sovr/monero-file/1")?.as_slice())))
    }
}

impl<Key> MoneroKeys<Key> {
    fn map<Other>(&self, convert: impl Fn(&Key) -> Other) -> MoneroKeys<Other> {
        MoneroKeys { spend: convert(&self.spend), view: convert(&self.view) }
    }
}

fn private_keys(keys: &Keys) -> Result<MoneroKeys<Zeroizing<Scalar>>> {
    let bytes = Zeroizing::new(keys.signing_key(MONERO_PATH)?.expose().secret_bytes());
    let spend = Zeroizing::new(Scalar::from_bytes_mod_order(*bytes));
    Ok(MoneroKeys { view: hash_to_scalar(spend.as_bytes()), spend })
}

fn hash_to_scalar(bytes: &[u8]) -> Zeroizing<Scalar> {
    Zeroizing::new(Scalar::from_bytes_mod_order(keccak256(bytes)))
}
