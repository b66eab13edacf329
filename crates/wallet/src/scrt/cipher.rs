//! The encryption between a caller and a contract, which the node in between cannot read.

use aes_siv::KeyInit;
use aes_siv::siv::Aes128Siv;
use hkdf::Hkdf;
use sha2::Sha256;
use sovr_core::{Error, Result};
use x25519_dalek::{PublicKey, StaticSecret};
use zeroize::Zeroizing;

/// Fixed by the network.
const SALT: [u8; 32] = [
    0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x02, 0x4b, 0xea, 0xd8, 0xdf, 0x69, 0x99,
    0x08, 0x52, 0xc2, 0x02, 0xdb, 0x0e, 0x00, 0x97, 0xc1, 0xa1, 0x2e, 0xa6, 0x37, 0xd7, 0xe9, 0x6d,
];
/// One empty item, which gives other bytes than none.
const ASSOCIATED_DATA: [&[u8]; 1] = [&[]];

/// The key of one call and its reply.
pub struct Cipher {
    nonce: [u8; 32],
    public_key: PublicKey,
    siv: Aes128Siv,
}

impl Cipher {
    /// Each call has a key pair of its own, so that calls cannot be linked by it.
    pub fn new(network_key: [u8; 32]) -> Result<Self> {
        Self::from_parts(network_key, &sovr_keys::random()?.into(), sovr_keys::random()?)
    }

    pub fn from_parts(network_key: [u8; 32], ours: &StaticSecret, nonce: [u8; 32]) -> Result<Self> {
        let shared = ours.diffie_hellman(&network_key.into());
        if !shared.was_contributory() {
            return Err(Error::unavailable(
                "The network's key is a weak point, under which anyone could read a call.",
                "The owner should check scrt.lcdUrl and scrt.networkKey in sovr-wallet.json.",
            ));
        }
        let material = Zeroizing::new([shared.as_bytes().as_slice(), &nonce].concat());
        let mut key = Zeroizing::new([0; 32]);
        Hkdf::<Sha256>::new(Some(&SALT), &material)
            .expand(&[], key.as_mut_slice())
            .map_err(Error::internal)?;
        let siv = Aes128Siv::new_from_slice(key.as_slice()).map_err(Error::internal)?;
        Ok(Self { nonce, public_key: ours.into(), siv })
    }

    /// Only a contract with this code hash is given the message.
    pub fn seal(&mut self, code_hash: [u8; 32], json: &str) -> Result<Vec<u8>> {
        let plaintext = hex::encode(code_hash) + json;
        let sealed = self.siv.encrypt(ASSOCIATED_DATA, plaintext.as_bytes());
        Ok([&self.nonce[..], self.public_key.as_bytes(), &sealed.map_err(Error::internal)?]
            .concat())
    }

    pub fn open(&mut self, reply: &[u8]) -> Option<Vec<u8>> {
        self.siv.decrypt(ASSOCIATED_DATA, reply).ok()
    }
}
