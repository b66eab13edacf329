//! Builds and signs one payment from coins that were already checked. There is no I/O here.

use std::sync::Arc;

use bdk_wallet::chain::ChainPosition;
use bdk_wallet::coin_selection::{CoinSelectionAlgorithm, Excess, LargestFirstCoinSelection};
use bdk_wallet::miniscript::psbt::PsbtExt;
use bdk_wallet::{LocalOutput, Utxo, WeightedUtxo};
use bitcoin::secp256k1::rand::thread_rng;
use bitcoin::sighash::SighashCache;
use bitcoin::{
    FeeRate, Psbt, PublicKey, ScriptBuf, Sequence, Transaction, TxIn, TxOut, Weight, absolute,
    ecdsa, transaction,
};
use sovr_core::{Amount, Code, Error, Result};
use sovr_gate::{Draft, Signed, SpendPermit, Transfer};

use super::account::{Account, Slot};
use super::coins::CoinState::{Confirmed, OwnChange, Waiting};
use super::coins::{Coin, CoinState, Coins};
use super::{label, total};

/// Version, counts, segwit marker and lock time, rounded up.
const OVERHEAD: Weight = Weight::from_vb_unchecked(11);
/// The most that a count of one byte can hold, which `OVERHEAD` assumes.
const MAX_INPUTS: usize = 252;

pub struct BtcDraft {
    account: Arc<Account>,
    psbt: Psbt,
    /// The key for each input.
    slots: Vec<Slot>,
    change_script: ScriptBuf,
    fee: Amount,
}

/// The same coins and rate always give the same transaction, so that a quoted fee holds.
pub fn build(
    account: &Arc<Account>,
    coins: &Coins,
    payment: TxOut,
    change: Slot,
    rate: FeeRate,
) -> Result<BtcDraft> {
    let change_script = account.address(change)?.script_pubkey();
    let witness = account.descriptor(change)?.max_weight_to_satisfy().map_err(Error::internal)?;
    let input_fee = rate * (TxIn::default().segwit_weight() + witness);
    let target = payment.value + rate * (OVERHEAD + payment.weight());
    let select = |states: &[CoinState]| {
        let worthwhile = coins.in_state(states).filter(|coin| coin.output.value > input_fee);
        let candidates = worthwhile.take(MAX_INPUTS).map(|coin| weighted(coin, witness)).collect();
        let rng = &mut thread_rng();
        LargestFirstCoinSelection.coin_select(vec![], candidates, rate, target, &change_script, rng)
    };
    // Unconfirmed change comes last: a payment that spends it fails if its parent does.
    let selection = select(&[Confirmed]).or_else(|_| select(&[Confirmed, OwnChange]));
    let selection = selection.map_err(|short| {
        let fee = (short.needed - payment.value).max(target - payment.value + input_fee);
        insufficient(coins, payment.value, fee, short.available)
    })?;

    let mut output = vec![payment];
    if let Excess::Change { amount, .. } = selection.excess {
        output.push(TxOut { value: amount, script_pubkey: change_script.clone() });
    }
    let input = selection.selected.iter().map(|coin| TxIn {
        previous_output: coin.outpoint(),
        sequence: Sequence::ENABLE_RBF_NO_LOCKTIME,
        ..TxIn::default()
    });
    let mut psbt = Psbt::from_unsigned_tx(Transaction {
        version: transaction::Version::TWO,
        // Not the tip's height, or a node could put a payment off by lying about it.
        lock_time: absolute::LockTime::ZERO,
        input: input.collect(),
        output,
    })
    .map_err(Error::internal)?;
    let mut slots = Vec::new();
    for (input, coin) in psbt.inputs.iter_mut().zip(selection.selected) {
        let Utxo::Local(coin) = coin else { return Err(Error::internal("a foreign coin")) };
        slots.push(Slot { keychain: coin.keychain, index: coin.derivation_index });
        input.witness_utxo = Some(coin.txout);
    }
    let fee = Amount(psbt.fee().map_err(Error::internal)?.to_sat());
    Ok(BtcDraft { account: account.clone(), psbt, slots, change_script, fee })
}

impl Draft for BtcDraft {
    fn fee(&self) -> Amount {
        self.fee
    }

    fn sign(self: Box<Self>, permit: SpendPermit) -> Result<Signed> {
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
        let outputs_match = match &self.psbt.unsigned_tx.output[..] {
            [only] => *only == payment,
            [first, change] => *first == payment && change.script_pubkey == self.change_script,
            _ => false,
        };
        if !outputs_match || self.psbt.fee().map_err(Error::internal)?.to_sat() != fee.0 {
            return Err(Error::internal("the transaction is not the one that was permitted"));
        }
        Ok(())
    }
}

fn weighted(coin: &Coin, satisfaction_weight: Weight) -> WeightedUtxo {
    let utxo = Utxo::Local(LocalOutput {
        outpoint: coin.outpoint,
        txout: coin.output.clone(),
        keychain: coin.slot.keychain,
        derivation_index: coin.slot.index,
        is_spent: false,
        // Choosing by size does not read this.
        chain_position: ChainPosition::Unconfirmed { first_seen: None, last_seen: None },
    });
    WeightedUtxo { satisfaction_weight, utxo }
}

fn insufficient(
    coins: &Coins,
    amount: bitcoin::Amount,
    fee: bitcoin::Amount,
    available: bitcoin::Amount,
) -> Error {
    let mut message = format!(
        "Sending {} with a fee of {} needs {}, and {} can be spent now.",
        label(amount),
        label(fee),
        label(total([amount, fee])),
        label(available),
    );
    let mut hint = "Send less, or have the wallet funded; sovr_wallet_addresses gives its address.";
    let scattered = coins.value(&[Confirmed, OwnChange]) - available;
    if scattered > bitcoin::Amount::ZERO {
        let scattered = label(scattered);
        message += &format!(" Another {scattered} is in coins too small or too many to use.");
    }
    let waiting = coins.value(&[Waiting]);
    if waiting > bitcoin::Amount::ZERO {
        message += &format!(" Another {} is waiting for confirmation.", label(waiting));
        hint = "Try again after the next block, or send less.";
    }
    Error::new(Code::InsufficientFunds, message, hint)
}

#[cfg(test)]
mod tests;
