//! Blocks, the pool and the state at the head. Each block remembers how to undo itself.

use std::collections::{BTreeMap, HashMap};

use alloy_primitives::{Address, B256, keccak256};

use super::execute::{Batch, Log, Revert, word};
use super::{Entity, Operation, Orphans, Transaction};

pub const MAX_GAS: u64 = 16_777_216;
pub const TIP: u128 = 1_000_000;

pub struct Chain {
    pub blocks: Vec<Block>,
    pub pool: Vec<Transaction>,
    pub base_fee: u128,
    /// Expired entities stay, unseen, so that a reorg can bring them back.
    pub entities: BTreeMap<B256, Entity>,
    accounts: HashMap<Address, Account>,
    /// Tells a block from the one it replaces.
    ever_mined: u64,
}

#[derive(Default)]
pub struct Block {
    pub hash: B256,
    pub parent: B256,
    pub base_fee: u128,
    pub receipts: Vec<Receipt>,
    entities_before: Vec<(B256, Option<Entity>)>,
    accounts_before: HashMap<Address, Account>,
}

pub struct Receipt {
    pub transaction: Transaction,
    pub succeeded: bool,
    pub gas_used: u64,
    pub logs: Vec<Log>,
}

#[derive(Clone, Copy, Default)]
pub struct Account {
    pub nonce: u64,
    pub entity_nonce: u64,
}

impl Chain {
    pub fn new(seed: B256) -> Self {
        Self {
            blocks: vec![Block { hash: keccak256(seed), ..Block::default() }],
            pool: Vec::new(),
            base_fee: 10_000_000,
            entities: BTreeMap::new(),
            accounts: HashMap::new(),
            ever_mined: 0,
        }
    }

    pub fn head(&self) -> u64 {
        self.blocks.len() as u64 - 1
    }

    pub fn account(&self, address: Address) -> Account {
        self.accounts.get(&address).copied().unwrap_or_default()
    }

    pub fn pending_nonce(&self, address: Address) -> u64 {
        let mut nonce = self.account(address).nonce;
        while self.pool.iter().any(|tx| (tx.sender, tx.nonce) == (address, nonce)) {
            nonce += 1;
        }
        nonce
    }

    pub fn live(&self, from: B256) -> impl Iterator<Item = &Entity> {
        let entities = self.entities.range(from..).map(|(_, entity)| entity);
        entities.filter(|entity| entity.expires_at > self.head())
    }

    /// The block and the position in it of a mined transaction.
    pub fn locate(&self, hash: B256) -> Option<(usize, usize)> {
        self.blocks.iter().enumerate().rev().find_map(|(number, block)| {
            Some((number, block.receipts.iter().position(|it| it.transaction.hash == hash)?))
        })
    }

