//! The part of the ledger that is held in memory: every payment from the checkpoint on, and the
//! older ones that were still open there.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use sha2::{Digest, Sha256};
use sovr_core::{Amount, DAY_MS, Id, Moment};
use sovr_home::journal::Position;

use super::payment::{Open, Payment, State};
use super::step::{Line, Step};

pub(super) struct Window {
    pub start: Position,
    pub end: Position,
    /// In the order in which they were reserved.
    pub payments: Vec<Payment>,
    /// Fees paid for gas. Adding one drops those that are over a day old.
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

    /// The SHA-256 of the lines read so far.
    pub fn digest(&self) -> [u8; 32] {
        self.bytes.clone().finalize().into()
    }

    /// Applies the next line, whose text is `bytes` and which ends at `end`.
    pub fn push(&mut self, line: Line, bytes: &[u8], end: Position) {
        self.bytes.update(bytes);
        let before = std::mem::replace(&mut self.end, end);
        self.take_in(line, self.end.seq, before.offset..self.end.offset);
    }

    /// Applies line number `seq`, which may lie before the window's start.
    pub fn take_in(&mut self, Line { at, step }: Line, seq: u64, place: Range<u64>) {
        match step {
            Step::Gas { gas } => {
                while self.gas.pop_front_if(|(then, _)| then.surely_passed(DAY_MS, at)).is_some() {}
                self.gas.push_back((at, gas.fee));
            }
            Step::Reserved { id, transfer, fee, key, approval, ceiling, by } => {
                // If the line has no ceiling, the approval covered at least the fee that was
                // reserved.
                let ceiling = ceiling.or(approval.map(|_| fee));
                let transfer = *transfer;
                let was_keyed = key.is_some();
                let (keys, lines) = (key.into_iter().collect(), Vec::from([place]));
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
                    by,
                    attributed: None,
                    seq,
                    open: Open { keys, was_keyed, ceiling, lines, ..Open::default() },
                });
            }
            step => {
                // An unknown id is a late step of a payment that is archived.
                let known = step.payment().and_then(|id| self.by_id.get(&id));
                if let Some(payment) = known.and_then(|at| self.payments.get_mut(*at)) {
                    payment.open.lines.push(place);
                    payment.apply(at, step);
                }
            }
        }
    }
}
