use std::sync::{Arc, PoisonError, RwLock};

use bitcoin::NetworkKind;
use bitcoin::bip32::{DerivationPath, Fingerprint, Xpriv, Xpub};
use bitcoin::hashes::{Hash, hash160};
use bitcoin::secp256k1::{All, PublicKey, Secp256k1, SecretKey};
use hkdf::Hkdf;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use sovr_core::{Address, Code, Error, Result};
use zeroize::Zeroizing;

use crate::{Phrase, Sealer};

const IDENTITY_PATH: &str = "m/44'/529'/0'/0/0";
const MESSAGING_PATH: &str = "m/44'/1237'/0'/0/0";

/// An identity's keys. Clones share one seed, so [`Keys::wipe`] reaches work that is still under
/// way: from then on, every use fails with `LOCKED`.
#[derive(Clone)]
pub struct Keys(Arc<Shared>);

/// A secp256k1 key that is erased when dropped. Derive it for one use; do not keep it.
pub struct SigningKey(SecretKey);

struct Shared {
    address: Address,
    messaging_pubkey: String,
    secp: Secp256k1<All>,
    secrets: RwLock<Option<Box<Secrets>>>,
}

struct Secrets {
    seed: Seed,
    /// Kept, because every message needs it and deriving costs more than encrypting.
    messaging: SigningKey,
}

type Seed = Zeroizing<[u8; 64]>;

impl Keys {
    pub fn derive(phrase: &Phrase) -> Result<Self> {
        let seed = phrase.seed();
        let mut secp = Secp256k1::new();
        secp.seeded_randomize(&crate::random()?);
        let public_key = |path| -> Result<PublicKey> {
            Ok(derive(&secp, &seed, path, |key| Xpub::from_priv(&secp, key))?.public_key)
        };
        let key_hash = hash160::Hash::hash(&public_key(IDENTITY_PATH)?.serialize());
        let messaging_pubkey = public_key(MESSAGING_PATH)?.x_only_public_key().0.to_string();
        let messaging = derive(&secp, &seed, MESSAGING_PATH, |key| SigningKey(key.private_key))?;
        Ok(Self(Arc::new(Shared {
            address: Address::from_key_hash(key_hash.to_byte_array()),
            messaging_pubkey,
            secp,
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

    pub fn secp(&self) -> &Secp256k1<All> {
        &self.0.secp
    }

    /// Overwrites the seed, for every clone.
    pub fn wipe(&self) {
        self.0.secrets.write().unwrap_or_else(PoisonError::into_inner).take();
    }

    pub fn is_wiped(&self) -> bool {
        self.with_secrets(|_| Ok(())).is_err()
    }

    /// The extended public key at a BIP32 path, with the master key's fingerprint.
    pub fn xpub(&self, path: &str, network: NetworkKind) -> Result<(Fingerprint, Xpub)> {
        let secp = self.secp();
        self.with_seed(|seed| {
            let master = derive(secp, seed, "m", |key| key.fingerprint(secp))?;
            let xpub = derive(secp, seed, path, |key| Xpub::from_priv(secp, key))?;
            Ok((master, Xpub { network, ..xpub }))
        })
    }

    /// The private key at a BIP32 path.
    pub fn signing_key(&self, path: &str) -> Result<SigningKey> {
        self.with_seed(|seed| derive(self.secp(), seed, path, |key| SigningKey(key.private_key)))
    }

    /// The key behind the identity's address.
    pub fn identity_key(&self) -> Result<SigningKey> {
        self.signing_key(IDENTITY_PATH)
    }

    pub fn messaging_key(&self) -> Result<SigningKey> {
        self.with_secrets(|secrets| Ok(SigningKey(secrets.messaging.0)))
    }

    /// Encrypts a record for this identity. `place` names its table and row, and must be given
    /// again to open it, so that records cannot be swapped.
    pub fn seal(&self, place: &str, plaintext: &[u8]) -> Result<Vec<u8>> {
        self.common_sealer(place)?.seal(plaintext)
    }

    pub fn open(&self, place: &str, sealed: &[u8]) -> Result<Zeroizing<Vec<u8>>> {
        self.common_sealer(place)?.open(sealed)
    }

    /// For a record that must be written even if the identity is locked meanwhile. Its key outlives
    /// [`Keys::wipe`], and opens no other place.
    pub fn sealer(&self, place: &str) -> Result<Sealer> {
        Sealer::new(&*self.subkey(&format!("sovr/seal/1/{place}"))?, place)
    }

    /// A keyed digest, so that a log can correlate content without confirming guesses at it.
    pub fn digest(&self, content: &[u8]) -> Result<String> {
        let key = self.subkey("sovr/digest/1")?;
        let mac = Hmac::<Sha256>::new_from_slice(key.as_slice()).map_err(Error::internal)?;
        Ok(hex::encode(mac.chain_update(content).finalize().into_bytes()))
    }

    fn common_sealer(&self, place: &str) -> Result<Sealer> {
        Sealer::new(&*self.subkey("sovr/seal/1")?, place)
    }

    pub(crate) fn subkey(&self, purpose: &str) -> Result<Zeroizing<[u8; 32]>> {
        self.with_seed(|seed| {
            let mut key = Zeroizing::new([0; 32]);
            Hkdf::<Sha256>::new(None, seed.as_slice())
                .expand(purpose.as_bytes(), key.as_mut_slice())
                .map_err(Error::internal)?;
            Ok(key)
        })
    }

    fn with_seed<T>(&self, use_seed: impl FnOnce(&Seed) -> Result<T>) -> Result<T> {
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

impl SigningKey {
    /// Reads 64 hex digits, with or without `0x`.
    pub fn from_hex(text: &str) -> Option<Self> {
        let (text, mut bytes) = (text.trim(), Zeroizing::new([0; 32]));
        let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
        hex::decode_to_slice(digits, bytes.as_mut_slice()).ok()?;
        SecretKey::from_slice(bytes.as_slice()).ok().map(Self)
    }

    pub fn expose(&self) -> &SecretKey {
        &self.0
    }
}

impl Drop for SigningKey {
    fn drop(&mut self) {
        self.0.non_secure_erase();
    }
}

/// The one place where an `Xpriv` exists: the type is `Copy` and does not wipe itself.
fn derive<T>(
    secp: &Secp256k1<All>,
    seed: &Seed,
    path: &str,
    extract: impl FnOnce(&Xpriv) -> T,
) -> Result<T> {
    let path: DerivationPath = path.parse().map_err(Error::internal)?;
    let mut master =
        Xpriv::new_master(NetworkKind::Main, seed.as_slice()).map_err(Error::internal)?;
    let child = master.derive_priv(secp, &path);
    master.private_key.non_secure_erase();
    let mut child = child.map_err(Error::internal)?;
    let extracted = extract(&child);
    child.private_key.non_secure_erase();
    Ok(extracted)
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
        assert_eq!(
            hex::encode(twelve.signing_key("m/84'/0'/0'/0/0").unwrap().expose().secret_bytes()),
            "4604b4b710fe91f584fff084e1a9159fe4f8408fff380596a604948474ce4fa3"
        );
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

    #[test]
    fn wiping_reaches_every_clone() {
        let keys = fresh();
        let in_flight = keys.clone();
        keys.wipe();
        assert_eq!(in_flight.signing_key(IDENTITY_PATH).err().unwrap().code, Code::Locked);
        assert_eq!(in_flight.seal("x", b"").unwrap_err().code, Code::Locked);
    }
}
