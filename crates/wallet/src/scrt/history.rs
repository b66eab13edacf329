//! What the chain's events say that an address has paid and received.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use hex::FromHex;
use serde_json::Value;
use sovr_core::text::printable;
use sovr_core::{Address, Amount, Chain, Error, Result, format_time};
use sovr_gate::{Found, Transfer};
use tokio::time::timeout;

use super::DENOM;
use super::inbound::Payment;
use super::lcd::{Node, Search, number};
use crate::{Direction, TxRecord};

/// The most that a node gives at once.
pub const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 20;
const SEARCH_LIMIT: Duration = Duration::from_secs(40);
const MAX_MEMO_CHARS: usize = 256;

#[derive(Default)]
pub struct Page {
    pub transactions: Vec<Included>,
    /// Over all pages.
    pub total: u64,
}

/// A transaction in a block. One that failed has still used its fee and its sequence.
pub struct Included {
    pub txid: String,
    pub height: u64,
    pub succeeded: bool,
    /// `address/sequence`, for each signer.
    pub slots: Vec<String>,
    ts: Option<i64>,
    memo: Option<String>,
    moves: Vec<Move>,
}

/// SCRT changing hands.
struct Move {
    from: Option<Address>,
    to: Option<Address>,
    amount: Amount,
    is_fee: bool,
}

/// Newest first. A query has no OR, so each direction is asked apart.
pub async fn latest(node: Node<'_>, me: &Address, limit: usize) -> Result<Vec<TxRecord>> {
    let [sent, received] = ["sender", "recipient"].map(|role| format!("transfer.{role}='{me}'"));
    let is_enough = |found: &[Included]| {
        found.iter().filter(|tx| tx.record(me, node.tip).is_some()).count() >= limit
    };
    let ((mut all, _), (received, _)) =
        tokio::try_join!(search(node, &sent, is_enough), search(node, &received, is_enough))?;
    all.extend(received);
    all.sort_by_key(|tx| Reverse(tx.height));
    let mut seen = HashSet::new();
    let distinct = all.iter().filter(|tx| seen.insert(&tx.txid));
    Ok(distinct.filter_map(|tx| tx.record(me, node.tip)).take(limit).collect())
}

/// Our transactions from `since` on that pay `transfer`'s invoice in full, by its id in the memo.
pub async fn paid_since(
    node: Node<'_>,
    me: &Address,
    transfer: &Transfer,
    since: i64,
) -> Result<Vec<Found>> {
    let (Some(id), to) = (transfer.invoice_id(), transfer.to.parse()?) else {
        return Ok(Vec::new());
    };
    // Read first, so that the index is measured against no newer state than it was asked about.
    let used = node.account(me).await?.map_or(0, |account| account.sequence);
    let Some(last) = used.checked_sub(1) else { return Ok(Vec::new()) };
    let ours = node.search(Search::newest(&format!("transfer.sender='{me}'"))).await?;

    let events = format!("transfer.sender='{me}' AND transfer.recipient='{to}'");
    let is_enough =
        |found: &[Included]| found.last().and_then(|tx| tx.ts).is_some_and(|ts| ts < since);
    let (candidates, is_whole) = search(node, &events, is_enough).await?;
    let names_it = |memo: &str| <[u8; 16]>::from_hex(memo.trim()) == Ok(id);
    let paying = candidates.iter().filter(|tx| {
        tx.memo.as_deref().is_some_and(names_it) && tx.paid(me, &to) >= transfer.amount
    });
    let found = Vec::from_iter(paying.map(|tx| Found {
        txid: tx.txid.clone(),
        fee: tx.fee_of(me).unwrap_or_default(),
        is_mined: true,
    }));
    if !found.is_empty() {
        return Ok(found);
    }

    // Each sequence was used by one transaction, so they can be counted.
    let lags =
        ours.transactions.first().is_some_and(|it| !it.slots.contains(&format!("{me}/{last}")));
    let is_covered = ours.total >= used || node.pruned_until().await?.is_some_and(|ts| ts <= since);
    if is_whole && is_covered && !lags {
        return Ok(found);
    }
    let gap = format!("does not show all that this wallet has paid since {}", format_time(since));
    Err(Error::unavailable(
        format!(
            "{} This identity was restored, and may have paid this invoice before.",
            node.blame(&gap).message
        ),
        "Ask the payee whether it is paid, and if not for a new invoice. Or the owner sets \
         scrt.lcdUrl to a node with that history.",
    ))
}

