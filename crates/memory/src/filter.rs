//! One tree for both ways of writing a filter.

mod clause;
mod json;

use std::borrow::Cow;
use std::cmp::Ordering;

use serde_json::value::RawValue;
use sovr_core::Result;
use sovr_core::text::quoted;

use crate::attribute::{Parsed, check_name};
use crate::error::invalid;
use crate::store::Record;
use crate::{AttributeType, Definition, Scalar};

const MAX_DEPTH: usize = 16;
const MAX_LEAVES: usize = 256;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Not(Box<Filter>),
    /// False where the field is absent.
    Leaf(Field, Test),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Field {
    Attribute(String),
    Owner,
    Creator,
    ExpiresAt,
    Key,
}

/// A test against a literal is false where the field has another type.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Test {
    Compare(Comparison, Scalar),
    Between(Scalar, Scalar),
    StartsWith(String),
    Exists,
    HasType(AttributeType),
    /// A test against decimals, for which whole numbers are converted.
    Numeric(Box<Test>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Comparison {
    Eq,
    Ne,
    Lt,
    Lte,
    Gt,
    Gte,
}

/// A request's `filter` and `where`, which can be read only once the collection is known.
pub(crate) struct FilterInput {
    pub filter: Option<Box<RawValue>>,
    pub clause: Option<String>,
}

/// What both readers share: the declared types, and the count of leaves.
struct Context<'a> {
    definition: &'a Definition,
    leaves: usize,
}

impl FilterInput {
    pub fn read(&self, definition: &Definition) -> Result<Option<Filter>> {
        Filter::read(self.filter.as_deref(), self.clause.as_deref(), definition)
    }
}

impl Filter {
    /// A request's `filter` or `where`, if it has either.
    pub fn read(
        tree: Option<&RawValue>,
        clause: Option<&str>,
        definition: &Definition,
    ) -> Result<Option<Self>> {
        let context = Context { definition, leaves: 0 };
        match (tree, clause) {
            (None, None) => Ok(None),
            (Some(tree), None) => json::read(tree, context).map(Some),
            (None, Some(text)) => clause::read(text, context).map(Some),
            (Some(_), Some(_)) => {
                Err(invalid("/filter", "There are both filter and where.", "Give one."))
            }
        }
    }

    pub fn matches(&self, record: &Record) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.matches(record)),
            Self::Any(parts) => parts.iter().any(|part| part.matches(record)),
            Self::Not(part) => !part.matches(record),
            Self::Leaf(field, test) => field.of(record).is_some_and(|value| test.passes(&value)),
        }
    }
}

impl Field {
    pub fn of<'a>(&self, record: &'a Record) -> Option<Cow<'a, Scalar>> {
        Some(Cow::Owned(match self {
            Self::Attribute(name) => return record.attributes.get(name).map(Cow::Borrowed),
            Self::Owner => Scalar::Addr(record.parties().owner),
            Self::Creator => Scalar::Addr(record.parties().creator),
            Self::ExpiresAt => Scalar::U64(record.expires_at),
            Self::Key => Scalar::Key(record.key),
        }))
    }
}

impl Test {
    pub fn passes(&self, value: &Scalar) -> bool {
        match self {
            Self::Compare(comparison, literal) => {
                value.compare(literal).is_some_and(|order| comparison.admits(order))
            }
            Self::Between(low, high) => {
                value.compare(low).is_some_and(Ordering::is_ge)
                    && value.compare(high).is_some_and(Ordering::is_le)
            }
            Self::StartsWith(prefix) => {
                matches!(value, Scalar::Str(text) if text.starts_with(prefix))
            }
            Self::Numeric(test) => value.as_decimal().is_some_and(|value| test.passes(&value)),
            Self::Exists => true,
            Self::HasType(kind) => value.kind() == *kind,
        }
    }

    fn compare(comparison: Comparison, literal: Scalar) -> Parsed<Self> {
        Ok(Self::Compare(comparison, filterable(literal)?))
    }

    fn between(low: Scalar, high: Scalar) -> Parsed<Self> {
        low.compare(&high).ok_or("the two ends of a range have different types")?;
        Ok(Self::Between(filterable(low)?, high))
    }

    fn starts_with(prefix: Scalar) -> Parsed<Self> {
        match prefix {
            Scalar::Str(prefix) => Ok(Self::StartsWith(prefix)),
            _ => Err("a prefix must be a str".to_owned()),
        }
    }

    fn has_type(name: &str) -> Parsed<Self> {
        AttributeType::named(name)
            .map(Self::HasType)
            .ok_or_else(|| format!("{} is not a type", quoted(name)))
    }
}

impl Comparison {
    fn admits(self, order: Ordering) -> bool {
        match self {
            Self::Eq => order.is_eq(),
            Self::Ne => order.is_ne(),
            Self::Lt => order.is_lt(),
            Self::Lte => order.is_le(),
            Self::Gt => order.is_gt(),
            Self::Gte => order.is_ge(),
        }
    }
}

impl Context<'_> {
    /// Counts a leaf, and gives its field with the type that bare values take there.
    fn field(&mut self, name: &str) -> Parsed<(Field, Option<AttributeType>)> {
        self.leaves += 1;
        if self.leaves > MAX_LEAVES {
            return Err(format!("it has more than {MAX_LEAVES} conditions"));
        }
        Ok(match name {
            "$owner" => (Field::Owner, Some(AttributeType::Addr)),
            "$creator" => (Field::Creator, Some(AttributeType::Addr)),
            "$expiresAt" => (Field::ExpiresAt, Some(AttributeType::U64)),
            "$key" => (Field::Key, Some(AttributeType::Key)),
            _ => {
                check_name(name)?;
                (Field::Attribute(name.to_owned()), self.definition.attributes.get(name).copied())
            }
        })
    }
}

fn deeper(depth: usize) -> Parsed<usize> {
    (depth < MAX_DEPTH)
        .then_some(depth + 1)
        .ok_or_else(|| format!("it is more than {MAX_DEPTH} levels deep"))
}

fn filterable(literal: Scalar) -> Parsed<Scalar> {
    match literal {
        Scalar::Bytes(_) => Err("bytes cannot be filtered".to_owned()),
        literal => Ok(literal),
    }
}
