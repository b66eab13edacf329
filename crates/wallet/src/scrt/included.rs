//! A transaction in a block, read from its events. There is no I/O here.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sovr_core::text::printable;
use sovr_core::{Address, Amount};

use super::DENOM;
use crate::{Direction, SCRT, TxRecord};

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
    pub ts: Option<i64>,
    pub memo: Option<String>,
    transfers: Vec<CoinTransfer>,
}

/// One `transfer` event, in SCRT.
struct CoinTransfer {
    from: Option<Address>,
    to: Option<Address>,
    amount: Amount,
    is_fee: bool,
}

/// SCRT that one transaction paid to us, as it is stored.
#[derive(Serialize, Deserialize)]
pub struct Payment {
    pub txid: String,
    pub output: u64,
    pub amount: Amount,
    pub memo: Option<String>,
    pub from: Option<Address>,
    pub height: u64,
    pub ts: Option<i64>,
}

impl Page {
    pub fn parse(reply: &Value) -> Option<Self> {
        let transactions = reply["tx_responses"].as_array()?.iter().map(Included::parse);
        let transactions = transactions.collect::<Option<_>>()?;
        Some(Self { transactions, total: number(&reply["total"])? })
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
            transfers: of_type("transfer").filter_map(CoinTransfer::parse).collect(),
        })
    }

    /// `None` if it failed, or moved none of our SCRT.
    pub fn record(&self, me: &Address, tip: u64) -> Option<TxRecord> {
        let transfers = || self.transfers.iter().filter(|_| self.succeeded);
        let ours = |party: &Option<Address>| party.as_ref() == Some(me);
        let fee = self.fee_of(me).filter(|_| self.succeeded);
        let paid = || transfers().filter(|m| !m.is_fee && ours(&m.from) && !ours(&m.to));
        let got = || transfers().filter(|m| m.pays(me));
        let (out, into): (Amount, Amount) =
            (paid().map(|m| m.amount).sum(), got().map(|m| m.amount).sum());
        let (direction, amount, counterparty) = if into > out {
            (Direction::In, into.minus(out), got().find_map(|m| m.from.as_ref()))
        } else if out > into || fee.is_some() {
            (Direction::Out, out.minus(into), paid().find_map(|m| m.to.as_ref()))
        } else {
            return None;
        };
        let unit = SCRT.unit;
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
        let paying_us = (0..).zip(&self.transfers).filter(|(_, m)| self.succeeded && m.pays(me));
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

    pub fn fee_of(&self, me: &Address) -> Option<Amount> {
        self.transfers.iter().find(|m| m.is_fee && m.from.as_ref() == Some(me)).map(|m| m.amount)
    }

    pub fn paid(&self, from: &Address, to: &Address) -> Amount {
        let is_meant =
            |m: &&CoinTransfer| self.succeeded && m.pays(to) && m.from.as_ref() == Some(from);
        self.transfers.iter().filter(is_meant).map(|m| m.amount).sum()
    }
}

pub fn confirmations(height: u64, tip: u64) -> u32 {
    tip.saturating_sub(height).saturating_add(1).try_into().unwrap_or(u32::MAX)
}

impl CoinTransfer {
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

/// Gateways write 64-bit integers as strings, and smaller ones as numbers.
pub fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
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
            Included::parse(&tx).unwrap().inbound(&me).iter().map(|i| i.amount.0).sum::<u128>()
        };
        assert_eq!(income(0, &other, &me, "9ibc/AB,7uscrt"), 7);
        assert_eq!(income(0, &other, &me, "7factory/x/uscrt"), 0);
        assert_eq!(income(5, &other, &me, "7uscrt"), 0);
        assert_eq!(income(0, &me, &me, "7uscrt"), 0);
        assert_eq!(income(0, &other, &other, "7uscrt"), 0);
    }
}
