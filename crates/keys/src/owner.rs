//! The owner's key, which signs whatever loosens the rules. No server ever holds it.

use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use hpke::aead::ChaCha20Poly1305;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256;
use hpke::{Deserializable, OpModeR, OpModeS, Serializable};
use serde::{Deserialize, Serialize};
use sovr_core::{Code, Error, Result};
use zeroize::Zeroizing;

use crate::{Keystore, Passphrase};

const LABEL: &str = "the owner key";
const SEALING: &[u8] = b"sovr-owner/seal/1";
const ENCAPSULATED_BYTES: usize = 32;

/// Ed25519. It is erased when dropped.
pub struct OwnerKey(SigningKey);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[display("{}", hex::encode(_0))]
pub struct OwnerPublicKey(#[serde(with = "hex")] [u8; 32]);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OwnerSignature(#[serde(with = "hex")] [u8; 64]);

impl OwnerKey {
    pub fn generate() -> Result<Self> {
        Ok(Self(SigningKey::from_bytes(&Zeroizing::new(crate::random()?))))
    }

    pub fn open(keystore: &Keystore, passphrase: &Passphrase) -> Result<Self> {
        let secret = keystore.open(LABEL, passphrase).map_err(|_| {
            let message = "That is not the owner's passphrase. Nothing was changed.";
            Error::new(Code::Locked, message, "Only the owner can do this.")
        })?;
        SigningKey::try_from(secret.as_slice()).map(Self).map_err(Error::internal)
    }

    pub fn seal(&self, passphrase: &Passphrase) -> Result<Keystore> {
        Keystore::seal(self.0.as_bytes(), LABEL, passphrase)
    }

    pub fn public(&self) -> OwnerPublicKey {
        OwnerPublicKey(self.0.verifying_key().to_bytes())
    }

    /// `form` names the kind of claim, so that none passes for another.
    pub fn sign(&self, form: &str, claims: &impl Serialize) -> Result<OwnerSignature> {
        Ok(OwnerSignature(self.0.sign(&message(form, claims)?).to_bytes()))
    }

    /// Opens what [`OwnerPublicKey::encrypt`] made.
    pub fn decrypt(&self, sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (encapsulated, ciphertext) = sealed.split_at_checked(ENCAPSULATED_BYTES)?;
        let scalar = Zeroizing::new(self.0.to_scalar_bytes());
        let opened = hpke::single_shot_open::<ChaCha20Poly1305, HkdfSha256, X25519HkdfSha256>(
            &OpModeR::Base,
            &Deserializable::from_bytes(scalar.as_slice()).ok()?,
            &Deserializable::from_bytes(encapsulated).ok()?,
            SEALING,
            ciphertext,
            &[],
        );
        opened.ok().map(Zeroizing::new)
    }
}

impl OwnerPublicKey {
    /// HPKE, to this key's X25519 form. Anyone can do this, so it proves nothing of the author.
    pub fn encrypt(&self, plaintext: &[u8]) -> Result<Vec<u8>> {
        let point = VerifyingKey::from_bytes(&self.0).map_err(Error::internal)?.to_montgomery();
        let sealed = hpke::single_shot_seal::<ChaCha20Poly1305, HkdfSha256, X25519HkdfSha256>(
            &OpModeS::Base,
            &Deserializable::from_bytes(point.as_bytes()).map_err(Error::internal)?,
            SEALING,
            plaintext,
            &[],
        );
        let (encapsulated, ciphertext) = sealed.map_err(Error::internal)?;
        Ok([encapsulated.to_bytes().as_slice(), &ciphertext].concat())
    }

    pub fn parse(digits: &str) -> Option<Self> {
        hex::FromHex::from_hex(digits).ok().map(Self)
    }

    pub fn has_signed(&self, form: &str, claims: &impl Serialize, with: &OwnerSignature) -> bool {
        let (Ok(key), Ok(message)) = (VerifyingKey::from_bytes(&self.0), message(form, claims))
        else {
            return false;
        };
        key.verify_strict(&message, &with.0.into()).is_ok()
    }
}

fn message(form: &str, claims: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(&("sovr-owner/1", form, claims)).map_err(Error::internal)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_owner_key_opens_what_is_encrypted_to_it() {
        let (key, other) = (OwnerKey::generate().unwrap(), OwnerKey::generate().unwrap());
        let sealed = key.public().encrypt(b"a query").unwrap();
        assert_eq!(key.decrypt(&sealed).unwrap().as_slice(), b"a query");
        assert!(other.decrypt(&sealed).is_none());
        assert!((0..sealed.len()).all(|end| key.decrypt(&sealed[..end]).is_none()));
    }

    #[test]
    fn a_signature_holds_for_one_key_form_and_claim() {
        let (key, other) = (OwnerKey::generate().unwrap(), OwnerKey::generate().unwrap());
        let signature = key.sign("approval", &1).unwrap();
        assert!(key.public().has_signed("approval", &1, &signature));
        assert!(!key.public().has_signed("approval", &2, &signature));
        assert!(!key.public().has_signed("settings", &1, &signature));
        assert!(!other.public().has_signed("approval", &1, &signature));
    }
}
