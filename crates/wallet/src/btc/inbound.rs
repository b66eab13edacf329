//! What others have paid to the wallet's addresses.

use std::collections::HashSet;

use bitcoin::{Address, TxOut};
use sovr_core::{Amount, Result};
use sovr_home::clock;

use super::account::Slot;
use super::node::{Status, Summary};
use super::store::AWAKE_MS;
use super::sync::{BATCH, COINBASE_MATURITY, MAX_HISTORY, View, by_script, few_at_a_time};
use crate::invoices::{Inbound, Look, Received};

/// How many emptied addresses a search by amount goes back.
const SEARCHED_AT_REST: usize = 100;

impl View<'_> {
    pub async fn received(self, look: Look) -> Result<Received> {
        let asked = match look {
            Look::At(index) => self.addresses([Slot::invoice(index)])?,
            Look::For(_) | Look::After { amount: _, .. } => {
                self.with_history(SEARCHED_AT_REST).await?
            }
        };
        let lists = asked.iter().map(|(_, address)| self.node.history(address, MAX_HISTORY));
        let mut summaries: Vec<_> = few_at_a_time(lists).await?.into_iter().flatten().collect();
        let tip = self.node.tip().await?;
        if let (Look::At(index), false) = (look, summaries.is_empty()) {
            self.store.wake(Slot::invoice(index), clock::now().wall + AWAKE_MS).await?;
        }

        let scripts = by_script(&asked);
        let wanted = |output: &TxOut| {
            scripts.contains_key(&output.script_pubkey)
                && !matches!(look, Look::For(amount) if amount.0 != output.value.to_sat())
        };
        // Oldest first, so that a transaction which was listed twice keeps its mined status.
        summaries.reverse();
        summaries.sort_by_key(|summary| summary.status.height().unwrap_or(u32::MAX));
        let mut seen = HashSet::new();
        summaries.retain(|summary| seen.insert(summary.txid) && summary.outputs.iter().any(wanted));
        if !summaries.is_empty() {
            let ours = self.every_script().await?;
            let is_ours = |coin: &TxOut| ours.contains_key(&coin.script_pubkey);
            summaries.retain(|summary| !summary.spent.iter().flatten().any(is_ours));
        }

        // Amounts come from raw transactions, whose txids are computed here.
        let mut payments = Vec::new();
        for batch in summaries.chunks(BATCH) {
            let txids: Vec<_> = batch.iter().map(|summary| summary.txid).collect();
            let (transactions, _) = self.parents(&txids).await?;
            for summary in batch {
                let tx = &transactions[&summary.txid];
                let shared = self.describe(summary, tx.is_coinbase(), tip);
                let paying = (0..).zip(&tx.output).filter(|(_, paid)| wanted(paid));
                payments.extend(paying.map(|(output, paid)| Inbound {
                    output,
                    amount: Amount(paid.value.to_sat()),
                    ..shared.clone()
                }));
            }
        }
        Ok(Received { tip: tip.into(), payments })
    }

    /// What the outputs of one transaction have in common.
    fn describe(self, summary: &Summary, is_coinbase: bool, tip: u32) -> Inbound {
        let network = self.account.network().params;
        let payer = |coin: &TxOut| Address::from_script(&coin.script_pubkey, network).ok();
        let confirmations = summary.status.confirmations(tip);
        Inbound {
            txid: summary.txid.to_string(),
            from: summary.spent.iter().flatten().filter_map(payer).map(|a| a.to_string()).collect(),
            height: summary.status.height().map(u64::from),
            confirmations,
            ts: match summary.status {
                Status::Mined { time, .. } => time.map(|seconds| i64::from(seconds) * 1000),
                Status::InMempool => None,
            },
            locked: is_coinbase && confirmations < COINBASE_MATURITY,
            ..Inbound::default()
        }
    }
}
