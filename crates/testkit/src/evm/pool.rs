//! Waiting transactions, under geth's rules for nonces and replacement.

use alloy_primitives::{Address, B256, Bytes};
use alloy_sol_types::SolCall;

use super::blocks::{Entry, Move};
use super::token::transferCall;
use super::{Chain, Fault, TOKEN};
use crate::arkiv::Transaction;

const BASE_FEE: u128 = 5_000_000;
const TIP: u128 = 1000;

impl Chain {
    /// One block, of all that can be mined.
    pub fn mine(&mut self) {
        self.pass(1);
        for mut entry in self.minable() {
            self.pool.retain(|it| it.hash != entry.hash);
            let refused = |it: Move| {
                self.fault == Some(Fault::Revert)
                    || self.balance_at(it.from, self.height()) < it.amount
            };
            if entry.moved.is_some_and(refused) {
                (entry.moved, entry.reverted) = (None, true);
            }
            self.include(entry);
        }
    }

    pub fn evict(&mut self) {
        self.pool.clear();
    }

    /// The hashes of those it has accepted that are in a block, oldest first.
    pub fn in_blocks(&self) -> Vec<String> {
        self.accepted_among(&self.mined)
    }

    pub fn in_pool(&self) -> Vec<String> {
        self.accepted_among(&self.pool)
    }

    /// Mined or not.
    pub fn paid_to(&self, payee: &str) -> u64 {
        let payee: Address = payee.parse().unwrap();
        let moves = self.mined.iter().chain(&self.pool).filter_map(|it| it.moved);
        moves.filter(|it| it.to == payee).map(|it| it.amount).sum()
    }

    /// The base fee and the going tip.
    pub(super) fn fees(&self) -> (u128, u128) {
        (BASE_FEE * self.limits.fee_times, TIP * self.limits.fee_times)
    }

    /// A gap in the nonces ends the count.
    pub(super) fn pending_nonce(&self, sender: Address) -> u64 {
        let waits = |nonce| self.pool.iter().any(|it| (it.sender, it.nonce) == (sender, nonce));
        (self.nonce_at(sender, self.height())..u64::MAX).find(|nonce| !waits(*nonce)).unwrap()
    }

    /// What the next block would hold.
    pub(super) fn minable(&self) -> Vec<Entry> {
        let mut waiting = Vec::from_iter(self.pool.iter().filter(|it| it.max_fee >= self.fees().0));
        waiting.sort_by_key(|it| it.nonce);
        let mut block: Vec<Entry> = Vec::new();
        for entry in waiting {
            let ahead = block.iter().filter(|it| it.sender == entry.sender).count() as u64;
            if entry.nonce == self.nonce_at(entry.sender, self.height()) + ahead {
                block.push(entry.clone());
            }
        }
        block
    }

    pub(super) fn accept(&mut self, raw: &Bytes) -> Result<B256, &'static str> {
        let (transaction, called) = Transaction::decode_any(raw, self.id())?;
        let Transaction { hash, sender, nonce, gas, tip, max_fee, .. } = transaction;
        let rival = self.pool.iter().find(|it| (it.sender, it.nonce) == (sender, nonce));
        if rival.is_some_and(|it| it.hash == hash) {
            return Err("already known");
        }
        if nonce < self.nonce_at(sender, self.height()) {
            return Err("nonce too low");
        }
        if self.fault == Some(Fault::RejectBroadcast) {
            return Err("txpool is full");
        }
        if tip > max_fee {
            return Err("max priority fee per gas higher than max fee per gas");
        }
        if max_fee < self.fees().0 {
            return Err("max fee per gas less than block base fee");
        }
        if self.ether.is_some_and(|held| held < max_fee * u128::from(gas)) {
            return Err("insufficient funds for gas * price + value");
        }
        let outbids = |new: u128, old: u128| new > old && new * 100 >= old * 110;
        if rival.is_some_and(|it| !outbids(tip, it.tip) || !outbids(max_fee, it.max_fee)) {
            return Err("replacement transaction underpriced");
        }
        let input = Bytes::from(transaction.calldata.clone());
        let call = transferCall::abi_decode(&input).ok().filter(|_| called == TOKEN);
        let moved = call.map(|call| Move { from: sender, to: call.to, amount: call.value.to() });
        let (block, reverted) = (0, false);
        self.pool.retain(|it| (it.sender, it.nonce) != (sender, nonce));
        let entry =
            Entry { hash, block, sender, nonce, called, input, gas, tip, max_fee, moved, reverted };
        self.pool.push(entry);
        if !self.accepted.contains(&transaction) {
            self.accepted.push(transaction);
        }
        if self.fault == Some(Fault::RejectButKeep) { Err("nonce too low") } else { Ok(hash) }
    }

    fn accepted_among(&self, entries: &[Entry]) -> Vec<String> {
        let hashes = entries.iter().map(|it| it.hash);
        let accepted = hashes.filter(|hash| self.accepted.iter().any(|it| it.hash == *hash));
        accepted.map(|hash| hash.to_string()).collect()
    }
}