/// Newest first, and whether they are enough, or all, within [`MAX_PAGES`].
async fn search(
    node: Node<'_>,
    events: &str,
    is_enough: impl Fn(&[Included]) -> bool,
) -> Result<(Vec<Included>, bool)> {
    let pages = async {
        let (mut seen, mut found) = (HashSet::new(), Vec::new());
        for page in 1..=MAX_PAGES {
            let search = Search { page, size: PAGE_SIZE, ..Search::newest(events) };
            let Page { transactions, total } = node.search(search).await?;
            let before = seen.len();
            found.extend(transactions.into_iter().filter(|tx| seen.insert(tx.txid.clone())));
            // A new transaction pushes a known one onto the last page, which then adds nothing.
            let is_last = (page * PAGE_SIZE) as u64 >= total;
            if seen.len() == before && total > 0 && (page == 1 || !is_last) {
                return Err(node.blame("repeats or withholds pages of history"));
            }
            if is_last || is_enough(&found) {
                return Ok((found, true));
            }
        }
        Ok((found, false))
    };
    timeout(SEARCH_LIMIT, pages).await.unwrap_or_else(|_| {
        Err(node.blame(&format!("took more than {} s to list history", SEARCH_LIMIT.as_secs())))
    })
}

impl Page {
    pub fn parse(reply: &Value) -> Option<Self> {
        let transactions = reply["tx_responses"].as_array()?.iter().map(Included::parse);
        Some(Self {
            transactions: transactions.collect::<Option<_>>()?,
            total: number(&reply["total"])?,
        })
    }
}

impl Included {
    pub fn parse(response: &Value) -> Option<Self> {
        let hash: [u8; 32] = hex::decode(response["txhash"].as_str()?).ok()?.try_into().ok()?;
        let events = response["events"].as_array()?;
        let of_type = |kind: &'static str| events.iter().filter(move |event| event["type"] == kind);
        let slots = of_type("tx").filter_map(|event| attribute(event, "acc_seq"));
        let time = response["timestamp"].as_str().and_then(|text| text.parse().ok());
        let memo = response["tx"]["body"]["memo"].as_str().filter(|memo| !memo.is_empty());
        Some(Self {
            txid: hex::encode_upper(hash),
            height: number(&response["height"]).filter(|height| *height > 0)?,
            succeeded: number(&response["code"])? == 0,
            slots: slots.map(str::to_owned).collect(),
            ts: time.map(jiff::Timestamp::as_millisecond),
            memo: memo.map(str::to_owned),
            moves: of_type("transfer").filter_map(Move::parse).collect(),
        })
    }

    /// `None` if it failed, or moved none of our SCRT.
    fn record(&self, me: &Address, tip: u64) -> Option<TxRecord> {
        let moves = || self.moves.iter().filter(|_| self.succeeded);
        let ours = |party: &Option<Address>| party.as_ref() == Some(me);
        let fee = self.fee_of(me).filter(|_| self.succeeded);
        let paid = || moves().filter(|m| !m.is_fee && ours(&m.from) && !ours(&m.to));
        let got = || moves().filter(|m| m.pays(me));
        let (out, into): (Amount, Amount) =
            (paid().map(|m| m.amount).sum(), got().map(|m| m.amount).sum());
        let (direction, amount, counterparty) = if into > out {
            (Direction::In, into.minus(out), got().find_map(|m| m.from.as_ref()))
        } else if out > into || fee.is_some() {
            (Direction::Out, out.minus(into), paid().find_map(|m| m.to.as_ref()))
        } else {
            return None;
        };
        let unit = Chain::Scrt.unit();
        Some(TxRecord {
            txid: self.txid.clone(),
            direction,
            amount: unit.format(amount),
            amount_base: amount,
            fee: fee.map(|fee| unit.format(fee)),
            counterparty: counterparty.map(Address::to_string),
            confirmed: true,
            confirmations: confirmations(self.height, tip),
            ts: self.ts,
            memo: self.memo.as_deref().map(|memo| printable(memo, MAX_MEMO_CHARS)),
        })
    }

