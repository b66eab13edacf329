//! The keys that can spend. Only the recovery phrase leads to them; [`Keys`] does not.

use sovr_core::Result;

use crate::{Keys, Phrase, SigningKey};

/// The root of every spending key of an identity. It shares the seed with its [`Keys`], so
/// [`Keys::wipe`] reaches it and every [`Signer`].
#[derive(Clone)]
pub struct MasterKey(Keys);

/// The private keys at and below one derivation path.
pub struct Signer {
    keys: Keys,
    path: &'static str,
}

impl MasterKey {
    pub fn derive(phrase: &Phrase) -> Result<Self> {
        Keys::derive(phrase).map(Self)
    }

    pub fn keys(&self) -> &Keys {
        &self.0
    }

    pub fn signer(&self, path: &'static str) -> Signer {
        Signer { keys: self.0.clone(), path }
    }
}

impl Signer {
    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    /// By BIP32. `children` are the further steps of the path, if any.
    pub fn secp256k1_key(&self, children: &[u32]) -> Result<SigningKey> {
        let path = children.iter().fold(self.path.to_owned(), |path, n| format!("{path}/{n}"));
        self.keys.signing_key(&path)
    }

    /// By SLIP-10.
    pub fn ed25519_key(&self) -> Result<ed25519_dalek::SigningKey> {
        self.keys.with_seed(|seed| seed.ed25519_key(self.path))
    }
}

#[cfg(test)]
mod tests {
    use sovr_core::Code;

    use super::*;

    const SOLANA: &str = "m/44'/501'/0'/0'";

    fn master() -> MasterKey {
        let phrase = Phrase::parse(&format!("{}about", "abandon ".repeat(11))).unwrap();
        MasterKey::derive(&phrase).unwrap()
    }

    #[test]
    fn both_curves_give_the_keys_that_other_wallets_derive() {
        let master = master();
        let bitcoin = master.signer("m/84'/0'/0'").secp256k1_key(&[0, 0]).unwrap();
        assert_eq!(
            hex::encode(bitcoin.expose().secret_bytes()),
            "4604b4b710fe91f584fff084e1a9159fe4f8408fff380596a604948474ce4fa3"
        );
        let public = master.keys().ed25519_public_key(SOLANA).unwrap();
        assert_eq!(
            bitcoin::base58::encode(&public),
            "HAgk14JpMQLgt6rVgv7cBQFJWFto5Dqxi472uT3DKpqk"
        );
        assert_eq!(master.signer(SOLANA).ed25519_key().unwrap().verifying_key().to_bytes(), public);
    }

    #[test]
    fn wiping_reaches_every_clone_and_signer() {
        let master = master();
        let (keys, signer) = (master.keys().clone(), master.signer(SOLANA));
        master.keys().wipe();
        assert_eq!(signer.secp256k1_key(&[]).err().unwrap().code, Code::Locked);
        assert_eq!(signer.ed25519_key().err().unwrap().code, Code::Locked);
        assert_eq!(keys.seal("x", b"").unwrap_err().code, Code::Locked);
    }
}
