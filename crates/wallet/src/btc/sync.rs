//! Learns the wallet's state from one node, and checks it.

use std::collections::{BTreeMap, HashMap, HashSet};

use bdk_wallet::KeychainKind;
use bitcoin::{Address, Amount, FeeRate, ScriptBuf, Transaction, Txid};
use futures_util::{StreamExt, TryStreamExt, stream};
use sovr_core::Result;

use super::account::{Account, Slot};
use super::coins::{Coin, CoinState, Coins, MAX_UNCONFIRMED_ANCESTORS};
use super::node::{Node, Status, Unspent};
use super::store::{Scan, Store};
use super::{fees, history, label, total};
use crate::TxRecord;

/// Public servers allow about five requests a second.
const PARALLEL_REQUESTS: usize = 4;
/// Long work is saved after this many requests, so that an interrupted call loses little.
pub const BATCH: usize = 25;
const SCAN_GAP: u32 = 250;
const MAX_SCANNED: u32 = 20_000;
const MAX_COINS: usize = 20_000;
pub const MAX_HISTORY: usize = 1_000;
pub const COINBASE_MATURITY: u32 = 100;

/// The wallet as one node shows it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub node: &'a dyn Node,
    pub account: &'a Account,
    pub store: &'a Store,
}

/// A coin that the node says an address has.
struct Claim<'a> {
    coin: Unspent,
    slot: Slot,
    address: &'a Address,
}

