//! Private keys on secp256k1, and signatures from which the public key follows.

use std::sync::LazyLock;

use bitcoin::secp256k1::ecdsa::{RecoverableSignature, RecoveryId};
use bitcoin::secp256k1::{All, Message, PublicKey, Secp256k1, SecretKey};
use zeroize::Zeroizing;

/// What Bitcoin's signed messages and Ethereum add to a recovery id.
pub(crate) const RECOVERY_OFFSET: u8 = 27;

/// Erased when dropped. Derive it for one use; do not keep it.
pub struct SigningKey(pub(crate) SecretKey);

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

    pub fn public_key(&self) -> PublicKey {
        self.0.public_key(secp())
    }

    /// `r`, `s`, and 27 plus the recovery id.
    pub fn sign_recoverable(&self, digest: [u8; 32]) -> [u8; 65] {
        let signature = secp().sign_ecdsa_recoverable(&Message::from_digest(digest), &self.0);
        let (id, pair) = signature.serialize_compact();
        let mut bytes = [RECOVERY_OFFSET + id.to_i32() as u8; 65];
        bytes[..64].copy_from_slice(&pair);
        bytes
    }
}

impl Drop for SigningKey {
    fn drop(&mut self) {
        self.0.non_secure_erase();
    }
}

/// The key that made a signature in the form of [`SigningKey::sign_recoverable`].
pub fn recover(digest: [u8; 32], [pair @ .., v]: &[u8; 65]) -> Option<PublicKey> {
    let id = RecoveryId::from_i32(v.checked_sub(RECOVERY_OFFSET)?.into()).ok()?;
    let signature = RecoverableSignature::from_compact(pair, id).ok()?;
    secp().recover_ecdsa(&Message::from_digest(digest), &signature).ok()
}

/// The process's one context, blinded against side channels.
pub fn secp() -> &'static Secp256k1<All> {
    static CONTEXT: LazyLock<Secp256k1<All>> = LazyLock::new(|| {
        let mut secp = Secp256k1::new();
        crate::random().iter().for_each(|blinding| secp.seeded_randomize(blinding));
        secp
    });
    &CONTEXT
}
