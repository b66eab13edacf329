//! The values in a filter, and the tests that they make.

use sovr_core::text::quoted;

use super::{Comparison, Test};
use crate::attribute::{Given, Interval, NUMERIC_TYPES, Number, Parsed};
use crate::{AttributeType, Scalar};

pub(super) enum Literal {
    /// Matches values of its own type.
    Typed(Scalar),
    /// Matches values of every numeric type.
    Number(Number),
}

impl Literal {
    /// A bare value takes the declared type, as it does when it is stored, unless that is numeric.
    pub fn new(given: Given, declared: Option<AttributeType>) -> Parsed<Self> {
        let is_numeric = declared.map(|kind| NUMERIC_TYPES.contains(&kind));
        match (given, is_numeric) {
            (Given::Number(text), None | Some(true)) | (Given::Text(text), Some(true)) => {
                Number::parse(&text).map(Self::Number).ok_or_else(|| {
                    let text = quoted(&text);
                    format!("{text} is not a number of at most 80 digits and 18 decimal places")
                })
            }
            (given, _) => given.scalar(declared).map(Self::Typed),
        }
    }
}

impl Test {
    pub(super) fn compare(comparison: Comparison, literal: Literal) -> Parsed<Self> {
        let number = match literal {
            Literal::Typed(scalar) => return Ok(Self::Compare(comparison, filterable(scalar)?)),
            Literal::Number(number) => number,
        };
        let (low, high) = match comparison {
            Comparison::Ne => return Ok(Self::OtherNumber(number)),
            Comparison::Eq => (Some(number), Some(number)),
            Comparison::Lt => (None, Some(number.previous())),
            Comparison::Lte => (None, Some(number)),
            Comparison::Gt => (Some(number.next()), None),
            Comparison::Gte => (Some(number), None),
        };
        Ok(Self::Within(Box::new(Interval { low, high })))
    }

    /// If one end has a type, only values of that type pass.
    pub(super) fn between(low: Literal, high: Literal) -> Parsed<Self> {
        let (kind, low, high) = match (low, high) {
            (Literal::Typed(low), Literal::Typed(high)) if low.kind() == high.kind() => {
                return Ok(Self::Between(filterable(low)?, high));
            }
            (Literal::Number(low), Literal::Number(high)) => (None, Some(low), Some(high)),
            (Literal::Typed(low), Literal::Number(high)) => {
                (Some(low.kind()), Number::of(&low), Some(high))
            }
            (Literal::Number(low), Literal::Typed(high)) => {
                (Some(high.kind()), Some(low), Number::of(&high))
            }
            _ => (None, None, None),
        };
        low.and(high).ok_or("the two ends of a range have different types")?;
        let interval = Interval { low, high };
        Ok(match kind.map(|kind| interval.ends(kind)) {
            Some(Some((low, high))) => Self::Between(low, high),
            // The ends are the wrong way round, so nothing passes.
            Some(None) | None => Self::Within(Box::new(interval)),
        })
    }

    pub(super) fn starts_with(prefix: Literal) -> Parsed<Self> {
        match prefix {
            Literal::Typed(Scalar::Str(prefix)) => Ok(Self::StartsWith(prefix)),
            _ => Err("a prefix must be a str".to_owned()),
        }
    }
}

fn filterable(literal: Scalar) -> Parsed<Scalar> {
    match literal {
        Scalar::Bytes(_) => Err("bytes cannot be filtered".to_owned()),
        Scalar::List(_) => Err("a condition takes one value, so join one for each item".to_owned()),
        literal => Ok(literal),
    }
}
