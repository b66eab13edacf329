//! `filter`: a tree of objects, each with one operator.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};

use super::literal::Literal;
use super::{Comparison, Context, Filter, Test, deeper};
use crate::Fault;
use crate::attribute::{Given, Parsed};
use crate::error::{inside, pointer_step};

/// Far above what the limit on conditions allows, and small enough to read as a tree.
const MAX_BYTES: usize = 256 << 10;
const HINT: &str = r#"Write it like {"and": [{"gte": {"year": 2020}}, {"eq": {"lang": "en"}}]}."#;

pub(super) fn read(tree: &RawValue, mut context: Context) -> Result<Filter> {
    let filter = match tree.get().len() {
        0..=MAX_BYTES => node(tree, &mut context, 0),
        _ => Err(invalid(format!("it has more than {MAX_BYTES} bytes"))),
    };
    filter.map_err(inside("/filter"))
}

fn node(value: &RawValue, context: &mut Context, depth: usize) -> Result<Filter> {
    let depth = deeper(depth).map_err(invalid)?;
    let (operator, operand) = only_entry(value, "one operator").map_err(invalid)?;
    let mut parts = || match level::<Vec<&RawValue>>(operand).filter(|parts| !parts.is_empty()) {
        Some(parts) => {
            let part = |(at, part)| node(part, context, depth).map_err(inside(format!("/{at}")));
            parts.into_iter().enumerate().map(part).collect()
        }
        None => Err(invalid(format!("{operator} needs a list of at least one filter"))),
    };
    match operator.as_str() {
        "and" => parts().map(Filter::All),
        "or" => parts().map(Filter::Any),
        "not" => node(operand, context, depth).map(|part| Filter::Not(Box::new(part))),
        _ => leaf(&operator, operand, context).map_err(invalid),
    }
    .map_err(inside(pointer_step(&operator)))
}

fn leaf(operator: &str, operand: &RawValue, context: &mut Context) -> Parsed<Filter> {
    let comparison = match operator {
        "exists" => {
            let name: String = level(operand).ok_or("exists needs a field's name")?;
            return Ok(Filter::Leaf(context.field(&name)?.0, Test::Exists));
        }
        "eq" => Some(Comparison::Eq),
        "ne" => Some(Comparison::Ne),
        "lt" => Some(Comparison::Lt),
        "lte" => Some(Comparison::Lte),
        "gt" => Some(Comparison::Gt),
        "gte" => Some(Comparison::Gte),
        "between" | "startswith" | "typeof" => None,
        _ => return Err(format!("{} is not an operator", quoted(operator))),
    };
    let (name, value) = only_entry(operand, "one field")?;
    let (field, declared) = context.field(&name)?;
    let literal = |value| Literal::new(Given::read(value)?, declared);
    let test = match (comparison, operator) {
        (Some(comparison), _) => Test::compare(comparison, literal(value)?),
        (_, "between") => {
            let [low, high] = level(value).ok_or("between needs a list of two values")?;
            Test::between(literal(low)?, literal(high)?)
        }
        (_, "startswith") => Test::starts_with(literal(value)?),
        _ => Test::has_type(&level::<String>(value).ok_or("typeof needs a type's name")?),
    };
    Ok(Filter::Leaf(field, test?))
}

fn only_entry<'a>(value: &'a RawValue, what: &str) -> Parsed<(String, &'a RawValue)> {
    let object = level::<BTreeMap<_, _>>(value).filter(|object| object.len() == 1);
    let entry = object.and_then(|object| object.into_iter().next());
    entry.ok_or_else(|| format!("an object with {what} is expected"))
}

/// The tree is read a level at a time, so that its numbers keep their text.
fn level<'a, T: Deserialize<'a>>(value: &'a RawValue) -> Option<T> {
    serde_json::from_str(value.get()).ok()
}

fn invalid(why: String) -> Error {
    Fault::InvalidFilter.error(format!("The filter is invalid: {why}."), HINT)
}
