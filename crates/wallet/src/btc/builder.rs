//! Builds and signs one transaction from coins that were already chosen. There is no I/O here.

use std::sync::Arc;

use bitcoin::sighash::{EcdsaSighashType, SighashCache};
use bitcoin::{
    ScriptBuf, Sequence, Transaction, TxIn, TxOut, Witness, absolute, ecdsa, transaction,
};
use sovr_core::{Amount, Error, Result};
use sovr_gate::{Signed, SpendPermit, Transfer, Unsigned};
use sovr_keys::{Signer, secp};

use super::account::{Account, Slot};
use super::coins::Coin;
use super::selection::Selection;
use super::witness;

pub struct BtcDraft {
    account: Arc<Account>,
    selection: Selection,
    change_script: ScriptBuf,
    /// The payment that it takes the place of, if it pays nobody.
    cancelled: Option<TxOut>,
}

pub fn build(
    account: &Arc<Account>,
    selection: Selection,
    change: Slot,
    cancelled: Option<TxOut>,
) -> Result<BtcDraft> {
    let change_script = account.address(change)?.script_pubkey();
    Ok(BtcDraft { account: account.clone(), selection, change_script, cancelled })
}

impl Unsigned for BtcDraft {
    fn fee(&self) -> Amount {
        self.selection.fee().to_sat().into()
    }

    fn sign(self: Box<Self>, permit: SpendPermit) -> Result<Signed> {
        self.check_against(permit.transfer(), permit.fee(), permit.cancels())?;
        self.sign_with(&permit.signer())
    }
}

impl BtcDraft {
    /// Reads the inputs and outputs themselves, and none of the figures that they were chosen by.
    pub(super) fn check_against(
        &self,
        transfer: &Transfer,
        fee: Amount,
        cancels: bool,
    ) -> Result<()> {
        let payment = self.account.payment(transfer)?;
        let is_change = |output: &TxOut| output.script_pubkey == self.change_script;
        let outputs_match = match (&self.selection.outputs[..], &self.cancelled, cancels) {
            ([only], None, false) => *only == payment,
            ([first, change], None, false) => *first == payment && is_change(change),
            ([change], Some(cancelled), true) => *cancelled == payment && is_change(change),
            _ => false,
        };
        if !outputs_match || self.fee() != fee {
            return Err(Error::internal("the transaction is not the one that was permitted"));
        }
        Ok(())
    }

    pub(super) fn sign_with(self, signer: &Signer) -> Result<Signed> {
        let Selection { inputs: coins, outputs } = self.selection;
        let input = coins.iter().map(|coin| TxIn {
            previous_output: coin.outpoint,
            sequence: Sequence::ENABLE_RBF_NO_LOCKTIME,
            ..TxIn::default()
        });
        let mut tx = Transaction {
            version: transaction::Version::TWO,
            // Not the tip's height, or a node could put a payment off by lying about it.
            lock_time: absolute::LockTime::ZERO,
            input: input.collect(),
            output: outputs,
        };
        let mut hashes = SighashCache::new(tx.clone());
        for (index, Coin { output, slot, .. }) in coins.iter().enumerate() {
            let (key, script, all) =
                (slot.key(signer)?, &output.script_pubkey, EcdsaSighashType::All);
            let hash = hashes.p2wpkh_signature_hash(index, script, output.value, all);
            let signature = secp().sign_ecdsa(&hash.map_err(Error::internal)?.into(), key.expose());
            tx.input[index].witness =
                Witness::p2wpkh(&ecdsa::Signature::sighash_all(signature), &key.public_key());
        }
        // A bad signature must never reach the ledger.
        let spent = Vec::from_iter(coins.into_iter().map(|coin| coin.output));
        if !(0..spent.len()).all(|index| witness::is_signed(&tx, index, &spent)) {
            return Err(Error::internal("a signature did not verify"));
        }
        let bytes = bitcoin::consensus::serialize(&tx);
        Ok(Signed { txid: tx.compute_txid().to_string(), bytes })
    }
}

#[cfg(test)]
mod tests;