impl View<'_> {
    pub async fn coins(self, in_flight: &[Transaction]) -> Result<Coins> {
        let watched = self.due().await?;
        let lists = few_at_a_time(watched.iter().map(|(_, a)| self.node.unspent(a))).await?;
        if lists.iter().map(Vec::len).sum::<usize>() > MAX_COINS {
            return Err(self.node.blame(&format!("lists more than {MAX_COINS} coins")));
        }
        self.note_activity(&watched, &lists, in_flight).await?;
        let mut claims = BTreeMap::<Txid, Vec<Claim>>::new();
        for ((slot, address), list) in watched.iter().zip(lists) {
            for coin in list {
                let siblings = claims.entry(coin.outpoint.txid).or_default();
                siblings.push(Claim { coin, slot: *slot, address });
            }
        }
        let coins = self.verify(&claims).await?;
        if total(coins.iter().map(|coin| coin.output.value)) > Amount::MAX_MONEY {
            return Err(self.node.blame("lists more bitcoin than will ever exist"));
        }
        let unmined = self.unmined(&coins, in_flight).await?;
        Ok(Coins::new(coins, in_flight, &unmined, &by_script(&watched)))
    }

    pub async fn fee_rate(self) -> Result<FeeRate> {
        let estimates = self.node.fee_estimates().await?;
        let mainnet = self.account.network().is_mainnet();
        fees::rate(&estimates, mainnet).map_err(|fault| self.node.blame(&fault))
    }

    pub async fn history(self, limit: usize) -> Result<Vec<TxRecord>> {
        let limit = limit.min(MAX_HISTORY);
        let watched = self.with_history(limit).await?;
        // Change first: its list holds our payments in the order that we made them.
        let lists = watched.iter().rev().map(|(_, address)| self.node.history(address, limit));
        let summaries = few_at_a_time(lists).await?.into_iter().flatten().collect();
        let (tip, network) = (self.node.tip().await?, self.account.network());
        Ok(history::records(summaries, &self.every_script().await?, network, tip, limit))
    }

    /// Bytes from the node that are sure to hash to `txid`.
    pub async fn fetch(self, txid: Txid) -> Result<Option<Transaction>> {
        match self.node.transaction(txid).await? {
            Some(tx) if tx.compute_txid() != txid => {
                Err(self.node.blame(&format!("sent another transaction when asked for {txid}")))
            }
            found => Ok(found),
        }
    }

    /// The ledger may not have heard yet that a payment was mined. The node is asked only when that
    /// could decide whether change can be spent.
    async fn unmined(self, coins: &[Coin], in_flight: &[Transaction]) -> Result<HashSet<Txid>> {
        if coins.iter().all(|coin| coin.state == CoinState::Confirmed) {
            return Ok(HashSet::new());
        }
        if in_flight.len() <= MAX_UNCONFIRMED_ANCESTORS {
            return Ok(in_flight.iter().map(Transaction::compute_txid).collect());
        }
        let latest = self.node.history(&self.account.address(Slot::CHANGE)?, 1).await?;
        Ok(latest.iter().filter(|tx| tx.status == Status::InMempool).map(|tx| tx.txid).collect())
    }

    /// A signature covers only the value that we state for its own coin, so a node that could
    /// misstate values could turn the difference into a fee.
    async fn verify(self, claims: &BTreeMap<Txid, Vec<Claim<'_>>>) -> Result<Vec<Coin>> {
        let txids: Vec<_> = claims.keys().copied().collect();
        let (mut coins, mut tip) = (Vec::new(), None);
        for (done, batch) in txids.chunks(BATCH).enumerate() {
            let (parents, fetched) = self.parents(batch).await?;
            if fetched && done > 0 {
                tracing::info!("btc: checked {} of {} transactions", done * BATCH, txids.len());
            }
            for (txid, parent) in parents {
                if parent.is_coinbase() && tip.is_none() {
                    tip = Some(self.node.tip().await?);
                }
                for claim in &claims[&txid] {
                    coins.push(self.verified(claim, &parent, tip.unwrap_or_default())?);
                }
            }
        }
        Ok(coins)
    }

    fn verified(self, claim: &Claim, parent: &Transaction, tip: u32) -> Result<Coin> {
        let Claim { coin: Unspent { outpoint, value, status }, slot, address } = *claim;
        let output = parent.output.get(outpoint.vout as usize).filter(|output| {
            output.value == value && address.matches_script_pubkey(&output.script_pubkey)
        });
        let output = output.ok_or_else(|| {
            let value = label(value);
            self.node.blame(&format!("lists {value} at {outpoint}, but that transaction differs"))
        })?;
        let immature = parent.is_coinbase() && status.confirmations(tip) < COINBASE_MATURITY;
        let waiting = status == Status::InMempool || immature;
        let state = if waiting { CoinState::Waiting } else { CoinState::Confirmed };
        Ok(Coin { outpoint, output: output.clone(), slot, state })
    }

    /// Also says whether any had to be fetched.
    pub async fn parents(self, txids: &[Txid]) -> Result<(HashMap<Txid, Transaction>, bool)> {
        let mut parents = self.store.transactions(txids).await?;
        let missing: Vec<_> =
            txids.iter().copied().filter(|id| !parents.contains_key(id)).collect();
        if missing.is_empty() {
            return Ok((parents, false));
        }
        let fetch = |txid: Txid| async move {
            let lacking = || self.node.blame(&format!("lists a coin of {txid}, which it lacks"));
            self.fetch(txid).await?.ok_or_else(lacking)
        };
        let fetched = few_at_a_time(missing.iter().copied().map(fetch)).await?;
        self.store.save_transactions(&fetched).await?;
        parents.extend(missing.into_iter().zip(fetched));
        Ok((parents, true))
    }

    /// Finds the addresses that these words used before, here or in another wallet.
    pub async fn scan(self, keychain: KeychainKind) -> Result<()> {
        let mut scan = self.store.scan(keychain).await?;
        while scan.gap < SCAN_GAP {
            if scan.next >= MAX_SCANNED {
                return Err(self.node.blame(&format!("shows use past {MAX_SCANNED} addresses")));
            }
            let batch = scan.next..scan.next + (BATCH as u32).min(SCAN_GAP - scan.gap);
            let ask = |index| async move {
                let address = self.account.address(Slot { keychain, index })?;
                Ok(self.node.is_used(&address).await?.then_some(index))
            };
            let answers = few_at_a_time(batch.clone().map(ask)).await?;
            let used: Vec<u32> = answers.into_iter().flatten().collect();
            let gap_start = used.last().map_or(scan.next - scan.gap, |last| last + 1);
            scan = Scan { next: batch.end, gap: batch.end - gap_start };
            self.store.save_scan(keychain, batch.start, scan, used).await?;
            let kind = if keychain == KeychainKind::External { "receiving" } else { "change" };
            let (checked, left) = (scan.next, SCAN_GAP - scan.gap);
            tracing::info!("btc: searched {checked} {kind} addresses, at least {left} to go");
        }
        Ok(())
    }
}

pub fn by_script(watched: &[(Slot, Address)]) -> HashMap<ScriptBuf, Slot> {
    watched.iter().map(|(slot, address)| (address.script_pubkey(), *slot)).collect()
}

/// The answers in order, or the first error.
pub fn few_at_a_time<T, Request: Future<Output = Result<T>>>(
    requests: impl Iterator<Item = Request>,
) -> stream::TryCollect<stream::Buffered<stream::Iter<std::vec::IntoIter<Request>>>, Vec<T>> {
    // Collected first: the compiler cannot show that a stream over a borrowing closure is `Send`.
    stream::iter(requests.collect::<Vec<_>>()).buffered(PARALLEL_REQUESTS).try_collect()
}
