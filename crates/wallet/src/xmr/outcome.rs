//! What became of our own payments.
//!
//! The wallet's status `failed` proves nothing: it says so of any payment that its daemon has lacked
//! for 500 s. It has no record of one whose reply it lost, or whose block was undone. A payment
//! has failed only when another transaction in a block has spent one of its coins.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use sovr_core::{Amount, Error, MINUTE_MS, Result, format_time};
use sovr_gate::{Found, Outcome, Transfer};
use sovr_home::clock;

use super::funds::Coins;
use super::rpc::Rpc;
use super::transfers::{self, Entry};
use super::tx::WalletTx;
use crate::XMR;

/// Ten blocks, on average.
const MINING_WAIT_MS: i64 = 20 * MINUTE_MS;

/// The wallet does not say which transaction spent a coin. So for each payment this keeps the
/// candidates: our transactions that were not final when the coin was first seen spent. The payment
/// has failed for good once these are final, however many later ones follow.
#[derive(Default)]
pub struct ConflictCandidates(Mutex<HashMap<String, Vec<String>>>);

pub async fn outcome(
    rpc: &Rpc,
    versions: &[WalletTx],
    candidates: &ConflictCandidates,
) -> Result<Outcome> {
    let first = versions.first().ok_or_else(|| Error::internal("a payment has no version"))?;
    let mut latest = None;
    for version in versions {
        latest = transfers::find(rpc, &version.tx_hash).await?;
        if let Some(mined) = latest.as_ref().filter(|entry| entry.is_mined()) {
            return Ok(Outcome::Mined { txid: mined.txid.clone(), is_final: mined.is_final() });
        }
    }
    if latest.is_some_and(|entry| !entry.is_dropped()) {
        return Ok(Outcome::Pending);
    }
    if !each_has_a_spent_coin(rpc, versions).await? {
        candidates.forget(&first.tx_hash);
        return Ok(Outcome::Unseen);
    }
    let mut sent = transfers::sent(rpc).await?;
    sent.retain(|entry| !entry.is_dropped());
    let is_version = |entry: &Entry| versions.iter().any(|it| it.tx_hash == entry.txid);
    // Asked again, because the wallet may have met a block or a reorganisation in between.
    if sent.is_empty()
        || sent.iter().any(is_version)
        || !each_has_a_spent_coin(rpc, versions).await?
    {
        return Ok(Outcome::Unseen);
    }
    let conflicts = candidates.among(&first.tx_hash, &sent);
    Ok(match conflicts.iter().all(|conflict| conflict.is_mined()) {
        true => Outcome::Failed { is_final: conflicts.iter().all(|conflict| conflict.is_final()) },
        false => Outcome::Unseen,
    })
}

/// Our transactions from `since` on that pay `transfer`. The chain hides recipients, so a wallet
/// that was made anew knows only amounts.
pub async fn paid_since(rpc: &Rpc, transfer: &Transfer, since: i64) -> Result<Vec<Found>> {
    let mut sent = transfers::sent(rpc).await?;
    sent.retain(|entry| entry.time() >= since && entry.pays(transfer) != Some(false));
    let is_certain = |entry: &&Entry| entry.pays(transfer).is_some() && !entry.is_dropped();
    let found = Vec::from_iter(sent.iter().filter(is_certain).map(|entry| Found {
        txid: entry.txid.clone(),
        fee: Amount::from(entry.fee),
        is_mined: entry.is_mined(),
    }));
    let Some(doubtful) = sent.first().filter(|_| found.is_empty()) else { return Ok(found) };
    let doubt = match doubtful.is_dropped() {
        true => "that the node has dropped, and that may yet be mined",
        false => "whose recipient it no longer knows",
    };
    Err(Error::unavailable(
        format!(
            "This identity was restored, and may have paid this invoice before: its wallet sent {} \
             in the transaction {}, {doubt}.",
            XMR.unit.label(transfer.amount),
            doubtful.txid
        ),
        "Ask the payee whether the invoice is paid. If it is not, pay its address and amount with \
         sovr_payment_send.",
    ))
}

/// A wallet sees a transaction from before its file was made only once that is in a block.
pub fn ensure_none_is_unmined(wallet_made_at: Option<i64>, invoiced_at: i64) -> Result<()> {
    let made_later = wallet_made_at.filter(|made_at| *made_at > invoiced_at);
    match made_later.map(|made_at| made_at.saturating_add(MINING_WAIT_MS)) {
        Some(clear_at) if clock::now().wall < clear_at => Err(Error::unavailable(
            "This identity was restored, and may have paid this invoice before: its wallet is \
             too new to see a transaction that is not yet in a block. Nothing was paid now.",
            format!("Repeat this call after {}.", format_time(clear_at)),
        )),
        _ => Ok(()),
    }
}

async fn each_has_a_spent_coin(rpc: &Rpc, versions: &[WalletTx]) -> Result<bool> {
    let spent = Coins::spent(rpc).await?;
    Ok(versions.iter().all(|version| spent.has_an_input_of(version)))
}

impl ConflictCandidates {
    /// They are chosen afresh when one of them has left the wallet's records.
    fn among<'a>(&self, payment: &str, sent: &'a [Entry]) -> Vec<&'a Entry> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let find = |txid: &String| sent.iter().find(|entry| entry.txid == *txid);
        if let Some(known) = all.get(payment).and_then(|txids| txids.iter().map(find).collect()) {
            return known;
        }
        let recent = Vec::from_iter(sent.iter().filter(|entry| !entry.is_final()));
        all.insert(payment.to_owned(), recent.iter().map(|entry| entry.txid.clone()).collect());
        recent
    }

    fn forget(&self, payment: &str) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(payment);
    }
}
