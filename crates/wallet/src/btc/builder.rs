//! Builds and signs one transaction from coins that were already chosen. There is no I/O here.

use std::sync::Arc;

use bdk_wallet::miniscript::psbt::PsbtExt;
use bitcoin::sighash::SighashCache;
use bitcoin::{
    Psbt, PublicKey, ScriptBuf, Sequence, Transaction, TxIn, TxOut, absolute, ecdsa, transaction,
};
use sovr_core::{Amount, Error, Result};
use sovr_gate::{Draft, Signed, SpendPermit, Transfer};

use super::account::{Account, Slot};
use super::selection::Selection;

pub struct BtcDraft {
    account: Arc<Account>,
    psbt: Psbt,
    /// The key for each input.
    slots: Vec<Slot>,
    change_script: ScriptBuf,
    /// The payment that it takes the place of, if it pays nobody.
    cancelled: Option<TxOut>,
    fee: Amount,
}

pub fn build(
    account: &Arc<Account>,
    selection: Selection,
    change: Slot,
    cancelled: Option<TxOut>,
) -> Result<BtcDraft> {
    let fee = Amount(selection.fee().to_sat());
    let input = selection.inputs.iter().map(|coin| TxIn {
        previous_output: coin.outpoint,
        sequence: Sequence::ENABLE_RBF_NO_LOCKTIME,
        ..TxIn::default()
    });
    let mut psbt = Psbt::from_unsigned_tx(Transaction {
        version: transaction::Version::TWO,
        // Not the tip's height, or a node could put a payment off by lying about it.
        lock_time: absolute::LockTime::ZERO,
        input: input.collect(),
        output: selection.outputs,
    })
    .map_err(Error::internal)?;
    let mut slots = Vec::new();
    for (input, coin) in psbt.inputs.iter_mut().zip(selection.inputs) {
        slots.push(coin.slot);
        input.witness_utxo = Some(coin.output);
    }
    let change_script = account.address(change)?.script_pubkey();
    Ok(BtcDraft { account: account.clone(), psbt, slots, change_script, cancelled, fee })
}

impl Draft for BtcDraft {
    fn fee(&self) -> Amount {
        self.fee
    }

    fn sign(self: Box<Self>, permit: SpendPermit) -> Result<Signed> {
        if permit.cancels() != self.cancelled.is_some() {
            return Err(not_permitted());
        }
        self.sign_for(permit.transfer(), permit.fee())
    }
}

impl BtcDraft {
    /// Only the gate can make a permit, so tests sign through this.
    #[cfg(test)]
    pub fn sign_unpermitted(self, transfer: &Transfer) -> Signed {
        let fee = self.fee;
        self.sign_for(transfer, fee).unwrap()
    }

    fn sign_for(mut self, transfer: &Transfer, fee: Amount) -> Result<Signed> {
        self.check_against(transfer, fee)?;
        let secp = self.account.keys().secp();
        let unsigned = self.psbt.unsigned_tx.clone();
        let mut hashes = SighashCache::new(&unsigned);
        for (index, slot) in self.slots.iter().enumerate() {
            let (message, _) =
                self.psbt.sighash_ecdsa(index, &mut hashes).map_err(Error::internal)?;
            let key = self.account.signing_key(*slot)?;
            let signature = ecdsa::Signature::sighash_all(secp.sign_ecdsa(&message, key.expose()));
            let public_key = PublicKey::new(key.expose().public_key(secp));
            self.psbt.inputs[index].partial_sigs.insert(public_key, signature);
        }
        // Finalising also runs each input's script, so a bad signature never reaches the ledger.
        self.psbt.finalize_mut(secp).map_err(|_| Error::internal("a signature did not verify"))?;
        let tx = self.psbt.extract_tx_unchecked_fee_rate();
        Ok(Signed {
            txid: tx.compute_txid().to_string(),
            bytes: bitcoin::consensus::serialize(&tx),
        })
    }

    /// Reads the transaction itself, and none of the figures that it was built from.
    fn check_against(&self, transfer: &Transfer, fee: Amount) -> Result<()> {
        let payment = self.account.payment(transfer)?;
        let is_change = |output: &TxOut| output.script_pubkey == self.change_script;
        let outputs_match = match (&self.psbt.unsigned_tx.output[..], &self.cancelled) {
            ([only], None) => *only == payment,
            ([first, change], None) => *first == payment && is_change(change),
            ([change], Some(cancelled)) => *cancelled == payment && is_change(change),
            _ => false,
        };
        if !outputs_match || self.psbt.fee().map_err(Error::internal)?.to_sat() != fee.0 {
            return Err(not_permitted());
        }
        Ok(())
    }
}

fn not_permitted() -> Error {
    Error::internal("the transaction is not the one that was permitted")
}

#[cfg(test)]
mod tests;
