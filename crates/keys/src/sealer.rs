use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use sovr_core::{Error, Result};
use zeroize::Zeroizing;

const NONCE_BYTES: usize = 24;

/// Encrypts the record of one place.
pub struct Sealer {
    cipher: XChaCha20Poly1305,
    place: String,
}

impl Sealer {
    pub(crate) fn new(key: &[u8; 32], place: &str) -> Result<Self> {
        let cipher = XChaCha20Poly1305::new_from_slice(key).map_err(Error::internal)?;
        Ok(Self { cipher, place: place.to_owned() })
    }

    pub fn seal(&self, plaintext: &[u8]) -> Result<Vec<u8>> {
        let nonce = crate::random::<NONCE_BYTES>()?;
        let payload = Payload { msg: plaintext, aad: self.place.as_bytes() };
        let ciphertext = self.cipher.encrypt(&nonce.into(), payload).map_err(Error::internal)?;
        Ok([nonce.as_slice(), &ciphertext].concat())
    }

    pub fn open(&self, sealed: &[u8]) -> Result<Zeroizing<Vec<u8>>> {
        let Self { cipher, place } = self;
        let plaintext = sealed.split_first_chunk::<NONCE_BYTES>().and_then(|(nonce, msg)| {
            cipher.decrypt(nonce.into(), Payload { msg, aad: place.as_bytes() }).ok()
        });
        plaintext.map(Zeroizing::new).ok_or_else(|| {
            Error::corrupt(
                format!("The sealed record {place} is damaged, or belongs somewhere else."),
                "Restore this identity's folder from a copy.",
            )
        })
    }
}
