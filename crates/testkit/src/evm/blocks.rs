//! Blocks, and what they hold.

use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use alloy_sol_types::SolCall;

use super::token::transferCall;
use super::{Chain, FINAL_DEPTH, TOKEN};

const BLOCK_SECONDS: u64 = 2;
const FIRST_HEIGHT: u64 = 2_000_000;
const STRANGER: Address = Address::repeat_byte(0xf0);
const FACILITATOR: Address = Address::repeat_byte(0xfa);

/// Runs of blocks, oldest first, so that a year of them takes no room.
pub(super) struct Blocks {
    runs: Vec<Run>,
    /// [`Chain::extra_seconds`] when the latest was made.
    pub extra_seconds: u64,
}

/// Its blocks are spread evenly over the time since the run before.
struct Run {
    last: u64,
    seconds: u64,
    salt: u64,
}

/// A transaction.
#[derive(Clone)]
pub(super) struct Entry {
    pub hash: B256,
    /// Zero while it waits.
    pub block: u64,
    pub sender: Address,
    pub nonce: u64,
    pub called: Address,
    pub input: Bytes,
    pub gas: u64,
    pub tip: u128,
    pub max_fee: u128,
    pub moved: Option<Move>,
    pub reverted: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Move {
    pub from: Address,
    pub to: Address,
    pub amount: u64,
}

impl Default for Blocks {
    fn default() -> Self {
        let genesis = Run::new(0, now() - FIRST_HEIGHT * BLOCK_SECONDS);
        Self { runs: vec![genesis, Run::new(FIRST_HEIGHT, now())], extra_seconds: 0 }
    }
}

impl Run {
    fn new(last: u64, seconds: u64) -> Self {
        Self { last, seconds, salt: fastrand::u64(..) }
    }
}

impl Blocks {
    pub fn hash(&self, number: u64) -> B256 {
        keccak256([number, self.runs[self.run_of(number)].salt].map(u64::to_be_bytes).concat())
    }

    pub fn seconds(&self, number: u64) -> u64 {
        let at = self.run_of(number);
        let (before, run) = (&self.runs[at.saturating_sub(1)], &self.runs[at]);
        let elapsed = (run.seconds - before.seconds) * (number - before.last);
        before.seconds + elapsed / (run.last - before.last).max(1)
    }

    fn run_of(&self, number: u64) -> usize {
        self.runs.partition_point(|run| run.last < number)
    }
}

impl Chain {
    pub fn height(&self) -> u64 {
        self.blocks.runs.last().unwrap().last
    }

    /// Adds empty blocks, the last of which has the present time.
    pub fn pass(&mut self, blocks: u64) {
        let seconds = self.blocks.seconds(self.height()).max(now() + self.extra_seconds);
        let run = Run::new(self.height() + blocks, seconds);
        self.blocks.runs.push(run);
        self.blocks.extra_seconds = self.extra_seconds;
    }

    /// Moves its clock on, and adds the empty blocks of that time.
    pub fn age(&mut self, seconds: u64) {
        self.extra_seconds += seconds;
        self.pass(seconds.div_ceil(BLOCK_SECONDS));
    }

    /// From a stranger, in a block of its own.
    pub fn fund(&mut self, to: &str, amount: u64) -> String {
        let (hash, to) = (keccak256(fastrand::u128(..).to_be_bytes()), to.parse().unwrap());
        let input = transferCall { to, value: U256::from(amount) }.abi_encode().into();
        *self.balances.entry(STRANGER).or_default() += amount;
        self.mine_for(STRANGER, hash, input, Move { from: STRANGER, to, amount });
        hash.to_string()
    }

    /// Replaces the blocks from the latest with a payment on, unless that is final. Its payments
    /// are forgotten, and what strangers sent stays.
    pub fn reorganise(&mut self) {
        let latest = self.mined.iter().rfind(|it| it.sender != STRANGER).map(|it| it.block);
        let Some(block) = latest.filter(|block| block + FINAL_DEPTH > self.height()) else {
            return;
        };
        for entry in self.mined.extract_if(.., |it| it.block == block) {
            self.used_authorizations.remove(&!entry.hash);
            if let Some(Move { from, to, amount }) = entry.moved {
                *self.balances.entry(from).or_default() += amount;
                self.balances.entry(to).and_modify(|held| *held = held.saturating_sub(amount));
            }
        }
        for run in self.blocks.runs.iter_mut().filter(|run| run.last >= block) {
            run.salt = fastrand::u64(..);
        }
        self.pass(1);
    }

    /// Whether a block holds the settlement of the authorization with this nonce.
    pub fn has_used(&self, nonce: &str) -> bool {
        self.used_authorizations.contains(&nonce.parse::<B256>().unwrap())
    }

    /// A seller's settlement, in a block of its own.
    pub(super) fn transfer(&mut self, txid: B256, from: Address, to: Address, amount: u64) {
        self.mine_for(FACILITATOR, txid, (!txid).into(), Move { from, to, amount });
    }

    /// Adds it to the latest block.
    pub(super) fn include(&mut self, entry: Entry) {
        if let Some(Move { from, to, amount }) = entry.moved {
            *self.balances.entry(from).or_default() -= amount;
            *self.balances.entry(to).or_default() += amount;
        }
        self.mined.push(Entry { block: self.height(), ..entry });
    }

    pub(super) fn nonce_at(&self, sender: Address, block: u64) -> u64 {
        self.mined.iter().filter(|it| it.sender == sender && it.block <= block).count() as u64
    }

    pub(super) fn balance_at(&self, holder: Address, block: u64) -> u64 {
        let later = self.mined.iter().rev().take_while(|it| it.block > block);
        let held = self.balances.get(&holder).copied().unwrap_or(0);
        later.filter_map(|it| it.moved).fold(held, |held, Move { from, to, amount }| {
            let share = |party| if party == holder { amount } else { 0 };
            (held + share(from)).saturating_sub(share(to))
        })
    }

    fn mine_for(&mut self, sender: Address, hash: B256, input: Bytes, moved: Move) {
        self.pass(1);
        self.include(Entry {
            hash,
            block: 0,
            sender,
            nonce: self.mined.len() as u64,
            called: TOKEN,
            input,
            gas: 0,
            tip: 0,
            max_fee: 0,
            moved: Some(moved),
            reverted: false,
        });
    }
}

fn now() -> u64 {
    jiff::Timestamp::now().as_second().unsigned_abs()
}
