use std::iter::Sum;

use serde::{Deserialize, Serialize};

use crate::text::quoted;
use crate::{Error, Result};

/// A count of base units, such as satoshis. In JSON it is a decimal string, which no reader rounds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Amount(pub u64);

/// How a currency's whole units relate to its base units.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Unit {
    pub ticker: &'static str,
    pub decimals: usize,
}

impl Amount {
    pub const ZERO: Self = Self(0);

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
    /// Reads whole units exactly. Zero passes, since it is a meaningful cap.
    pub fn parse(self, text: &str) -> Result<Amount> {
        let Self { ticker, decimals } = self;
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
        base_units.parse().map(Amount).map_err(|_| refuse("is too large"))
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
        self.format_wide(amount.0.into())
    }

    /// For a balance of ETH, which can pass an [`Amount`].
    pub fn format_wide(self, base_units: u128) -> String {
        let digits = format!("{base_units:0>width$}", width = self.decimals + 1);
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
    use crate::Chain;

    const BTC: Unit = Chain::Btc.unit();

    #[test]
    fn reads_whole_units_exactly() {
        for (text, sats) in [("1", 100_000_000), (".5", 50_000_000), (" 0.000000010 ", 1)] {
            assert_eq!(BTC.parse(text), Ok(Amount(sats)), "{text}");
        }
        assert_eq!(Chain::Xmr.unit().parse("0.05"), Ok(Amount(50_000_000_000)));
        assert_eq!(BTC.parse("184467440737.09551615"), Ok(Amount(u64::MAX)));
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
        fn formatting_round_trips(base_units: u64, decimals in 1usize..=18) {
            let unit = Unit { ticker: "T", decimals };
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
