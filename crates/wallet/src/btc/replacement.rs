//! A further version of an open payment: the same with a higher fee, or one that pays nobody. It
//! spends the coins of the last version, so that only one of them can be mined.

use std::collections::HashSet;

use bitcoin::{Script, Transaction, TxOut, Txid};
use sovr_core::{Code, Error, MINUTE_MS, Result};
use sovr_gate::Urgency;

use super::account::Slot;
use super::activity::Activity;
use super::coins::{Coin, Coins};
use super::node::Status;
use super::selection::{Price, Selection, Selector};
use super::sync::NodeView;
use super::watch::SyncScope;
use super::{inputs, total};

/// Two blocks, on average.
const MIN_WAIT_MS: i64 = 20 * MINUTE_MS;

pub struct ReplacementRequest<'a> {
    /// Oldest first.
    pub versions: &'a [Transaction],
    pub latest: &'a Transaction,
    pub others: &'a [Transaction],
    /// `None` cancels.
    pub payment: Option<&'a TxOut>,
    pub change: &'a Script,
    pub urgency: Urgency,
    pub fee_limit: u64,
}

impl NodeView<'_> {
    /// A payment may wait for days, so the node is asked only for what could change the answer.
    pub async fn replace(
        self,
        wanted: &ReplacementRequest<'_>,
        rate: u64,
    ) -> Result<Option<Selection>> {
        // Its own coins count only once those of its waiting ancestors are known too.
        let knows_coins = |activity: &Activity| {
            let is_mined = |tx: &Transaction| {
                activity.status(tx.compute_txid()).and_then(Status::height).is_some()
            };
            let waiting = wanted.others.iter().filter(|tx| !is_mined(tx));
            waiting.chain([wanted.latest]).all(|tx| activity.fee(tx).is_some())
        };
        let is_known = self.store.activity(knows_coins).await?;
        let tip = match self.store.tip().await? {
            Some(tip) if is_known && wanted.urgency != Urgency::Owner => tip,
            _ => self.sync(SyncScope::Known).await?.tip,
        };
        match self.replace_at(wanted, rate, tip.height).await {
            Err(short) if short.code == Code::InsufficientFunds => {
                let tip = self.follow_chain().await?.height;
                let mut watched = self.store.watched().await?.into_iter();
                if watched.any(|it| it.slot == Slot::RECEIVE && it.checked_height != Some(tip)) {
                    self.sync(SyncScope::Known).await?;
                }
                self.replace_at(wanted, rate, tip).await
            }
            answer => answer,
        }
    }

    async fn replace_at(
        self,
        wanted: &ReplacementRequest<'_>,
        rate: u64,
        tip: u32,
    ) -> Result<Option<Selection>> {
        let all = Vec::from_iter(wanted.others.iter().chain([wanted.latest]).cloned());
        let coins = self.coins(&all, tip).await?;
        self.store.activity(|activity| wanted.choose(activity, &coins, rate)).await?
    }
}

impl ReplacementRequest<'_> {
    /// Whether it has waited long enough and can be replaced. This asks no node.
    pub fn is_due(&self) -> Result<bool> {
        if matches!(self.urgency, Urgency::Waited(ms) if ms < MIN_WAIT_MS) {
            return Ok(false);
        }
        let pays_another = |tx: &&&Transaction| {
            self.payment.is_some() || tx.output.iter().any(|it| it.script_pubkey != *self.change)
        };
        let Some(last) = self.descendants().iter().rfind(pays_another).map(|it| it.compute_txid())
        else {
            return Ok(true);
        };
        let hint = if self.payment.is_some() {
            "Bump that one, whose fee then pays for both. `sovr payment list` gives its id."
        } else {
            "Cancel the later payments first, from the last. `sovr payment list` gives their ids."
        };
        let message = format!("This payment cannot be replaced: {last} spends its change.");
        self.decline(Error::invalid(message, hint)).map(|_| false)
    }

    fn choose(&self, activity: &Activity, coins: &Coins, rate: u64) -> Result<Option<Selection>> {
        let mut txids = self.versions.iter().map(Transaction::compute_txid);
        if let Some(txid) = txids.find(|it| activity.status(*it).and_then(Status::height).is_some())
        {
            let message = format!("This payment is already in a block, as {txid}.");
            return self.decline(Error::invalid(message, "Nothing can change it now."));
        }
        let kept: Vec<Coin> =
            inputs(self.latest).filter_map(|it| coins.find(it)).cloned().collect();
        let spent: HashSet<_> = kept.iter().map(|coin| coin.outpoint).collect();
        if !self.versions.iter().all(|tx| inputs(tx).any(|coin| spent.contains(&coin))) {
            return self.decline(Error::invalid(
                "The coins of this payment are gone, so nothing can take its place.",
                "It fails by itself once what took them is six blocks deep.",
            ));
        }
        let has_lost_coins = kept.len() < self.latest.input.len();
        if self.urgency != Urgency::Owner && !has_lost_coins && !self.would_gain(coins, rate) {
            return Ok(None);
        }

        let paid = total(self.latest.output.iter().map(|output| output.value));
        let known_fee = total(kept.iter().map(|coin| coin.output.value)).checked_sub(paid);
        let fee = activity.fee(self.latest).or(known_fee).unwrap_or_default().to_sat();
        let evicted = self.descendants().into_iter().filter_map(|tx| activity.fee(tx));
        let replaced = fee + total(evicted).to_sat();
        let old_rate = fee / self.latest.vsize() as u64;
        let at = |own_rate| {
            let selector =
                Selector::new(coins, Price { rate, own_rate, replaced }, self.change.into());
            selector.replace(kept.clone(), self.payment)
        };
        // The owner asks for a step that makes a difference, where the fee limit allows one.
        if self.urgency == Urgency::Owner
            && self.payment.is_some()
            && let Ok(selection) = at(old_rate + old_rate / 4 + 1)
            && selection.fee().to_sat() <= self.fee_limit
        {
            return Ok(Some(selection));
        }
        at(old_rate + 1).map(Some)
    }

    /// Whether it pays too little, and more would get it in. A node takes a parent that it lacks
    /// together with its child, but no earlier ancestor.
    fn would_gain(&self, coins: &Coins, rate: u64) -> bool {
        let txid = self.latest.compute_txid();
        let lacking = |txid| coins.unmined(txid).filter(|it| !it.is_seen);
        let mut parents = inputs(self.latest).filter_map(|coin| lacking(coin.txid));
        coins.shortfalls(rate).of([txid]) > 0
            && !parents.any(|parent| parent.parents.iter().any(|it| lacking(*it).is_some()))
    }

    /// The open payments that cannot be mined without one of the versions, oldest first.
    fn descendants(&self) -> Vec<&Transaction> {
        let mut family: HashSet<Txid> = self.versions.iter().map(|it| it.compute_txid()).collect();
        let is_related = |tx: &&Transaction| {
            inputs(tx).any(|coin| family.contains(&coin.txid)) && family.insert(tx.compute_txid())
        };
        self.others.iter().filter(is_related).collect()
    }

    /// An error for the owner's command, and no replacement for an automatic attempt.
    fn decline(&self, why: Error) -> Result<Option<Selection>> {
        if self.urgency == Urgency::Owner { Err(why) } else { Ok(None) }
    }
}
