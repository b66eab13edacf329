//! Filters in SQL. Every name and value from a request is a bound parameter.
//!
//! An entity's `facets` map each attribute's name to `{TYPE: text}`, so a test for another type
//! meets a null. Nulls count as false all the way up, because negation is `IS NOT TRUE`.
//! A list is `{list: [{TYPE: text}]}`, where every text sorts as its value does.

use alloy_primitives::{Address, I256};
use serde_json::{Value, json};

use super::connection::Param;
use super::wire::Wire;
use crate::attribute::{Attributes, Interval, Number};
use crate::filter::{Comparison, Field, Filter, Test};
use crate::{AttributeType, Scalar};

/// Beside its type, a number is also kept under this name, for tests that go by value. In rows
/// that 0.1 wrote, a u256 above every dec has the greatest dec here, or nothing.
const NUMBER: &str = "number";
const LIST: &str = "list";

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
            Filter::Leaf(field @ Field::Attribute(name), test) => {
                // The form that the index on facets serves.
                if let Some(facets) = equal_facets(test) {
                    let [whole, item] =
                        facets.map(|facet| self.bind(Wire::jsonb(&json!({ name: facet }))));
                    return format!("(facets @> {whole} OR facets @> {item})");
                }
                let facet = self.field(field);
                let whole = self.test(&facet, test);
                let equal = test.opposite();
                let Some(path) = item_path(equal.as_ref().unwrap_or(test)) else {
                    return format!("({whole})");
                };
                let (not, path) = (equal.map_or("", |_| "NOT "), self.bind(Wire::text(&path)));
                format!("({whole} OR {not}({facet} -> '{LIST}') @? {path}::text::jsonpath)")
            }
            Filter::Leaf(field, test) => {
                let facet = self.field(field);
                format!("({})", self.test(&facet, test))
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

    /// For a value that is no list.
    fn test(&mut self, facet: &str, test: &Test) -> String {
        let compare = |(operator, literal): (&str, Operand)| {
            let (value, order, literal) = match literal {
                Operand::Typed(literal) => {
                    let is_number = Number::of(&literal).is_some();
                    let order = if is_number { "::numeric" } else { r#" COLLATE "C""# };
                    let value = format!("({facet} ->> '{}')", type_name(literal.kind()));
                    (value, order, sortable(&literal))
                }
                Operand::Number(number) => {
                    let value = format!("COALESCE({facet} ->> 'u256', {facet} ->> '{NUMBER}')");
                    (value, "::numeric", number.to_string())
                }
            };
            format!("{value}{order} {operator} {}::text{order}", self.bind(Wire::text(&literal)))
        };
        match test {
            Test::Exists => format!("{facet} IS NOT NULL"),
            Test::HasType(kind) => format!("{facet} ? '{}'", type_name(*kind)),
            _ => Vec::from_iter(comparisons(test).into_iter().map(compare)).join(" AND "),
        }
    }
}

pub(super) fn facets(attributes: &Attributes) -> Value {
    attributes.iter().map(|(name, value)| (name.clone(), facet(value))).collect()
}

enum Operand {
    Typed(Scalar),
    Number(Number),
}

impl Operand {
    /// Its member in the facet of a list's item, and its text there.
    fn as_item(&self) -> (String, String) {
        match self {
            Self::Typed(value) => {
                let text = Number::of(value).map_or_else(|| sortable(value), Number::sort_key);
                (type_name(value.kind()), text)
            }
            Self::Number(number) => (NUMBER.to_owned(), number.sort_key()),
        }
    }
}

/// All that a value must meet, with SQL's operators.
fn comparisons(test: &Test) -> Vec<(&'static str, Operand)> {
    let typed = |literal: &Scalar| Operand::Typed(literal.clone());
    match test {
        Test::Compare(comparison, literal) => vec![(operator(*comparison), typed(literal))],
        Test::Between(low, high) => vec![(">=", typed(low)), ("<=", typed(high))],
        Test::StartsWith(prefix) => vec![("^@", Operand::Typed(Scalar::Str(prefix.clone())))],
        Test::Within(interval) => [(">=", interval.low), ("<=", interval.high)]
            .into_iter()
            .filter_map(|(operator, end)| Some((operator, Operand::Number(end?))))
            .collect(),
        Test::OtherNumber(number) => vec![("<>", Operand::Number(*number))],
        Test::Exists | Test::HasType(_) => Vec::new(),
    }
}

/// A JSON path to the items of a list that pass. A subquery would make every plan look costly.
fn item_path(test: &Test) -> Option<String> {
    let compare = |(operator, literal): (&str, Operand)| {
        let operator = match operator {
            "=" => "==",
            "^@" => "starts with",
            same => same,
        };
        let (member, text) = literal.as_item();
        format!(r#"@."{member}" {operator} "{text}""#)
    };
    let all = Vec::from_iter(comparisons(test).into_iter().map(compare)).join(" && ");
    test.looks_at_items().then(|| format!("$[*] ? ({all})"))
}

/// For an `=`, what the facet of an equal value contains, and that of a list with such an item.
fn equal_facets(test: &Test) -> Option<[Value; 2]> {
    let (whole, item) = match test {
        Test::Compare(Comparison::Eq, value) => {
            (json!({ type_name(value.kind()): sortable(value) }), Operand::Typed(value.clone()))
        }
        Test::Within(interval) => {
            let number = interval.low.filter(|low| **interval == Interval::only(*low))?;
            let member = match number.typed(AttributeType::Dec) {
                Some(Scalar::Dec(I256::MAX)) => "dec",
                Some(_) => NUMBER,
                None => "u256",
            };
            (json!({ member: number.to_string() }), Operand::Number(number))
        }
        _ => return None,
    };
    Some([whole, json!({ LIST: [Value::from_iter([item.as_item()])] })])
}

fn facet(value: &Scalar) -> Value {
    let item = |item: &Scalar| -> Value {
        let by_value = Number::of(item).map(Operand::Number);
        [Operand::Typed(item.clone())].iter().chain(&by_value).map(Operand::as_item).collect()
    };
    if let Scalar::List(items) = value {
        return json!({ LIST: Value::from_iter(items.iter().map(item)) });
    }
    let own = (type_name(value.kind()), sortable(value));
    let by_value = Number::of(value).map(|number| (NUMBER.to_owned(), number.to_string()));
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
