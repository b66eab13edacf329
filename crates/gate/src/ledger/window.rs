//! The part of the ledger that is held in memory: every payment from the checkpoint on.

use std::collections::{HashMap, VecDeque};

use sha2::{Digest, Sha256};
use sovr_core::{Amount, DAY_MS, Id, Moment};
use sovr_home::journal::Position;

use super::payment::{Line, Payment, State, Step};

pub(super) struct Window {
    pub start: Position,
    pub end: Position,
    /// In the order in which they were reserved.
    pub payments: Vec<Payment>,
    /// Fees for gas, without those that were a day old when a later one came.
    pub gas: VecDeque<(Moment, Amount)>,
    by_id: HashMap<Id, usize>,
    bytes: Sha256,
}

impl Window {
    pub fn from(start: Position) -> Self {
        let (end, payments, gas) = (start.clone(), Vec::new(), VecDeque::new());
        Self { start, end, payments, gas, by_id: HashMap::new(), bytes: Sha256::new() }
    }

    pub fn get(&self, id: Id) -> Option<&Payment> {
        self.payments.get(*self.by_id.get(&id)?)
    }

    /// The SHA-256 of the lines taken in so far.
    pub fn digest(&self) -> [u8; 32] {
        self.bytes.clone().finalize().into()
    }

    /// Takes in the next line, whose text is `bytes` and which ends at `end`.
    pub fn push(&mut self, line: Line, bytes: &[u8], end: Position) {
        self.bytes.update(bytes);
        let before = std::mem::replace(&mut self.end, end);
        let Line { at, step } = line;
        let id = match step {
            Step::Opened => return,
            Step::Gas { gas } => {
                while self.gas.pop_front_if(|(then, _)| then.surely_passed(DAY_MS, at)).is_some() {}
                return self.gas.push_back((at, gas.fee));
            }
            Step::Reserved { id, transfer, fee, key, approval } => {
                self.by_id.insert(id, self.payments.len());
                self.payments.push(Payment {
                    id,
                    transfer,
                    fee,
                    state: State::Reserved,
                    at,
                    txid: None,
                    approval,
                    delivered: false,
                    settlement: None,
                    keys: key.into_iter().collect(),
                    sealed: None,
                    acknowledged: None,
                    last_step: None,
                    before_first_line: Some(before),
                });
                return;
            }
            Step::Signed { id, .. }
            | Step::Submitted { id }
            | Step::Confirmed { id }
            | Step::Failed { id }
            | Step::Expired { id }
            | Step::Delivered { id, .. }
            | Step::Repeated { id, .. } => id,
        };
        // An unknown id is a late step of a payment from before the checkpoint.
        let Some(payment) = self.by_id.get(&id).and_then(|at| self.payments.get_mut(*at)) else {
            return;
        };
        payment.last_step = Some(at);
        match step {
            Step::Signed { txid, sealed, .. } => {
                payment.state = State::Unknown;
                payment.txid = Some(txid);
                payment.sealed = Some(sealed);
            }
            Step::Submitted { .. } => payment.state = State::Submitted,
            Step::Confirmed { .. } => payment.state = State::Confirmed,
            Step::Failed { .. } => payment.state = State::Failed,
            Step::Expired { .. } => payment.state = State::Expired,
            Step::Delivered { settlement, .. } => {
                (payment.delivered, payment.settlement) = (true, settlement);
                // From here on, a repeat is a repeat of an answer.
                payment.acknowledged = Some(at);
                if payment.state == State::Unknown {
                    payment.state = State::Submitted;
                }
            }
            Step::Repeated { key, .. } => payment.keys.push(key),
            Step::Opened | Step::Reserved { .. } | Step::Gas { .. } => {}
        }
        if !matches!(payment.state, State::Reserved | State::Unknown) {
            payment.acknowledged.get_or_insert(at);
        }
        if !payment.is_unresolved() && !payment.awaits_delivery() {
            payment.sealed = None;
        }
    }
}
