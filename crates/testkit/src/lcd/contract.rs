//! The names contract, behind the network's encryption.

use std::collections::BTreeMap;

use aes_siv::KeyInit;
use aes_siv::siv::Aes128Siv;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hkdf::Hkdf;
use serde_json::{Value, json};
use sha2::Sha256;
use x25519_dalek::{X25519_BASEPOINT_BYTES, x25519};

pub const NAMES_CONTRACT: &str = "secret1qurswpc8qurswpc8qurswpc8qurswpc83knnaa";
pub const CODE_HASH: &str = "ad299bbb5d6c982568e21825d42a80ab89d66a4409abe8c0b0e668e6a9d41635";
/// The public half, in hex.
pub const NETWORK_KEY: &str = "79a631eede1bf9c98f12032cdeadd0e7a079398fc786b88cc846ec89af85a51a";

const SALT: &str = "000000000000000000024bead8df69990852c202db0e0097c1a12ea637d7e96d";
/// The contract refuses to price it.
const RESERVED: &str = "admin.sovr";

#[derive(Default)]
pub struct Registry {
    pub names: BTreeMap<String, String>,
    pub price: u64,
}

/// The private key under which calls are opened.
#[derive(Clone, Copy)]
pub struct Enclave([u8; 32]);

impl Registry {
    /// The answer in base64, or the text of an error.
    pub fn query(&self, enclave: Enclave, sealed: &[u8]) -> Result<String, String> {
        let (mut siv, query) = enclave.open(sealed).ok_or("failed to decrypt data")?;
        let mut seal =
            |text: &str| BASE64_STANDARD.encode(siv.encrypt([[]], text.as_bytes()).unwrap());
        let answer = match (query["resolve"]["name"].as_str(), query["price"]["name"].as_str()) {
            (Some(name), _) => json!({"address": self.names.get(name)}),
            (_, Some(name)) if name != RESERVED => json!({"amount": self.price.to_string()}),
            _ => {
                let error = seal(r#"{"generic_err":{"msg":"reserved"}}"#);
                return Err(format!("encrypted: {error}: query contract failed"));
            }
        };
        Ok(seal(&BASE64_STANDARD.encode(answer.to_string())))
    }

    pub fn execute(&mut self, sealed: &[u8], sender: &str, funds: u64) -> bool {
        let Some((_, call)) = Enclave::genuine().open(sealed) else { return false };
        let name = call["register"]["name"].as_str();
        let name = name.filter(|name| funds == self.price && !self.names.contains_key(*name));
        name.is_some_and(|name| self.names.insert(name.to_owned(), sender.to_owned()).is_none())
    }
}

impl Enclave {
    pub const FOREIGN: Self = Self([9; 32]);

    pub fn genuine() -> Self {
        Self(std::array::from_fn(|index| 0x40 + index as u8))
    }

    pub fn public_key(self) -> [u8; 32] {
        x25519(self.0, X25519_BASEPOINT_BYTES)
    }

    fn open(self, sealed: &[u8]) -> Option<(Aes128Siv, Value)> {
        let (nonce, rest) = sealed.split_first_chunk::<32>()?;
        let (caller, ciphertext) = rest.split_first_chunk::<32>()?;
        let material = [x25519(self.0, *caller), *nonce].concat();
        let mut key = [0; 32];
        Hkdf::<Sha256>::new(Some(&hex::decode(SALT).ok()?), &material)
            .expand(&[], &mut key)
            .ok()?;
        let mut siv = Aes128Siv::new_from_slice(&key).ok()?;
        let plaintext = siv.decrypt([[]], ciphertext).ok()?;
        let message = serde_json::from_slice(plaintext.strip_prefix(CODE_HASH.as_bytes())?).ok()?;
        Some((siv, message))
    }
}
