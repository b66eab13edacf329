//! Bitcoin Core's rules for what enters the mempool.

use std::collections::HashSet;

use bitcoin::secp256k1::Secp256k1;
use bitcoin::sighash::SighashCache;
use bitcoin::{CompressedPublicKey, ScriptBuf, Transaction, TxIn, TxOut, Txid, ecdsa};

use super::chain::{Chain, Rejection};

const MAX_UNCONFIRMED_ANCESTORS: usize = 24;

const MISSING: Rejection = (-25, "bad-txns-inputs-missingorspent");

impl Chain {
    /// The fee of a transaction that is valid and standard, whatever its price.
    pub fn check(&self, tx: &Transaction) -> Result<u64, Rejection> {
        let mut seen = HashSet::new();
        let mut funds = 0;
        for (index, TxIn { previous_output, .. }) in tx.input.iter().enumerate() {
            let coin = self.output(*previous_output).ok_or(MISSING)?;
            if self.spender(*previous_output).is_some_and(|rival| rival.height.is_some()) {
                return Err(MISSING);
            }
            if !seen.insert(previous_output) {
                return Err((-26, "bad-txns-inputs-duplicate"));
            }
            funds += coin.value.to_sat();
            signed(tx, index, coin).ok_or((-26, "mandatory-script-verify-flag-failed"))?;
        }
        let paid = tx.output.iter().fold(0, |sum, out| out.value.to_sat().saturating_add(sum));
        let fee = funds.checked_sub(paid).ok_or((-26, "bad-txns-in-belowout"))?;
        if tx.output.iter().any(|out| out.value < out.script_pubkey.minimal_non_dust()) {
            return Err((-26, "dust"));
        }
        if fee < tx.vsize() as u64 {
            return Err((-26, "min relay fee not met"));
        }
        if self.unconfirmed_ancestors(tx).len() > MAX_UNCONFIRMED_ANCESTORS {
            return Err((-26, "too-long-mempool-chain"));
        }
        Ok(fee)
    }

    /// BIP125.
    pub fn check_replacement(&self, tx: &Transaction, fee: u64) -> Result<(), Rejection> {
        let rivals = self.rivals(tx);
        if rivals.is_empty() {
            return Ok(());
        }
        let (size, replaced) = (tx.vsize() as u64, self.with_descendants(&rivals));
        let parents = |tx: &Transaction| -> HashSet<Txid> {
            tx.input.iter().map(|input| input.previous_output.txid).collect()
        };
        let old: HashSet<_> = rivals.iter().flat_map(|id| parents(&self.entry(*id).tx)).collect();
        if !parents(tx).is_disjoint(&replaced) {
            return Err((-26, "bad-txns-spends-conflicting-tx"));
        }
        if parents(tx).difference(&old).any(|id| self.entry(*id).height.is_none()) {
            return Err((-26, "replacement-adds-unconfirmed"));
        }
        let pays_better =
            |id: &Txid| fee * self.entry(*id).tx.vsize() as u64 > self.fee(*id) * size;
        let replaced_fees: u64 = replaced.iter().map(|id| self.fee(*id)).sum();
        if !rivals.iter().all(pays_better) || fee < replaced_fees + size {
            return Err((-26, "insufficient fee"));
        }
        Ok(())
    }
}

fn signed(tx: &Transaction, index: usize, coin: &TxOut) -> Option<()> {
    let witness = &tx.input[index].witness;
    let signature = ecdsa::Signature::from_slice(witness.nth(0)?).ok()?;
    let key = CompressedPublicKey::from_slice(witness.nth(1)?).ok()?;
    let script = ScriptBuf::new_p2wpkh(&key.wpubkey_hash());
    let mut hashes = SighashCache::new(tx);
    let hash = hashes.p2wpkh_signature_hash(index, &script, coin.value, signature.sighash_type);
    key.verify(&Secp256k1::verification_only(), &hash.ok()?.into(), &signature).ok()?;
    (script == coin.script_pubkey).then_some(())
}
