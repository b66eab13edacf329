use bdk_wallet::miniscript::interpreter::{Interpreter, SatisfiedConstraint};
use bitcoin::secp256k1::{Secp256k1, Verification};
use bitcoin::sighash::{Prevouts, SighashCache};
use bitcoin::{CompressedPublicKey, ScriptBuf, Transaction, TxOut, ecdsa};

/// Whether an input carries the signatures that its coin asks for, whatever kind of address that
/// is at. `spent` has what each input spends; only Taproot signs the others.
pub fn is_authorised(
    secp: &Secp256k1<impl Verification>,
    tx: &Transaction,
    input: usize,
    spent: &[TxOut],
) -> bool {
    let (Some(txin), Some(coin)) = (tx.input.get(input), spent.get(input)) else { return false };
    let (script, witness) = (&coin.script_pubkey, &txin.witness);
    let Ok(interpreter) =
        Interpreter::from_txdata(script, &txin.script_sig, witness, txin.sequence, tx.lock_time)
    else {
        return false;
    };
    let prevouts = Prevouts::All(spent);
    let met: Result<Vec<_>, _> = interpreter.iter(secp, tx, input, &prevouts).collect();
    met.unwrap_or_default().iter().any(|it| {
        matches!(
            it,
            SatisfiedConstraint::PublicKey { .. } | SatisfiedConstraint::PublicKeyHash { .. }
        )
    })
}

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
