//! Which coins the wallet has, and which it may spend, once its own payments are counted.

use std::collections::{BTreeMap, HashMap, HashSet};

use bitcoin::{OutPoint, ScriptBuf, Transaction, TxOut, Txid};
use sovr_core::Amount;

use super::account::Slot;
use super::activity::Activity;
use super::node::Status;
use super::{inputs, total};
use crate::Balance;

/// Nodes relay a chain of 25 unconfirmed transactions, counting the new one.
const MAX_UNCONFIRMED_ANCESTORS: usize = 24;
pub const COINBASE_MATURITY: u32 = 100;

#[derive(Debug, Clone)]
pub struct Coin {
    pub outpoint: OutPoint,
    pub output: TxOut,
    pub slot: Slot,
    pub state: CoinState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CoinState {
    Confirmed,
    /// From our own payment, which the node has. Nobody else can take it back.
    OwnChange,
    /// Cannot be spent until more blocks are mined.
    Waiting,
}

#[derive(Default)]
pub struct Coins {
    /// Largest first.
    free: Vec<Coin>,
    /// Those that an unconfirmed transaction spends.
    reserved: HashMap<OutPoint, Coin>,
    /// Oldest first.
    unmined: Vec<Unmined>,
}

/// A payment of ours that could still be mined.
pub struct Unmined {
    pub txid: Txid,
    pub parents: HashSet<Txid>,
    /// Whether the node has it.
    pub is_seen: bool,
    fee: u64,
    size: u64,
}

/// By how much each unconfirmed payment of ours, with its ancestors, falls short of a fee rate.
pub struct Shortfalls(HashMap<Txid, u64>);

impl CoinState {
    pub const ALL: [Self; 3] = [Self::Confirmed, Self::OwnChange, Self::Waiting];
}

impl Coins {
    /// `in_flight` is oldest first. `fixed` has the addresses where its change can be.
    pub fn new(
        activity: &Activity,
        in_flight: &[Transaction],
        fixed: &HashMap<ScriptBuf, Slot>,
        tip: u32,
    ) -> Self {
        let mut coins = unspent_in_blocks(activity, tip);
        let (mut taken, mut held, mut unmined) = (HashSet::new(), HashSet::new(), Vec::new());
        for tx in in_flight {
            let txid = tx.compute_txid();
            let status = activity.status(txid);
            if status.and_then(Status::height).is_some() {
                continue;
            }
            let funds = inputs(tx).map(|coin| Some(coins.get(&coin)?.output.value));
            let Some(funds) = funds.collect::<Option<Vec<_>>>() else {
                // Another transaction has spent one of its coins, which a reorganisation could undo.
                held.extend(inputs(tx));
                coins.retain(|coin, _| coin.txid != txid);
                continue;
            };
            taken.extend(inputs(tx));
            // The node may still have a version that this one replaces.
            for conflict in inputs(tx).flat_map(|coin| activity.spenders(coin)) {
                if conflict.txid != txid {
                    coins.retain(|coin, _| coin.txid != conflict.txid);
                }
            }
            for (vout, output) in (0..).zip(&tx.output) {
                if let Some(&slot) = fixed.get(&output.script_pubkey) {
                    let (outpoint, state) = (OutPoint { txid, vout }, CoinState::Waiting);
                    coins.insert(outpoint, Coin { outpoint, output: output.clone(), slot, state });
                }
            }
            let paid = total(tx.output.iter().map(|output| output.value));
            unmined.push(Unmined {
                txid,
                parents: inputs(tx).map(|coin| coin.txid).collect(),
                is_seen: status.is_some(),
                fee: total(funds).to_sat().saturating_sub(paid.to_sat()),
                size: tx.vsize() as u64,
            });
        }
        let (reserved, mut free): (Vec<_>, Vec<_>) = coins.into_values().partition(|coin| {
            taken.contains(&coin.outpoint) || activity.spenders(coin.outpoint).next().is_some()
        });
        free.sort_by_key(|coin| std::cmp::Reverse(coin.output.value));
        release_change(&mut free, &unmined);
        for coin in free.iter_mut().filter(|coin| held.contains(&coin.outpoint)) {
            coin.state = CoinState::Waiting;
        }
        let reserved = reserved.into_iter().map(|coin| (coin.outpoint, coin)).collect();
        Self { free, reserved, unmined }
    }

