//! A payment as tools and commands show it.

use serde::Serialize;
use sovr_core::{Amount, Asset, Id};

use super::payment::InBlock;
use super::{Cause, Obstacle, Payment, State};
use crate::Transfer;

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub payment_id: Id,
    pub state: State,
    /// Whether the state can no longer change.
    #[serde(rename = "final")]
    pub is_final: bool,
    /// `None` for a purchase that its seller has not taken to the chain.
    pub txid: Option<String>,
    /// The txids of its other versions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_txids: Vec<String>,
    pub chain: Asset,
    pub network: String,
    pub to: String,
    pub amount: String,
    pub amount_base: Amount,
    pub fee: String,
    pub fee_base: Amount,
    pub ts: i64,
    pub duplicate: bool,
    /// Whether it was matched to an invoice only by its amount and time.
    #[serde(skip)]
    pub is_guess: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Receipt {
    /// A receipt in the state `confirmed`, with every optional field empty.
    pub(crate) fn of(id: Id, transfer: &Transfer, fee: Amount, ts: i64) -> Self {
        let Transfer { network, to, amount, .. } = transfer;
        Self {
            payment_id: id,
            state: State::Confirmed,
            is_final: false,
            txid: None,
            other_txids: Vec::new(),
            chain: network.asset,
            network: network.name.clone(),
            to: to.clone(),
            amount: network.asset.unit.format(*amount),
            amount_base: *amount,
            fee: network.asset.fee_unit.format(fee),
            fee_base: fee,
            ts,
            duplicate: false,
            is_guess: false,
            note: None,
        }
    }

    /// Adds a sentence to its note.
    #[must_use]
    pub fn noting(self, more: &str) -> Self {
        let note = self.note.as_ref().map_or_else(|| more.to_owned(), |it| format!("{it} {more}"));
        Self { note: Some(note), ..self }
    }
}

impl Payment {
    /// `None` if it was never signed.
    pub fn receipt(&self) -> Option<Receipt> {
        let shown = self.txid.as_ref()?;
        let others = self.open.versions.iter().map(|it| &it.txid).filter(|txid| *txid != shown);
        Some(Receipt {
            state: self.state,
            is_final: self.is_final(),
            txid: self.chain_txid().map(str::to_owned),
            other_txids: others.cloned().collect(),
            note: self.note(),
            ..Receipt::of(self.id, &self.transfer, self.fee, self.at.wall)
        })
    }

    /// What the owner can do about it, if it is stuck.
    pub fn remedy(&self) -> Option<String> {
        let id = self.id;
        Some(match self.obstacle()?.cause {
            Cause::Forgotten => format!(
                "The owner can name a node with the whole history, or look its txid up and run \
                 `sovr payment close {id} --paid` or `--unpaid`."
            ),
            Cause::Behind => "It goes on once that one does.".to_owned(),
            _ if self.is_cancellation() => format!(
                "The owner can run `sovr payment cancel {id}` again, which pays a higher fee."
            ),
            Cause::Fee => format!(
                "It goes on if fees fall. The owner can pay more with `sovr payment bump {id}`, \
                 or end it with `sovr payment cancel {id}`."
            ),
            Cause::Held => {
                format!("The owner can allow it again, or end it with `sovr payment cancel {id}`.")
            }
            Cause::Refused => format!(
                "A running server keeps offering it. The owner can name another node, or run \
                 `sovr payment bump {id}` or `sovr payment cancel {id}`."
            ),
        })
    }

    fn note(&self) -> Option<String> {
        if let Some((Obstacle { why, .. }, remedy)) = self.obstacle().zip(self.remedy()) {
            return Some(format!("This payment is stuck. Do not pay again. {why} {remedy}"));
        }
        let note = match self.state {
            State::Unknown if self.open.block == Some(InBlock::Failure) => {
                "A block shows that this payment failed, but that block could still be undone. Do \
                 not pay again until its state is failed."
            }
            State::Unknown if !self.awaits_delivery() => {
                "No node has acknowledged this payment, but it may have been made. Do not pay \
                 again: sovr keeps offering it, and repeating this call shows its state."
            }
            State::Cancelling => {
                "The owner is cancelling this payment. It may still be made until its state is \
                 cancelled, so do not pay again."
            }
            State::Cancelled => "The owner cancelled this payment, so its recipient got nothing.",
            _ => return None,
        };
        Some(note.to_owned())
    }
}