    /// What a call would do in the next block.
    pub fn simulate(&self, sender: Address, calldata: &[u8]) -> Result<Batch<'_>, Revert> {
        let nonce = self.account(sender).entity_nonce;
        Batch::new(&self.entities, sender, nonce, self.head() + 1).run(calldata)
    }

    /// Adds to the pool, or refuses in the words of reth, on which the real node is built.
    pub fn accept(&mut self, new: Transaction) -> Result<(), &'static str> {
        let rival =
            self.pool.iter().position(|tx| (tx.sender, tx.nonce) == (new.sender, new.nonce));
        let outbids = |old: &Transaction| {
            new.tip * 10 >= old.tip * 11 && new.max_fee * 10 >= old.max_fee * 11
        };
        match rival.map(|at| &self.pool[at]) {
            _ if new.calldata.len() > 128 * 1024 => return Err("oversized data"),
            _ if new.gas > MAX_GAS => return Err("gas limit too high"),
            _ if new.gas < 21_000 => return Err("intrinsic gas too low"),
            _ if new.tip > new.max_fee => {
                return Err("max priority fee per gas higher than max fee per gas");
            }
            _ if new.nonce < self.account(new.sender).nonce => return Err("nonce too low"),
            Some(old) if old.hash == new.hash => return Err("already known"),
            Some(old) if !outbids(old) => return Err("replacement transaction underpriced"),
            _ => {}
        }
        match rival {
            Some(at) => self.pool[at] = new,
            None => self.pool.push(new),
        }
        Ok(())
    }

    /// Takes from the pool whatever is next in its sender's order and pays the base fee.
    pub fn take_ready(&mut self) -> Vec<Transaction> {
        let mut ready: Vec<Transaction> = Vec::new();
        while let Some(at) = self.pool.iter().position(|tx| {
            let before = ready.iter().filter(|taken| taken.sender == tx.sender).count() as u64;
            tx.nonce == self.account(tx.sender).nonce + before && tx.max_fee >= self.base_fee
        }) {
            ready.push(self.pool.remove(at));
        }
        ready
    }

    pub fn write(&mut self, sender: Address, batch: &[Operation]) -> Result<Vec<B256>, String> {
        let calldata = Operation::calldata(batch);
        let logs = self.simulate(sender, &calldata).map_err(hex::encode)?.logs;
        let (hash, nonce) = (keccak256(word(self.ever_mined)), self.account(sender).nonce);
        let (tip, max_fee) = (TIP, self.base_fee + TIP);
        // Without the cap on gas, so that a test can fill a collection in one step.
        self.mine(vec![Transaction { hash, sender, nonce, tip, max_fee, gas: u64::MAX, calldata }]);
        Ok(logs.iter().map(|log| log.topics[1]).collect())
    }

    pub fn mine(&mut self, transactions: Vec<Transaction>) {
        self.ever_mined += 1;
        let parent = self.blocks[self.blocks.len() - 1].hash;
        let mut block = Block {
            hash: keccak256([parent.0, word(self.ever_mined).0].concat()),
            parent,
            base_fee: self.base_fee,
            accounts_before: self.accounts.clone(),
            ..Block::default()
        };
        for transaction in transactions {
            let receipt = self.apply(transaction, &mut block.entities_before);
            block.receipts.push(receipt);
        }
        self.blocks.push(block);
        let accounts = &self.accounts;
        self.pool.retain(|tx| accounts.get(&tx.sender).is_none_or(|it| it.nonce <= tx.nonce));
    }

    pub fn rewind(&mut self, depth: u64, orphans: Orphans) {
        assert!(depth <= self.head(), "the genesis block cannot be undone");
        for block in self.blocks.split_off(self.blocks.len() - depth as usize).into_iter().rev() {
            for (key, entity) in block.entities_before.into_iter().rev() {
                self.put(key, entity);
            }
            self.accounts = block.accounts_before;
            if orphans == Orphans::MinedAgain {
                self.pool.splice(..0, block.receipts.into_iter().map(|it| it.transaction));
            }
        }
    }

    fn apply(&mut self, tx: Transaction, undo: &mut Vec<(B256, Option<Entity>)>) -> Receipt {
        self.accounts.entry(tx.sender).or_default().nonce += 1;
        let batch = self.simulate(tx.sender, &tx.calldata).ok().filter(|batch| batch.gas <= tx.gas);
        let Some(Batch { entity_nonce, changes, logs, gas, .. }) = batch else {
            let gas_used = tx.gas.min(MAX_GAS);
            return Receipt { transaction: tx, succeeded: false, gas_used, logs: Vec::new() };
        };
        self.accounts.entry(tx.sender).or_default().entity_nonce = entity_nonce;
        undo.extend(changes.into_iter().map(|(key, entity)| (key, self.put(key, entity))));
        Receipt { transaction: tx, succeeded: true, gas_used: gas, logs }
    }

    fn put(&mut self, key: B256, entity: Option<Entity>) -> Option<Entity> {
        match entity {
            Some(entity) => self.entities.insert(key, entity),
            None => self.entities.remove(&key),
        }
    }
}