    pub fn inbound(&self, me: &Address) -> Vec<Payment> {
        let paying_us = (0..).zip(&self.moves).filter(|(_, m)| self.succeeded && m.pays(me));
        let inbound = paying_us.map(|(output, m)| Payment {
            txid: self.txid.clone(),
            output,
            amount: m.amount,
            memo: self.memo.clone(),
            from: m.from.clone(),
            height: self.height,
            ts: self.ts,
        });
        inbound.collect()
    }

    fn fee_of(&self, me: &Address) -> Option<Amount> {
        self.moves.iter().find(|m| m.is_fee && m.from.as_ref() == Some(me)).map(|m| m.amount)
    }

    fn paid(&self, from: &Address, to: &Address) -> Amount {
        let is_meant = |m: &&Move| self.succeeded && m.pays(to) && m.from.as_ref() == Some(from);
        self.moves.iter().filter(is_meant).map(|m| m.amount).sum()
    }
}

pub fn confirmations(height: u64, tip: u64) -> u32 {
    tip.saturating_sub(height).saturating_add(1).try_into().unwrap_or(u32::MAX)
}

impl Move {
    /// `None` for a transfer of other coins only.
    fn parse(event: &Value) -> Option<Self> {
        let mut coins = attribute(event, "amount")?.split(',');
        let amount = coins.find_map(|coin| coin.strip_suffix(DENOM)?.parse().ok())?;
        let party = |key| attribute(event, key)?.parse().ok();
        Some(Self {
            from: party("sender"),
            to: party("recipient"),
            amount: Amount(amount),
            is_fee: attribute(event, "msg_index").is_none(),
        })
    }

    fn pays(&self, me: &Address) -> bool {
        !self.is_fee && self.to.as_ref() == Some(me) && self.from.as_ref() != Some(me)
    }
}

fn attribute<'a>(event: &'a Value, key: &str) -> Option<&'a str> {
    event["attributes"].as_array()?.iter().find(|pair| pair["key"] == key)?["value"].as_str()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_uscrt_from_another_in_a_successful_transaction_is_income() {
        let [me, other] = [1, 2].map(|byte| Address::from_key_hash([byte; 20]));
        let income = |code: u32, from: &Address, to: &Address, amount: &str| {
            let pairs = [
                ("sender", from.as_str()),
                ("recipient", to.as_str()),
                ("amount", amount),
                ("msg_index", "0"),
            ];
            let attributes = pairs.map(|(key, value)| json!({"key": key, "value": value}));
            let events = [json!({"type": "transfer", "attributes": attributes})];
            let tx =
                json!({"txhash": "AB".repeat(32), "height": 1, "code": code, "events": events});
            Included::parse(&tx).unwrap().inbound(&me).iter().map(|i| i.amount.0).sum::<u64>()
        };
        assert_eq!(income(0, &other, &me, "9ibc/AB,7uscrt"), 7);
        assert_eq!(income(0, &other, &me, "7factory/x/uscrt"), 0);
        assert_eq!(income(5, &other, &me, "7uscrt"), 0);
        assert_eq!(income(0, &me, &me, "7uscrt"), 0);
        assert_eq!(income(0, &other, &other, "7uscrt"), 0);
    }
}
