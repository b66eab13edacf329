//! Turns transactions into history records: direction, amount, fee and counterparty.

use bitcoin::{Address, OutPoint, TxOut};
use sovr_core::Amount;

use super::activity::{Activity, KnownTx};
use super::inputs;
use super::node::Status;
use super::settings::BtcNetwork;
use crate::{BTC, Direction, TxRecord};

const MAX_HISTORY: usize = 1_000;

/// The latest `limit` transactions, newest first.
pub fn records(activity: &Activity, network: BtcNetwork, tip: u32, limit: usize) -> Vec<TxRecord> {
    let latest = activity.oldest_first().into_iter().rev().take(limit.min(MAX_HISTORY));
    latest.map(|(known, status)| record(activity, known, status, network, tip)).collect()
}

fn record(
    activity: &Activity,
    KnownTx { txid, tx, spent, .. }: &KnownTx,
    status: Status,
    network: BtcNetwork,
    tip: u32,
) -> TxRecord {
    let (mut own_inputs, mut payers) = (Vec::new(), Vec::new());
    for (coin, claimed) in inputs(tx).zip(spent) {
        match activity.owner(coin).and(activity.output(coin)) {
            Some(output) => own_inputs.push(output),
            None => payers.extend(claimed),
        }
    }
    let (mut own_outputs, mut payees) = (Vec::new(), Vec::new());
    for (vout, output) in (0..).zip(&tx.output) {
        match activity.owner(OutPoint::new(*txid, vout)) {
            Some(_) => own_outputs.push(output),
            None => payees.push(output),
        }
    }
    let sum =
        |outputs: &[&TxOut]| outputs.iter().map(|o| Amount::from(o.value.to_sat())).sum::<Amount>();
    let (gave, got) = (sum(&own_inputs), sum(&own_outputs));
    // Where others gave inputs too, nothing says who paid the fee.
    let fee = (own_inputs.len() == spent.len()).then(|| gave.minus(got).minus(sum(&payees)));
    let (direction, amount, others) = if got >= gave {
        (Direction::In, got.minus(gave), payers)
    } else {
        (Direction::Out, gave.minus(got).minus(fee.unwrap_or_default()), payees)
    };
    let address = |other: &&TxOut| Address::from_script(&other.script_pubkey, network.params).ok();
    let unit = BTC.unit;
    TxRecord {
        txid: txid.to_string(),
        direction,
        amount: unit.format(amount),
        amount_base: amount,
        fee: fee.map(|fee| unit.format(fee)),
        counterparty: others.iter().find_map(address).map(|address| address.to_string()),
        confirmed: status != Status::InMempool,
        confirmations: status.confirmations(tip),
        ts: status.time(),
        memo: None,
    }
}
