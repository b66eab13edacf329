//! The blocks and mempool behind the stand-in.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use bitcoin::hashes::Hash;
use bitcoin::{
    Amount, BlockHash, OutPoint, ScriptBuf, Transaction, TxIn, TxOut, Txid, absolute, transaction,
};

/// Bitcoin Core's error code and reason.
pub type Rejection = (i32, &'static str);

pub const UNDERPRICED: Rejection = (-26, "mempool min fee not met");
pub const FINAL_DEPTH: u32 = 6;

#[derive(Default)]
pub struct Chain {
    /// In sat/vB. What pays less is neither taken nor mined.
    pub floor: u64,
    /// From height 1.
    blocks: Vec<BlockHash>,
    /// How many seconds its clock is ahead, once it has one.
    pub ahead: Option<u64>,
    /// By height, of the blocks made since then.
    pub times: HashMap<u32, u64>,
    entries: HashMap<Txid, Entry>,
    spenders: HashMap<OutPoint, Txid>,
    /// It keeps those that have since been forgotten.
    by_script: HashMap<ScriptBuf, HashSet<Txid>>,
    /// Every broadcast transaction that was ever taken, with its fee.
    taken: HashMap<Txid, (Transaction, u64)>,
    serial: u64,
}

pub struct Entry {
    pub txid: Txid,
    pub tx: Transaction,
    pub height: Option<u32>,
    arrival: u64,
    /// Held for the next block, but left out of every answer until then.
    hidden: bool,
}

impl Chain {
    pub fn tip(&self) -> u32 {
        self.blocks.len() as u32
    }

    /// `None` for the genesis block too.
    pub fn block(&self, height: u32) -> Option<BlockHash> {
        self.blocks.get(height.checked_sub(1)? as usize).copied()
    }

    pub fn fund(&mut self, script_pubkey: ScriptBuf, sats: u64, confirmed: bool) -> Txid {
        let source = OutPoint::new(self.unique(), 0);
        let tx = transaction(source, TxOut { value: Amount::from_sat(sats), script_pubkey });
        let height = confirmed.then(|| self.add_block());
        self.insert(tx, height, false)
    }

    pub fn submit(&mut self, tx: Transaction, hidden: bool) -> Result<Txid, Rejection> {
        let txid = tx.compute_txid();
        match self.entries.get_mut(&txid) {
            Some(Entry { height: Some(_), .. }) => {
                return Err((-27, "Transaction outputs already in utxo set"));
            }
            Some(known) => known.hidden &= hidden,
            None => {
                let fee = self.check(&tx)?;
                if fee < self.floor * tx.vsize() as u64 {
                    return Err(UNDERPRICED);
                }
                self.check_replacement(&tx, fee)?;
                self.take(tx, fee, hidden);
            }
        }
        Ok(txid)
    }

    /// A child pays for a parent that is too cheap to be taken alone.
    pub fn submit_package(
        &mut self,
        parent: Transaction,
        child: Transaction,
    ) -> Result<(), Rejection> {
        if self.submit(parent.clone(), false) != Err(UNDERPRICED) {
            return self.submit(child, false).map(drop);
        }
        if !self.rivals(&parent).is_empty() {
            return Err((-26, "package RBF failed"));
        }
        let (size, fee) = ((parent.vsize() + child.vsize()) as u64, self.check(&parent)?);
        let txid = self.take(parent, fee, false);
        let verdict = match self.check(&child) {
            Ok(own) if fee + own < self.floor * size => Err(UNDERPRICED),
            Ok(_) => self.submit(child, false).map(drop),
            Err(rejection) => Err(rejection),
        };
        verdict.inspect_err(|_| self.forget(&[txid]))
    }

    /// Takes each transaction that, with its unconfirmed ancestors, pays the floor.
    pub fn mine(&mut self) {
        let height = self.add_block();
        for txid in self.mempool() {
            let mut package = self.unconfirmed_ancestors(&self.entry(txid).tx);
            package.insert(txid);
            let broadcast = || package.iter().filter_map(|id| self.taken.get(id));
            let size: usize = broadcast().map(|(tx, _)| tx.vsize()).sum();
            if broadcast().map(|(_, fee)| fee).sum::<u64>() >= self.floor * size as u64 {
                package.into_iter().for_each(|id| self.place(id, Some(height)));
            }
        }
    }

    /// Mines a transaction that was once taken, in place of whatever has replaced it.
    pub fn mine_old(&mut self, txid: Txid) {
        let (tx, fee) = self.taken[&txid].clone();
        self.check(&tx).unwrap();
        self.take(tx, fee, false);
        let height = self.add_block();
        self.place(txid, Some(height));
    }

    pub fn undo_block(&mut self) {
        let tip = self.tip();
        for entry in self.entries.values_mut() {
            entry.height.take_if(|height| *height == tip);
        }
        self.blocks.pop();
    }

    /// Replaces the latest block that has a broadcast transaction, and those after it, with as
    /// many blocks that lack those transactions.
    pub fn reorganise(&mut self) {
        let latest = self.accepted().filter_map(|entry| entry.height).max();
        let Some(from) = latest.filter(|height| self.tip() + 1 - height < FINAL_DEPTH) else {
            return;
        };
        let undone = self.accepted().filter(|entry| entry.height == Some(from));
        self.forget(&undone.map(|entry| entry.txid).collect::<Vec<_>>());
        for height in from..=self.tip() {
            self.blocks[height as usize - 1] = self.unique();
        }
    }

    pub fn clear_mempool(&mut self) {
        self.forget(&self.mempool());
    }

    /// Oldest first.
    pub fn accepted(&self) -> impl Iterator<Item = &Entry> {
        let mut entries: Vec<_> = self.taken.keys().filter_map(|id| self.entries.get(id)).collect();
        entries.sort_by_key(|entry| entry.arrival);
        entries.into_iter()
    }

    pub fn fee(&self, txid: Txid) -> u64 {
        self.taken[&txid].1
    }

    pub fn get(&self, txid: Txid) -> Option<&Entry> {
        self.entries.get(&txid).filter(|entry| !entry.hidden)
    }

    /// Also one that is hidden.
    pub fn entry(&self, txid: Txid) -> &Entry {
        &self.entries[&txid]
    }

    pub fn output(&self, outpoint: OutPoint) -> Option<&TxOut> {
        self.get(outpoint.txid)?.tx.output.get(outpoint.vout as usize)
    }

    pub fn outpoints(&self) -> impl Iterator<Item = OutPoint> {
        self.entries.values().flat_map(Entry::outpoints)
    }

    pub fn spender(&self, outpoint: OutPoint) -> Option<&Entry> {
        self.get(*self.spenders.get(&outpoint)?)
    }

    /// Everything that pays or spends from a script: the mempool, then blocks, newest first.
    pub fn history(&self, script: &ScriptBuf) -> Vec<&Entry> {
        let txids = self.by_script.get(script).into_iter().flatten();
        let mut entries: Vec<_> = txids.filter_map(|txid| self.get(*txid)).collect();
        entries.sort_by_key(|entry| Reverse((entry.height.unwrap_or(u32::MAX), entry.arrival)));
        entries
    }

    /// Those that spend one of the same coins.
    pub fn rivals(&self, tx: &Transaction) -> Vec<Txid> {
        let spenders = tx.input.iter().filter_map(|i| self.spenders.get(&i.previous_output));
        spenders.copied().collect()
    }

    pub fn with_descendants(&self, txids: &[Txid]) -> HashSet<Txid> {
        let (mut found, mut queue) = (HashSet::new(), txids.to_vec());
        while let Some(txid) = queue.pop() {
            if found.insert(txid) {
                queue.extend(self.entry(txid).outpoints().filter_map(|it| self.spenders.get(&it)));
            }
        }
        found
    }

    pub fn unconfirmed_ancestors(&self, tx: &Transaction) -> HashSet<Txid> {
        let (mut found, mut queue) = (HashSet::new(), vec![tx]);
        while let Some(child) = queue.pop() {
            let parents =
                child.input.iter().filter_map(|i| self.entries.get(&i.previous_output.txid));
            let fresh = parents.filter(|p| p.height.is_none() && found.insert(p.txid));
            queue.extend(fresh.map(|parent| &parent.tx));
        }
        found
    }

    /// Oldest first.
    fn mempool(&self) -> Vec<Txid> {
        let mut waiting: Vec<_> = self.entries.values().filter(|e| e.height.is_none()).collect();
        waiting.sort_by_key(|entry| entry.arrival);
        waiting.iter().map(|entry| entry.txid).collect()
    }

    fn take(&mut self, tx: Transaction, fee: u64, hidden: bool) -> Txid {
        self.forget(&self.rivals(&tx));
        self.taken.insert(tx.compute_txid(), (tx.clone(), fee));
        self.insert(tx, None, hidden)
    }

    fn insert(&mut self, tx: Transaction, height: Option<u32>, hidden: bool) -> Txid {
        let txid = tx.compute_txid();
        let spent = tx.input.iter().filter_map(|input| self.output(input.previous_output));
        let scripts: Vec<_> = spent.chain(&tx.output).map(|it| it.script_pubkey.clone()).collect();
        for script in scripts {
            self.by_script.entry(script).or_default().insert(txid);
        }
        self.spenders.extend(tx.input.iter().map(|input| (input.previous_output, txid)));
        self.serial += 1;
        self.entries.insert(txid, Entry { txid, tx, height, arrival: self.serial, hidden });
        txid
    }

    fn place(&mut self, txid: Txid, height: Option<u32>) {
        self.entries.entry(txid).and_modify(|it| (it.height, it.hidden) = (height, false));
    }

    /// With all that descends from them.
    fn forget(&mut self, txids: &[Txid]) {
        for txid in self.with_descendants(txids) {
            for input in self.entries.remove(&txid).unwrap().tx.input {
                self.spenders.remove(&input.previous_output);
            }
        }
    }

    fn add_block(&mut self) -> u32 {
        let hash = self.unique();
        self.blocks.push(hash);
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        let tip = self.tip();
        self.times.extend(self.ahead.map(|ahead| (tip, now + ahead)));
        self.tip()
    }

    fn unique<H: Hash>(&mut self) -> H {
        self.serial += 1;
        <H as Hash>::hash(&self.serial.to_le_bytes())
    }
}

impl Entry {
    pub fn outpoints(&self) -> impl Iterator<Item = OutPoint> {
        (0..self.tx.output.len() as u32).map(|vout| OutPoint::new(self.txid, vout))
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
