use bitcoin::secp256k1::{Secp256k1, Verification};
use bitcoin::sighash::SighashCache;
use bitcoin::{CompressedPublicKey, ScriptBuf, Transaction, TxOut, ecdsa};

/// Whether the holder of a P2WPKH coin signed this input. Any other kind of coin fails.
pub fn is_signed(
    secp: &Secp256k1<impl Verification>,
    hashes: &mut SighashCache<&Transaction>,
    input: usize,
    coin: &TxOut,
) -> bool {
    let mut verify = || {
        let txin = hashes.transaction().input.get(input)?;
        let key = CompressedPublicKey::from_slice(txin.witness.nth(1)?).ok()?;
        let signature = ecdsa::Signature::from_slice(txin.witness.nth(0)?).ok()?;
        let script = ScriptBuf::new_p2wpkh(&key.wpubkey_hash());
        if txin.witness.len() != 2 || !txin.script_sig.is_empty() || script != coin.script_pubkey {
            return None;
        }
        let hash = hashes.p2wpkh_signature_hash(input, &script, coin.value, signature.sighash_type);
        key.verify(secp, &hash.ok()?.into(), &signature).ok()
    };
    verify().is_some()
}
