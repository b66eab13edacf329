use std::sync::{Mutex, PoisonError};

use aes_gcm::Aes256Gcm;
use aes_gcm::aead::{Aead, KeyInit, Payload};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use sovr_core::{Code, Error, Result};
use zeroize::Zeroizing;

/// 128 MiB and a fraction of a second, as OWASP advises.
const LOG_N: u8 = 17;
/// A file may ask for at most 1 GiB, so that damage cannot exhaust memory.
const MAX_LOG_N: u8 = 20;
const BLOCK_SIZE: u32 = 8;
const MAX_PARALLELISM: u32 = 4;
const MIN_PASSPHRASE_CHARS: usize = 8;

/// Held while scrypt runs, so that many unlocks at once take the memory of one.
static SCRYPT_LOCK: Mutex<()> = Mutex::new(());

/// A secret under a passphrase: the contents of `keystore.json`.
#[derive(Serialize, Deserialize)]
pub struct Keystore {
    scrypt: Scrypt,
    cipher: Cipher,
    #[serde(with = "hex")]
    nonce: [u8; 12],
    #[serde(with = "hex")]
    ciphertext: Vec<u8>,
}

/// Wiped on drop, and redacted by `Debug`.
#[derive(Debug, Clone, Deserialize)]
#[serde(from = "String")]
pub struct Passphrase(SecretString);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scrypt {
    log_n: u8,
    r: u32,
    p: u32,
    #[serde(with = "hex")]
    salt: [u8; 32],
}

#[derive(Serialize, Deserialize)]
enum Cipher {
    #[serde(rename = "aes-256-gcm")]
    Aes256Gcm,
}

impl Keystore {
    /// Encrypts `secret`. `label` says whose it is, and must be given again to open it.
    pub fn seal(secret: &[u8], label: &str, passphrase: &Passphrase) -> Result<Self> {
        if passphrase.expose().chars().count() < MIN_PASSPHRASE_CHARS {
            return Err(Error::invalid(
                format!("The passphrase is shorter than {MIN_PASSPHRASE_CHARS} characters."),
                "The owner chooses a longer one in a terminal; several random words are good.",
            ));
        }
        let fast = cfg!(debug_assertions) && std::env::var_os("SOVR_TEST_FAST_KDF").is_some();
        let log_n = if fast { 4 } else { LOG_N };
        let scrypt = Scrypt { log_n, r: BLOCK_SIZE, p: 1, salt: crate::random()? };
        let nonce = crate::random::<12>()?;
        let payload = Payload { msg: secret, aad: label.as_bytes() };
        let ciphertext =
            scrypt.cipher(passphrase)?.encrypt(&nonce.into(), payload).map_err(Error::internal)?;
        Ok(Self { scrypt, cipher: Cipher::Aes256Gcm, nonce, ciphertext })
    }

    pub fn open(&self, label: &str, passphrase: &Passphrase) -> Result<Zeroizing<Vec<u8>>> {
        let payload = Payload { msg: &self.ciphertext, aad: label.as_bytes() };
        let secret = self.scrypt.cipher(passphrase)?.decrypt(&self.nonce.into(), payload);
        secret.map(Zeroizing::new).map_err(|_| {
            Error::new(
                Code::Locked,
                format!("The passphrase is wrong for {label}, or its keystore.json is damaged."),
                "The owner can try again in a terminal, never in a chat. If it is lost, the owner can \
                 run `sovr restore` with the recovery words.",
            )
        })
    }
}

impl Passphrase {
    /// 192 random bits.
    pub fn generate() -> Result<Self> {
        Ok(hex::encode(Zeroizing::new(crate::random::<24>()?)).into())
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl From<String> for Passphrase {
    fn from(text: String) -> Self {
        // Copied to its exact size, because shrinking in place could leave the text behind.
        Self(Zeroizing::new(text).as_str().into())
    }
}

impl Scrypt {
    fn cipher(&self, passphrase: &Passphrase) -> Result<Aes256Gcm> {
        let Self { log_n, r, p, .. } = *self;
        let bounded = log_n <= MAX_LOG_N && r <= BLOCK_SIZE && p <= MAX_PARALLELISM;
        let params = bounded.then(|| scrypt::Params::new(log_n, r, p).ok()).flatten();
        let params = params.ok_or_else(|| {
            Error::corrupt(
                format!("keystore.json asks for scrypt with logN={log_n}, r={r}, p={p}."),
                "That is out of bounds, so the file is damaged. Run `sovr restore` with the \
                 recovery words.",
            )
        })?;
        let mut key = Zeroizing::new([0; 32]);
        let _held = SCRYPT_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
        scrypt::scrypt(passphrase.expose().as_bytes(), &self.salt, &params, key.as_mut_slice())
            .map_err(Error::internal)?;
        Aes256Gcm::new_from_slice(key.as_slice()).map_err(Error::internal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opens_only_with_its_passphrase_and_label_at_a_bounded_cost() {
        let passphrase = Passphrase::generate().unwrap();
        let mut keystore = Keystore::seal(b"words", "a", &passphrase).unwrap();
        assert_eq!(keystore.open("a", &passphrase).unwrap().as_slice(), b"words");
        assert!(keystore.open("b", &passphrase).is_err());
        assert!(keystore.open("a", &Passphrase::generate().unwrap()).is_err());
        assert!(!format!("{passphrase:?}").contains(passphrase.expose()));

        keystore.scrypt.log_n = 40;
        assert_eq!(keystore.open("a", &passphrase).unwrap_err().code, Code::Corrupt);
    }
}
