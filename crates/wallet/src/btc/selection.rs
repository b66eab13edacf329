//! Chooses the coins of a transaction and its fee. The same coins and price always give the same
//! choice, so that a quoted fee holds.

use bitcoin::{Amount, ScriptBuf, TxOut};
use sovr_core::{Code, Error, Result};

use super::coins::CoinState::{Confirmed, OwnChange, Waiting};
use super::coins::{Coin, CoinState, Coins, Shortfalls};
use super::{label, total};

// Sizes are in virtual bytes, rounded up.
/// Version, counts, segwit marker and lock time.
const OVERHEAD: u64 = 11;
const INPUT_SIZE: u64 = 68;
/// The most that a count of one byte can hold.
const MAX_INPUTS: usize = 252;
/// Nodes relay no transaction over 100,000 virtual bytes.
const MAX_SWEPT: usize = 1_400;

/// What a transaction must pay, in satoshis.
#[derive(Debug, Clone, Copy, Default)]
pub struct Price {
    /// For each virtual byte, its own and those of its unconfirmed ancestors.
    pub rate: u64,
    /// For each virtual byte of its own.
    pub own_rate: u64,
    /// The fees of what it replaces. On top of them it pays 1 for each virtual byte.
    pub replaced: u64,
}

pub struct Selection {
    pub inputs: Vec<Coin>,
    pub outputs: Vec<TxOut>,
}

pub struct Selector<'a> {
    coins: &'a Coins,
    price: Price,
    shortfalls: Shortfalls,
    /// Gets what is left over.
    rest: ScriptBuf,
}

impl<'a> Selector<'a> {
    pub fn new(coins: &'a Coins, price: Price, rest: ScriptBuf) -> Self {
        Self { coins, price, shortfalls: coins.shortfalls(price.rate), rest }
    }

    /// Unconfirmed change comes last: a payment that spends it fails if its parent does.
    pub fn pay(&self, payment: &TxOut) -> Result<Selection> {
        self.fill(Vec::new(), &[Confirmed], Some(payment))
            .or_else(|_| self.fill(Vec::new(), &[Confirmed, OwnChange], Some(payment)))
    }

    /// Nodes take no replacement that adds an unconfirmed coin.
    pub fn replace(&self, kept: Vec<Coin>, payment: Option<&TxOut>) -> Result<Selection> {
        self.fill(kept, &[Confirmed], payment)
    }

    /// Every coin that is worth its fee.
    pub fn sweep(&self) -> Result<Selection> {
        let all = self.worthwhile(&[Confirmed, OwnChange]).take(MAX_SWEPT);
        self.fill(all.cloned().collect(), &[], None)
    }

    /// Adds the largest coins to `inputs` until they are enough.
    fn fill(
        &self,
        mut inputs: Vec<Coin>,
        states: &[CoinState],
        payment: Option<&TxOut>,
    ) -> Result<Selection> {
        let mut rest = TxOut::minimal_non_dust(self.rest.clone());
        let least = payment.unwrap_or(&rest).clone();
        let mut spare = self.worthwhile(states).take(MAX_INPUTS);
        let funds = |inputs: &[Coin]| total(inputs.iter().map(|coin| coin.output.value));
        while funds(&inputs) < least.value + self.fee(&inputs, &[&least]) {
            let Some(coin) = spare.next() else {
                let fee = self.fee(&inputs, &[&least]);
                return Err(self.insufficient(least.value, fee, funds(&inputs)));
            };
            inputs.push(coin.clone());
        }
        let paid = payment.map_or(Amount::ZERO, |payment| payment.value);
        let fee = self.fee(&inputs, &Vec::from_iter(payment.into_iter().chain([&rest])));
        let mut outputs = Vec::from_iter(payment.cloned());
        if let Some(left) = funds(&inputs).checked_sub(paid + fee).filter(|it| *it >= rest.value) {
            rest.value = left;
            outputs.push(rest);
        }
        Ok(Selection { inputs, outputs })
    }

    fn worthwhile(&self, states: &[CoinState]) -> impl Iterator<Item = &Coin> {
        let Price { rate, own_rate, .. } = self.price;
        self.coins.in_state(states).filter(move |coin| {
            let cost = rate.max(own_rate) * INPUT_SIZE + self.shortfalls.of([coin.outpoint.txid]);
            coin.output.value.to_sat() > cost
        })
    }

    fn fee(&self, inputs: &[Coin], outputs: &[&TxOut]) -> Amount {
        let Price { rate, own_rate, replaced } = self.price;
        let size = OVERHEAD
            + if inputs.len() > MAX_INPUTS { 2 } else { 0 }
            + INPUT_SIZE * inputs.len().max(1) as u64
            + outputs.iter().map(|output| output.size() as u64).sum::<u64>();
        let for_ancestors = self.shortfalls.of(inputs.iter().map(|coin| coin.outpoint.txid));
        Amount::from_sat((rate * size + for_ancestors).max(own_rate * size).max(replaced + size))
    }

    fn insufficient(&self, amount: Amount, fee: Amount, available: Amount) -> Error {
        let [needed, amount, fee, held] = [total([amount, fee]), amount, fee, available].map(label);
        let mut message = format!(
            "Sending {amount} with a fee of {fee} needs {needed}, and {held} can be spent now."
        );
        let mut hint =
            "Send less, or have the wallet funded; sovr_wallet_addresses gives its address.";
        let spendable = self.coins.value(&[Confirmed, OwnChange]);
        if self.price.replaced > 0 {
            hint = "Have the wallet funded, or have the owner cancel the payment.";
        } else if spendable > available {
            let scattered = label(spendable - available);
            message += &format!(" Another {scattered} is in coins too small or too many to use.");
        }
        let waiting = self.coins.value(&[Waiting]);
        if waiting > Amount::ZERO && self.price.replaced == 0 {
            message += &format!(" Another {} is waiting for confirmation.", label(waiting));
            hint = "Try again after the next block, or send less.";
            if let Some(txid) = self.coins.blocker() {
                message += &format!(" That includes the change of {txid}, which the node lacks.");
                hint =
                    "That payment must get through first. sovr_policy_status says if it is stuck.";
            }
        }
        Error::new(Code::InsufficientFunds, message, hint)
    }
}

impl Selection {
    pub fn fee(&self) -> Amount {
        total(self.inputs.iter().map(|coin| coin.output.value))
            - total(self.outputs.iter().map(|output| output.value))
    }
}
