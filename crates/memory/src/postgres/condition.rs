//! Filters in SQL. Every name and value from a request is a bound parameter.
//!
//! An entity's `facets` map each attribute's name to `{TYPE: text}`, so a test for another type
//! meets a null. Nulls count as false all the way up, because negation is `IS NOT TRUE`.

use alloy_primitives::Address;
use serde_json::{Value, json};

use super::connection::Param;
use super::wire::Wire;
use crate::attribute::Attributes;
use crate::filter::{Comparison, Field, Filter, Test};
use crate::{AttributeType, Scalar};

/// Beside its type, a number is also kept under this name, for tests that go by value.
const NUMBER: &str = "number";

/// The parameters of one statement.
#[derive(Default)]
pub(super) struct Bindings(Vec<Wire>);

impl Bindings {
    /// Gives its placeholder.
    pub fn bind(&mut self, value: Wire) -> String {
        self.0.push(value);
        format!("${}", self.0.len())
    }

    pub fn params(&self) -> Vec<Param<'_>> {
        self.0.iter().map(|value| value as Param).collect()
    }

    /// The condition for entities that are alive in `block` and pass the filter.
    pub fn live(&mut self, block: u64, filter: Option<&Filter>) -> String {
        let alive = format!("expires_at > {}", self.bind(Wire::bigint(block)));
        match filter {
            Some(filter) => format!("{alive} AND {}", self.filter(filter)),
            None => alive,
        }
    }

    fn filter(&mut self, filter: &Filter) -> String {
        match filter {
            Filter::All(parts) => self.joined(parts, " AND ", "TRUE"),
            Filter::Any(parts) => self.joined(parts, " OR ", "FALSE"),
            Filter::Not(part) => format!("({} IS NOT TRUE)", self.filter(part)),
            // The form that the index on facets serves.
            Filter::Leaf(Field::Attribute(name), Test::Compare(Comparison::Eq, value)) => {
                format!("(facets @> {})", self.bind(Wire::jsonb(&json!({ name: facet(value) }))))
            }
            Filter::Leaf(field, test) => {
                let facet = self.field(field);
                format!("({})", self.test(&facet, test, None))
            }
        }
    }

    fn joined(&mut self, parts: &[Filter], operator: &str, if_empty: &str) -> String {
        let parts: Vec<_> = parts.iter().map(|part| self.filter(part)).collect();
        if parts.is_empty() { if_empty.to_owned() } else { format!("({})", parts.join(operator)) }
    }

    fn field(&mut self, field: &Field) -> String {
        match field {
            Field::Attribute(name) => format!("facets -> {}::text", self.bind(Wire::text(name))),
            Field::Owner | Field::Creator => {
                format!("{}::jsonb", self.bind(Wire::jsonb(&facet(&Scalar::Addr(Address::ZERO)))))
            }
            Field::ExpiresAt => {
                format!("jsonb_build_object('u64', expires_at, '{NUMBER}', expires_at)")
            }
            Field::Key => "jsonb_build_object('key', encode(key, 'hex'))".to_owned(),
        }
    }

    /// `member` is the part of the facet to look at, if not the literal's type.
    fn test(&mut self, facet: &str, test: &Test, member: Option<&str>) -> String {
        let mut compare = |operator: &str, literal: &Scalar| {
            let member = member.map_or_else(|| type_name(literal.kind()), str::to_owned);
            let order = if is_number(literal) { "::numeric" } else { r#" COLLATE "C""# };
            let literal = self.bind(Wire::text(&sortable(literal)));
            format!("({facet} ->> '{member}'){order} {operator} {literal}::text{order}")
        };
        match test {
            Test::Compare(comparison, literal) => compare(operator(*comparison), literal),
            Test::Between(low, high) => {
                format!("{} AND {}", compare(">=", low), compare("<=", high))
            }
            Test::StartsWith(prefix) => compare("^@", &Scalar::Str(prefix.clone())),
            Test::Exists => format!("{facet} IS NOT NULL"),
            Test::HasType(kind) => format!("{facet} ? '{}'", type_name(*kind)),
            Test::Numeric(test) => self.test(facet, test, Some(NUMBER)),
        }
    }
}

pub(super) fn facets(attributes: &Attributes) -> Value {
    attributes.iter().map(|(name, value)| (name.clone(), facet(value))).collect()
}

fn facet(value: &Scalar) -> Value {
    let own = (type_name(value.kind()), sortable(value));
    let by_value = value.as_decimal().map(|number| (NUMBER.to_owned(), sortable(&number)));
    [own].into_iter().chain(by_value).collect()
}

/// Numbers are decimal. The rest sorts as text does; hex also carries NUL, which `jsonb` cannot.
fn sortable(value: &Scalar) -> String {
    match value {
        Scalar::Str(text) => hex::encode(text),
        Scalar::Addr(address) => hex::encode(address),
        Scalar::Key(key) => hex::encode(key),
        Scalar::Bytes(_) => String::new(),
        _ => match value.bare() {
            Value::String(digits) => digits,
            plain => plain.to_string(),
        },
    }
}

fn is_number(value: &Scalar) -> bool {
    matches!(value, Scalar::I32(_) | Scalar::U64(_) | Scalar::U256(_) | Scalar::Dec(_))
}

fn type_name(kind: AttributeType) -> String {
    json!(kind).as_str().unwrap_or_default().to_owned()
}

fn operator(comparison: Comparison) -> &'static str {
    match comparison {
        Comparison::Eq => "=",
        Comparison::Ne => "<>",
        Comparison::Lt => "<",
        Comparison::Lte => "<=",
        Comparison::Gt => ">",
        Comparison::Gte => ">=",
    }
}
