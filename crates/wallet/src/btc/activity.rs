//! The transactions of the wallet's addresses, as nodes have listed them. A block's hash commits to
//! all earlier blocks, so an address's history is read only back to the first transaction that is
//! still in the same block. There is no I/O here.

use std::collections::{HashMap, HashSet};

use bdk_wallet::KeychainKind;
use bitcoin::{BlockHash, OutPoint, Script, Transaction, TxOut, Txid};
use serde::{Deserialize, Serialize};

use super::account::Slot;
use super::node::{ListedTx, Page, Status};
use super::total;

/// Esplora lists no more of an address's unconfirmed transactions.
const MAX_LISTED_WAITING: usize = 50;

#[derive(Default)]
pub struct Activity {
    known: HashMap<Txid, KnownTx>,
    lists: HashMap<Slot, HashMap<Txid, Listing>>,
    owners: HashMap<OutPoint, Slot>,
    spenders: HashMap<OutPoint, Vec<Txid>>,
    applied: u64,
    /// How many records had been applied when each list last changed.
    revisions: HashMap<Slot, u64>,
}

pub struct KnownTx {
    pub txid: Txid,
    pub tx: Transaction,
    /// What the node said that each input spends.
    pub spent: Vec<Option<TxOut>>,
    /// `None` once the node has forgotten it.
    pub status: Option<Status>,
    arrival: u64,
}

/// One stored row. A later listing replaces the earlier for its address and txid.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Record {
    Transaction { txid: Txid, tx: Transaction, spent: Vec<Option<TxOut>> },
    Listing { slot: Slot, txid: Txid, listing: Option<Listing> },
}

/// A transaction's place in one address's history.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    status: Status,
    /// Those that pay the address.
    outputs: Vec<u32>,
    /// Whether the history before it is still to be read.
    has_unread: bool,
}

impl Activity {
    pub fn apply(&mut self, record: Record) {
        self.applied += 1;
        if let Record::Listing { slot, .. } = record {
            self.revisions.insert(slot, self.applied);
        }
        match record {
            Record::Transaction { txid, tx, spent } => {
                for input in &tx.input {
                    self.spenders.entry(input.previous_output).or_default().push(txid);
                }
                self.known.insert(txid, KnownTx { txid, tx, spent, status: None, arrival: 0 });
            }
            Record::Listing { slot, txid, listing: None } => {
                self.lists.entry(slot).or_default().remove(&txid);
                self.set_status(txid, None);
            }
            Record::Listing { slot, txid, listing: Some(listing) } => {
                let coins = listing.outputs.iter().map(|vout| (OutPoint::new(txid, *vout), slot));
                self.owners.extend(coins);
                let inputs = self.get(txid).into_iter().flat_map(|known| &known.tx.input);
                let conflicts = inputs.flat_map(|input| self.spenders(input.previous_output));
                let replaced =
                    conflicts.filter(|conflict| conflict.txid != txid && conflict.is_waiting());
                for conflict in replaced.map(|conflict| conflict.txid).collect::<Vec<_>>() {
                    self.set_status(conflict, None);
                }
                self.set_status(txid, Some(listing.status));
                self.lists.entry(slot).or_default().insert(txid, listing);
            }
        }
    }

    /// What a page of an address's history changes. It is the first page, or follows `after`.
    pub fn changes(
        &self,
        slot: Slot,
        script: &Script,
        after: Option<Txid>,
        page: Page,
    ) -> Vec<Record> {
        let listed = |txid| self.lists.get(&slot)?.get(&txid);
        let mut records = Vec::new();
        if let Some(txid) = after {
            // Another reader has seen it leave the history, and reads what took its place.
            let Some(above) = listed(txid) else { return records };
            let listing = Some(Listing { has_unread: false, ..above.clone() });
            records.push(Record::Listing { slot, txid, listing });
        }
        let top = after.and_then(listed).and_then(|above| above.status.height());
        let gone = self.missing_from(slot, top, &page).into_iter();
        records.extend(gone.map(|txid| Record::Listing { slot, txid, listing: None }));

        let oldest_first = page.summaries.into_iter().rev().enumerate();
        for (index, ListedTx { txid, tx, spent, status }) in oldest_first {
            let before = listed(txid).filter(|before| before.status == status);
            let paying = (0..).zip(&tx.output).filter(|(_, out)| out.script_pubkey == *script);
            let listing = Listing {
                status,
                outputs: paying.map(|(vout, _)| vout).collect(),
                has_unread: index == 0 && !page.is_last && before.is_none_or(|it| it.has_unread),
            };
            if self.get(txid).is_none() {
                records.push(Record::Transaction { txid, tx, spent });
            }
            if before != Some(&listing) || self.status(txid) != Some(status) {
                records.push(Record::Listing { slot, txid, listing: Some(listing) });
            }
        }
        records
    }

    /// The newest transaction of an address whose predecessors are still to be read.
    pub fn unread_after(&self, slot: Slot) -> Option<Txid> {
        let open = self.listings(slot).filter(|(_, listing)| listing.has_unread);
        open.max_by_key(|(_, listing)| listing.status.height()).map(|(txid, _)| *txid)
    }

    pub fn revision(&self, slot: Slot) -> u64 {
        self.revisions.get(&slot).copied().unwrap_or(0)
    }

    pub fn get(&self, txid: Txid) -> Option<&KnownTx> {
        self.known.get(&txid)
    }

    pub fn status(&self, txid: Txid) -> Option<Status> {
        self.get(txid)?.status
    }