    #[cfg(test)]
    pub fn of(mut free: Vec<Coin>) -> Self {
        free.sort_by_key(|coin| std::cmp::Reverse(coin.output.value));
        Self { free, ..Self::default() }
    }

    pub fn in_state(&self, states: &[CoinState]) -> impl Iterator<Item = &Coin> {
        self.free.iter().filter(move |coin| states.contains(&coin.state))
    }

    /// A coin that no block has spent, whether or not a payment of ours does.
    pub fn find(&self, outpoint: OutPoint) -> Option<&Coin> {
        self.reserved.get(&outpoint).or_else(|| self.free.iter().find(|it| it.outpoint == outpoint))
    }

    pub fn unmined(&self, txid: Txid) -> Option<&Unmined> {
        self.unmined.iter().find(|payment| payment.txid == txid)
    }

    /// A payment whose change cannot be spent, because the node lacks it.
    pub fn blocker(&self) -> Option<Txid> {
        let parents = self.free.iter().filter_map(|coin| self.unmined(coin.outpoint.txid));
        parents.filter(|parent| !parent.is_seen).map(|parent| parent.txid).next()
    }

    /// A parent that pays more than the rate is mined alone, so its excess helps no child.
    pub fn shortfalls(&self, rate: u64) -> Shortfalls {
        let mut all = Shortfalls(HashMap::new());
        for Unmined { txid, parents, fee, size, .. } in &self.unmined {
            let needed = all.of(parents.iter().copied()) + rate * size;
            all.0.insert(*txid, needed.saturating_sub(*fee));
        }
        all
    }

    pub fn value(&self, states: &[CoinState]) -> bitcoin::Amount {
        total(self.in_state(states).map(|coin| coin.output.value))
    }

    pub fn balance(&self) -> Balance {
        let value = |states: &[CoinState]| Amount::from(self.value(states).to_sat());
        let unconfirmed = value(&[CoinState::OwnChange, CoinState::Waiting]);
        Balance { confirmed: value(&[CoinState::Confirmed]), unconfirmed, ..Balance::default() }
    }
}

impl Shortfalls {
    pub fn of(&self, txids: impl IntoIterator<Item = Txid>) -> u64 {
        let short: HashMap<_, _> =
            txids.into_iter().filter_map(|txid| self.0.get_key_value(&txid)).collect();
        short.into_values().sum()
    }
}

fn unspent_in_blocks(activity: &Activity, tip: u32) -> BTreeMap<OutPoint, Coin> {
    let unspent = activity.owned().filter(|(coin, _)| activity.mined_spender(*coin).is_none());
    let describe = |(outpoint, slot): (OutPoint, Slot)| {
        let parent = activity.get(outpoint.txid)?;
        let needed = if parent.tx.is_coinbase() { COINBASE_MATURITY } else { 1 };
        let is_deep = parent.status?.confirmations(tip) >= needed;
        let state = if is_deep { CoinState::Confirmed } else { CoinState::Waiting };
        Some((outpoint, Coin { outpoint, output: activity.output(outpoint)?.clone(), slot, state }))
    };
    unspent.filter_map(describe).collect()
}

/// One payment may spend all of the change together, so the relay limit applies to the union.
fn release_change(coins: &mut [Coin], unmined: &[Unmined]) {
    let mut ancestry = HashMap::<Txid, HashSet<Txid>>::new();
    for payment in unmined.iter().filter(|payment| payment.is_seen) {
        let inherited = payment.parents.iter().filter_map(|txid| ancestry.get(txid)).flatten();
        ancestry.insert(payment.txid, inherited.copied().chain([payment.txid]).collect());
    }
    let mut ancestors = HashSet::new();
    for coin in coins {
        if let Some(own) = ancestry.get(&coin.outpoint.txid)
            && ancestors.union(own).count() <= MAX_UNCONFIRMED_ANCESTORS
        {
            ancestors.extend(own);
            coin.state = CoinState::OwnChange;
        }
    }
}
