//! Checks the signatures on a transaction's inputs.

use bdk_wallet::miniscript::interpreter::Interpreter;
use bdk_wallet::miniscript::interpreter::SatisfiedConstraint::{PublicKey, PublicKeyHash};
use bitcoin::sighash::Prevouts;
use bitcoin::{Transaction, TxOut};
use sovr_keys::secp;

/// Whether an input carries the signatures that its coin asks for, whatever kind of address that
/// is at. `spent` has what each input spends; only Taproot signs the others.
pub fn is_signed(tx: &Transaction, input: usize, spent: &[TxOut]) -> bool {
    let (Some(txin), Some(coin)) = (tx.input.get(input), spent.get(input)) else { return false };
    let (script, witness) = (&coin.script_pubkey, &txin.witness);
    let Ok(interpreter) =
        Interpreter::from_txdata(script, &txin.script_sig, witness, txin.sequence, tx.lock_time)
    else {
        return false;
    };
    let prevouts = Prevouts::All(spent);
    let met: Result<Vec<_>, _> = interpreter.iter(secp(), tx, input, &prevouts).collect();
    met.unwrap_or_default().iter().any(|it| matches!(it, PublicKey { .. } | PublicKeyHash { .. }))
}
