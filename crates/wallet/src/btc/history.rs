//! Tells transactions from the wallet's side.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use bitcoin::{Address, ScriptBuf, TxOut};
use sovr_core::{Amount, Chain};

use super::account::Slot;
use super::node::{Status, Summary};
use super::settings::BtcNetwork;
use crate::{Direction, TxRecord};

/// Merges the histories of several addresses into the latest `limit` records.
pub fn records(
    mut summaries: Vec<Summary>,
    ours: &HashMap<ScriptBuf, Slot>,
    network: BtcNetwork,
    tip: u32,
    limit: usize,
) -> Vec<TxRecord> {
    summaries.sort_by_key(|summary| match summary.status {
        Status::InMempool => Reverse(u32::MAX),
        Status::Mined { height, .. } => Reverse(height),
    });
    let mut seen = HashSet::new();
    let distinct = summaries.iter().filter(|summary| seen.insert(summary.txid));
    distinct.take(limit).map(|summary| record(summary, ours, network, tip)).collect()
}

fn record(
    Summary { txid, spent, outputs, status }: &Summary,
    ours: &HashMap<ScriptBuf, Slot>,
    network: BtcNetwork,
    tip: u32,
) -> TxRecord {
    let is_ours = |output: &&TxOut| ours.contains_key(&output.script_pubkey);
    let sum = |outputs: &[&TxOut]| outputs.iter().map(|o| Amount(o.value.to_sat())).sum::<Amount>();
    let (own_inputs, payers): (Vec<_>, Vec<_>) = spent.iter().flatten().partition(is_ours);
    let (own_outputs, payees): (Vec<_>, Vec<_>) = outputs.iter().partition(is_ours);
    let (gave, got) = (sum(&own_inputs), sum(&own_outputs));
    // Where others gave inputs too, nothing says who paid the fee.
    let fee = (own_inputs.len() == spent.len()).then(|| gave.minus(got).minus(sum(&payees)));
    let (direction, amount, others) = if got >= gave {
        (Direction::In, got.minus(gave), payers)
    } else {
        (Direction::Out, gave.minus(got).minus(fee.unwrap_or_default()), payees)
    };
    let address = |other: &&TxOut| Address::from_script(&other.script_pubkey, network.params).ok();
    let unit = Chain::Btc.unit();
    TxRecord {
        txid: txid.to_string(),
        direction,
        amount: unit.format(amount),
        amount_base: amount,
        fee: fee.map(|fee| unit.format(fee)),
        counterparty: others.iter().find_map(address).map(|address| address.to_string()),
        confirmed: *status != Status::InMempool,
        confirmations: status.confirmations(tip),
        ts: match status {
            Status::Mined { time: Some(seconds), .. } => Some(i64::from(*seconds) * 1000),
            _ => None,
        },
        memo: None,
    }
}