    /// What the node has, in the order of the chain and then of the mempool.
    pub fn oldest_first(&self) -> Vec<(&KnownTx, Status)> {
        in_order(self.known.values())
    }

    /// The same for one address.
    pub fn oldest_first_at(&self, slot: Slot) -> Vec<(&KnownTx, Status)> {
        in_order(self.listings(slot).filter_map(|(txid, _)| self.get(*txid)))
    }

    pub fn output(&self, coin: OutPoint) -> Option<&TxOut> {
        self.get(coin.txid)?.tx.output.get(coin.vout as usize)
    }

    pub fn owner(&self, coin: OutPoint) -> Option<Slot> {
        self.owners.get(&coin).copied()
    }

    /// Every output that was ever listed as ours.
    pub fn owned(&self) -> impl Iterator<Item = (OutPoint, Slot)> {
        self.owners.iter().map(|(coin, slot)| (*coin, *slot))
    }

    /// Whether it spends a coin of ours.
    pub fn is_outgoing(&self, tx: &Transaction) -> bool {
        tx.input.iter().any(|input| self.owners.contains_key(&input.previous_output))
    }

    /// `None` unless all that it spends is known.
    pub fn fee(&self, tx: &Transaction) -> Option<bitcoin::Amount> {
        let spent = tx.input.iter().map(|input| Some(self.output(input.previous_output)?.value));
        total(spent.collect::<Option<Vec<_>>>()?)
            .checked_sub(total(tx.output.iter().map(|output| output.value)))
    }

    /// The transactions that spend a coin and that the node has. A reorganisation can briefly leave
    /// more than one.
    pub fn spenders(&self, coin: OutPoint) -> impl Iterator<Item = &KnownTx> {
        let all = self.spenders.get(&coin).into_iter().flatten();
        all.filter_map(|txid| self.get(*txid)).filter(|known| known.status.is_some())
    }

    pub fn mined_spender(&self, coin: OutPoint) -> Option<&KnownTx> {
        self.spenders(coin).find(|known| !known.is_waiting())
    }

    pub fn statuses(&self, slot: Slot) -> impl Iterator<Item = Status> {
        self.listings(slot).map(|(_, listing)| listing.status)
    }

    /// Whether an address may have unconfirmed transactions that the node does not list.
    pub fn is_truncated(&self, slot: Slot) -> bool {
        is_truncated(self.statuses(slot))
    }

    /// What blocks have paid to an address.
    pub fn received(&self, slot: Slot) -> bitcoin::Amount {
        let mined = self.listings(slot).filter(|(_, it)| it.status != Status::InMempool);
        let coins =
            mined.flat_map(|(txid, it)| it.outputs.iter().map(|n| OutPoint::new(*txid, *n)));
        total(coins.filter_map(|coin| self.output(coin)).map(|output| output.value))
    }

    /// The last address of a keychain that appears in a block, or else 0.
    pub fn last_mined(&self, keychain: KeychainKind) -> u32 {
        let slots = self.blocks().map(|(slot, ..)| slot);
        slots.filter(|slot| slot.keychain == keychain).map(|slot| slot.index).max().unwrap_or(0)
    }

    /// Each address with each block that it appears in.
    pub fn blocks(&self) -> impl Iterator<Item = (Slot, u32, BlockHash)> {
        self.lists.iter().flat_map(|(slot, list)| {
            let blocks = list.values().filter_map(|listing| listing.status.block());
            blocks.map(|(height, hash)| (*slot, height, hash))
        })
    }

    /// The transactions that this page should hold, by their stored status, and does not.
    fn missing_from(&self, slot: Slot, top: Option<u32>, page: &Page) -> Vec<Txid> {
        let statuses = || page.summaries.iter().map(|summary| summary.status);
        let present: HashSet<_> = page.summaries.iter().map(|summary| summary.txid).collect();
        let blocks: HashMap<_, _> = statuses().filter_map(Status::block).collect();
        let bottom = blocks.keys().min().copied().filter(|_| !page.is_last);
        let has_all_waiting = top.is_none() && !is_truncated(statuses());
        let is_covered = |status: Status| match status.block() {
            None => has_all_waiting,
            Some((height, hash)) => {
                (bottom.is_none_or(|it| it < height) && top.is_none_or(|it| height < it))
                    || blocks.get(&height).is_some_and(|now| *now != hash)
            }
        };
        let missing = self.listings(slot).filter(|(txid, _)| !present.contains(*txid));
        missing.filter(|(_, listing)| is_covered(listing.status)).map(|(txid, _)| *txid).collect()
    }

    fn listings(&self, slot: Slot) -> impl Iterator<Item = (&Txid, &Listing)> {
        self.lists.get(&slot).into_iter().flatten()
    }

    fn set_status(&mut self, txid: Txid, status: Option<Status>) {
        if let Some(known) = self.known.get_mut(&txid).filter(|known| known.status != status) {
            (known.status, known.arrival) = (status, self.applied);
        }
    }
}

impl KnownTx {
    pub fn is_waiting(&self) -> bool {
        self.status == Some(Status::InMempool)
    }
}

fn in_order<'a>(known: impl Iterator<Item = &'a KnownTx>) -> Vec<(&'a KnownTx, Status)> {
    let mut all: Vec<_> = known.filter_map(|it| Some((it, it.status?))).collect();
    all.sort_by_key(|(known, status)| (status.height().unwrap_or(u32::MAX), known.arrival));
    all
}

fn is_truncated(statuses: impl Iterator<Item = Status>) -> bool {
    statuses.filter(|status| *status == Status::InMempool).count() >= MAX_LISTED_WAITING
}

#[cfg(test)]
mod tests;
