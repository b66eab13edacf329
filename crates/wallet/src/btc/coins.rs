//! Which coins the wallet has, and which it may spend, once its own payments are counted.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};

use bitcoin::{OutPoint, ScriptBuf, Transaction, TxOut, Txid};
use sovr_core::Amount;

use super::account::Slot;
use super::total;
use crate::Balance;

/// Nodes relay a chain of 25 unconfirmed transactions, counting the new one.
pub const MAX_UNCONFIRMED_ANCESTORS: usize = 24;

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

/// Largest first.
pub struct Coins(Vec<Coin>);

impl Coins {
    /// `listed` is what the node has, with every unconfirmed coin still `Waiting`. `in_flight` is
    /// oldest first, and only those of it in `unmined` count towards the relay limit.
    pub fn new(
        listed: Vec<Coin>,
        in_flight: &[Transaction],
        unmined: &HashSet<Txid>,
        ours: &HashMap<ScriptBuf, Slot>,
    ) -> Self {
        let mut coins: BTreeMap<_, _> = listed.into_iter().map(|c| (c.outpoint, c)).collect();
        let mut ancestry = HashMap::<Txid, HashSet<Txid>>::new();
        let mut change = HashSet::new();
        for tx in in_flight {
            let txid = tx.compute_txid();
            let inputs = || tx.input.iter().map(|input| input.previous_output);
            if unmined.contains(&txid) {
                let inherited = inputs().filter_map(|coin| ancestry.get(&coin.txid)).flatten();
                ancestry.insert(txid, inherited.copied().chain([txid]).collect());
            }
            // A node that still lists all of the inputs does not have the transaction.
            let unseen = inputs().filter_map(|coin| coins.remove(&coin)).count() == tx.input.len();
            for (vout, output) in (0..).zip(&tx.output) {
                let Some(&slot) = ours.get(&output.script_pubkey) else { continue };
                let (outpoint, state) = (OutPoint { txid, vout }, CoinState::Waiting);
                match coins.entry(outpoint) {
                    Entry::Occupied(_) => change.extend([outpoint]),
                    Entry::Vacant(entry) if unseen => {
                        entry.insert(Coin { outpoint, output: output.clone(), slot, state });
                    }
                    Entry::Vacant(_) => {}
                }
            }
        }
        let mut coins: Vec<_> = coins.into_values().collect();
        coins.sort_by_key(|coin| std::cmp::Reverse(coin.output.value));
        // One payment may spend all of the change together, so the limit applies to the union.
        let mut ancestors = HashSet::new();
        for coin in &mut coins {
            if coin.state == CoinState::Waiting
                && change.contains(&coin.outpoint)
                && let Some(own) = ancestry.get(&coin.outpoint.txid)
                && ancestors.union(own).count() <= MAX_UNCONFIRMED_ANCESTORS
            {
                ancestors.extend(own);
                coin.state = CoinState::OwnChange;
            }
        }
        Self(coins)
    }

    pub fn in_state(&self, states: &[CoinState]) -> impl Iterator<Item = &Coin> {
        self.0.iter().filter(move |coin| states.contains(&coin.state))
    }

    pub fn value(&self, states: &[CoinState]) -> bitcoin::Amount {
        total(self.in_state(states).map(|coin| coin.output.value))
    }

    pub fn balance(&self) -> Balance {
        Balance {
            confirmed: Amount(self.value(&[CoinState::Confirmed]).to_sat()),
            unconfirmed: Amount(self.value(&[CoinState::OwnChange, CoinState::Waiting]).to_sat()),
        }
    }
}
