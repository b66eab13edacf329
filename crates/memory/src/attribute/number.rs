//! Numbers apart from their type, so that values of different types compare exactly.

use std::fmt;

use alloy_primitives::{I256, Signed, U256, U512};

use super::{AttributeType, Scalar};

pub(crate) const NUMERIC_TYPES: [AttributeType; 4] =
    [AttributeType::I32, AttributeType::U64, AttributeType::U256, AttributeType::Dec];
const PLACES: usize = 18;
const ONE: Wide = Wide::from_limbs([10_u64.pow(PLACES as u32), 0, 0, 0, 0, 0, 0, 0]);
/// Of a [`Number`], places included. The largest u256 takes 96.
const MAX_DIGITS: usize = 98;
/// The longest number that any type holds, with room for padding.
const MAX_TEXT_BYTES: usize = 120;

type Wide = Signed<512, 8>;

/// Times 10^18.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Number(Wide);

/// The numbers between two ends, which are included. `None` is an open end.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Interval {
    pub low: Option<Number>,
    pub high: Option<Number>,
}

impl Number {
    /// Digits, perhaps with a sign, a point and an exponent. `None` if it would need rounding.
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = (text.len() <= MAX_TEXT_BYTES).then(|| format!("{whole}{fraction}"))?;
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let exponent = isize::from(exponent.parse::<i16>().ok()?);
        let significant = digits.trim_matches('0');
        if significant.is_empty() {
            return Some(Self(Wide::ZERO));
        }
        let trailing = digits.len() - digits.trim_end_matches('0').len();
        let zeros =
            (PLACES + trailing).checked_add_signed(exponent)?.checked_sub(fraction.len())?;
        let width = Some(significant.len() + zeros).filter(|width| *width <= MAX_DIGITS)?;
        let size =
            Wide::from_raw(U512::from_str_radix(&format!("{significant:0<width$}"), 10).ok()?);
        Some(Self(if text.starts_with('-') { -size } else { size }))
    }

    pub fn of(value: &Scalar) -> Option<Self> {
        let signed = |size, is_negative| {
            let size = Wide::from_raw(size);
            if is_negative { -size } else { size }
        };
        Some(Self(match value {
            Scalar::I32(whole) => signed(U512::from(whole.unsigned_abs()), *whole < 0) * ONE,
            Scalar::U64(whole) => signed(U512::from(*whole), false) * ONE,
            Scalar::U256(whole) => signed(U512::from(*whole), false) * ONE,
            Scalar::Dec(scaled) => signed(U512::from(scaled.unsigned_abs()), scaled.is_negative()),
            _ => return None,
        }))
    }

    /// `None` unless the type holds it exactly.
    pub fn typed(self, kind: AttributeType) -> Option<Scalar> {
        let whole = || Some(self.0 / ONE).filter(|whole| *whole * ONE == self.0);
        let size = |wide: Wide| U256::checked_from_limbs_slice(wide.unsigned_abs().as_limbs());
        match kind {
            AttributeType::I32 => whole()?.try_into().ok().map(Scalar::I32),
            AttributeType::U64 => whole()?.try_into().ok().map(Scalar::U64),
            AttributeType::U256 if !self.0.is_negative() => size(whole()?).map(Scalar::U256),
            AttributeType::Dec => {
                I256::checked_from_sign_and_abs(self.0.sign(), size(self.0)?).map(Scalar::Dec)
            }
            _ => None,
        }
    }

    /// No value of any type lies between a number and its next.
    pub fn next(self) -> Self {
        Self(self.0 + Wide::ONE)
    }

    pub fn previous(self) -> Self {
        Self(self.0 - Wide::ONE)
    }

    /// Digits that sort as the numbers do.
    #[cfg(feature = "postgres")]
    pub fn sort_key(self) -> String {
        let raised = (self.0 + Wide::exp10(MAX_DIGITS)).to_string();
        format!("{raised:0>width$}", width = MAX_DIGITS + 1)
    }

    fn floor(self) -> Self {
        Self(self.0 - self.0.rem_euclid(ONE))
    }

    fn ceiling(self) -> Self {
        Self(self.0 + (-self.0).rem_euclid(ONE))
    }
}

impl fmt::Display for Number {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let digits = format!("{:0>width$}", self.0.unsigned_abs().to_string(), width = PLACES + 1);
        let (whole, fraction) = digits.split_at(digits.len() - PLACES);
        let sign = if self.0.is_negative() { "-" } else { "" };
        match fraction.trim_end_matches('0') {
            "" => write!(out, "{sign}{whole}"),
            fraction => write!(out, "{sign}{whole}.{fraction}"),
        }
    }
}

impl Interval {
    pub fn only(number: Number) -> Self {
        Self { low: Some(number), high: Some(number) }
    }

    pub fn contains(&self, number: Number) -> bool {
        self.low.is_none_or(|low| low <= number) && self.high.is_none_or(|high| number <= high)
    }

    /// The least and the greatest value of a type in it, if there is any.
    pub fn ends(&self, kind: AttributeType) -> Option<(Scalar, Scalar)> {
        let (least, greatest) = match kind {
            AttributeType::I32 => (Scalar::I32(i32::MIN), Scalar::I32(i32::MAX)),
            AttributeType::U64 => (Scalar::U64(0), Scalar::U64(u64::MAX)),
            AttributeType::U256 => (Scalar::U256(U256::ZERO), Scalar::U256(U256::MAX)),
            AttributeType::Dec => (Scalar::Dec(I256::MIN), Scalar::Dec(I256::MAX)),
            _ => return None,
        };
        let (least, greatest) = (Number::of(&least)?, Number::of(&greatest)?);
        let mut low = self.low.map_or(least, |low| low.max(least));
        let mut high = self.high.map_or(greatest, |high| high.min(greatest));
        if kind != AttributeType::Dec {
            (low, high) = (low.ceiling(), high.floor());
        }
        low.typed(kind).zip(high.typed(kind)).filter(|_| low <= high)
    }
}
