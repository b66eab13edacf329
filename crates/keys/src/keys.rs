use std::sync::{Arc, PoisonError, RwLock};

use bitcoin::bip32::Xpub;
use bitcoin::hashes::{Hash, hash160};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use sovr_core::{Address, Code, Error, Result};
use zeroize::Zeroizing;

use crate::seed::Seed;
use crate::{Phrase, PublicKey, Sealer, SigningKey};

/// The Secret Network account, whose address is the identity's.
pub const IDENTITY_PATH: &str = "m/44'/529'/0'/0/0";
const SEALING: &str = "sovr/seal/1";
const MESSAGING_PATH: &str = "m/44'/1237'/0'/0/0";

/// An identity's keys for all but spending. Clones share one seed, so [`Keys::wipe`] reaches work
/// that is still under way: from then on, every use fails with `LOCKED`.
#[derive(Clone)]
pub struct Keys(Arc<Shared>);

struct Shared {
    address: Address,
    messaging_pubkey: String,
    secrets: RwLock<Option<Box<Secrets>>>,
}

struct Secrets {
    seed: Seed,
    /// Kept, because every message needs it and deriving costs more than encrypting.
    messaging: SigningKey,
}

impl Keys {
    pub fn derive(phrase: &Phrase) -> Result<Self> {
        let seed = phrase.seed();
        let messaging = seed.signing_key(MESSAGING_PATH)?;
        Ok(Self(Arc::new(Shared {
            address: address_of(&seed.xpub(IDENTITY_PATH)?.public_key),
            messaging_pubkey: messaging.public_key().x_only_public_key().0.to_string(),
            secrets: RwLock::new(Some(Box::new(Secrets { seed, messaging }))),
        })))
    }

    pub fn address(&self) -> &Address {
        &self.0.address
    }

    /// The x-only messaging key, in hex.
    pub fn messaging_pubkey(&self) -> &str {
        &self.0.messaging_pubkey
    }

    /// Overwrites the seed, for every clone.
    pub fn wipe(&self) {
        self.0.secrets.write().unwrap_or_else(PoisonError::into_inner).take();
    }

    pub fn is_wiped(&self) -> bool {
        self.with_secrets(|_| Ok(())).is_err()
    }

    /// The extended public key at a BIP32 path.
    pub fn xpub(&self, path: &str) -> Result<Xpub> {
        self.with_seed(|seed| seed.xpub(path))
    }

    /// The secp256k1 public key at a BIP32 path.
    pub fn public_key(&self, path: &str) -> Result<PublicKey> {
        Ok(self.signing_key(path)?.public_key())
    }

    /// The Ed25519 public key at a SLIP-10 path.
    pub fn ed25519_public_key(&self, path: &str) -> Result<[u8; 32]> {
        Ok(self.with_seed(|seed| seed.ed25519_key(path))?.verifying_key().to_bytes())
    }

    pub fn messaging_key(&self) -> Result<SigningKey> {
        self.with_secrets(|secrets| Ok(SigningKey(secrets.messaging.0)))
    }

    /// Encrypts a record for this identity. `place` names its table and row, and must be given
    /// again to open it, so that records cannot be swapped.
    pub fn seal(&self, place: &str, plaintext: &[u8]) -> Result<Vec<u8>> {
        Sealer::new(&*self.subkey(SEALING)?, place)?.seal(plaintext)
    }

    pub fn open(&self, place: &str, sealed: &[u8]) -> Result<Zeroizing<Vec<u8>>> {
        Sealer::new(&*self.subkey(SEALING)?, place)?.open(sealed)
    }

    /// For a record that must be written even if the identity is locked meanwhile. Its key outlives
    /// [`Keys::wipe`], and opens no other place.
    pub fn sealer(&self, place: &str) -> Result<Sealer> {
        Sealer::new(&*self.subkey(&format!("{SEALING}/{place}"))?, place)
    }

    /// A keyed digest, so that a log can correlate content without confirming guesses at it.
    pub fn digest(&self, content: &[u8]) -> Result<String> {
        let key = self.subkey("sovr/digest/1")?;
        let mac = Hmac::<Sha256>::new_from_slice(key.as_slice()).map_err(Error::internal)?;
        Ok(hex::encode(mac.chain_update(content).finalize().into_bytes()))
    }

    pub(crate) fn subkey(&self, purpose: &str) -> Result<Zeroizing<[u8; 32]>> {
        self.with_seed(|seed| seed.subkey(purpose))
    }

    pub(crate) fn signing_key(&self, path: &str) -> Result<SigningKey> {
        self.with_seed(|seed| seed.signing_key(path))
    }

    pub(crate) fn with_seed<T>(&self, use_seed: impl FnOnce(&Seed) -> Result<T>) -> Result<T> {
        self.with_secrets(|secrets| use_seed(&secrets.seed))
    }

    fn with_secrets<T>(&self, work: impl FnOnce(&Secrets) -> Result<T>) -> Result<T> {
        match self.0.secrets.read().unwrap_or_else(PoisonError::into_inner).as_deref() {
            Some(secrets) => work(secrets),
            None => Err(Error::new(
                Code::Locked,
                "The identity was locked while this call was under way.",
                "Call sovr_identity_status to see why.",
            )),
        }
    }
}

pub(crate) fn address_of(key: &PublicKey) -> Address {
    Address::from_key_hash(hash160::Hash::hash(&key.serialize()).to_byte_array())
}

#[cfg(test)]
mod tests {
    use sha2::Digest;

    use super::*;

    fn keys(words: &str) -> Keys {
        Keys::derive(&Phrase::parse(words).unwrap()).unwrap()
    }

    fn fresh() -> Keys {
        Keys::derive(&Phrase::generate().unwrap()).unwrap()
    }

    #[test]
    fn derives_what_other_wallets_derive() {
        let twelve = keys(&format!("{}about", "abandon ".repeat(11)));
        assert_eq!(twelve.address().as_str(), "secret1gkle2qetd47g4qlruxu8kx4m97875t66qsgr0p");
        let twenty_four = keys(&format!("{}art", "abandon ".repeat(23)));
        assert_eq!(twenty_four.address().as_str(), "secret1ylgyslls3jur2d0d5vn9ul6cz2lu6z08pl9vqk");
    }

    #[test]
    fn the_messaging_key_follows_nip_06() {
        let words =
            "leader monkey parrot ring guide accident before fence cannon height naive bean";
        assert_eq!(
            keys(words).messaging_pubkey(),
            "17162c921dc4d2518f9a101db33695df1afb56ab82f5ff3e5da6eec3ca5cd917"
        );
    }

    #[test]
    fn a_sealed_record_opens_only_in_its_place() {
        let keys = fresh();
        let sealed = keys.seal("contacts/1", b"note").unwrap();
        assert_eq!(keys.open("contacts/1", &sealed).unwrap().as_slice(), b"note");
        assert_eq!(keys.open("contacts/2", &sealed).unwrap_err().code, Code::Corrupt);
        assert_eq!(keys.open("contacts/1", &sealed[..9]).unwrap_err().code, Code::Corrupt);
        assert!(fresh().open("contacts/1", &sealed).is_err());
    }

    #[test]
    fn a_digest_confirms_no_guess() {
        let (one, other) = (fresh(), fresh());
        let digest = one.digest(b"yes").unwrap();
        assert_eq!(digest, one.digest(b"yes").unwrap());
        assert_ne!(digest, other.digest(b"yes").unwrap());
        assert_ne!(digest, hex::encode(Sha256::digest(b"yes")));
    }
}
