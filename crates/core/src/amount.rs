use std::iter::Sum;

use serde::{Deserialize, Serialize};

use crate::text::quoted;
use crate::{Error, Result};

/// A count of base units, such as satoshis. In JSON it is a decimal string, which no reader rounds.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(try_from = "String", into = "String")]
pub struct Amount(pub u128);

/// How a currency's whole units relate to its base units.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Unit {
    pub ticker: &'static str,
    pub decimals: usize,
    /// The largest amount that can be paid, asked for or set as a cap.
    pub max: Amount,
}

impl Amount {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(u128::MAX);

    /// For a chain that counts in 64 bits.
    pub fn to_u64(self) -> Result<u64> {
        self.0.try_into().map_err(|_| {
            let message = format!("{} base units are more than this chain can count.", self.0);
            Error::invalid(message, "Give the amount in whole units, not in base units.")
        })
    }

    /// Saturates, so that an overflowing total exceeds a cap and never wraps under it.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    #[must_use]
    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Unit {
    pub const fn new(ticker: &'static str, decimals: usize) -> Self {
        Self { ticker, decimals, max: Amount::MAX }
    }

    /// One of which no more than 64 bits' worth can exist.
    pub const fn within_u64(ticker: &'static str, decimals: usize) -> Self {
        Self { ticker, decimals, max: Amount(u64::MAX as u128) }
    }

    /// Reads whole units exactly. Zero passes, since it is a meaningful cap.
    pub fn parse(self, text: &str) -> Result<Amount> {
        let Self { ticker, decimals, max } = self;
        let refuse = |why: &str| {
            Error::invalid(
                format!("The amount {} {why}.", quoted(text)),
                format!(
                    "Write {ticker} as digits with a point and at most {decimals} decimals, \
                     such as 0.01."
                ),
            )
        };
        let trimmed = text.trim();
        let (whole, fraction) = trimmed.split_once('.').unwrap_or((trimmed, ""));
        let digits = || whole.bytes().chain(fraction.bytes());
        if digits().next().is_none() || !digits().all(|byte| byte.is_ascii_digit()) {
            return Err(refuse("is not a plain decimal number"));
        }
        let fraction = fraction.trim_end_matches('0');
        if fraction.len() > decimals {
            return Err(refuse(&format!("has more than {decimals} decimals")));
        }
        let base_units = format!("{whole}{fraction:0<decimals$}");
        let amount = base_units.parse().ok().map(Amount).filter(|amount| *amount <= max);
        amount.ok_or_else(|| refuse("is too large"))
    }

    /// Reads an amount to pay or to ask for, which must be above zero.
    pub fn parse_positive(self, text: &str) -> Result<Amount> {
        match self.parse(text)? {
            Amount::ZERO => Err(Error::invalid(
                format!("The amount {} is zero.", quoted(text)),
                format!("Give an amount of {} above zero.", self.ticker),
            )),
            amount => Ok(amount),
        }
    }

    /// Whole units without trailing zeros: `0.0006`.
    pub fn format(self, amount: Amount) -> String {
        let digits = format!("{:0>width$}", amount.0, width = self.decimals + 1);
        let (whole, fraction) = digits.split_at(digits.len() - self.decimals);
        match fraction.trim_end_matches('0') {
            "" => whole.to_owned(),
            fraction => format!("{whole}.{fraction}"),
        }
    }

    /// Whole units with the ticker: `0.0006 BTC`.
    pub fn label(self, amount: Amount) -> String {
        format!("{} {}", self.format(amount), self.ticker)
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Self::plus)
    }
}

impl From<u64> for Amount {
    fn from(base_units: u64) -> Self {
        Self(base_units.into())
    }
}

impl TryFrom<String> for Amount {
    type Error = std::num::ParseIntError;

    fn try_from(base_units: String) -> Result<Self, Self::Error> {
        base_units.parse().map(Self)
    }
}

impl From<Amount> for String {
    fn from(amount: Amount) -> Self {
        amount.0.to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const BTC: Unit = Unit::within_u64("BTC", 8);

    #[test]
    fn reads_whole_units_exactly() {
        for (text, sats) in [("1", 100_000_000), (".5", 50_000_000), (" 0.000000010 ", 1)] {
            assert_eq!(BTC.parse(text), Ok(Amount(sats)), "{text}");
        }
        assert_eq!(Unit::new("XMR", 12).parse("0.05"), Ok(Amount(50_000_000_000)));
        assert_eq!(BTC.parse("184467440737.09551615"), Ok(u64::MAX.into()));
    }

    #[test]
    fn an_amount_past_64_bits_is_exact_and_is_never_cut_to_fit() {
        let wei = Unit::new("ETH", 18).parse("18.446744073709551616").unwrap();
        assert_eq!(serde_json::to_string(&wei).unwrap(), r#""18446744073709551616""#);
        assert!(wei.to_u64().unwrap_err().message.contains("18446744073709551616"));
        assert_eq!(wei.minus(Amount(1)).to_u64(), Ok(u64::MAX));
    }

    #[test]
    fn refuses_garbage_by_name() {
        let garbage = ["", ".", "-1", "+1", "0", "1e-7", "NaN", "1,5", "1.2.3", "0x10", "١"];
        for text in garbage.into_iter().chain(["0.000000001", "184467440737.09551616"]) {
            let error = BTC.parse_positive(text).unwrap_err();
            assert!(error.message.contains(&format!("\"{text}\"")), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn formatting_round_trips(base_units: u128, decimals in 1usize..=18) {
            let unit = Unit::new("T", decimals);
            prop_assert_eq!(unit.parse(&unit.format(Amount(base_units))), Ok(Amount(base_units)));
        }

        #[test]
        fn accepts_only_digits_and_one_point(text in "[0-9.eE,_+-]{0,12}|\\PC{0,8}") {
            if BTC.parse(&text).is_ok() {
                let rest = text.trim().replacen('.', "", 1);
                prop_assert!(!rest.is_empty() && rest.bytes().all(|b| b.is_ascii_digit()));
            }
        }
    }
}
