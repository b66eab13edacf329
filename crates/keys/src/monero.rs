//! Monero keys, by Cake Wallet's rule for BIP39 words.

use curve25519_dalek::{EdwardsPoint, Scalar};
use monero_primitives::keccak256;
use sovr_core::Result;
use zeroize::Zeroizing;

use crate::Keys;

const PATH: &str = "m/44'/128'/0'/0/0";

/// The private spend and view keys, erased when dropped. Derive them for one use.
pub struct MoneroKeys {
    spend: Zeroizing<Scalar>,
    view: Zeroizing<Scalar>,
}

/// The two compressed points that an address holds.
pub struct MoneroPublicKeys {
    pub spend: [u8; 32],
    pub view: [u8; 32],
}

impl Keys {
    pub fn monero(&self) -> Result<MoneroKeys> {
        let bytes = Zeroizing::new(self.signing_key(PATH)?.expose().secret_bytes());
        let spend = Zeroizing::new(Scalar::from_bytes_mod_order(*bytes));
        Ok(MoneroKeys { view: hash_to_scalar(spend.as_bytes()), spend })
    }

    /// Encrypts the wallet file that monero-wallet-rpc keeps. It tells nothing of any other key.
    pub fn monero_file_password(&self) -> Result<Zeroizing<String>> {
        Ok(Zeroizing::new(hex::encode(self.subkey("sovr/monero-file/1")?.as_slice())))
    }
}

impl MoneroKeys {
    /// The main address's keys at index 0, and otherwise those of a subaddress of account 0.
    pub fn public(&self, index: u32) -> MoneroPublicKeys {
        let (spend, view) = if index == 0 {
            (EdwardsPoint::mul_base(&self.spend), EdwardsPoint::mul_base(&self.view))
        } else {
            let account = 0u32.to_le_bytes();
            let parts: [&[u8]; 4] =
                [b"SubAddr\0", self.view.as_bytes(), &account, &index.to_le_bytes()];
            let offset = hash_to_scalar(&Zeroizing::new(parts.concat()));
            let spend = EdwardsPoint::mul_base(&self.spend) + EdwardsPoint::mul_base(&offset);
            (spend, spend * *self.view)
        };
        MoneroPublicKeys { spend: spend.compress().to_bytes(), view: view.compress().to_bytes() }
    }

    pub fn expose_spend_key(&self) -> Zeroizing<String> {
        Zeroizing::new(hex::encode(self.spend.as_bytes()))
    }

    pub fn expose_view_key(&self) -> Zeroizing<String> {
        Zeroizing::new(hex::encode(self.view.as_bytes()))
    }
}

fn hash_to_scalar(bytes: &[u8]) -> Zeroizing<Scalar> {
    Zeroizing::new(Scalar::from_bytes_mod_order(keccak256(bytes)))
}
