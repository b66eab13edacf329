//! The blocks and mempool behind the stand-in, with the relay rules that a wallet can trip over.

use std::collections::{HashMap, HashSet};

use bitcoin::hashes::Hash;
use bitcoin::secp256k1::Secp256k1;
use bitcoin::sighash::SighashCache;
use bitcoin::{
    Amount, CompressedPublicKey, OutPoint, ScriptBuf, Transaction, TxIn, TxOut, Txid, absolute,
    ecdsa, transaction,
};

const MAX_UNCONFIRMED_ANCESTORS: usize = 24;

#[derive(Default)]
pub struct Chain {
    pub tip: u32,
    entries: HashMap<Txid, Entry>,
    arrivals: Vec<Txid>,
    spenders: HashMap<OutPoint, Txid>,
    fundings: u64,
}

pub struct Entry {
    pub txid: Txid,
    pub tx: Transaction,
    pub height: Option<u32>,
    broadcast: bool,
    /// Held for the next block, but left out of every answer until then.
    hidden: bool,
}

/// Bitcoin Core's error code and reason.
pub type Rejection = (i32, &'static str);

impl Chain {
    pub fn fund(&mut self, script_pubkey: ScriptBuf, sats: u64, confirmed: bool) -> Txid {
        self.fundings += 1;
        let source = OutPoint::new(Txid::hash(&self.fundings.to_le_bytes()), 0);
        let tx = transaction(source, TxOut { value: Amount::from_sat(sats), script_pubkey });
        self.tip += u32::from(confirmed);
        let (txid, height) = (tx.compute_txid(), confirmed.then_some(self.tip));
        self.insert(Entry { txid, tx, height, broadcast: false, hidden: false });
        txid
    }

    pub fn submit(&mut self, tx: Transaction, hidden: bool) -> Result<Txid, Rejection> {
        let txid = tx.compute_txid();
        match self.entries.get_mut(&txid) {
            Some(Entry { height: Some(_), .. }) => {
                return Err((-27, "Transaction outputs already in utxo set"));
            }
            Some(known) => known.hidden &= hidden,
            None => {
                self.check(&tx)?;
                self.insert(Entry { txid, tx, height: None, broadcast: true, hidden });
            }
        }
        Ok(txid)
    }

    pub fn mine(&mut self) {
        self.tip += 1;
        for entry in self.entries.values_mut() {
            entry.height.get_or_insert(self.tip);
            entry.hidden = false;
        }
    }

    pub fn undo_block(&mut self) {
        for entry in self.entries.values_mut() {
            entry.height.take_if(|height| *height == self.tip);
        }
        self.tip -= 1;
    }

    pub fn clear_mempool(&mut self) {
        self.entries.retain(|_, entry| entry.height.is_some());
        self.arrivals.retain(|txid| self.entries.contains_key(txid));
        self.spenders.retain(|_, txid| self.entries.contains_key(txid));
    }

    pub fn accepted(&self) -> impl Iterator<Item = &Transaction> {
        let entries = self.arrivals.iter().map(|txid| &self.entries[txid]);
        entries.filter(|entry| entry.broadcast).map(|entry| &entry.tx)
    }

    pub fn get(&self, txid: Txid) -> Option<&Entry> {
        self.entries.get(&txid).filter(|entry| !entry.hidden)
    }

    pub fn output(&self, outpoint: OutPoint) -> Option<&TxOut> {
        self.get(outpoint.txid)?.tx.output.get(outpoint.vout as usize)
    }

    pub fn outpoints(&self) -> impl Iterator<Item = OutPoint> {
        self.entries.values().flat_map(|entry| {
            (0..).zip(&entry.tx.output).map(|(vout, _)| OutPoint::new(entry.txid, vout))
        })
    }

    pub fn spender(&self, outpoint: OutPoint) -> Option<&Entry> {
        self.get(*self.spenders.get(&outpoint)?)
    }

    /// Everything that pays or spends from a script: the mempool, then blocks, newest first.
    pub fn history(&self, script: &ScriptBuf) -> Vec<&Entry> {
        let touches = |entry: &&Entry| {
            let spent = entry.tx.input.iter().filter_map(|i| self.output(i.previous_output));
            spent.chain(&entry.tx.output).any(|output| output.script_pubkey == *script)
        };
        let known = self.arrivals.iter().rev().filter_map(|txid| self.get(*txid));
        let mut entries: Vec<_> = known.filter(touches).collect();
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.height.unwrap_or(u32::MAX)));
        entries
    }

    fn insert(&mut self, entry: Entry) {
        self.spenders.extend(entry.tx.input.iter().map(|i| (i.previous_output, entry.txid)));
        self.arrivals.push(entry.txid);
        self.entries.insert(entry.txid, entry);
    }

    fn check(&self, tx: &Transaction) -> Result<(), Rejection> {
        const MISSING: Rejection = (-25, "bad-txns-inputs-missingorspent");
        let mut seen = HashSet::new();
        let mut funds = 0;
        for (index, TxIn { previous_output, .. }) in tx.input.iter().enumerate() {
            let coin = self.output(*previous_output).ok_or(MISSING)?;
            match self.spenders.get(previous_output).map(|rival| self.entries[rival].height) {
                Some(Some(_)) => return Err(MISSING),
                Some(None) => return Err((-26, "txn-mempool-conflict")),
                None if !seen.insert(previous_output) => {
                    return Err((-26, "bad-txns-inputs-duplicate"));
                }
                None => funds += coin.value.to_sat(),
            }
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
        if self.unconfirmed_ancestors(tx) > MAX_UNCONFIRMED_ANCESTORS {
            return Err((-26, "too-long-mempool-chain"));
        }
        Ok(())
    }

    fn unconfirmed_ancestors(&self, tx: &Transaction) -> usize {
        let (mut found, mut queue) = (HashSet::new(), vec![tx]);
        while let Some(child) = queue.pop() {
            let parents = child.input.iter().filter_map(|i| self.get(i.previous_output.txid));
            let fresh = parents.filter(|p| p.height.is_none() && found.insert(p.txid));
            queue.extend(fresh.map(|parent| &parent.tx));
        }
        found.len()
    }
}

/// An unsigned transaction with one input and one output.
pub fn transaction(previous_output: OutPoint, output: TxOut) -> Transaction {
    Transaction {
        version: transaction::Version::TWO,
        lock_time: absolute::LockTime::ZERO,
        input: vec![TxIn { previous_output, ..TxIn::default() }],
        output: vec![output],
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
