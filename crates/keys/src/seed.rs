//! Deriving keys from the BIP39 seed, which never leaves this module.

use bitcoin::NetworkKind;
use bitcoin::bip32::{DerivationPath, Xpriv, Xpub};
use hkdf::Hkdf;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Sha256, Sha512};
use sovr_core::{Error, Result};
use zeroize::Zeroizing;

use crate::{SigningKey, secp};

pub(crate) struct Seed(pub Zeroizing<[u8; 64]>);

impl Seed {
    pub fn signing_key(&self, path: &str) -> Result<SigningKey> {
        self.bip32(path, |key| SigningKey(key.private_key))
    }

    pub fn xpub(&self, path: &str) -> Result<Xpub> {
        self.bip32(path, |key| Xpub::from_priv(secp(), key))
    }

    /// By SLIP-10, where every step of the path is hardened.
    pub fn ed25519_key(&self, path: &str) -> Result<ed25519_dalek::SigningKey> {
        let step = |key: &[u8], parts: &[&[u8]]| -> Result<Zeroizing<[u8; 64]>> {
            let mac = Hmac::<Sha512>::new_from_slice(key).map_err(Error::internal)?;
            let mac = parts.iter().fold(mac, Mac::chain_update);
            Ok(Zeroizing::new(mac.finalize().into_bytes().into()))
        };
        let mut node = step(b"ed25519 seed", &[self.0.as_slice()])?;
        for index in path.parse::<DerivationPath>().map_err(Error::internal)?.to_u32_vec() {
            node = step(&node[32..], &[&[0], &node[..32], &(index | (1 << 31)).to_be_bytes()])?;
        }
        node[..32].try_into().map_err(Error::internal)
    }

    /// A symmetric key for one purpose, which tells nothing of any other key.
    pub fn subkey(&self, purpose: &str) -> Result<Zeroizing<[u8; 32]>> {
        let mut key = Zeroizing::new([0; 32]);
        Hkdf::<Sha256>::new(None, self.0.as_slice())
            .expand(purpose.as_bytes(), key.as_mut_slice())
            .map_err(Error::internal)?;
        Ok(key)
    }

    /// The one place where an `Xpriv` exists: the type is `Copy` and does not wipe itself.
    fn bip32<T>(&self, path: &str, extract: impl FnOnce(&Xpriv) -> T) -> Result<T> {
        let path: DerivationPath = path.parse().map_err(Error::internal)?;
        let mut master =
            Xpriv::new_master(NetworkKind::Main, self.0.as_slice()).map_err(Error::internal)?;
        let child = master.derive_priv(secp(), &path);
        master.private_key.non_secure_erase();
        let mut child = child.map_err(Error::internal)?;
        let extracted = extract(&child);
        child.private_key.non_secure_erase();
        Ok(extracted)
    }
}
