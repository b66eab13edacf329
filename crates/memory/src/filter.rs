//! One tree for both ways of writing a filter.

mod clause;
mod json;
mod literal;

use std::borrow::Cow;
use std::cmp::Ordering;

use serde_json::value::RawValue;
use sovr_core::Result;
use sovr_core::text::quoted;

use crate::attribute::{Interval, Number, Parsed, check_name};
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

/// A test against a literal is false where the field has another type. A list passes if any of its
/// items does, and `!=` if none is equal.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Test {
    Compare(Comparison, Scalar),
    Between(Scalar, Scalar),
    StartsWith(String),
    Exists,
    HasType(AttributeType),
    /// By value, whichever numeric type the field has.
    Within(Box<Interval>),
    /// `!=`, by value.
    OtherNumber(Number),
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
        let Scalar::List(items) = value else { return self.passes_whole(value) };
        match self.opposite() {
            Some(equal) => !equal.passes(value),
            None if self.looks_at_items() => items.iter().any(|item| self.passes_whole(item)),
            None => self.passes_whole(value),
        }
    }

    /// For a `!=`, the `=`.
    pub fn opposite(&self) -> Option<Self> {
        match self {
            Self::Compare(Comparison::Ne, literal) => {
                Some(Self::Compare(Comparison::Eq, literal.clone()))
            }
            Self::OtherNumber(number) => Some(Self::Within(Box::new(Interval::only(*number)))),
            _ => None,
        }
    }

    pub fn looks_at_items(&self) -> bool {
        !matches!(self, Self::Exists | Self::HasType(_))
    }

    fn passes_whole(&self, value: &Scalar) -> bool {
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
            Self::Within(interval) => Number::of(value).is_some_and(|it| interval.contains(it)),
            Self::OtherNumber(number) => Number::of(value).is_some_and(|it| it != *number),
            Self::Exists => true,
            Self::HasType(kind) => value.kind() == *kind,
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
                let declared = self.definition.attributes.get(name).copied();
                (
                    Field::Attribute(name.to_owned()),
                    declared.filter(|it| *it != AttributeType::List),
                )
            }
        })
    }
}

fn deeper(depth: usize) -> Parsed<usize> {
    (depth < MAX_DEPTH)
        .then_some(depth + 1)
        .ok_or_else(|| format!("it is more than {MAX_DEPTH} levels deep"))
}
